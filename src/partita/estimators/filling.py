"""Rows with their gaps filled, worked out only for the rows that are asked for."""

from functools import partial
from typing import Any

import numpy as np

from partita.arrays.engine import Engine, Random
from partita.arrays.rows import split_gaps
from partita.encoding.tables import LazyRows, Selection
from partita.estimators.scoring import gappy_rows, row_chunks
from partita.models.model import Model
from partita.partition.marginal import Gaps

_FLOAT = np.dtype(np.float64)


def expected_rows(model: Model, matrix: Any) -> LazyRows:
    """Each row's mean, given its known cells."""

    def compute(rows: Selection) -> np.ndarray:
        states, free = split_gaps(matrix[rows])
        means = np.array(Engine().asarray(states), _FLOAT)
        for row in gappy_rows(free):
            assert free is not None
            means[row] = Gaps(model, states[row], free[row]).mean()
        return means

    return LazyRows(matrix.shape, _FLOAT, compute)


def drawn_rows(model: Model, matrix: Any, n_draws: int, random: Random) -> list[LazyRows]:
    """Copies of the rows, each with a joint draw in the gaps. Only those cells are kept."""
    cells = {
        chunk.start + row: Gaps(model, states[row], free[row]).draws(n_draws, random)
        for chunk, states, free in row_chunks(model, matrix)
        for row in gappy_rows(free)
    }

    def compute(draw: int, rows: Any) -> np.ndarray:
        states = np.array(Engine().asarray(matrix[rows]), _FLOAT)
        for state, row in zip(states, rows, strict=True):
            state[np.isnan(state)] = cells[row][draw]
        return states

    return [LazyRows(matrix.shape, _FLOAT, partial(compute, draw)) for draw in range(n_draws)]
