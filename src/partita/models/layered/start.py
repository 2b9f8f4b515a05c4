"""The parameters from which training starts."""

import warnings

import numpy as np

from partita.arrays.cpu import noise
from partita.arrays.engine import Random
from partita.arrays.rows import Rows
from partita.arrays.tasks import one_thread
from partita.models.contracted import Contracted
from partita.models.layered.model import Layered
from partita.models.smooth import Smooth
from partita.units.layer import Layer

_START_SPREAD = 0.01
_SPARSE_BIAS, _RARE_BIAS = -3.0, -4.0
_COMMON_UNITS = 24  # These start half on, which finds the clusters of a few columns.
_FACTOR_CELLS, _LEAST_NOISE = 1 << 21, 1e-4


def start_from_data(
    visible: Layer,
    hidden: Layer,
    moments: tuple[np.ndarray, np.ndarray],
    n_rows: float,
    long_run: bool,
    random: Random,
) -> Layered:
    """Independent columns with the data's moments, and small weights that tell units apart.

    A long run gains from hidden units that start sparse and well apart, and has the time to
    forget their noise.
    """
    (mean, square), asarray, to_numpy = moments, visible.engine.asarray, visible.engine.to_numpy
    variance = np.maximum(square - mean**2, np.maximum(visible.min_variances, 1e-12))
    weights = noise.normal((visible.size, hidden.size), random.key())
    total_variance = max(1.0, np.where(visible.real, 1, variance).sum())
    spread, hidden_table = _START_SPREAD, hidden.first_table()
    if not hidden.is_discrete:
        spread = min(spread, 0.5 / np.sqrt(visible.size + hidden.size))
    elif not visible.is_discrete:
        # Weak units add up to one Gaussian, a plateau that training is slow to leave.
        spread = total_variance**-0.5
    elif long_run:
        spread, hidden_table[0] = min(0.25, 1.5 / total_variance), _SPARSE_BIAS
    if visible.is_ordered:
        smooth = Smooth(visible)
        weights = to_numpy(smooth.matrix(asarray(weights[: smooth.basis.blocks[:, 3].sum()])))
    weights *= spread * np.where(visible.real, variance**-0.5, 1)[:, None]
    narrow = visible.holding(asarray(visible.first_table() * 1e12))
    independent = narrow.resembling(asarray(mean), asarray(variance), 0.5 / max(n_rows, 20))
    visible_table, idle = to_numpy(independent.table), hidden.holding(asarray(hidden_table))
    resting = to_numpy(idle.mean(idle.bias))
    if long_run and hidden.is_discrete and not visible.is_discrete:
        # A unit that starts as a rare shift of the normal learns a local filter (Melchior 2017).
        rare = slice(_COMMON_UNITS, None)
        weights[:, rare] *= 2
        hidden_table[0, rare], resting[rare] = (
            _RARE_BIAS - 0.5 * (variance[:, None] * weights[:, rare] ** 2).sum(axis=0),
            0,
        )
    visible_table[0] -= np.einsum("vh,h->v", weights, resting)
    hidden_table[0] -= np.einsum("v,vh->h", mean, weights)
    return Layered.of(visible, hidden, weights, visible_table, hidden_table)


def start_from_factors(visible: Layer, hidden: Layer, rows: Rows, random: Random) -> Layered:
    """Gaussian units on both sides are factor analysis, whose own fit is a far better start."""
    from sklearn.decomposition import FactorAnalysis

    states, _, free = rows.sample(max(256, _FACTOR_CELLS // rows.width), random.host)
    mean, n_factors = rows.moments[0], min(hidden.size, *states.shape)
    centred = (visible.engine.on_host(states) - mean) * (1 if free is None else ~free)
    with one_thread(), warnings.catch_warnings(action="ignore"):  # Training goes on from there.
        unexplained = None
        if len(centred) > 2 * rows.width:  # Jöreskog's start avoids poor local optima.
            covariance = centred.T @ centred / len(centred) + _LEAST_NOISE * np.eye(rows.width)
            unexplained = 1 / np.linalg.inv(covariance).diagonal()
        options = {"max_iter": 200, "noise_variance_init": unexplained, "random_state": 0}
        found = FactorAnalysis(n_factors, **options).fit(centred)
    floor = np.maximum(visible.min_variances, _LEAST_NOISE * centred.var(axis=0)) + 1e-12
    spread = np.sqrt(np.maximum(found.noise_variance_, floor))[:, None]
    loadings = _START_SPREAD * noise.normal((visible.size, hidden.size), random.key())
    loadings[:, : len(found.components_)] += found.components_.T / spread
    structure = Contracted(visible, hidden.holding(visible.engine.asarray(hidden.first_table())))
    weights = visible.engine.to_numpy(structure.matrix(visible.engine.asarray(loadings))) / spread
    table = np.vstack([mean, np.ones(visible.size)]) / spread.T**2
    return Layered.of(visible, hidden, weights.astype(np.float32), table, -(mean @ weights)[None])
