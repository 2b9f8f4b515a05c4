"""The parameters from which training starts."""

import numpy as np

from partita.arrays.cpu import noise
from partita.arrays.engine import Random
from partita.models.layered.model import Layered
from partita.models.smooth import Smooth, _E
from partita.units.layer import Layer

_START_SPREAD = 0.01
_SPARSE_BIAS = -3.0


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
        structure = Smooth(visible)
        weights = to_numpy(structure.matrix(asarray(weights[: structure.basis.blocks[:, 3].sum()])))
        spread = _E('SP', spread) 
        hidden_table[0] = _E('HB', -3)
    weights *= spread * np.where(visible.real, variance**-0.5, 1)[:, None]
    narrow = visible.holding(asarray(visible.first_table() * 1e12))
    independent = narrow.resembling(asarray(mean), asarray(variance), 0.5 / max(n_rows, 20))
    visible_table, idle = to_numpy(independent.table), hidden.holding(asarray(hidden_table))
    visible_table[0] -= np.einsum("vh,h->v", weights, to_numpy(idle.mean(idle.bias)))
    hidden_table[0] -= np.einsum("v,vh->h", mean, weights)
    return Layered.of(visible, hidden, weights, visible_table, hidden_table)
