"""Rows with their gaps filled, worked out only for the rows that are asked for."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from partita.arrays.engine import Engine, Random
from partita.arrays.rows import split_gaps
from partita.encoding.tables import LazyRows, Selection
from partita.estimators.fitted import Fitted
from partita.estimators.scoring import row_chunks

_FLOAT = np.dtype(np.float64)


def expected_rows(fitted: Fitted, matrix: Any, repeats: int = 1) -> LazyRows:
    """Each row's mean, given its known cells; from ``repeats`` times the draws, if it needs any."""

    def compute(rows: Selection) -> np.ndarray:
        states, free = split_gaps(matrix[rows])
        means = np.array(Engine().asarray(states), _FLOAT)
        if free is not None:
            places, which, gaps = fitted.gaps(states, free)
            means[places] = gaps.means(repeats=repeats)[which]
        return means

    return LazyRows(matrix.shape, _FLOAT, compute)


def likeliest_rows(fitted: Fitted, matrix: Any, width: int) -> LazyRows:
    """The first ``width`` statistics. Decoding picks a one-hot site's largest by itself."""
    binary = fitted.model.visible.binary
    return expected_rows(fitted, matrix).mapped(
        lambda means: np.where(binary, means > 0.5, means)[:, :width], width
    )


def drawn_cells(
    fitted: Fitted, states: Any, free: np.ndarray | None, n_draws: int, random: Random
) -> Iterator[tuple[int, np.ndarray]]:
    """The position of each row with gaps, and joint draws of those cells."""
    if free is not None:
        rows, which, gaps = fitted.gaps(states, free)
        counts = np.bincount(which)
        parts = map(np.split, gaps.draws(n_draws * counts, random), counts)
        yield from zip(rows[np.argsort(which, kind="stable")].tolist(), chain(*parts), strict=True)


def drawn_rows(fitted: Fitted, matrix: Any, n_draws: int, random: Random) -> list[LazyRows]:
    """Copies of the rows, each with a joint draw in the gaps. Only those cells are kept."""
    cells: dict[int, np.ndarray] = {}
    for chunk, states, free in row_chunks(fitted, matrix):
        for row, draws in drawn_cells(fitted, states, free, n_draws, random):
            cells[chunk.start + row] = draws

    def compute(draw: int, rows: Any) -> np.ndarray:
        states = np.array(Engine().asarray(matrix[rows]), _FLOAT)
        for state, row in zip(
            states, range(matrix.shape[0])[rows] if isinstance(rows, slice) else rows, strict=True
        ):
            if row in cells:
                state[np.isnan(state)] = cells[row][draw]
        return states

    return [LazyRows(matrix.shape, _FLOAT, partial(compute, draw)) for draw in range(n_draws)]
