"""Arrays of uniform numbers, several times faster than NumPy's generators fill them."""

import math

import numpy as np

from partita.arrays.cpu import lanes
from partita.arrays.cpu.compiler import kernel
from partita.arrays.cpu.lanes import LANES, Lanes, Memory, lanewise
from partita.arrays.cpu.primitives import hashed


def uniform(shape: tuple[int, ...], key: int) -> np.ndarray:
    """Single-precision draws from (0, 1)."""
    out = np.empty(math.prod(shape) + LANES, np.float32)
    _fill(out, key)
    return out[:-LANES].reshape(shape)


def normal(shape: tuple[int, ...], key: int) -> np.ndarray:
    """Single-precision standard normal draws, by Box and Muller's transform."""
    size = math.prod(shape)
    radius, angle = pair = uniform((2, -(-size // 2)), key)
    angle *= math.tau
    radius = np.sqrt(-2 * np.log(radius))
    np.cos(angle, out=pair[0])
    np.sin(angle, out=angle)
    pair *= radius
    return pair.reshape(-1)[:size].reshape(shape)


@lanewise()
def _store(out: Memory, at: Lanes, key: Lanes) -> None:
    out.store(at, lanes.uniform(key) * (1 - 2.0**-24))


@kernel
def _fill(out: np.ndarray, key: int) -> None:
    for at in range(0, len(out) - LANES, LANES):
        _store(out, at, hashed(key, at))
