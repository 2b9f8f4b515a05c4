"""The kernels' layouts: states as bits, and weights as aligned tiles of 64 columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types

from partita.arrays.cpu.compiler import allocating, kernel
from partita.arrays.cpu.lanes import I8, LANES, Lanes, Memory, lanewise

OFF = -1e30
"""A bias that keeps a padding unit off."""


def n_words(n_units: int) -> int:
    return -(-n_units // LANES)


def pack(states: Any) -> np.ndarray:
    """Rows of 0 and 1, dense or CSR, as words of 64 bits."""
    n_rows, width = states.shape
    if isinstance(states, np.ndarray):
        words = np.empty((n_rows, n_words(width)), np.uint64)
        cells = states if states.dtype.itemsize == 1 else states != 0
        _pack(np.ascontiguousarray(cells).view(np.uint8), words)
    else:
        words = np.zeros((n_rows, n_words(width)), np.uint64)
        _pack_sparse(states.indptr.astype(np.int64), states.indices, states.data != 0, words)
    return words


def unpack(words: np.ndarray, width: int) -> np.ndarray:
    # Each row's last word spills into the next row, and the last row's into the extra room.
    cells = np.empty(len(words) * width + LANES, np.uint8)
    _unpack(words, width, cells)
    return cells[:-LANES].reshape(len(words), width)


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
    for plain, tile in _matching_parts(matrix, tiles):
        tile[:] = plain
    return tiles


def untile(tiles: np.ndarray, matrix: np.ndarray) -> None:
    """Copy tiles back into ``matrix``."""
    for plain, tile in _matching_parts(matrix, tiles):
        plain[:] = tile


def _matching_parts(matrix: np.ndarray, tiles: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    for number, tile in enumerate(tiles):
        columns = matrix[:, number * LANES : (number + 1) * LANES]
        yield columns, tile[: len(matrix), : columns.shape[1]]


@allocating
def scratch(size: int, dtype: Any = np.float32) -> np.ndarray:
    """Uninitialised numbers that start on a cache line."""
    raw = np.empty(size + 32, dtype)
    return raw[-np.int64(raw.ctypes.data) % 64 // raw.itemsize :]


@kernel
def _pack(cells: np.ndarray, words: np.ndarray) -> None:
    width = cells.shape[1]
    for row in range(len(words)):
        for word in range(words.shape[1]):
            at, count = row * width + word * LANES, min(LANES, width - word * LANES)
            bits = np.uint64(0)
            if at + LANES <= cells.size:
                bits = _load_bits(cells, at) & ~np.uint64(0) >> np.uint64(LANES - count)
            else:
                for bit in range(count):
                    bits |= np.uint64(cells[row, word * LANES + bit] != 0) << np.uint64(bit)
            words[row, word] = bits


@kernel
def _pack_sparse(ends: np.ndarray, columns: np.ndarray, on: np.ndarray, words: np.ndarray) -> None:
    for row in range(len(words)):
        for entry in range(ends[row], ends[row + 1]):
            words[row, columns[entry] >> 6] |= np.uint64(on[entry]) << np.uint64(
                columns[entry] & 63
            )


@kernel
def _unpack(words: np.ndarray, width: int, cells: np.ndarray) -> None:
    for row in range(len(words)):
        for word in range(words.shape[1]):
            _store_bits(cells, row * width + word * LANES, words[row, word])


@lanewise(types.uint64)
def _load_bits(cells: Memory, at: Lanes) -> Lanes:
    return cells.load(at).is_nonzero().packed()


@lanewise()
def _store_bits(cells: Memory, at: Lanes, word: Lanes) -> None:
    cells.store(at, word.unpacked().to(I8) & 1)
