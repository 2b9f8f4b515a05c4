"""Special functions and small helpers, written once on the array API."""

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace

from partita.arrays.cpu import special as cpu_special
from partita.arrays.cpu.fusion import LaneFunctions
from partita.arrays.cpu.lanes import Lanes

Array: TypeAlias = Any
"""A NumPy array, or an array of another engine."""

CELLS_PER_CHUNK = 1 << 21
CELLS_IN_CACHE = 1 << 16
_ON_CPU = np.ndarray, Lanes


def namespace(array: Array) -> Any:
    """The array API module that owns ``array``."""
    if isinstance(array, np.ndarray):
        return np
    return LaneFunctions if isinstance(array, Lanes) else array_namespace(array)


def special(array: Array) -> Any:
    """The module of special functions for ``array``."""
    return cpu_special if isinstance(array, _ON_CPU) else namespace(array).special


def softplus(x: Array) -> Array:
    """log(1 + exp(x)), without overflow."""
    if isinstance(x, _ON_CPU):
        return cpu_special.softplus(x)
    xp = namespace(x)
    size = xp.abs(x)
    return 0.5 * (x + size) + xp.log1p(xp.exp(-size))


def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x)), accurate in both tails."""
    return special(x).expit(x)


def exp_of_minus_abs(x: Array) -> Array:
    if isinstance(x, _ON_CPU):  # Without AVX-512, NumPy's double-precision exp is scalar.
        return cpu_special.exp_of_minus_abs(x)
    xp = namespace(x)
    return xp.exp(-xp.abs(x))


def normal_hazard(x: Array) -> Array:
    """The standard normal density over its distribution function."""
    if isinstance(x, _ON_CPU):
        return cpu_special.normal_hazard(x)
    return math.sqrt(2 / math.pi) / special(x).erfcx(-x / math.sqrt(2))


def logsumexp(x: Array, axis: int = -1) -> Array:
    """log(sum(exp(x))) along an axis, without overflow."""
    xp = namespace(x)
    top = xp.max(x, axis=axis, keepdims=True)
    return xp.log(xp.sum(xp.exp(x - top), axis=axis)) + xp.squeeze(top, axis=axis)


def row_sums(x: Array) -> Array:
    """Sums over the last axis, in double precision."""
    if isinstance(x, np.ndarray):  # NumPy's sum is slow on short rows.
        return np.einsum("...i->...", np.ascontiguousarray(x, np.float64))
    xp = namespace(x)
    return xp.sum(x, axis=-1, dtype=xp.float64)


def chunks(n_rows: int, width: int, cells: int | None = None) -> Iterator[slice]:
    """Slices that cover the rows, each small enough to hold in memory at this width."""
    size = max(1, (cells or CELLS_PER_CHUNK) // max(1, width))
    return (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size))
