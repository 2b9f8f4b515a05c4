"""The numbers that the verdicts rest on."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.neighbors import NearestNeighbors

from partita.arrays.rows import Rows
from partita.encoding.encoding import Encoding
from partita.estimators.fitted import binary_columns
from partita.partition.estimate import Estimate, UnreliableEstimateError
from partita.plot.numeric import Weighted, affordable_rows, deviations, statistics

_MOST_REFERENCE_ROWS, _MOST_QUERIES = 20_000, 1000


class Scores(NamedTuple):
    """Each row's log-likelihood, at the value of a log Z that may be unreliable."""

    rows: Weighted
    log_z: Estimate


def scores(model: Any, rows: Weighted) -> Scores:
    try:
        values, log_z = model.score_samples(rows.values), model.log_partition()
    except UnreliableEstimateError as error:
        if error.log_masses is None:
            raise
        values, log_z = error.log_masses - error.estimate.value, error.estimate
    return Scores(Weighted(values, rows.weights), log_z)


def independent_scores(encoding: Encoding, training: Weighted, rows: Any) -> np.ndarray:
    """Each row's log-likelihood under independent columns of the model's own types.

    Counts get half an observation a label (Krichevsky-Trofimov), and gaps are summed out.
    """
    sites, size = encoding.sites, training.size
    source = Rows(
        encoding.encode(training.values), binary_columns(encoding), weights=training.weights
    )
    (mean, square), values = source.moments, statistics(encoding, rows, rows.shape[0])
    widths = [site.width for site in sites]
    real = np.repeat([site.kind == "gaussian" for site in sites], widths)
    n_states = np.repeat([s.width if s.kind == "categorical" else 2 for s in sites], widths)
    p = np.where(real, 0.5, (size * mean + 0.5) / (size + n_states / 2))
    terms = values * np.log(p) + (1 - values) * np.log1p(-p * source.binary)
    floor = np.repeat([site.min_variance for site in sites], widths)
    variance = np.maximum(square - mean**2, floor)[real]
    terms[:, real] = -0.5 * (
        np.log(2 * np.pi * variance) + (values[:, real] - mean[real]) ** 2 / variance
    )
    return np.nansum(terms, axis=1) + encoding.log_emission(rows)


class Neighbours(NamedTuple):
    """Squared distances to the nearest reference row: for labels, the columns that differ."""

    own: Weighted
    """From reference rows to the others."""
    samples: Weighted
    rows: Weighted
    n_reference: int


def neighbours(encoding: Encoding, reference: Weighted, samples: Any, rows: Weighted) -> Neighbours:
    sites, binary = encoding.sites, binary_columns(encoding)
    scale = np.repeat(
        [0.5**0.5 if site.kind == "categorical" else 1.0 for site in sites],
        [site.width for site in sites],
    )

    def rounded(table: Weighted, most: int) -> Weighted:
        chosen, weights = table.some(affordable_rows(encoding, most))
        values = statistics(encoding, chosen, most)
        # Samples have no grey levels.
        return Weighted(np.where(binary, values.round(), values) * scale, weights)

    known = rounded(reference, _MOST_REFERENCE_ROWS)
    n_queries = affordable_rows(encoding, _MOST_QUERIES)
    points = deviations(known.values, *known)
    search = NearestNeighbors(algorithm="brute", metric="sqeuclidean").fit(points)

    def distances(queries: np.ndarray, rank: int) -> np.ndarray:
        found = search.kneighbors(deviations(queries, *known), min(rank, len(points)))[0]
        return found[:, -1].round(6)

    places, weights = Weighted(np.arange(len(points)), known.weights).some(n_queries)
    own = distances(known.values[places], 2)
    if not (reference.weights % 1).any():  # A row that repeats is its own nearest neighbour.
        own[known.weights[places] > 1] = 0
    drawn, given = (
        Weighted(distances(queries, 1), shares)
        for queries, shares in (rounded(table, n_queries) for table in (Weighted.of(samples), rows))
    )
    return Neighbours(Weighted(own, weights), drawn, given, len(points))
