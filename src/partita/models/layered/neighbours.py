"""The states one change away from a row: mutation effects and the pseudo-likelihood."""

import numpy as np
import scipy.sparse

from partita.arrays.functions import Array, chunks
from partita.backends.numba import enumeration
from partita.models.layered.core import Bipartite


def log_gains(model: Bipartite, states: Array) -> np.ndarray:
    """log p(changed row) - log p(row), for each row and each column of statistics.

    The change flips a binary column, or moves a one-hot site to that column's state.
    """
    model, visible, to_numpy = model.in_double(), model.visible, model.engine.to_numpy
    states = model.floats(states)
    on, bias = to_numpy(states) > 0, to_numpy(model.visible_bias)
    weights = model.weights
    if model.engine.fused and visible.is_binary and model.hidden.is_binary:
        # Unlike BLAS, a sparse product adds in the same order whatever the other rows.
        fields = scipy.sparse.csr_array(on) @ weights + model.hidden_bias
        gains = enumeration.flip_gains(weights, fields, on, model.engine.n_threads)
        if gains is not None:
            return gains + np.where(on, -bias, bias)
    gains, sites = (
        np.empty(on.shape),
        np.repeat(np.arange(len(visible.sites)), np.diff(visible.bounds)),
    )
    fields = model.hidden_field(states)
    before = to_numpy(model.hidden.log_normaliser(fields, model.hidden_precision))
    for row, active in enumerate(on):
        # Each change adds one row of weights, takes one away, or both.
        current = np.maximum.reduceat(
            np.where(active, np.arange(visible.size), -1), visible.bounds[:-1]
        )[sites]
        adds, removes = ~(visible.binary & active), current >= 0
        for part in chunks(visible.size, model.hidden.size):
            added = weights[part] * model.floats(adds[part, None])
            removed = weights[current[part]] * model.floats(removes[part, None])
            after = model.hidden.log_normaliser(
                fields[row] + (added - removed), model.hidden_precision
            )
            gains[row, part] = to_numpy(after) - before[row]
        gains[row] += adds * bias - removes * bias[current]
    return gains


def pseudo_likelihood(model: Bipartite, states: Array) -> np.ndarray:
    """The sum over sites of log p(site | the other sites)."""
    gains, visible = log_gains(model, states), model.visible
    if not visible.is_binary:
        gains = np.logaddexp.reduceat(gains, visible.bounds[:-1], axis=1)
    # A one-hot site's gains include staying as it is; a binary site's do not.
    with_staying = np.maximum(gains, 0) + np.log1p(np.exp(-np.abs(gains)))
    return -np.where(visible.binary[visible.bounds[:-1]], with_staying, gains).sum(axis=1)
