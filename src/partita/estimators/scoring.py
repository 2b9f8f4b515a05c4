"""Each row's unnormalised log-probability, with gaps summed out and grey levels averaged."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from partita.arrays.functions import chunks
from partita.arrays.rows import Rows, binarised, has_grey, split_gaps
from partita.models.model import Model
from partita.partition.checked import Evidence
from partita.partition.marginal import Gaps
from partita.partition.survey import distinct_rows_bound

N_BINARISATIONS = 8
_TYPICAL_ROWS, _STARTS, _BOUND_ROWS, _BOUND_CELLS = 1024, 128, 20_000, 1 << 25


class Masses(NamedTuple):
    """``stderr`` comes from gaps that were annealed; ``complete`` marks rows that are one state."""

    values: np.ndarray
    stderr: np.ndarray
    complete: np.ndarray
    has_grey: bool


def row_chunks(model: Model, matrix: Any) -> Iterator[tuple[slice, Any, Any]]:
    """Chunks of rows, with their gaps split off."""
    for chunk in chunks(matrix.shape[0], model.row_footprint):
        yield chunk, *split_gaps(matrix[chunk])


def gappy_rows(free: np.ndarray | None) -> np.ndarray:
    return np.empty(0, int) if free is None else np.flatnonzero(free.any(axis=1))


def over_binarisations(
    function: Callable[[Any], np.ndarray], states: Any, binary: np.ndarray
) -> np.ndarray:
    """``function(states)``, averaged over a fixed set of binarisations for grey rows."""
    if not has_grey(states, binary):
        return function(states)
    sparse = scipy.sparse.issparse(states)
    results = [
        function(binarised(states, binary, cut[states.indices] if sparse else cut))
        for cut in _thresholds(len(binary))
    ]
    # Averaging the differences leaves a row without grey exactly as it is in any other company.
    return results[0] + np.mean([result - results[0] for result in results], axis=0)


def log_masses(model: Model, matrix: Any, binary: np.ndarray) -> Masses:
    n_rows = matrix.shape[0]
    found, complete, any_grey = np.zeros((2, n_rows)), np.ones(n_rows, bool), False
    for chunk, states, free in row_chunks(model, matrix):
        if has_grey(states, binary):
            found[:, chunk] = over_binarisations(partial(_masses, model, free=free), states, binary)
            complete[chunk], any_grey = False, True
        else:
            _masses(model, states, free, found[:, chunk])
            complete[chunk][gappy_rows(free)] = False
    return Masses(found[0], found[1], complete, any_grey)


def _masses(model: Model, states: Any, free: Any, out: np.ndarray | None = None) -> np.ndarray:
    """A row of log-masses, and a row of their errors."""
    masses = np.zeros((2, states.shape[0])) if out is None else out
    np.negative(model.engine.to_numpy(model.energy(states)), out=masses[0])
    for row in gappy_rows(free):
        masses[:, row] = Gaps(model, states[row], free[row]).log_mass()
    return masses


def evidence_from(model: Model, matrix: Any, binary: np.ndarray) -> Evidence:
    """What rows tell of log Z: their means, their likeliest members, and a certain bound."""
    random = model.engine.random(0)
    count = int(np.clip(_BOUND_CELLS // model.width, _STARTS, _BOUND_ROWS))
    states, _, free = (
        Rows(matrix, binary).at_most(count, random.host).take(slice(None), random.host)
    )
    if free is not None:
        states = model.step(states, random, 10, free)
    likeliest = np.argsort(model.engine.to_numpy(model.energy(states)))[:_STARTS]
    anywhere = random.host.permutation(states.shape[0])[:_TYPICAL_ROWS]
    starts = states[np.concatenate([likeliest, anywhere[:_STARTS]])]
    return Evidence(
        states[anywhere], model.engine.asarray(starts), distinct_rows_bound(model, states)
    )


@cache
def _thresholds(width: int) -> np.ndarray:
    """For each column, one threshold from each eighth of [0, 1), in an order of its own."""
    generator = np.random.default_rng(0)
    strata = np.arange(N_BINARISATIONS)[:, None] + generator.random(width)
    return generator.permuted(strata, axis=0) / N_BINARISATIONS
