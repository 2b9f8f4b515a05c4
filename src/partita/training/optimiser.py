"""A centred step of any model's parameters along the gradient of the log-likelihood.

Parameters stay in the plain form. The step is taken for the biases of the centred energy,
b + W @ hidden_centre and c + visible_centre @ W, and then mapped back (Melchior et al. 2016).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from partita.arrays import ascent
from partita.arrays.ascent import Memory, Rule
from partita.arrays.functions import Array
from partita.arrays.rows import Batch
from partita.backends.common import Parts
from partita.models.model import Learnable

_CENTRE_RATE = 0.05
_LARGEST_SANE_WEIGHT = 500.0


@dataclass
class Optimiser(Memory):
    """``is_fused`` says that the back end's own updates use this memory, in their own layout."""

    is_fused: bool = False
    count: int = 0
    penalty_scales: Array = None

    @classmethod
    def start(
        cls, model: Learnable, mean: np.ndarray, centred: bool, smoothing: float, exact: bool
    ) -> "Optimiser":
        """``smoothing`` is a state's pseudo-count a row; ``exact`` says that no chains run."""
        engine, (weights, *tables), visible = model.engine, model.parts, model.visible
        is_fused, origin = model.updater is not None and not exact, model.structure.origin
        if origin is not None:  # Centred there, the biases have only to stand still.
            mean, centred = origin, True

        def zeros(*shape: int) -> Array:
            return engine.asarray(np.zeros((2, *shape), np.float32), weights.dtype)

        moments = (
            model.updater.zero_moments()
            if is_fused
            else zeros(*model.structure.free(weights).shape)
        )
        if tables[0] is None:
            return cls(moments)
        centre = other_centre = engine.asarray(mean * centred, weights.dtype)
        if model.hidden is not None:
            other_centre = model.hidden.mean(centre @ weights + model.hidden.bias) * centred
        n_states = np.where(visible.binary, 2, np.repeat(visible.widths, visible.widths))
        prior = engine.asarray(smoothing * (1 - n_states * mean) * ~visible.real, weights.dtype)
        others = zeros(model.parameters.shape[0] - weights.shape[0] * weights.shape[1])
        return cls(moments, others, centre, other_centre, _CENTRE_RATE * centred, prior, is_fused)

    def ascend(self, model: Learnable, data: Batch, fantasy: Batch | None, rule: Rule) -> None:
        """One step in place, along data less fantasy; without a fantasy, the exact gradient."""
        self.count += 1
        if self.is_fused:
            model.updater.ascend(data, fantasy, rule, self, model.structure.layout)
            return
        self.follow(model, *model.gradient(data, fantasy), rule)
        model.updated(fantasy, self.count)

    def ascend_pseudo(self, model: Any, data: Batch, inputs: np.ndarray | None, rule: Rule) -> None:
        """The same along the pseudo-likelihood's gradient, for a model that has one."""
        self.count += 1
        self.follow(model, model.pseudo_gradient(data, counted_cells(data, inputs)), None, rule)
        model.updated(None, self.count)

    def follow(self, model: Learnable, gradient: Parts, hidden_mean: Array, rule: Rule) -> None:
        """The same along any gradient; the caller then tells the model that it is ``updated``."""
        if gradient.visible is None:
            self._step_weights(model, gradient.weights, 1.0, rule)
        else:
            if model.hidden is not None and self.centre_rate:
                self.hidden_centre += self.centre_rate * (hidden_mean - self.hidden_centre)
            self._step_layers(model, gradient, rule)

    def _step_layers(self, model: Learnable, gradient: Parts, rule: Rule) -> None:
        xp, visible, hidden, weights = model.engine.xp, model.visible, model.hidden, model.parts[0]
        pairs, below, above = gradient
        if self.centre_rate:
            left = xp.stack([self.visible_centre, below[0]], axis=1)
            pairs -= left @ xp.stack([(below if above is None else above)[0], self.hidden_centre])
        scale = column_scales(model)
        plain = xp.vecdot(weights, pairs) if visible.n_shapes else None
        free, free_gradient, change = self._step_weights(model, pairs, scale, rule)
        rows = [below[0] * scale + self.prior]
        if visible.n_shapes:
            centred_bias = visible.bias + (weights - change) @ self.hidden_centre
            # Half of a field's factor goes to its scale, and half to its free parameters.
            own = xp.vecdot(free, free_gradient)
            own = (
                own if model.structure.basis is None else model.structure.matrix(own[:, None])[:, 0]
            )
            along_field = (plain + own) / 2 + centred_bias * below[0]
            rows += visible.step_gradient(along_field, below[1:])
        if hidden is not None:
            rows += [above[0], *hidden.step_gradient(0 * above[0], above[1:])]
        steps = ascent.stepped(rule, xp.concat(rows), self.other_moments)
        cut = (1 + visible.n_shapes) * visible.size
        if model.structure.origin is None:
            visible.bias += steps[: visible.size] * scale
        if self.centre_rate:
            visible.bias -= change @ self.hidden_centre
        if hidden is None:
            return
        hidden.bias += steps[cut : cut + hidden.size]
        if self.centre_rate:
            hidden.bias -= self.visible_centre @ change
        if hidden.n_shapes:
            hidden.move_shapes(xp.reshape(steps[cut:], hidden.table.shape)[1:])
        if visible.n_shapes:
            factors = visible.move_shapes(xp.reshape(steps[:cut], visible.table.shape)[1:])
            grown = _by_row(
                model.structure.rescaled(_by_row(weights, 1 / scale), factors**0.5),
                scale * factors**0.5,
            )
            hidden.bias -= self.visible_centre @ (grown - weights)
            visible.bias *= factors
            visible.bias -= (grown - _by_row(weights, factors)) @ self.hidden_centre
            weights[...] = grown

    def _step_weights(
        self, model: Learnable, gradient: Array, scale: Array, rule: Rule
    ) -> tuple[Array, Array, Array]:
        """Returns the old free parameters, their penalised gradient, and the matrix's change."""
        weights, structure = model.parts.weights, model.structure
        free = structure.free(scaled := _by_row(weights, 1 / scale))
        gradient = structure.free_gradient(_by_row(gradient, scale), free)
        if self.penalty_scales is None:
            gradient = structure.penalised(rule, gradient, free)
        else:
            gradient += self.penalty_scales * structure.penalised(rule, 0 * free, free)
        step = ascent.stepped(rule, gradient, self.weight_moments)
        change = _by_row(structure.change(step, free, scaled), scale)
        weights += change
        return free, gradient, change


