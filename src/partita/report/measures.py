"""The numbers that the verdicts rest on."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.neighbors import NearestNeighbors

from partita.arrays.rows import Rows
from partita.encoding.encoding import Encoding
from partita.estimators.fitted import binary_columns
from partita.partition.estimate import Estimate, UnreliableEstimateError
from partita.plot.numeric import affordable_rows, deviations, some_rows, statistics

_MOST_REFERENCE_ROWS, _MOST_QUERIES = 20_000, 1000


class Scores(NamedTuple):
    """Each row's log-likelihood, at the value of a log Z that may be unreliable."""

    values: np.ndarray
    log_z: Estimate


def scores(model: Any, rows: Any) -> Scores:
    try:
        return Scores(model.score_samples(rows), model.log_partition())
    except UnreliableEstimateError as error:
        return Scores(-model.free_energy(rows) - error.estimate.value, error.estimate)


def independent_scores(encoding: Encoding, training_rows: Any, rows: Any) -> np.ndarray:
    """Each row's log-likelihood under independent columns of the model's own types.

    Counts get half an observation a label (Krichevsky-Trofimov), and gaps are summed out.
    """
    source, sites = Rows(encoding.encode(training_rows), binary_columns(encoding)), encoding.sites
    (mean, square), values = source.moments, statistics(encoding, rows, rows.shape[0])
    widths = [site.width for site in sites]
    real = np.repeat([site.kind == "gaussian" for site in sites], widths)
    n_states = np.repeat([s.width if s.kind == "categorical" else 2 for s in sites], widths)
    p = np.where(real, 0.5, (len(source) * mean + 0.5) / (len(source) + n_states / 2))
    terms = values * np.log(p) + (1 - values) * np.log1p(-p * source.binary)
    floor = np.repeat([site.min_variance for site in sites], widths)
    variance = np.maximum(square - mean**2, floor)[real]
    terms[:, real] = -0.5 * (
        np.log(2 * np.pi * variance) + (values[:, real] - mean[real]) ** 2 / variance
    )
    return np.nansum(terms, axis=1) + encoding.log_emission(rows)


class Neighbours(NamedTuple):
    """Squared distances to the nearest reference row: for labels, the columns that differ."""

    own: np.ndarray
    """From reference rows to the others."""
    samples: np.ndarray
    rows: np.ndarray
    n_reference: int


def neighbours(encoding: Encoding, reference: Any, samples: Any, rows: Any) -> Neighbours:
    sites, binary = encoding.sites, binary_columns(encoding)
    scale = np.repeat(
        [0.5**0.5 if site.kind == "categorical" else 1.0 for site in sites],
        [site.width for site in sites],
    )

    def rounded(table: Any, most: int) -> np.ndarray:
        values = statistics(encoding, table, most)
        return np.where(binary, values.round(), values) * scale  # Samples have no grey levels.

    known = rounded(reference, _MOST_REFERENCE_ROWS)
    points = deviations(known, known)
    search = NearestNeighbors(algorithm="brute", metric="sqeuclidean").fit(points)

    def distances(queries: np.ndarray, rank: int) -> np.ndarray:
        return search.kneighbors(queries, min(rank, len(points)))[0][:, -1].round(6)

    own = distances(some_rows(points, affordable_rows(encoding, _MOST_QUERIES)), 2)
    drawn, given = (
        distances(deviations(rounded(table, _MOST_QUERIES), known), 1) for table in (samples, rows)
    )
    return Neighbours(own, drawn, given, len(points))


def standard_error(values: np.ndarray) -> float:
    return float(values.std() / np.sqrt(max(1, len(values) - 1)))
