"""One number for each pair of columns from their couplings, and one for each hidden unit."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.special import logsumexp

from partita.arrays.memory import require_memory
from partita.encoding.column import Column
from partita.encoding.encoding import Encoding
from partita.estimators.fitted import Fitted

_NUDGE = 0.05
_N_DRAWS = 2048


def strengths(couplings: Callable[[], np.ndarray], encoding: Encoding) -> pd.DataFrame:
    """Frobenius norms in the zero-sum gauge, with the correction of Dunn et al. (2008)."""
    titles, columns, places = zip(*encoding.unmerged().modelled_columns(), strict=True)
    require_memory((places[-1].stop,) * 2, 24, "The couplings of all pairs")
    gauge = scipy.sparse.block_diag([_gauge(column) for column in columns], "csr")
    squares, starts = np.square(gauge @ (gauge @ couplings()).T), [own.start for own in places]
    norms = np.sqrt(np.add.reduceat(np.add.reduceat(squares, starts), starts, axis=1))
    np.fill_diagonal(norms, 0)
    totals = norms.sum(axis=0)
    if len(norms) > 2 and totals.any():
        norms -= np.outer(totals, totals) / totals.sum() * len(norms) / (len(norms) - 1)
        np.fill_diagonal(norms, 0)
    return pd.DataFrame((norms + norms.T) / 2, list(titles), list(titles))


def _gauge(column: Column) -> np.ndarray:
    """Takes away a column's mean. An alignment's gap counts nothing, as gaps come in runs."""
    if column.kind == "gaussian":
        return np.ones((1, 1))
    if column.site.kind == "binary":
        return np.full((1, 1), 0.5**0.5)
    if column.bins:  # Together its bins weigh as much as a bit's two states.
        weights = 2 * np.array(column.bins.shares)
    else:
        is_alphabet = all(isinstance(label, str) and len(label) == 1 for label in column.labels)
        weights = np.array([not (is_alphabet and label == "-") for label in column.labels], float)
    return np.sqrt(weights)[:, None] * (np.eye(len(weights)) - weights / (weights.sum() or 1))


def effective_couplings(fitted: Fitted) -> np.ndarray:
    """An RBM's, to second order: each unit's pairs of weights, times its variance given a row."""
    model: Any = fitted.precise
    fields, to_numpy = _typical_fields(fitted), model.engine.to_numpy
    rises = model.hidden.mean(fields + _NUDGE) - model.hidden.mean(fields - _NUDGE)
    scales = fitted.encoding.unmerged().affine()[0].diagonal()
    weights = fitted.encoding.affine()[0] @ to_numpy(model.parts.weights) / scales[:, None]
    return weights * (to_numpy(rises).mean(axis=0) / (2 * _NUDGE)) @ weights.T


def importances(fitted: Fitted) -> np.ndarray:
    """What each unit adds to the mean log-likelihood, beyond what biases could do for it."""
    model: Any = fitted.precise
    fields, hidden, xp = _typical_fields(fitted), model.hidden, model.engine.xp
    bends = hidden.log_normalisers(fields) - fields * xp.mean(hidden.mean(fields), axis=0)
    bends = model.engine.to_numpy(bends)
    return np.maximum(0, logsumexp(bends.mean(axis=0) - bends, axis=0) - np.log(len(bends)))


def _typical_fields(fitted: Fitted) -> Any:
    """The hidden units' fields in rows like the model's own, whose inputs are like the data's."""
    model: Any = fitted.model
    random, is_input = model.engine.random(fitted.seed), fitted.encoding.is_input
    if "typical" not in fitted.cache:
        if is_input.any() or (len(fitted.modes) and not fitted.is_cheap_to_enumerate):
            # The data's clusters give the modes' shares, far sooner than equilibrium would.
            states = fitted.modes.sample(model.visible, _N_DRAWS, random)
            states = model.step(states, random, 50, np.broadcast_to(~is_input, states.shape))
        else:
            states = fitted.draw(_N_DRAWS, random)[0]
        fitted.cache["typical"] = states
    return fitted.precise.backend.hidden_field(fitted.cache["typical"])
