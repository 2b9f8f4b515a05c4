"""Two layers and the weights between them: E(v, h) = E(v) + E(h) - v W h."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import CELLS_IN_CACHE, Array, chunks
from partita.backends.array.base import Backend
from partita.backends.common import Costs, Parts
from partita.units.layer import Layer

_ENUMERATED_UNIT_COST = 8e-9
_FEWEST_IN_BLOCK = 512  # Rows, below which a matrix product slows down.


def suit_kernels(visible: Layer, hidden: Layer) -> bool:
    return visible.is_discrete and hidden.is_binary


class Base(NamedTuple):
    """The start of an annealing path, E_beta = (1 - beta) E_base + beta E: unconnected layers."""

    visible: Layer
    hidden: Layer


class Bipartite(Backend):
    """The primitives in array code. Other back ends replace those that they do faster."""

    updates_bases = False
    """Whether the ``updater`` also steps weights that have a ``Basis``."""

    def __init__(self, visible: Layer, hidden: Layer, parameters: Array) -> None:
        self.engine, self.dtype, self._parameters = visible.engine, parameters.dtype, parameters
        xp, cut = self.engine.xp, visible.size * hidden.size
        second_cut = cut + (1 + visible.n_shapes) * visible.size
        self._weights = xp.reshape(parameters[:cut], (visible.size, hidden.size))
        self.visible = visible.holding(xp.reshape(parameters[cut:second_cut], (-1, visible.size)))
        self.hidden = hidden.holding(xp.reshape(parameters[second_cut:], (-1, hidden.size)))

    def __reduce__(self) -> tuple[Any, ...]:
        # The views must stay views of a writable vector, also after a read-only memory map.
        return type(self).copy_of, (self.visible, self.hidden, self.parameters)

    @classmethod
    def copy_of(cls, visible: Layer, hidden: Layer, parameters: Array) -> "Bipartite":
        return cls(visible, hidden, 1 * visible.engine.asarray(parameters))

    @cached_property
    def costs(self) -> Costs:
        units, weights = self.visible.size + self.hidden.size, self.visible.size * self.hidden.size
        n_starts, n_states = 192 + min(256, self.hidden.size), self._n_enumerated
        sweep, update = 5e-7 + 9e-9 * units + 3e-11 * weights, 2.5e-4 + 8e-9 * weights
        # An accelerator is given the CPU kernels' counts of work, whichever code it runs.
        if suit_kernels(self.visible, self.hidden) and (self.updater or self.engine.breadth > 1):
            one_hot = 1.2e-9 * np.count_nonzero(self.visible.one_hot)
            sweep, update = (
                1.8e-7 + 4e-10 * units + 1.2e-12 * weights + one_hot,
                1.2e-4 + 6e-10 * weights,
            )
        return Costs(
            sweep=sweep,
            update=update,
            search=5e-3 + 15 * n_starts * (3e-9 * units + 3e-11 * weights),
            row_size=units,
            exact=n_states * units * _ENUMERATED_UNIT_COST,
            exact_gradient=n_states * units * _ENUMERATED_UNIT_COST,
        )

    @property
    def _n_enumerated(self) -> float:
        bits = min(self.visible.log2_states, self.hidden.log2_states)
        return 2**bits if bits <= 62 else math.inf

    @property
    def parameters(self) -> Array:
        return self._parameters

    @property
    def weights(self) -> Array:
        return self._weights

    def in_double(self) -> "Bipartite":
        xp = self.engine.xp
        if self.dtype == xp.float64:
            return self
        return type(self)(self.visible, self.hidden, xp.astype(self.parameters, xp.float64))

    def for_scoring(self) -> "Bipartite":
        """In a form whose energy for a row does not depend on the other rows."""
        return self.in_double()

    def as_states(self, drawn: Array) -> Array:
        """Drawn values in the type that this back end's sweeps return."""
        return drawn

    def hidden_field(self, states: Array) -> Array:
        field = self.floats(states) @ self.weights
        field += self.hidden.bias
        return field

    def visible_field(self, hidden: Array) -> Array:
        field = self.floats(hidden) @ self.weights.T
        field += self.visible.bias
        return field

    def hidden_means(self, states: Array) -> Array:
        """E[h | v]."""
        return self._in_blocks(lambda rows: self.hidden.mean(self.hidden_field(rows)), states)

    def energy(self, states: Array) -> Array:
        """The free energy F(v) = -log sum_h exp(-E(v, h))."""

        def energy(rows: Array) -> Array:
            rows = self.floats(rows)
            return self.visible.energy(rows) - self.hidden.log_normaliser(self.hidden_field(rows))

        return self._in_blocks(energy, states)

    def _in_blocks(self, function: Callable[[Array], Array], rows: Array) -> Array:
        """On NumPy a block at a time, so that the temporaries stay in cache."""
        size, count = max(_FEWEST_IN_BLOCK, CELLS_IN_CACHE // self.costs.row_size), rows.shape[0]
        if self.engine.xp is not np or count <= size:
            return function(rows)
        return np.concatenate([function(rows[at : at + size]) for at in range(0, count, size)])

    def step(self, states: Array, random: Random, n_steps: int, free: Array) -> Array:
        states = self.floats(states)
        for _ in range(n_steps):
            hidden = self.hidden.draw(self.hidden_field(states), random)
            drawn = self.visible.draw(self.visible_field(hidden), random, free)
            states = self.clamped(drawn, states, free)
        return states

    def anneal(
        self, base: Base, states: Array, betas: np.ndarray, random: Random | None, free: Array
    ) -> tuple[Array, Array]:
        """A sweep at each beta after the first, and the log-weights. Without ``random``, none."""
        xp, states, columns = self.engine.xp, self.floats(states), self.floats(betas)[..., None]
        visible_slope = self.visible.holding(self.visible.table - base.visible.table)
        hidden_slope = self.hidden.holding(self.hidden.table - base.hidden.table)
        log_weights = xp.zeros_like(states[:, 0], dtype=xp.float64)
        for step in range(len(betas) - 1):
            before, beta, inputs = columns[step], columns[step + 1], states @ self.weights
            hidden, field = _warmed(base.hidden, hidden_slope, beta, inputs)
            if (betas[step] != betas[step + 1]).any():
                old, old_field = _warmed(base.hidden, hidden_slope, before, inputs)
                log_weights += hidden.log_normaliser(field) - old.log_normaliser(old_field)
                log_weights -= (beta - before)[:, 0] * visible_slope.energy(states)
            if random is not None:
                inputs = hidden.draw(field, random) @ self.weights.T
                visible, field = _warmed(base.visible, visible_slope, beta, inputs)
                states = self.clamped(visible.draw(field, random, free), states, free)
        return states, log_weights

    def rounding(self, base: Base, states: Array) -> np.ndarray | float:
        """The log-weight from the model that the sweeps read to the true one."""
        return 0.0

    def summed(self, visible: list[Array], hidden: list[Array], weights: np.ndarray) -> Parts:
        """The weighted sum of -dE/dparameters, from each layer's statistics or their means."""
        xp, weights = self.engine.xp, self.floats(weights)[:, None]
        weighted = [[statistic * weights for statistic in layer] for layer in (visible, hidden)]
        tables = (xp.stack([xp.sum(rows, axis=0) for rows in layer]) for layer in weighted)
        return Parts(visible[0].T @ weighted[1][0], *tables)

    def log_masses(self, over_visible: bool) -> Iterator[np.ndarray]:
        """Z times the probability of each state of one layer in turn, in chunks."""
        layer, other = (self.visible, self.hidden)[:: 1 if over_visible else -1]
        field = self.hidden_field if over_visible else self.visible_field
        for states in self.all_states(layer):
            yield self.engine.to_numpy(other.log_normaliser(field(states)) + states @ layer.bias)

    def all_states(self, layer: Layer) -> Iterator[Array]:
        for chunk in chunks(layer.n_states, self.costs.row_size, 1 << 18):
            yield self.floats(layer.states(np.arange(chunk.start, chunk.stop)))

    def log_gains(self, states: np.ndarray) -> np.ndarray:
        """log p(changed row) - log p(row), for each discrete row and each column of statistics.

        The change flips a binary column, or moves a one-hot site to that column's state.
        """
        visible, to_numpy, weights = self.visible, self.engine.to_numpy, self.weights
        fields, bias = self.hidden_field(states), to_numpy(visible.bias)
        gains, before = np.empty(states.shape), to_numpy(self.hidden.log_normaliser(fields))
        for row, active in enumerate(states > 0):
            # Each change adds one row of weights, takes one away, or both.
            places = np.where(active, np.arange(visible.size), -1)
            current = np.repeat(np.maximum.reduceat(places, visible.bounds[:-1]), visible.widths)
            adds, removes = ~(visible.binary & active), current >= 0
            for part in chunks(visible.size, self.hidden.size):
                added = weights[part] * self.floats(adds[part, None])
                removed = weights[current[part]] * self.floats(removes[part, None])
                after = self.hidden.log_normaliser(fields[row] + (added - removed))
                gains[row, part] = to_numpy(after) - before[row]
            gains[row] += adds * bias - removes * bias[current]
        return gains


def _warmed(base: Layer, slope: Layer, beta: Array, inputs: Array) -> tuple[Layer, Array]:
    """A layer part of the way along the path, and its field."""
    field = inputs + slope.bias
    field *= beta
    field += base.bias
    if base.n_shapes:
        base = base.holding(base.table[:, None] + beta * slope.table[:, None])
    return base, field
