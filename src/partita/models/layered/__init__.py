"""The restricted Boltzmann machine, on any units."""

import numpy as np

from partita.arrays.cpu import noise
from partita.arrays.engine import Random
from partita.models.layered.generic import GenericRBM, fastest_kind
from partita.units.layer import Layer

_START_SPREAD = 0.01
_SPARSE_BIAS = -3.0


def assemble(
    visible: Layer,
    hidden: Layer,
    weights: np.ndarray,
    visible_bias: np.ndarray,
    hidden_bias: np.ndarray,
    precision: np.ndarray | None = None,
) -> GenericRBM:
    """An RBM in the precision of ``weights``, on the fused kernels if its units allow."""
    engine = visible.engine
    parts = [weights.ravel(), visible_bias, hidden_bias]
    if not visible.is_discrete:
        parts.append(visible.real if precision is None else precision)
    parameters = engine.asarray(np.concatenate(parts, dtype=weights.dtype))
    return fastest_kind(visible, hidden)(visible, hidden, parameters)


def start_from_data(
    visible: Layer,
    hidden: Layer,
    moments: tuple[np.ndarray, np.ndarray],
    n_rows: float,
    long_run: bool,
    random: Random,
) -> GenericRBM:
    """Independent columns with the data's moments, and small weights that tell units apart.

    A long run gains from hidden units that start sparse and well apart, and has the time to
    forget their noise.
    """
    mean, square = moments
    variance = np.maximum(square - mean**2, np.maximum(visible.min_variance, 1e-12))
    precision = np.where(visible.real, 1 / variance, 0)
    weights = noise.normal((visible.size, hidden.size), random.key())
    total_variance = max(1.0, np.where(visible.real, 1, variance).sum())
    spread, hidden_bias = _START_SPREAD, 0.0
    if not hidden.is_discrete:
        spread = min(spread, 0.5 / np.sqrt(visible.size + hidden.size))
    elif not visible.is_discrete:
        # Weak units add up to one Gaussian, a plateau that training is slow to leave.
        spread = total_variance**-0.5
    elif long_run:
        spread, hidden_bias = min(0.25, 1.5 / total_variance), _SPARSE_BIAS
    weights *= spread
    weights *= np.where(visible.real, np.sqrt(precision), 1)[:, None]
    hidden_field = np.full(hidden.size, hidden_bias)
    asarray, to_numpy = visible.engine.asarray, visible.engine.to_numpy
    hidden_mean = to_numpy(hidden.mean(asarray(hidden_field), asarray(np.ones(hidden.size))))
    visible_field = to_numpy(
        visible.field_for(asarray(mean), asarray(precision), 0.5 / max(n_rows, 20))
    )
    return assemble(
        visible,
        hidden,
        weights,
        visible_field - np.einsum("vh,h->v", weights, hidden_mean),
        hidden_field - np.einsum("v,vh->h", mean, weights),
        precision,
    )
