"""Independent units that resemble an RBM given the known cells of each row."""

from typing import Any, NamedTuple

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array, row_sums
from partita.backends.array.bipartite import Bipartite

_SETTLED = 0.01  # The change of a hidden mean at which a row stops.


class MeanField(NamedTuple):
    """Each layer's means, and a certain lower bound on the mass of each row's completions."""

    visible: Array
    hidden: Array
    bounds: Array


def mean_field(backend: Bipartite, states: Array, free: np.ndarray, most_steps: int) -> MeanField:
    """Each row stops by itself, so that its answer does not depend on its company."""
    xp, asarray, hidden = backend.engine.xp, backend.engine.asarray, backend.hidden
    columns: Any = free.any(axis=0)
    known = backend.floats(backend.floats(states) * backend.floats(~free))
    layer, is_free = backend.visible.restricted_to(columns), np.ascontiguousarray(free[:, columns])
    columns = asarray(np.flatnonzero(columns))
    weights, fixed, mask = backend.weights[columns], backend.hidden_field(known), asarray(is_free)
    above, rows = hidden.mean(fixed), xp.arange(known.shape[0], device=known.device)
    for _ in range(most_steps):
        below = layer.mean(above[rows] @ weights.T + layer.bias, mask[rows]) * mask[rows]
        after = hidden.mean(below @ weights + fixed[rows])
        is_moving = xp.max(xp.abs(after - above[rows]), axis=1) > _SETTLED
        above[rows] = after
        if not (rows := rows[is_moving]).shape[0]:
            break
    inputs = above @ weights.T
    below = layer.mean(inputs + layer.bias, mask) * mask
    field = below @ weights + fixed
    own = layer.log_normaliser(inputs + layer.bias, is_free) - row_sums(inputs * below)
    bounds = own + hidden.log_normaliser(field) - backend.visible.energy(known)
    known[:, columns] += below
    return MeanField(known, hidden.mean(field), bounds)


def sampled_bounds(backend: Bipartite, states: Array, free: np.ndarray, random: Random) -> Array:
    """A far tighter bound on average: one draw of the free cells, with the hidden summed out."""
    layer, field = (
        backend.visible,
        backend.visible_field(mean_field(backend, states, free, 4).hidden),
    )
    drawn = backend.clamped(layer.draw(field, random, free), states, free)
    log_guesses = -layer.energy(drawn * backend.floats(free), field) - layer.log_normaliser(
        field, free
    )
    return -backend.energy(drawn) - log_guesses
