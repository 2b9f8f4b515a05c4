"""The RBM as a ``Model``, in array code that serves every unit and engine."""

from collections.abc import Iterator

import numpy as np

from partita.engine.arrays import Array, chunks
from partita.engine.ascent import Rule
from partita.engine.device import Random
from partita.engine.rows import Batch
from partita.models.rbm import ascent, exact
from partita.models.rbm.core import Bipartite
from partita.models.rbm.temperatures import Independent, Temperatures, own_biases, resembling

_CLIMB_STEPS = 12
_RANDOM_STARTS, _UNIT_STARTS = 64, 256
_LARGEST_SANE_WEIGHT = 500.0


class GenericRBM(Bipartite):
    """See ``partita.models.model.Model`` for what the methods mean."""

    @property
    def sweep_cost(self) -> float:
        n_visible, n_hidden = self.visible.size, self.hidden.size
        return 5e-7 + 9e-9 * (n_visible + n_hidden) + 3e-11 * n_visible * n_hidden

    @property
    def exact_cost(self) -> float:
        return exact.cost(self)

    def exact_log_partition(self) -> float:
        return exact.solver(self).log_partition()

    def exact_samples(self, count: int, random: Random) -> Array:
        return exact.solver(self).samples(count, random)

    def step(self, states: Array, random: Random, n_steps: int = 1, free: Array = None) -> Array:
        return self.ladder().anneal(states, np.ones((n_steps + 1, 1)), random, free)[0]

    def ladder(self, states: Array = None) -> Temperatures:
        return self._ladder(own_biases(self) if states is None else resembling(self, states))

    def _ladder(self, base: Independent) -> Temperatures:
        return Temperatures(self, base)

    def search_starts(self, random: Random) -> Iterator[Array]:
        size, host = self.hidden.size, random.host
        densities = np.linspace(0, 1, _RANDOM_STARTS)[:, None]
        yield self.draw_visible(host.random((_RANDOM_STARTS, size)) < densities, random)
        units = host.permutation(size)[:_UNIT_STARTS]
        yield self.draw_visible(units[:, None] == np.arange(size), random)
        field = host.normal(4 * densities - 2, 1, (_RANDOM_STARTS, self.width))
        yield self.visible.draw(self.floats(field), self.precision, random)

    def climb(self, states: Array, random: Random) -> tuple[Array, Array]:
        xp, tops, bounds = self.engine.xp, [], []
        for chunk in chunks(states.shape[0], self.width):
            field = self.hidden_field(states[chunk])
            for _ in range(_CLIMB_STEPS):
                means = self.hidden.mean(field, self.hidden_precision)
                field = self.hidden_field(self.visible_means(means))
            bounds.append(self.mean_field_bound(field))
            hidden = self.hidden.draw(field, self.hidden_precision, random)
            tops.append(self.draw_visible(hidden, random))
        return xp.concat(tops), xp.concat(bounds)

    def start_ascent(self, centre: np.ndarray | None) -> ascent.Memory:
        return ascent.start(self, centre, self.floats(np.zeros((2, *self.weights.shape))))

    def ascend(self, data: Batch, fantasy: Batch | None, rule: Rule, memory: ascent.Memory) -> None:
        positive, mass = self.phase(data), float(data.weights.sum())
        if fantasy is None:
            negative = mass * self.floats(exact.solver(self).negative_phase())
        else:
            negative = self.phase(fantasy)
        memory.follow(self.split(positive).hidden_bias / mass)
        ascent.ascend(self, positive - negative, rule, memory)

    def has_diverged(self) -> bool:
        xp = self.engine.xp
        largest = xp.max(xp.abs(self.weights), axis=1) / xp.clip(self.precision, 1, None)
        return not (xp.all(xp.isfinite(self.parameters)) and xp.max(largest) < _LARGEST_SANE_WEIGHT)
