"""The geometric path from independent units to an RBM."""

from typing import NamedTuple

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.models.layered.core import Bipartite


class Independent(NamedTuple):
    """The parameters of an RBM without weights."""

    visible_field: Array
    hidden_field: Array
    precision: Array


def own_biases(model: Bipartite) -> Independent:
    return Independent(model.visible_bias, model.hidden_bias, model.precision)


def resembling(model: Bipartite, states: Array) -> Independent:
    """Independent units with the means of these states and of their hidden units."""
    xp, states = model.engine.xp, model.floats(states)
    smoothing = 0.25 / states.shape[0]
    precision = model.precision
    if not model.is_discrete:
        # No narrower than a conditional of the target, which it must cover.
        precision = precision / xp.clip(precision * xp.var(states, axis=0), 1, None)
    hidden_mean = xp.mean(model.hidden_means(states), axis=0)
    return Independent(
        model.visible.field_for(xp.mean(states, axis=0), precision, smoothing),
        model.hidden.field_for(hidden_mean, model.hidden_precision, smoothing),
        precision,
    )


class Temperatures:
    """E_beta = (1 - beta) E_base + beta E_model, with the hidden layer summed out of weights."""

    def __init__(self, model: Bipartite, base: Independent) -> None:
        self.model, self.base = model, base
        self.slope = Independent(*(a - b for a, b in zip(own_biases(model), base, strict=True)))

    def base_log_partition(self, states: Array = None, free: Array = None) -> Array:
        model, base = self.model, self.base
        hidden = model.hidden.log_normaliser(base.hidden_field[None], model.hidden_precision)
        return hidden + self._visible_log_mass(states, free)

    def base_log_density(self, states: Array) -> Array:
        return -self._own_energy(states, self.base) - self._visible_log_mass()

    def draw_base(
        self, count: int, random: Random, states: Array = None, free: Array = None
    ) -> Array:
        xp = self.model.engine.xp
        field = xp.broadcast_to(self.base.visible_field, (count, self.model.width))
        return self._draw_visible(field, self.base.precision, random, states, free)

    def log_ratio(self, states: Array, before: np.ndarray, after: np.ndarray) -> Array:
        states = self.model.floats(states)
        betas = self.model.floats(np.stack([before, after]))[..., None]
        return self._log_ratio(states, self._hidden_slope(states), betas[0], betas[1])

    def anneal(
        self, states: Array, betas: np.ndarray, random: Random, free: Array = None
    ) -> tuple[Array, Array]:
        model, base, slope, xp = self.model, self.base, self.slope, self.model.engine.xp
        states, columns = model.floats(states), model.floats(betas)[..., None]
        log_weights = xp.zeros_like(states[:, 0], dtype=xp.float64)
        for step in range(len(betas) - 1):
            before, beta = columns[step], columns[step + 1]
            hidden_slope = self._hidden_slope(states)
            if (betas[step] != betas[step + 1]).any():
                log_weights += self._log_ratio(states, hidden_slope, before, beta)
            hidden_field = base.hidden_field + beta * hidden_slope
            hidden = model.hidden.draw(hidden_field, model.hidden_precision, random)
            field = base.visible_field + beta * (hidden @ model.weights.T + slope.visible_field)
            precision = base.precision + beta * slope.precision
            states = self._draw_visible(field, precision, random, states, free)
        return states, log_weights

    def rounding(self, states: Array) -> np.ndarray | float:
        return 0.0

    def _hidden_slope(self, states: Array) -> Array:
        return states @ self.model.weights + self.slope.hidden_field

    def _log_ratio(self, states: Array, hidden_slope: Array, before: Array, after: Array) -> Array:
        model = self.model
        old, new = (
            model.hidden.log_normaliser(
                self.base.hidden_field + beta * hidden_slope, model.hidden_precision
            )
            for beta in (before, after)
        )
        return new - old - (after - before)[:, 0] * self._own_energy(states, self.slope)

    def _own_energy(self, states: Array, of: Independent) -> Array:
        return self.model.visible.own_energy(
            self.model.floats(states), of.visible_field, of.precision
        )

    def _visible_log_mass(self, states: Array = None, free: Array = None) -> Array:
        field, precision = self.base.visible_field[None], self.base.precision
        total = self.model.visible.log_normaliser(field, precision, free)
        if free is None:
            return total
        return total - self._own_energy(
            self.model.floats(states) * self.model.floats(~free), self.base
        )

    def _draw_visible(
        self, field: Array, precision: Array, random: Random, states: Array, free: Array
    ) -> Array:
        return self.model.clamped(
            self.model.visible.draw(field, precision, random, free), states, free
        )
