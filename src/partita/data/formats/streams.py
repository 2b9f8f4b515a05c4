"""Text files, plain or compressed."""

import bz2
import codecs
import gzip
import lzma
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

_OPENERS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bgz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_BLOCK_HEAD, _BLOCK_SIZE = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0", 65280
_MARK = "\N{BYTE ORDER MARK}"


class Text(NamedTuple):
    """A file's characters, line ends included, and what gives its bytes back."""

    content: str
    encoding: str
    mark: str

    def encode(self, content: str) -> bytes:
        try:
            return (self.mark + content).encode(self.encoding)
        except UnicodeEncodeError as error:
            letter = error.object[error.start]
            raise ValueError(
                f"A fill has {letter!r}, which {self.encoding} lacks. Save the input as UTF-8."
            ) from error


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


def open_file(path: Path, mode: str, **options: Any) -> Any:
    """Open a file that is compressed as its extension says."""
    return _OPENERS.get(path.suffix.lower(), open)(path, mode, **options)


def write_bytes(path: Path, data: bytes) -> None:
    """Write a file. Its gzip is BGZF, the kind that genomics tools can index and all can read."""
    if _OPENERS.get(path.suffix.lower()) is not gzip.open:
        with open_file(path, "wb") as file:
            file.write(data)
        return
    with path.open("wb") as file:
        for start in [*range(0, len(data), _BLOCK_SIZE), len(data)]:  # An empty block ends it.
            body = gzip.compress(data[start : start + _BLOCK_SIZE], 6, mtime=0)[10:]
            file.write(_BLOCK_HEAD + (len(body) + 17).to_bytes(2, "little") + body)


def read_text(path: Path, member: str | None, encoding: str) -> Text:
    """Load a text file, or the given member of a zip archive."""
    with zipfile.Path(path, member).open("rb") if member else open_file(path, "rb") as file:
        data = file.read()
    # Python's codecs of these names drop the byte order mark, and a copy must have the same one.
    encoding = codecs.lookup(encoding).name.removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):
        encoding += "-be" if data.startswith(_MARK.encode(f"{encoding}-be")) else "-le"
    mark = _MARK if encoding.startswith("utf") and data.startswith(_MARK.encode(encoding)) else ""
    return Text(data.decode(encoding)[len(mark) :], encoding, mark)
