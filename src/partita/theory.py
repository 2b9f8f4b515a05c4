"""The exact quantities behind contrastive divergence, for small binary RBMs.

p0 is the distribution of the rows of ``X``, pk that after k block Gibbs sweeps from them, and p
the model's. A distribution is a vector over the rows of ``states(n_visible)``. Each layer may
have up to 16 units, and both together up to 28.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, log_softmax, xlogy

from partita.estimators.exchange import weights_of
from partita.estimators.parameters import NATURAL, require
from partita.estimators.rbm import RBM

__all__ = [
    "Gradient",
    "contrastive_divergence",
    "exact_gradient",
    "expected_cd_update",
    "gibbs_distribution",
    "kl_divergence",
    "model_distribution",
    "states",
]

MAX_LAYER, MAX_UNITS = 16, 28


class Gradient(NamedTuple):
    """A direction of ascent, per unit of learning rate. ``weights`` is visible x hidden."""

    weights: np.ndarray
    visible_bias: np.ndarray
    hidden_bias: np.ndarray

    def ravel(self) -> np.ndarray:
        """All three as one vector."""
        return np.concatenate([part.ravel() for part in self])


def states(n_units: int) -> np.ndarray:
    """All binary rows in counting order, of shape (2**n_units, n_units)."""
    if not 0 <= n_units <= MAX_LAYER:
        raise ValueError(f"n_units must be from 0 to {MAX_LAYER}, not {n_units}.")
    return ((np.arange(2**n_units)[:, None] >> np.arange(n_units)[::-1]) & 1).astype(np.float64)


def model_distribution(rbm: RBM) -> np.ndarray:
    """p(v) = exp(-F(v)) / Z."""
    return np.exp(_Enumerated(rbm).log_p)


def gibbs_distribution(rbm: RBM, X: Any, k: int = 1) -> np.ndarray:
    """pk(v). With ``k=0`` it is the data's distribution."""
    model = _Enumerated(rbm)
    return model.swept(model.counted(X), k)


def kl_divergence(rbm: RBM, X: Any, k: int = 0) -> float:
    """KL(pk || p) in nats; by default KL(data || model), which maximum likelihood descends."""
    model = _Enumerated(rbm)
    return model.divergence(model.swept(model.counted(X), k))


def contrastive_divergence(rbm: RBM, X: Any, k: int = 1) -> float:
    """KL(p0 || p) - KL(pk || p), which CD-k approximately descends."""
    model = _Enumerated(rbm)
    data = model.counted(X)
    return model.divergence(data) - model.divergence(model.swept(data, k))


def expected_cd_update(rbm: RBM, X: Any, k: int = 1) -> Gradient:
    """The mean CD-k update: <-dF> under p0 less <-dF> under pk."""
    model = _Enumerated(rbm)
    data = model.counted(X)
    return model.statistics(data - model.swept(data, k))


def exact_gradient(rbm: RBM, X: Any) -> Gradient:
    """The gradient of the mean log-likelihood: <-dF> under p0 less <-dF> under p."""
    model = _Enumerated(rbm)
    return model.statistics(model.counted(X) - np.exp(model.log_p))


class _Enumerated:
    def __init__(self, rbm: RBM) -> None:
        self.weights, self.b, c = (x.astype(np.float64) for x in weights_of(rbm, "theory")[:3])
        n_visible, n_hidden = self.weights.shape
        if max(n_visible, n_hidden) > MAX_LAYER or n_visible + n_hidden > MAX_UNITS:
            raise ValueError(
                f"A {n_visible} x {n_hidden} model is too large to enumerate: each layer may have "
                f"{MAX_LAYER} units, and both together {MAX_UNITS}."
            )
        self.encoding, self.visible = rbm.encoding_, states(n_visible)
        self.fields = self.visible @ self.weights + c
        self.log_p = log_softmax(self.visible @ self.b + np.logaddexp(0, self.fields).sum(axis=1))

    def counted(self, X: Any) -> np.ndarray:
        rows = self.encoding.encode(X)
        rows = rows.toarray() if sparse.issparse(rows) else np.asarray(rows[:])
        if not np.isin(rows, (0, 1)).all():
            raise ValueError("X must be binary, with no grey levels and no missing values.")
        numbers = rows.astype(np.int64) @ 2 ** np.arange(rows.shape[1])[::-1]
        return np.bincount(numbers, minlength=len(self.visible)) / len(rows)

    def swept(self, distribution: np.ndarray, k: int) -> np.ndarray:
        require("k", k, NATURAL)
        hidden = states(self.weights.shape[1])
        conditionals = _halves(self.fields), _halves(hidden @ self.weights.T + self.b)
        for first, second in conditionals * k:
            distribution = ((first.T * distribution) @ second).ravel()
        return distribution

    def divergence(self, distribution: np.ndarray) -> float:
        return float(xlogy(distribution, distribution).sum() - distribution @ self.log_p)

    def statistics(self, masses: np.ndarray) -> Gradient:
        hidden = masses[:, None] * expit(self.fields)
        return Gradient(self.visible.T @ hidden, masses @ self.visible, hidden.sum(axis=0))


def _halves(fields: np.ndarray) -> list[np.ndarray]:
    """The conditional of each half of a layer. Their product is too large to be worth storing."""
    return [
        np.exp(half @ states(half.shape[1]).T - np.logaddexp(0, half).sum(axis=1, keepdims=True))
        for half in np.array_split(fields, 2, axis=1)
    ]
