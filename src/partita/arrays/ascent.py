"""One step of gradient ascent, for arrays and for the kernels' vectors alike.

Terms whose coefficient is 0 are skipped; a kernel's coefficients are symbols, which never are.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from partita.arrays.cpu.fusion import Fused
from partita.arrays.cpu.lanes import Lanes
from partita.arrays.cpu.lanes import Memory as Cells
from partita.arrays.functions import Array, namespace


class Rule(NamedTuple):
    """The coefficients of one update. SGD is the case ``decay = gain = 0``, ``epsilon = 1``."""

    rate: float
    momentum: float = 0.0
    decay: float = 0.0
    gain: float = 0.0
    epsilon: float = 1.0
    l1: float = 0.0
    l2: float = 0.0


def penalised(xp: Any, rule: Rule, gradient: Any, weights: Any) -> Any:
    """The gradient less that of ``l1 * |W| + l2 * W**2 / 2``."""
    if rule.l2:
        gradient = gradient - weights * rule.l2
    return gradient - xp.sign(weights) * rule.l1 if rule.l1 else gradient


def step(xp: Any, rule: Rule, gradient: Any, first: Any, second: Any) -> tuple[Any, Any, Any]:
    """The change of the parameters, and the gradient's new first and second moments."""
    if rule.momentum:
        gradient_sum = first = first * rule.momentum + gradient
    else:
        gradient_sum = gradient
    if not rule.gain:
        return gradient_sum * rule.rate, first, second
    # The tiny term keeps an idle parameter's moment out of the slow denormal range.
    second = second * rule.decay + (gradient * gradient + 1e-24) * rule.gain
    return gradient_sum * rule.rate / (xp.sqrt(second) + rule.epsilon), first, second


def rule_in(coefficients: Cells) -> Rule:
    """A kernel's rule, from an array of its coefficients."""
    return Rule(*map(coefficients.scalar, range(len(Rule._fields))))  # type: ignore[arg-type]


_PENALISED = Fused("penalised", lambda xs, rule, _: [penalised(Lanes, rule_in(rule), *xs)])
_STEP = Fused("step", lambda xs, rule, _: step(Lanes, rule_in(rule), *xs))


def less_penalty(rule: Rule, gradient: Array, weights: Array) -> Array:
    """``penalised``, for arrays."""
    if not isinstance(weights, np.ndarray):
        return penalised(namespace(weights), rule, gradient, weights)
    out = np.empty(weights.shape, weights.dtype)
    _PENALISED([out.reshape(1, -1)], [gradient, weights], rule)
    return out


def stepped(rule: Rule, gradient: Array, moments: Array) -> Array:
    """``step``, for arrays, with the two ``moments`` moved on in place."""
    if not isinstance(moments, np.ndarray):
        change, moments[0], moments[1] = step(namespace(moments), rule, gradient, *moments)
        return change
    change = np.empty(gradient.shape, moments.dtype)
    _STEP([part.reshape(1, -1) for part in (change, *moments)], [gradient, *moments], rule)
    return change


@dataclass
class Memory:
    """An optimiser's two moments for the weights and for the rest, and the layers' centres.

    ``prior`` is what pseudo-counts add to the gradient of the visible biases.
    """

    weight_moments: Any
    other_moments: Any = None
    visible_centre: Any = None
    hidden_centre: Any = None
    centre_rate: float = 0.0
    prior: Any = None
