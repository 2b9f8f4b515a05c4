"""Replace a file in one step, so that no failure leaves half of one, and lock one for a run."""

import glob
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that takes the place of ``path`` if the block succeeds.

    The temporary file exists, is empty, lies in the same folder and has the same extension.
    A new file gets the umask's permissions and a replaced one keeps its own. A symbolic link
    is written through.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is not a regular file.")
    temporary = target.with_name(f"{_prefix(target)}{secrets.token_hex(6)}{Path(path).suffix}")
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def exclusive(path: str | os.PathLike[str], wait: bool = False) -> Iterator[None]:
    """Keep other threads and processes from ``path``, and delete what killed writers of it left.

    The lock is the system's, so it ends with its process. Its holder may take it again.
    """
    from filelock import FileLock, Timeout

    target = Path(os.path.realpath(path))
    lock = FileLock(target.with_name(f"{_prefix(target)}lock"), is_singleton=True)
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        raise ValueError(
            f"Another run is writing {path}. Wait for it to end, or choose another name."
        ) from None
    try:
        pattern = glob.escape(_prefix(target)) + "[0-9a-f]" * 12 + glob.escape(Path(path).suffix)
        for leftover in target.parent.glob(pattern):
            leftover.unlink(missing_ok=True)
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # Windows refuses, and there the release deletes it.
                os.unlink(lock.lock_file)
        lock.release()


def _prefix(target: Path) -> str:
    return f".{target.stem[:20]}.{zlib.crc32(os.fsencode(target.name)):08x}."
