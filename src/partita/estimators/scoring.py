"""Each row's unnormalised log-probability, with gaps summed out and grey levels averaged."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from partita.arrays.engine import Engine
from partita.arrays.functions import chunks
from partita.arrays.rows import Rows, binarised, has_grey, split_gaps
from partita.encoding.tables import LazyRows
from partita.estimators import parameters
from partita.estimators.fitted import Fitted
from partita.partition.estimate import SIGMAS, Estimate, UnreliableEstimateError
from partita.partition.survey import distinct_energies_bound

N_BINARISATIONS = 8
_WITNESS_ROWS, _WITNESS_CELLS = 20_000, 1 << 23
_GREY_NOTE = (
    "Values between 0 and 1 are read as probabilities: the score is the mean log-likelihood of "
    f"{N_BINARISATIONS} fixed binarisations, and not a density of the grey levels."
)


class GreyLevelsWarning(UserWarning):
    """A score is a mean over binarisations."""


class Masses(NamedTuple):
    """``stderr`` comes from gaps that were annealed; ``complete`` marks rows that are one state."""

    values: np.ndarray
    stderr: np.ndarray
    complete: np.ndarray
    has_grey: bool


def row_chunks(fitted: Fitted, matrix: Any) -> Iterator[tuple[slice, Any, Any]]:
    """Chunks of rows, with their gaps split off."""
    for chunk in chunks(matrix.shape[0], fitted.model.costs.row_size):
        yield chunk, *split_gaps(matrix[chunk])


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


def log_masses(fitted: Fitted, matrix: Any, averages_grey: bool = True) -> Masses:
    n_rows, binary = matrix.shape[0], fitted.model.visible.binary
    found, complete, any_grey = np.zeros((2, n_rows)), np.ones(n_rows, bool), False
    for chunk, states, free in row_chunks(fitted, matrix):
        if averages_grey and has_grey(states, binary):
            found[:, chunk] = over_binarisations(
                partial(_masses, fitted, free=free), states, binary
            )
            complete[chunk], any_grey = False, True
        else:
            _masses(fitted, states, free, found[:, chunk])
            complete[chunk] = free is None or ~free.any(axis=1)
    return Masses(found[0], found[1], complete, any_grey)


def _masses(fitted: Fitted, states: Any, free: Any, out: np.ndarray | None = None) -> np.ndarray:
    """A row of log-masses, and a row of their errors."""
    masses = np.zeros((2, states.shape[0])) if out is None else out
    np.negative(fitted.model.engine.to_numpy(fitted.precise.energy(states)), out=masses[0])
    if free is not None:
        rows, which, gaps = fitted.gaps(states, free)
        found = gaps.log_masses()
        for unsettled in (each for each in found if not each.reliable):
            raise UnreliableEstimateError(
                unsettled, -math.inf, math.inf, "The sum over a row's gaps"
            )
        masses[:, rows] = np.array([(each.value, each.stderr) for each in found])[which].T
    return masses


def log_likelihoods(
    fitted: Fitted, matrix: Any, emission: Any, energy_shift: float
) -> tuple[Masses, Estimate]:
    """The rows' masses as log-likelihoods, and the log Z behind them."""
    masses, kept = log_masses(fitted, matrix), fitted.estimate
    if masses.has_grey:
        warn_of_grey()
    if kept.method == "exact" if kept else fitted.is_cheap_to_enumerate:
        log_z = kept or fitted.log_partition()
    else:
        is_discrete, n_modes = fitted.model.visible.is_discrete, len(fitted.modes)
        bound = distinct_energies_bound(-masses.values[masses.complete & is_discrete])
        log_z = fitted.log_partition_for(*witnesses(fitted, matrix, masses), bound)
        if len(fitted.modes) > n_modes and masses.stderr.any():  # Gaps may lead to those too.
            masses = log_masses(fitted, matrix)
    values = masses.values + emission
    _require_reliable(log_z, values, energy_shift)
    return masses._replace(values=values - log_z.value), log_z


def settled(fitted: Fitted, masses: np.ndarray) -> Estimate:
    """log Z, or an error with the bounds that follow for rows of these log-masses."""
    _require_reliable(log_z := fitted.log_partition(), masses, 0.0)
    return log_z


