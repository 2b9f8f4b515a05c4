"""What type inference needs to know of numeric columns, gathered in chunks of rows."""

from typing import NamedTuple

import numpy as np

from partita.arrays.functions import chunks
from partita.encoding.tables import Table, as_floats, cells


class Summary(NamedTuple):
    """Each field has one entry per column."""

    n_known: np.ndarray
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    integral: np.ndarray
    resolution: np.ndarray  # The smallest gap between two values; inf for a constant.
    levels: np.ndarray  # The smallest distinct values in order, padded with NaN.


def column_ranges(X: Table, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's least and greatest value; NaN where it has none."""
    low = high = np.full(len(columns), np.nan)
    for rows in chunks(*X.shape):
        block = cells(X, rows, columns)
        if block.dtype == object:
            block = as_floats(block)
        low = np.fmin(low, np.fmin.reduce(block, axis=0))
        high = np.fmax(high, np.fmax.reduce(block, axis=0))
    return low, high


def summarise(X: Table, columns: np.ndarray, max_levels: np.ndarray, counts: np.ndarray) -> Summary:
    """Summarise finite columns whose rows repeat ``counts`` times, up to ``max_levels`` values."""
    count, mean, squares = np.zeros((3, len(columns)))
    low = high = np.full(len(columns), np.nan)
    integral = np.ones(len(columns), bool)
    resolution = np.full(len(columns), np.inf)
    levels = np.empty((len(columns), 0))
    for rows in chunks(*X.shape):
        block = np.ascontiguousarray(as_floats(cells(X, rows, columns)).T)
        known = (~np.isnan(block) * counts[rows]).sum(axis=1)
        # Merging centred sums keeps the variance of columns far from zero.
        block_mean = np.nansum(block * counts[rows], axis=1) / np.maximum(known, 1)
        share = known / np.maximum(count + known, 1)
        squares += np.nansum((block - block_mean[:, None]) ** 2 * counts[rows], axis=1)
        squares += (block_mean - mean) ** 2 * count * share
        mean += (block_mean - mean) * share
        count += known
        integral &= ~(block > np.floor(block)).any(axis=1)

        levels = np.sort(np.hstack([levels, block]), axis=1)
        low, high = np.fmin(low, levels[:, 0]), np.fmax(high, np.fmax.reduce(levels, axis=1))
        gaps = np.diff(levels, axis=1)
        resolution = np.fmin(resolution, gaps.min(axis=1, where=gaps > 0, initial=np.inf))
        levels[:, 1:][gaps == 0] = np.nan
        levels.sort(axis=1)
        levels[np.arange(levels.shape[1]) >= max_levels[:, None]] = np.nan
        levels = levels[:, : max(1, (~np.isnan(levels)).sum(axis=1).max())]
    return Summary(count, low, high, mean, squares / count, integral, resolution, levels)
