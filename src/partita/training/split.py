"""The rows to train on, and the rows to validate on."""

from typing import NamedTuple

import numpy as np

from partita.arrays.rows import Rows

_FEWEST_ROWS, _MOST_HELD_OUT = 10, 4000


class Split(NamedTuple):
    """``everything`` is ``training`` with any rows that were held out of it."""

    training: Rows
    validation: Rows | None
    everything: Rows


def hold_out(
    rows: Rows, fraction: float | None, families: np.ndarray | None, generator: np.random.Generator
) -> Split:
    """Hold out about ``fraction`` of the rows, in whole families; None picks a share."""
    n_rows = len(rows)
    if fraction is None:
        share = 0.2 if n_rows < 2000 else 0.12
        wanted = min(_MOST_HELD_OUT, round(share * n_rows)) if n_rows >= _FEWEST_ROWS else 0
    else:
        wanted = min(n_rows - 1, int(np.ceil(fraction * n_rows)))
    held = np.zeros(n_rows, bool)
    if families is None:
        held[generator.choice(n_rows, wanted, replace=False)] = True
    else:
        _, family, sizes = np.unique(families, return_inverse=True, return_counts=True)
        order = generator.permutation(np.flatnonzero(sizes <= max(1, wanted // 4)))
        held = np.isin(family, order[np.cumsum(sizes[order]) <= wanted])
    if not held.any():
        return Split(rows, None, rows)
    return Split(rows.subset(np.flatnonzero(~held)), rows.subset(np.flatnonzero(held)), rows)
