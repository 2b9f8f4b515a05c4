"""One versioned .npz: numeric arrays, a JSON header and a digest of both. Nothing is pickled."""

import hashlib
import json
import math
import os
import zipfile
import zlib
from typing import Any

import numpy as np

from partita.arrays.memory import require_memory
from partita.data.atomic import replacing

FORMAT_VERSION = 3
_HEADER, _DIGEST = "partita", "sha256"

Path = str | os.PathLike[str]


def write(path: Path, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Replace ``path`` in one step."""
    text = to_json({"format_version": FORMAT_VERSION, **header})
    contents: dict[str, Any] = {**arrays, _HEADER: np.frombuffer(text.encode(), np.uint8)}
    contents[_DIGEST] = _digest(contents)
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **contents)


def amend(path: Path, more: dict[str, Any]) -> None:
    """Add to the header of a file."""
    arrays = read_arrays(path)
    header = header_of(path, arrays)
    del arrays[_DIGEST]
    write(path, header | more, arrays)


def to_json(value: Any) -> str:
    return json.dumps(value, default=_plain)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays of any .npz."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return {
                    name.removesuffix(".npy"): _array(archive, name) for name in archive.namelist()
                }
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            OSError,
            RuntimeError,
            ValueError,
        ) as error:
            raise ValueError(
                f"{path} is not a readable model file: it is truncated, damaged or of another "
                f"kind ({error}). Pickles are never loaded."
            ) from error


def is_ours(arrays: dict[str, np.ndarray]) -> bool:
    return _HEADER in arrays or _DIGEST in arrays


def header_of(path: Path, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """The header, once the digest and the version have been checked."""
    contents = {name: array for name, array in arrays.items() if name != _DIGEST}
    if _HEADER not in arrays or not np.array_equal(arrays.get(_DIGEST, ()), _digest(contents)):
        raise ValueError(
            f"{path} has been altered since it was saved: its checksum does not match."
        )
    header = json.loads(arrays[_HEADER].tobytes())
    if header["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {header['format_version']}, and this Partita reads up to "
            f"{FORMAT_VERSION}. Upgrade Partita."
        )
    return header


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        major, _ = np.lib.format.read_magic(member)
        reader = (
            np.lib.format.read_array_header_1_0
            if major == 1
            else np.lib.format.read_array_header_2_0
        )
        shape, _, dtype = reader(member)
        require_memory(shape, dtype.itemsize, f"The array {name}")
        if math.prod(shape) * dtype.itemsize > archive.getinfo(name).file_size:
            raise ValueError(f"{name} is shorter than its header claims")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)


def _digest(arrays: dict[str, np.ndarray]) -> np.ndarray:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return np.frombuffer(digest.digest(), np.uint8)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"{value!r} cannot be stored in a model file.")
