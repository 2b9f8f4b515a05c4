"""The weights as the sweeps read them: tiles in both orientations, in 16 bits where that pays.

A sum of such rows reads half the bytes, and takes fewer instructions.
"""

import math
from typing import NamedTuple

import numpy as np

from partita.arrays.cpu.compiler import helper, kernel
from partita.arrays.cpu.lanes import LANES
from partita.backends.numba.layout import aligned, scratch
from partita.backends.numba.tiles import LARGEST_INTEGER, SPARE_BIT, store_rows, transpose_16

_COARSEST_UNIT = 2.0**-10
_SMALL_MODEL = 1 << 14  # Weights, padding included, that stay in the nearest cache as floats.


class Couplings(NamedTuple):
    """A weight is its entry times ``unit[0]``, which follows from the ``largest`` of each word."""

    up: np.ndarray
    down: np.ndarray
    unit: np.ndarray
    largest: np.ndarray

    @property
    def is_rounded(self) -> bool:
        return self.up.dtype == np.int16

    @property
    def is_current(self) -> bool:
        """Whether weights that have changed would still be given this type."""
        return self.is_rounded == _may_round(self.up, float(self.largest.max()))


def couplings_of(weights: np.ndarray) -> Couplings:
    """From float32 tiles, which an unrounded result shares."""
    largest = max(float(weights.max()), -float(weights.min()))
    up = aligned(weights.shape, np.int16, np.empty) if _may_round(weights, largest) else weights
    n_words = weights.shape[1] // LANES
    down = aligned((n_words, len(weights) * LANES, LANES), up.dtype, np.empty)
    couplings = Couplings(up, down, np.zeros(1, np.float32), np.full(n_words, largest, np.float32))
    _fill(couplings, weights)
    return couplings


def _may_round(tiles: np.ndarray, largest: float) -> bool:
    reach = _reach.py_func(tiles, largest)
    return tiles.size > _SMALL_MODEL and reach < _COARSEST_UNIT


@helper
def _reach(tiles: np.ndarray, largest: float) -> float:
    """The finest unit at which a pair of weights fits in 16 bits, and a sum of all rows in 32."""
    n_rows = max(tiles.shape[1], len(tiles) * LANES)
    return max(largest, 2.0**-8) * max(1.0, n_rows / 65536) * 2 / LARGEST_INTEGER


@helper
def copy_block(
    couplings: Couplings, weights: np.ndarray, tile: int, word: int, turned: np.ndarray
) -> float:
    """Copy 64 x 64 weights into both orientations, and return their largest size."""
    up, down, factor = couplings.up, couplings.down, 1 / couplings.unit[0]
    up_at = (tile * up.shape[1] + word * LANES) * LANES
    down_at = (word * down.shape[1] + tile * LANES) * LANES
    for row in range(0, LANES, 16):
        for column in range(0, LANES, 16):
            transpose_16(turned, column * LANES + row, weights, up_at + row * LANES + column)
    store_rows(down, down_at, turned, 0, LANES, factor, SPARE_BIT, 0.0)
    return store_rows(up, up_at, weights, up_at, LANES, factor, SPARE_BIT, 0.0)


@helper
def keep_in_range(couplings: Couplings, weights: np.ndarray, turned: np.ndarray) -> None:
    """Copy every block afresh if the largest weight calls for another unit, of four an octave."""
    largest, unit = 0.0, 1.0
    for word in range(len(couplings.largest)):
        largest = max(largest, couplings.largest[word])
    if couplings.up.itemsize == 2:
        mantissa, exponent = math.frexp(1 / _reach(weights, min(largest, 1e30)))
        unit = math.ldexp(8 / math.floor(8 * mantissa), -exponent)
    if np.float32(unit) != couplings.unit[0]:
        couplings.unit[0] = unit
        for tile in range(len(weights)):
            for word in range(len(couplings.down)):
                copy_block(couplings, weights, tile, word, turned)


@kernel
def _fill(couplings: Couplings, weights: np.ndarray) -> None:
    keep_in_range(couplings, weights, scratch(LANES * LANES))