def counted_cells(batch: Batch, inputs: np.ndarray | None) -> np.ndarray:
    """The cells that are neither gaps nor inputs."""
    known = np.ones(batch.states.shape, bool) if batch.free is None else ~batch.free
    return known if inputs is None else known & ~inputs


def column_scales(model: Learnable) -> Array:
    """A real column's weights step, and are penalised, in units of its own spread."""
    if model.visible.is_discrete or model.parts.visible is None:
        return 1.0
    spread = model.visible.spread()
    return 1 / model.engine.xp.where(spread > 0, spread, 1.0)


def free_weights(model: Learnable) -> Array:
    """The parameters that are penalised."""
    return model.structure.free(_by_row(model.parts.weights, 1 / column_scales(model)))


def _by_row(matrix: Array, factors: Array) -> Array:
    return matrix if isinstance(factors, float) else matrix * factors[:, None]


def has_diverged(model: Learnable) -> bool:
    xp, (weights, visible, _) = model.engine.xp, model.parts
    if not xp.all(xp.isfinite(model.parameters)):
        return True
    if visible is None:
        return False
    sizes, scale = xp.max(xp.abs(weights), axis=1), column_scales(model)
    return bool(xp.any((sizes > _LARGEST_SANE_WEIGHT) & (sizes > _LARGEST_SANE_WEIGHT * scale**2)))
