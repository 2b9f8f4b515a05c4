"""The probability of a label or count that training did not show.

A column keeps the share ``stray`` for all such values, whatever else the row holds. So a model
sees them as gaps, and never draws them.
"""

import numpy as np
import pandas as pd

from partita.encoding.column import Column

_PRIOR_COUNT = 0.1
_BELOW = 0.1  # Against 1 for values above those seen, and 1 for those between them.


class UnseenValuesWarning(UserWarning):
    """Most of a column's values did not occur in training."""


def stray_share(totals: np.ndarray) -> float:
    """Good and Turing's estimate: new values come about as often as single ones did."""
    share = (np.count_nonzero(totals == 1) + _PRIOR_COUNT) / (totals.sum() + 1)
    return float(f"{min(share, 0.25):.2g}")


def log_chances(column: Column, values: np.ndarray) -> np.ndarray:
    """For unseen values. Whole numbers divide the share, with most for the nearest.

    No list holds all possible words, so a word gets the share of "some new label".
    """
    levels = column.labels or (0, 1)
    if column.n_unnamed or not all(type(level) is int and abs(level) < 2**53 for level in levels):
        return np.full(len(values), np.log(column.stray / max(1, column.n_unnamed)))
    numbers = np.asarray(pd.to_numeric(values, errors="coerce"), float)
    low, high = float(min(levels)), float(max(levels))
    n_holes = high - low + 1 - len(levels)
    steps = np.ceil(np.fmax(1, np.fmax(low - numbers, numbers - high)))
    outside = np.log(np.where(numbers < low, _BELOW, 1)) - np.log(steps) - np.log(steps + 1)
    weights = np.where((low < numbers) & (numbers < high), -np.log(max(1, n_holes)), outside)
    return weights + np.log(column.stray / (1 + _BELOW + (n_holes > 0)))
