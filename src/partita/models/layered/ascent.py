"""A centred step of the parameters along the gradient of the log-likelihood.

Parameters stay in the plain form. The step is taken for the biases of the centred energy,
b + W @ hidden_centre and c + visible_centre @ W, and then mapped back (Melchior et al. 2016).
"""

from dataclasses import dataclass

import numpy as np

from partita.arrays import ascent
from partita.arrays.ascent import Rule
from partita.arrays.functions import Array
from partita.models.layered.core import Bipartite

_CENTRE_RATE = 0.05
_MAX_COUPLING = 0.995
"""Real layers share a finite Z while the standardised weights' singular values are under 1."""


@dataclass
class Memory:
    """The optimiser's two moments for the weights and for the rest, and the centres.

    ``prior`` is what pseudo-counts add to the gradient of the visible biases.
    """

    weight_moments: Array
    other_moments: Array
    visible_centre: Array
    hidden_centre: Array
    centred: bool
    prior: Array

    @property
    def centre_rate(self) -> float:
        return _CENTRE_RATE * self.centred

    def follow(self, hidden_mean: Array) -> None:
        if self.centred:
            self.hidden_centre += self.centre_rate * (hidden_mean - self.hidden_centre)


def start(
    model: Bipartite, mean: np.ndarray, centred: bool, smoothing: float, weight_moments: Array
) -> Memory:
    n_others = model.parameters.shape[0] - model.visible.size * model.hidden.size
    visible_centre = model.floats(mean * centred)
    widths = np.diff(model.visible.bounds)
    n_states = np.where(model.visible.binary, 2, np.repeat(widths, widths))
    hidden_mean = Bipartite.hidden_means(model, visible_centre[None])[0]
    return Memory(
        weight_moments,
        model.floats(np.zeros((2, n_others))),
        visible_centre,
        hidden_mean * centred,
        centred,
        model.floats(smoothing * (1 - n_states * mean) * ~model.visible.real),
    )


def ascend(model: Bipartite, gradient: Array, rule: Rule, memory: Memory) -> None:
    """Apply a gradient that is laid out like the parameters."""
    xp, weights, scale = model.engine.xp, model.weights, column_scales(model)
    pairs, visible, hidden, precision = model.split(gradient)
    if memory.centred:
        left = xp.stack([memory.visible_centre, visible], axis=1)
        pairs -= left @ xp.stack([hidden, memory.hidden_centre])
    if model.is_discrete:
        change = _step(
            model, rule, ascent.penalised(xp, rule, pairs, weights), memory.weight_moments
        )
    else:
        scaled_weights = weights / scale[:, None]
        pairs = ascent.penalised(xp, rule, pairs * scale[:, None], scaled_weights)
        # The log-precision moves with the conditional means held, which is well conditioned.
        centred_bias = model.visible_bias + weights @ memory.hidden_centre
        held = xp.sum(scaled_weights * pairs, axis=1) + centred_bias * visible
        precision = (precision * model.precision + held) * model.floats(model.visible.real)
        change = _step(model, rule, pairs, memory.weight_moments) * scale[:, None]
    weights += change
    shifts = (
        (change @ memory.hidden_centre, memory.visible_centre @ change)
        if memory.centred
        else (0, 0)
    )
    _ascend_others(model, (visible * scale, hidden, precision), shifts, rule, memory, scale)
    if not (model.is_discrete or model.hidden.is_discrete):
        _keep_finite(model)


def _ascend_others(
    model: Bipartite,
    gradients: tuple[Array, ...],
    shifts: tuple[Array, Array],
    rule: Rule,
    memory: Memory,
    scale: Array,
) -> None:
    """Step all but the weights, whose change has shifted the centred biases by ``shifts``."""
    xp, n_visible, n_hidden = model.engine.xp, model.visible.size, model.hidden.size
    gradient = xp.concat([gradients[0] + memory.prior, *gradients[1:]])
    change = _step(model, rule, gradient, memory.other_moments)
    model.visible_bias += change[:n_visible] * scale - shifts[0]
    model.hidden_bias += change[n_visible : n_visible + n_hidden] - shifts[1]
    if not model.is_discrete:
        excess = model.precision * model.floats(model.visible.min_variance)
        factor = 1 / xp.maximum(xp.exp(-change[n_visible + n_hidden :]), excess)
        weights = model.weights
        model.hidden_bias -= (memory.visible_centre * (factor - 1)) @ weights
        weights *= factor[:, None]
        model.visible_bias *= factor
        model.precision *= factor


def column_scales(model: Bipartite) -> Array:
    """A Gaussian column's weights step, and are penalised, in units of its own spread."""
    xp = model.engine.xp
    return xp.where(model.precision > 0, xp.sqrt(model.precision), 1.0)


def coupling(model: Bipartite) -> tuple[Array, Array]:
    """The singular values, and right singular vectors, of the weights between real units."""
    xp = model.engine.xp
    scaled = (
        model.weights / xp.sqrt(xp.where(model.precision > 0, model.precision, xp.inf))[:, None]
    )
    squares, vectors = xp.linalg.eigh(scaled.T @ scaled)
    return xp.sqrt(xp.abs(squares)), vectors


def _keep_finite(model: Bipartite) -> None:
    xp, weights = model.engine.xp, model.weights
    values, vectors = coupling(model)
    excess = 1 - _MAX_COUPLING / xp.clip(values, _MAX_COUPLING, None)
    weights -= model.floats(model.visible.real)[:, None] * (
        (weights @ vectors * excess) @ vectors.T
    )


def _step(model: Bipartite, rule: Rule, gradient: Array, moments: Array) -> Array:
    change, first, second = ascent.step(model.engine.xp, rule, gradient, moments[0], moments[1])
    if rule.momentum:
        moments[0] = first
    if rule.gain:
        moments[1] = second
    return change
