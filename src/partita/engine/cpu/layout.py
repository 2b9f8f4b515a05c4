"""The kernels' layouts: states as bits, and weights as aligned tiles of 64 columns."""

from typing import Any

import numpy as np
import scipy.sparse

from partita.engine.cpu.compiler import helper
from partita.engine.cpu.lanes import LANES

OFF = -1e30
"""A bias that keeps a padding unit off."""


def n_words(n_units: int) -> int:
    return -(-n_units // LANES)


def pack(states: Any) -> np.ndarray:
    """Rows of 0 and 1, dense or CSR, as words of 64 bits."""
    n_rows, width = states.shape
    octets = np.zeros((n_rows, 8 * n_words(width)), np.uint8)
    if scipy.sparse.issparse(states):
        rows = np.repeat(np.arange(n_rows), np.diff(states.indptr))
        bits = (states.data != 0) << (states.indices & 7).astype(np.uint8)
        np.add.at(octets.reshape(-1), rows * octets.shape[1] + (states.indices >> 3), bits)
    else:
        bits = states if states.dtype.itemsize == 1 else states != 0
        octets[:, : -(-width // 8)] = np.packbits(bits, axis=1, bitorder="little")
    return octets.view(np.uint64)


def unpack(words: np.ndarray, width: int) -> np.ndarray:
    return np.unpackbits(words.view(np.uint8), axis=1, count=width, bitorder="little")


def aligned(shape: tuple[int, ...], dtype: Any, make: Any = np.zeros) -> np.ndarray:
    """An array that starts on a cache line."""
    size = np.dtype(dtype).itemsize
    for length in shape:
        size *= length
    raw = make(size + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.__array_interface__["data"][0] % 64)


def padded(vector: np.ndarray, fill: float = 0.0, dtype: Any = np.float32) -> np.ndarray:
    """The vector, filled up to whole words."""
    out = np.empty(n_words(len(vector)) * LANES, dtype)
    out[: len(vector)] = vector
    out[len(vector) :] = fill
    return out


def tiled(matrix: np.ndarray, dtype: Any = np.float32) -> np.ndarray:
    """``matrix[row, 64 * tile + lane]`` at ``[tile, row, lane]``, padded with zeros both ways."""
    n_rows, n_columns = matrix.shape
    tiles = aligned((n_words(n_columns), n_words(n_rows) * LANES, LANES), dtype)
    for number, tile in enumerate(tiles):
        columns = matrix[:, number * LANES : (number + 1) * LANES]
        tile[:n_rows, : columns.shape[1]] = columns
    return tiles


def untile(tiles: np.ndarray, matrix: np.ndarray) -> None:
    """Copy tiles back into ``matrix``."""
    for number, tile in enumerate(tiles):
        columns = matrix[:, number * LANES : (number + 1) * LANES]
        columns[:] = tile[: len(matrix), : columns.shape[1]]


@helper
def scratch(size: int, dtype: Any = np.float32) -> np.ndarray:
    """Uninitialised numbers that start on a cache line."""
    raw = np.empty(size + 32, dtype)
    return raw[-np.int64(raw.ctypes.data) % 64 // raw.itemsize :]
