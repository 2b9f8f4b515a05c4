"""Text that any console can show."""

import re
from typing import TextIO

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str, stream: TextIO) -> str:
    """Escape what the stream cannot encode, and what would let a name steer the terminal."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    text = _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)
    return text.encode(encoding, "backslashreplace").decode(encoding)
