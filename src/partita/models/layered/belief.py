"""A deep belief network: an RBM on top of layers that each generate the one below."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array, row_sums
from partita.models.layered.model import Layered

_FILL_STEPS, _FILL_CHAINS = 12, 32
_MOST_LISTED_BITS = 12


class Belief(Layered):
    """As a ``Model`` it is the top RBM.

    From the lowest layer, ``downs`` give p(below | above), and ``ups`` guess the reverse.
    """

    def __init__(self, top: Layered, downs: Sequence[Layered], ups: Sequence[Layered]) -> None:
        super().__init__(top.backend)
        self.downs, self.ups = list(downs), list(ups)

    def __reduce__(self) -> tuple[Any, ...]:
        return Belief, (Layered(self.backend), self.downs, self.ups)

    def for_training(self) -> "Belief":
        return self

    @property
    def is_listed(self) -> bool:
        """Whether the layers under the top one have so few states that all are summed."""
        return sum(down.hidden.size for down in self.downs) <= _MOST_LISTED_BITS

    def upward(self, states: Array, random: Random) -> list[Array]:
        """These states, and a guess for each layer above them, up to the top RBM's lower one."""
        layers = [self.backend.floats(states)]
        for up in self.ups:
            layers.append(up.hidden.draw(up.backend.hidden_field(layers[-1]), random))
        return layers

    def downward(self, states: Array, random: Random) -> list[Array]:
        """A draw of every layer under these states of the top RBM, from the lowest."""
        layers = [self.backend.floats(states)]
        for down in self.downs[::-1]:
            layers.append(down.visible.draw(down.backend.visible_field(layers[-1]), random))
        return layers[::-1]

    def completed(self, states: Array, free: Any, random: Random) -> Array:
        """The gaps are drawn up and down the first layer, which is a Gibbs sweep while untuned."""
        down, up, states = self.downs[0], self.ups[0], self.backend.floats(states)
        for _ in range(0 if free is None else _FILL_STEPS):
            above = up.hidden.draw(up.backend.hidden_field(states), random)
            drawn = down.visible.draw(down.backend.visible_field(above), random, free)
            states = down.backend.clamped(drawn, states, free)
        return states

    def explanations(
        self, state: np.ndarray, free: np.ndarray, count: int, random: Random
    ) -> tuple[Array, np.ndarray, np.ndarray]:
        """For one row: states of the first hidden layer, log p*(row, layers), and log q(layers).

        They are ``count`` draws from q, or all the states there are.
        """
        xp, floats, to_numpy = self.engine.xp, self.backend.floats, self.engine.to_numpy
        sizes, layers = [up.hidden.size for up in self.ups], [floats(state[None])]
        if self.is_listed:
            bits = np.arange(2 ** sum(sizes))[:, None] >> np.arange(sum(sizes)) & 1
            layers += map(floats, np.hsplit(bits, np.cumsum(sizes)[:-1]))
        log_guesses = 0.0
        for n, up in enumerate(self.ups):
            field = (
                up.backend.hidden_field(layers[n]) if n else self._field(layers[0], free, random)
            )
            if not self.is_listed:
                layers.append(up.hidden.draw(xp.broadcast_to(field, (count, sizes[n])), random))
            log_guesses += row_sums(layers[n + 1] * field) - up.hidden.log_normaliser(field)
        log_joints = -self.energy(layers[-1])
        for down, (below, above) in zip(self.downs, pairwise(layers), strict=True):
            field = down.backend.visible_field(above)
            log_joints -= down.visible.energy(below, field) + down.visible.log_normaliser(field)
            if down is self.downs[0] and free.any():
                log_joints += down.visible.log_normaliser(field, np.tile(free, (len(field), 1)))
        return layers[1], to_numpy(log_joints), to_numpy(log_guesses)

    def _field(self, row: Array, free: np.ndarray, random: Random) -> Array:
        """Of the first layer's guess; with gaps, one that is as broad as their many fills."""
        xp, first, shape = self.engine.xp, self.ups[0], (_FILL_CHAINS, len(free))
        if not free.any():
            return first.backend.hidden_field(row)
        rows = self.completed(xp.broadcast_to(row, shape), np.tile(free, (shape[0], 1)), random)
        means = xp.mean(first.hidden.mean(first.backend.hidden_field(rows)), axis=0)
        return first.hidden.resembling(means, None, 1e-4).table
