"""Special functions and small helpers, written once on the array API."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import scipy.special
from array_api_compat import array_namespace

Array: TypeAlias = Any
"""A NumPy array, or an array of another engine."""

_CELLS_PER_CHUNK = 1 << 21


def namespace(array: Array) -> Any:
    """The array API module that owns ``array``."""
    return np if isinstance(array, np.ndarray) else array_namespace(array)


def special(array: Array) -> Any:
    """The module of special functions for ``array``."""
    return scipy.special if isinstance(array, np.ndarray) else namespace(array).special


def softplus(x: Array) -> Array:
    """log(1 + exp(x)), without overflow."""
    xp = namespace(x)
    size = xp.abs(x)
    return 0.5 * (x + size) + xp.log1p(xp.exp(-size))


def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x)), accurate in both tails."""
    if not isinstance(x, np.ndarray):
        return special(x).expit(x)
    with np.errstate(over="ignore"):  # NumPy's exp is vectorised, and SciPy's expit is not.
        return 1 / (1 + np.exp(-x))


def logsumexp(x: Array, axis: int = -1) -> Array:
    """log(sum(exp(x))) along an axis, without overflow."""
    xp = namespace(x)
    top = xp.max(x, axis=axis, keepdims=True)
    return xp.log(xp.sum(xp.exp(x - top), axis=axis)) + xp.squeeze(top, axis=axis)


def row_sums(x: Array) -> Array:
    """Sums over the last axis, in double precision."""
    xp = namespace(x)
    return xp.sum(x, axis=-1, dtype=xp.float64)


def chunks(n_rows: int, width: int, cells: int = _CELLS_PER_CHUNK) -> Iterator[slice]:
    """Slices that cover the rows, each small enough to hold in memory at this width."""
    size = max(1, cells // max(1, width))
    return (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size))
