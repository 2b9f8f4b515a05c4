"""Refuse an array that cannot fit before trying to allocate it."""

import math
import os
import shutil
from collections.abc import Sequence
from pathlib import Path


def require_memory(shape: Sequence[int], itemsize: int, what: str) -> None:
    """Raise a ValueError, naming the size, if such an array exceeds the machine's memory."""
    if not hasattr(os, "sysconf"):  # Windows does not overcommit: the allocation itself fails.
        return
    needed = math.prod(int(length) for length in shape) * itemsize
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > installed:
        raise ValueError(
            f"{what} ({' x '.join(f'{length:,}' for length in shape)}) needs "
            f"{needed / 1e9:,.1f} GB, and this machine has {installed / 1e9:,.1f} GB of memory."
        )


def require_room(path: Path, shape: Sequence[int], itemsize: int) -> None:
    """Raise a ValueError, naming the size, if such an array exceeds the disk's free space."""
    needed, free = math.prod(shape) * itemsize, shutil.disk_usage(path.parent).free
    if needed > free:
        raise ValueError(
            f"The dense matrix ({' x '.join(f'{length:,}' for length in shape)}) needs "
            f"{needed / 1e9:,.1f} GB, and the disk has {free / 1e9:,.1f} GB free."
        )
