"""Text files, plain or compressed."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def format_suffix(path: Path) -> str:
    """Return the lower-case extension that names the format, looking past a compression's."""
    name = Path(path.name.lower())
    return Path(name.stem).suffix if is_compressed(path) else name.suffix


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in (*_OPENERS, ".zip")


def zip_member(path: Path, key: str | None) -> str:
    """Return the name of the archive's only file, or of the one that ``key`` names."""
    with zipfile.ZipFile(path) as archive:
        names = [
            name
            for name in archive.namelist()
            if not name.endswith(("/", ".DS_Store")) and not name.startswith("__MACOSX/")
        ]
    if key in names or (key is None and len(names) == 1):
        return key or names[0]
    raise ValueError(f"choose one of its files with {path.name}:NAME: {', '.join(names)}.")


@contextmanager
def reading(path: Path, member: str | None, encoding: str) -> Iterator[TextIO]:
    """Open a text file, or the given member of a zip archive."""
    if member is None:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding) as file:
            yield file
    else:
        with zipfile.ZipFile(path) as archive, archive.open(member) as raw:
            yield io.TextIOWrapper(raw, encoding=encoding)


def writing(path: Path) -> TextIO:
    """Open a UTF-8 file for writing, compressed as its extension says."""
    return _OPENERS.get(path.suffix.lower(), open)(path, "wt", encoding="utf-8", newline="")
