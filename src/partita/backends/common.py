"""What back ends and models tell the rest of the program."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from partita.arrays.functions import Array


class Costs(NamedTuple):
    """Nominal seconds: counts of work from sizes alone, and never measurements."""

    sweep: float
    """One move of one chain."""
    update: float
    """The part of an update that does not grow with the batch."""
    search: float
    """Climbing to modes from a few hundred states."""
    row_size: int
    """Not a time: the numbers held for each row while its energy is computed."""
    exact: float = math.inf
    exact_gradient: float = math.inf
    exact_mean: float = math.inf


class Parts(NamedTuple):
    """Parameters, or their gradient: the weights, and the table of the layer on each side."""

    weights: Array
    visible: Array = None
    hidden: Array = None


class Basis(NamedTuple):
    """Weights as sums of curves, in blocks of rows, with one free parameter a curve.

    A row of ``blocks`` holds the block's first row, its width, its first free parameter, its count
    of those, and where its curves start. ``inverses`` give the free parameters from the weights.
    """

    blocks: np.ndarray
    curves: np.ndarray
    inverses: np.ndarray

    @classmethod
    def of(cls, blocks: list[np.ndarray]) -> "Basis":
        """From each block's orthogonal curves, of shape (n_curves, width)."""
        counts, widths = np.array([block.shape for block in blocks]).T
        starts = [np.cumsum(sizes) - sizes for sizes in (widths, counts, widths * counts)]
        inverses = [
            block / (np.square(block).sum(axis=1, keepdims=True) + 1e-30) for block in blocks
        ]
        flat = (np.concatenate(part, axis=None, dtype=np.float32) for part in (blocks, inverses))
        return cls(np.c_[starts[0], widths, starts[1], counts, starts[2]], *flat)

    def matrix(self, values: np.ndarray) -> scipy.sparse.csr_array:
        """The curves or their inverses, with a row for each free parameter."""
        starts, widths = (np.repeat(self.blocks[:, n], self.blocks[:, 3]) for n in (0, 1))
        ends = np.r_[0, np.cumsum(widths)]
        columns = np.arange(ends[-1]) + np.repeat(starts - ends[:-1], widths)
        return scipy.sparse.csr_array((values, columns, ends))


class Mixture(NamedTuple):
    """q(x) = sum_c exp(offsets[c] + fields[c] . x), over up to 64 components of discrete sites.

    ``lifts`` are the bits' log-normalisers, which a component gains where a bit is summed out.
    Back ends keep their own forms of it in ``layouts``.
    """

    fields: np.ndarray
    lifts: np.ndarray
    offsets: np.ndarray
    layouts: dict[str, Any]
