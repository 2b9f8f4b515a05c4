"""The geometric path from independent units to an RBM."""

from typing import NamedTuple

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.backends.array.bipartite import Base, Bipartite


class Temperatures(NamedTuple):
    """A ``Ladder`` whose weights have the hidden layer summed out."""

    backend: Bipartite
    base: Base

    @classmethod
    def resembling(cls, backend: Bipartite, states: Array) -> "Temperatures":
        """Independent units with the means of these states and of their hidden units.

        Without states each unit's input is that of the other layer at rest, which favours
        neither state of a pair that a large weight ties together.
        """
        xp, visible, hidden = backend.engine.xp, backend.visible, backend.hidden
        if states is None:
            below = backend.visible_field(hidden.mean(0 * hidden.table[:1]))
            above = backend.hidden_field(visible.mean(0 * visible.table[:1]))
            visible = visible.holding(xp.concat([below, visible.table[1:]]))
            return cls(backend, Base(visible, hidden.holding(xp.concat([above, hidden.table[1:]]))))
        states, smoothing = backend.floats(states), 0.25 / states.shape[0]
        variance = None if visible.is_discrete else xp.var(states, axis=0)
        hidden_mean = xp.mean(backend.hidden_means(states), axis=0)
        return cls(
            backend,
            Base(
                visible.resembling(xp.mean(states, axis=0), variance, smoothing),
                hidden.resembling(hidden_mean, None, smoothing),
            ),
        )

    def base_log_partition(self, states: Array = None, free: Array = None) -> Array:
        clamped = None if free is None else self.backend.floats(states)
        return self.base.hidden.log_mass() + self.base.visible.log_mass(clamped, free)

    def draw_base(
        self, count: int, random: Random, states: Array = None, free: Array = None
    ) -> Array:
        visible, backend = self.base.visible, self.backend
        field = backend.engine.xp.broadcast_to(visible.bias, (count, visible.size))
        return backend.as_states(backend.clamped(visible.draw(field, random, free), states, free))

    def log_ratio(self, states: Array, before: np.ndarray, after: np.ndarray) -> Array:
        return self.backend.anneal(self.base, states, np.stack([before, after]), None, None)[1]

    def anneal(
        self, states: Array, betas: np.ndarray, random: Random, free: Array = None
    ) -> tuple[Array, Array]:
        return self.backend.anneal(self.base, states, betas, random, free)

    def rounding(self, states: Array) -> np.ndarray | float:
        return self.backend.rounding(self.base, states)
