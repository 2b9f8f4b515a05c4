"""What the back ends of one layer and of two share."""

from typing import Any

from partita.arrays.engine import Engine, Random
from partita.arrays.functions import Array, logsumexp
from partita.backends.common import Mixture
from partita.units.layer import Layer


class Backend:
    engine: Engine
    dtype: Any
    visible: Layer

    updater: Any = None
    """What makes whole updates in one call, in a back end that can."""

    updates_in_runs = False
    """Whether that can ``ascend_through`` many batches."""

    def energy(self, states: Array) -> Array:
        raise NotImplementedError

    def refresh(self) -> None:
        """Take note that the parameters have been changed in place."""

    def floats(self, values: Array) -> Array:
        """``values`` as a dense array in the parameters' precision."""
        return self.engine.asarray(values, self.dtype)

    def clamped(self, drawn: Array, states: Array, free: Array) -> Array:
        """The drawn values in the free cells, and the states' own elsewhere."""
        if free is None:
            return drawn
        return self.engine.xp.where(self.engine.asarray(free), drawn, self.floats(states))

    def jump(self, mixture: Mixture, states: Array, random: Random, free: Array) -> Array:
        """A Metropolis move to a fresh draw from the mixture, with whole sites ``free``."""
        xp, states, (fields, lifts, offsets) = (
            self.engine.xp,
            self.floats(states),
            map(self.floats, mixture[:3]),
        )
        is_free = 1 + 0 * states if free is None else self.floats(free)
        scores = (states * (1 - is_free)) @ fields.T + is_free @ lifts.T + offsets
        chosen = xp.argmax(
            scores - xp.log(-xp.log(random.uniform(scores.shape, self.dtype) + 1e-30)), axis=1
        )
        offers = self.clamped(self.visible.draw(fields[chosen], random, free), states, free)
        before, after = (
            -self.energy(x) - logsumexp(x @ fields.T + offsets) for x in (states, offers)
        )
        is_taken = xp.log(1 - random.uniform(before.shape, self.dtype)) < after - before
        return xp.where(is_taken[:, None], offers, states)