def _require_reliable(log_z: Estimate, masses: np.ndarray, energy_shift: float) -> None:
    if not log_z.reliable:
        mean = float(masses.mean())
        bounds = mean - log_z.upper, mean - log_z.lower
        error = UnreliableEstimateError(log_z.plus(-energy_shift), *bounds)
        error.log_masses = masses - energy_shift
        raise error


def warn_of_grey() -> None:
    warnings.warn(_GREY_NOTE, GreyLevelsWarning, stacklevel=5)


def conditional_log_likelihoods(
    fitted: Fitted, matrix: Any, emission: Any
) -> tuple[Masses, Estimate]:
    """Each row's mass, less that of all rows with its inputs. There is no log Z in common."""
    is_input = fitted.encoding.is_input

    def inputs_alone(rows: Any) -> np.ndarray:
        return np.where(is_input, Engine().asarray(matrix[rows]), np.nan)

    masses = log_masses(fitted, matrix)
    totals = log_masses(fitted, LazyRows(matrix.shape, np.dtype(float), inputs_alone))
    if masses.has_grey:
        warn_of_grey()
    values, stderr = (
        masses.values - totals.values + emission,
        np.hypot(masses.stderr, totals.stderr),
    )
    return masses._replace(values=values, stderr=stderr), Estimate.exact(0.0)


def witnesses(fitted: Fitted, matrix: Any, masses: Masses | None = None) -> tuple[Any, np.ndarray]:
    """States that may show a mode, and their energies: random rows, and the likeliest."""
    model, random = fitted.model, fitted.model.engine.random(0)
    rows, chosen = Rows(matrix, model.visible.binary), np.arange(matrix.shape[0])
    if len(rows) > (count := min(_WITNESS_ROWS, 64 + _WITNESS_CELLS // rows.width)):
        likeliest = chosen[:0] if masses is None else np.argpartition(masses.values, -32)[-32:]
        chosen = np.union1d(likeliest, random.host.choice(len(rows), count, replace=False))
        rows = rows.subset(chosen)
    states, _, free = rows.take(slice(None), random.host)
    if masses is not None and masses.complete.all():
        return states, -masses.values[chosen]
    if free is not None:
        starts = model.ladder().draw_base(len(free), random, states, free)
        states = model.step(starts, random, 10, free)
    return states, model.engine.to_numpy(fitted.precise.energy(states))


def mean_of(values: np.ndarray, sample_weight: Any) -> tuple[float, float]:
    """The weighted mean, and its standard error over the rows; whole weights count as repeats."""
    weights = parameters.weights_of(sample_weight, len(values))
    counts = np.ones(len(values)) if weights is None else parameters.counts_in(weights)
    weights = np.ones(len(values)) if weights is None else weights
    mean, shares = float(np.average(values, weights=weights)), weights / weights.sum()
    squares = shares**2 if counts is None else shares / counts.sum()
    if squares.sum() >= 1:
        return mean, math.inf
    return mean, math.sqrt(squares @ (values - mean) ** 2 / (1 - squares.sum()))


def summary(masses: Masses, log_z: Estimate, sample_weight: Any) -> Estimate:
    """The mean log-likelihood, with the bounds of log Z widened by the error of annealed gaps."""
    values, stderr = masses[:2]
    mean, row_stderr = mean_of(values, sample_weight)
    found = replace(log_z.negated().plus(log_z.value + mean), row_stderr=row_stderr)
    if not stderr.any():
        return found
    weights = parameters.weights_of(1 if sample_weight is None else sample_weight, len(values))
    assert weights is not None
    # Rows with equal gaps or inputs share their error, so it does not average out among them.
    gaps = float(np.linalg.norm(pd.Series(stderr * weights).groupby(stderr).sum()) / weights.sum())
    lower, upper = found.lower - SIGMAS * gaps, found.upper + SIGMAS * gaps
    return replace(
        found, stderr=math.hypot(found.stderr, gaps), lower=lower, upper=upper, method="ais"
    )


@cache
def _thresholds(width: int) -> np.ndarray:
    """For each column, one threshold from each eighth of [0, 1), in an order of its own."""
    generator = np.random.default_rng(0)
    strata = np.arange(N_BINARISATIONS)[:, None] + generator.random(width)
    return generator.permuted(strata, axis=0) / N_BINARISATIONS
