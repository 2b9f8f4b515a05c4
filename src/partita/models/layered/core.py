"""The RBM's parameters, energy and conditionals.

E(v, h) = precision . v**2 / 2 + h**2 / 2 - b . v - c . h - v W h, where the squares belong to
real units only.
"""

from typing import Any, NamedTuple, Self

from partita.arrays.engine import Random
from partita.arrays.functions import Array, in_blocks, row_sums
from partita.arrays.rows import Batch
from partita.units.layer import Layer


class Parts(NamedTuple):
    """Views of a vector that is laid out like the parameters."""

    weights: Array
    visible_bias: Array
    hidden_bias: Array
    precision: Array


class Bipartite:
    """Two layers and the weights between them."""

    def __init__(self, visible: Layer, hidden: Layer, parameters: Array) -> None:
        self.visible, self.hidden, self.engine = visible, hidden, visible.engine
        self.dtype, self.width, self.is_discrete = (
            parameters.dtype,
            visible.size,
            visible.is_discrete,
        )
        self.row_footprint = visible.size + hidden.size
        self._parameters = parameters
        self._weights, self.visible_bias, self.hidden_bias, self.precision = self.split(parameters)
        if visible.is_discrete:
            self.precision = self.engine.xp.zeros_like(self.visible_bias)
        self.hidden_precision = self.floats(hidden.real)

    def __reduce__(self) -> tuple[Any, ...]:
        # The views must stay views of a writable vector, also after a read-only memory map.
        return _rebuild, (type(self), self.visible, self.hidden, self.parameters)

    @property
    def parameters(self) -> Array:
        return self._parameters

    @property
    def weights(self) -> Array:
        return self._weights

    def split(self, vector: Array) -> Parts:
        n_visible, n_hidden = self.visible.size, self.hidden.size
        rest = vector[n_visible * n_hidden :]
        return Parts(
            self.engine.xp.reshape(vector[: n_visible * n_hidden], (n_visible, n_hidden)),
            rest[:n_visible],
            rest[n_visible : n_visible + n_hidden],
            rest[n_visible + n_hidden :],
        )

    def with_parameters(self, parameters: Array) -> Self:
        return _rebuild(type(self), self.visible, self.hidden, parameters)

    def in_double(self) -> Self:
        xp = self.engine.xp
        if self.dtype == xp.float64:
            return self
        return type(self)(self.visible, self.hidden, xp.astype(self.parameters, xp.float64))

    def floats(self, values: Array) -> Array:
        """``values`` as a dense array in the model's precision."""
        return self.engine.asarray(values, self.dtype)

    def hidden_field(self, states: Array) -> Array:
        field = self.floats(states) @ self.weights
        field += self.hidden_bias
        return field

    def visible_field(self, hidden: Array) -> Array:
        field = self.floats(hidden) @ self.weights.T
        field += self.visible_bias
        return field

    def hidden_means(self, states: Array) -> Array:
        """E[h | v]."""
        return in_blocks(
            lambda rows: self.hidden.mean(self.hidden_field(rows), self.hidden_precision),
            states,
            self.row_footprint,
        )

    def visible_means(self, hidden: Array, free: Array = None) -> Array:
        """E[v | h]."""
        return self.visible.mean(self.visible_field(hidden), self.precision, free)

    def draw_hidden(self, states: Array, random: Random) -> Array:
        return self.hidden.draw(self.hidden_field(states), self.hidden_precision, random)

    def draw_visible(self, hidden: Array, random: Random, free: Array = None) -> Array:
        return self.visible.draw(self.visible_field(hidden), self.precision, random, free)

    def clamped(self, drawn: Array, states: Array, free: Array) -> Array:
        """The drawn values in the free cells, and the states' own elsewhere."""
        if free is None:
            return drawn
        return self.engine.xp.where(self.engine.asarray(free), drawn, self.floats(states))

    def joint_energy(self, states: Array, hidden: Array) -> Array:
        """E(v, h)."""
        return self.own_energy(states) + self.hidden.own_energy(
            self.floats(hidden), self.hidden_field(states), self.hidden_precision
        )

    def own_energy(self, states: Array) -> Array:
        return self.visible.own_energy(self.floats(states), self.visible_bias, self.precision)

    def energy(self, states: Array) -> Array:
        """The free energy F(v) = -log sum_h exp(-E(v, h))."""
        return in_blocks(self._energy, states, self.row_footprint)

    def _energy(self, states: Array) -> Array:
        states = self.floats(states)
        summed_out = self.hidden.log_normaliser(self.hidden_field(states), self.hidden_precision)
        return self.own_energy(states) - summed_out

    def phase(self, batch: Batch) -> Array:
        """The weighted sum of -dF/dparameters over a batch."""
        states = self.floats(batch.states)
        return self.summed_statistics(states, self.hidden_means(states), batch.weights)

    def summed_statistics(
        self, visible: Array, hidden: Array, weights: Array, variance: Array = 0.0
    ) -> Array:
        """The weighted sum of -dE/dparameters; one layer may be means, with this variance."""
        xp, weights = self.engine.xp, self.floats(weights)[:, None]
        weighted = hidden * weights
        parts = [
            xp.reshape(visible.T @ weighted, (-1,)),
            xp.sum(visible * weights, axis=0),
            xp.sum(weighted, axis=0),
        ]
        if not self.is_discrete:
            squares = xp.sum((visible * visible + variance) * weights, axis=0)
            parts.append(-0.5 * squares * self.floats(self.visible.real))
        return xp.concat(parts)

    def mean_field_bound(self, hidden_field: Array) -> Array:
        """The lower bound on log Z from independent hidden units with these fields."""
        means = self.hidden.mean(hidden_field, self.hidden_precision)
        return (
            self.visible.log_normaliser(self.visible_field(means), self.precision)
            + self.hidden.log_normaliser(hidden_field, self.hidden_precision)
            - row_sums((hidden_field - self.hidden_bias) * means)
        )


def _rebuild(kind: type, visible: Layer, hidden: Layer, parameters: Array) -> Any:
    return kind(visible, hidden, 1 * visible.engine.asarray(parameters))
