"""A source of batches over dense, sparse or on-disk rows of statistics."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from partita.arrays.cpu import noise
from partita.arrays.functions import Array, chunks

_MOST_COPIES = 1 << 19


class Batch(NamedTuple):
    """Rows of states with their weights. ``free`` marks missing cells, which hold 0.

    Weights and masks stay on the host, so that reading them never waits for a device.
    """

    states: Array
    weights: np.ndarray
    free: np.ndarray | None = None


class Batches(NamedTuple):
    """Batch n is ``states[order[n]]``, with ``weights[n]``. Weights of 0 fill up a short one."""

    states: Array
    order: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Rows:
    """Some rows of a matrix, which is never copied whole.

    Parameters
    ----------
    matrix : array-like of shape (n, width)
        Anything that takes a slice or sorted row numbers. NaN is missing.
    binary : ndarray of bool, shape (width,)
        The columns in which a value between 0 and 1 is the probability of a 1.
    numbers : ndarray of int, optional
        The sorted numbers of the rows in use, which may repeat; by default all.
    weights : ndarray of shape (n,), optional
        One for each row of ``matrix``.
    """

    matrix: Any
    binary: np.ndarray
    numbers: np.ndarray | None = None
    weights: np.ndarray | None = None
    guesses: np.ndarray | float = field(default=0.5, kw_only=True)
    """The means to assume of binary columns that are never known."""

    def __len__(self) -> int:
        return self.matrix.shape[0] if self.numbers is None else len(self.numbers)

    @property
    def width(self) -> int:
        return self.matrix.shape[1]

    def subset(self, positions: np.ndarray) -> "Rows":
        """The rows at these sorted positions."""
        return Rows(self.matrix, self.binary, self.numbers_of(positions), self.weights)

    def sample(self, count: int, generator: np.random.Generator) -> Batch:
        """A random subset as states, or all the rows when there are no more than ``count``."""
        if len(self) <= count:
            return self.take(slice(None), generator)
        return self.take(np.sort(generator.choice(len(self), count, replace=False)), generator)

    def counted(self, counts: np.ndarray) -> "Rows":
        """Each row as often as its count says; past a limit, as fewer and heavier copies."""
        unit = max(1.0, counts.sum() / max(_MOST_COPIES, 4 * len(self)))
        copies = np.ceil(counts / unit).astype(np.int64)
        numbers = np.repeat(np.arange(len(self)), copies)
        return Rows(self.matrix, self.binary, numbers, None if unit == 1 else counts / copies)

    def values(self, positions: slice | np.ndarray = slice(None)) -> Any:
        """The rows as they are stored, grey levels and gaps included."""
        numbers = self.numbers_of(positions)
        if self.numbers is None or isinstance(self.matrix, np.ndarray):
            return self.matrix[numbers]
        distinct, places = np.unique(numbers, return_inverse=True)  # HDF5 takes no repeats.
        return self.matrix[distinct][places]

    def weights_of(self, positions: slice | np.ndarray = slice(None)) -> np.ndarray:
        if self.weights is not None:
            return self.weights[self.numbers_of(positions)]
        taken = range(len(self))[positions] if isinstance(positions, slice) else positions
        return np.ones(len(taken))

    def take(self, positions: slice | np.ndarray, generator: np.random.Generator) -> Batch:
        """The rows at these sorted positions as states, with grey levels drawn afresh."""
        states, free = split_gaps(self.values(positions))
        if has_grey(states, self.binary):
            thresholds = noise.uniform(_stored(states).shape, int(generator.integers(2**63)))
            states = binarised(states, self.binary, thresholds)
        return Batch(states, self.weights_of(positions), free)

    @cached_property
    def has_gaps(self) -> bool:
        return self.matrix.dtype.kind == "f" and any(
            split_gaps(self.values(chunk))[1] is not None for chunk in chunks(len(self), self.width)
        )

    @cached_property
    def total_weight(self) -> float:
        return float(len(self) if self.weights is None else self.weights_of().sum())

    @cached_property
    def effective_size(self) -> float:
        """The number of equally weighted rows that would tell as much."""
        if self.weights is None:
            return len(self)
        return self.total_weight**2 / float(np.square(self.weights_of()).sum())

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Weighted means and mean squares over its known cells."""
        first, second, known = np.zeros((3, self.width))
        for chunk in chunks(len(self), 4 * self.width):
            values, free = split_gaps(self.values(chunk))
            weights = self.weights_of(chunk)
            first += _weighted_sum(weights, values)
            if not self.binary.all():
                second += _weighted_sum(weights, values * values)
            known += weights.sum() if free is None else _weighted_sum(weights, ~free)
        first, known = first + self.guesses * self.binary * (known == 0), known + (known == 0)
        return first / known, np.where(self.binary, first, second) / known

    def numbers_of(self, positions: slice | np.ndarray) -> Any:
        return positions if self.numbers is None else self.numbers[positions]


def split_gaps(values: Any) -> tuple[Any, np.ndarray | None]:
    """The values with 0 for NaN, and the mask of those cells if there are any."""
    if values.dtype.kind != "f" or not np.isnan(_stored(values)).any():
        return values, None
    values = values.toarray() if scipy.sparse.issparse(values) else values
    free = np.isnan(values)
    return np.where(free, 0, values), free


def has_grey(values: Any, binary: np.ndarray) -> bool:
    """Whether a binary column holds a value strictly between 0 and 1."""
    if values.dtype.kind != "f" or not binary.any():
        return False
    stored = _stored(values if binary.all() else values[:, binary])
    return any(((part > 0) & (part < 1)).any() for part in (stored[:16], stored[16:]))


def binarised(values: Any, binary: np.ndarray, thresholds: np.ndarray) -> Any:
    """1 where a binary cell exceeds its threshold; a sparse matrix has one a stored value."""
    if scipy.sparse.issparse(values):
        bits = (values.data > thresholds).astype(np.uint8)
        return scipy.sparse.csr_array((bits, values.indices, values.indptr), values.shape)
    bits = values > thresholds
    return bits.view(np.uint8) if binary.all() else np.where(binary, bits, values)


def _stored(values: Any) -> np.ndarray:
    return values.data if scipy.sparse.issparse(values) else values


def _weighted_sum(weights: np.ndarray, values: Any) -> np.ndarray:
    # Not BLAS, whose sums depend on its thread count.
    sparse = scipy.sparse.issparse(values)
    return weights @ values if sparse else np.einsum("n,nv->v", weights, values)
