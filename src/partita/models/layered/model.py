"""The RBM as a ``Model``, on whichever back end runs its layers fastest."""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from partita import backends
from partita.arrays.engine import Random
from partita.arrays.functions import Array, chunks, row_sums
from partita.arrays.rows import Batch
from partita.backends.array.bipartite import Bipartite
from partita.backends.common import Costs, Parts
from partita.models.contracted import Contracted
from partita.models.layered import exact
from partita.models.layered.heated import heated
from partita.models.layered.temperatures import Temperatures
from partita.models.observed import disturbed
from partita.models.smooth import Smooth
from partita.models.weights import Dense
from partita.units.layer import Layer

_CLIMB_STEPS, _SETTLED_FIELD = 12, 0.01
_CLIMB_CELLS = 1 << 23  # Enough rows that a wide model's weights are read only a few times.


class Layered:
    """See ``partita.models.model`` for what the methods mean."""

    climb_slack = 15.0

    def __init__(self, backend: Bipartite, structure: Dense | None = None) -> None:
        structure = structure or _structure_for(backend.visible, backend.hidden)
        self.backend, self.engine, self.structure = backend, backend.engine, structure
        self.visible, self.hidden = backend.visible, backend.hidden
        is_fused = type(structure) is Dense or (type(structure) is Smooth and backend.updates_bases)
        self.updater = backend.updater if is_fused else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Layered, (
            self.backend,
            None if isinstance(self.structure, Contracted) else self.structure,
        )

    @classmethod
    def of(cls, visible: Layer, hidden: Layer, weights: Array, *tables: Array) -> "Layered":
        """From the weights and each layer's table, in the precision of the weights."""
        engine, weights = visible.engine, visible.engine.asarray(weights)
        parts = [engine.asarray(part, weights.dtype).reshape(-1) for part in (weights, *tables)]
        return cls(backends.bipartite(visible, hidden, engine.xp.concat(parts)))

    @classmethod
    def blank_stack(cls, layers: list[Layer]) -> list["Layered"]:
        """A model with no weights between each layer and the next."""
        return [
            cls.of(a, b, np.zeros((a.size, b.size), np.float32), a.first_table(), b.first_table())
            for a, b in pairwise(layers)
        ]

    @cached_property
    def costs(self) -> Costs:
        return exact.with_costs(self.backend)

    @property
    def parameters(self) -> Array:
        return self.backend.parameters

    @property
    def parts(self) -> Parts:
        return Parts(self.backend.weights, self.visible.table, self.hidden.table)

    def with_parameters(self, parameters: Array) -> "Layered":
        backend = self.backend.copy_of(self.visible, self.hidden, parameters)
        return Layered(backend, None if isinstance(self.structure, Contracted) else self.structure)

    def for_scoring(self) -> "Layered":
        return self if (precise := self.backend.for_scoring()) is self.backend else Layered(precise)

    def for_training(self) -> "Layered":
        return self.with_parameters(self.engine.asarray(self.parameters, self.engine.xp.float32))

    def heated(self, beta: float) -> Any:
        return heated(self, beta)

    def with_hidden_fixed(self, units: np.ndarray, values: np.ndarray) -> "Layered":
        """The visible layer's model, given the values of these hidden units."""
        model, units = self.with_parameters(self.parameters), self.engine.asarray(units)
        weights, visible, _ = model.parts
        visible[0] += weights[:, units] @ model.backend.floats(values)
        weights[:, units] = 0
        return model

    def energy(self, states: Array) -> Array:
        return self.backend.energy(states)

    def step(self, states: Array, random: Random, n_steps: int = 1, free: Array = None) -> Array:
        return self.backend.step(states, random, n_steps, free)

    def ladder(self, states: Array = None) -> Temperatures:
        return Temperatures.resembling(self.backend, states)

    def scatter(self, states: Array, random: Random) -> Array:
        """A third are disturbed in each layer, and a third come from single hidden units."""
        backend, size, third = self.backend, self.hidden.size, states.shape[0] // 3
        drawn = self.hidden.draw(backend.hidden_field(states[:third]), random)
        singles = random.host.permutation(size)[:third, None] == np.arange(size)
        hidden = [disturbed(self.hidden, drawn, random), backend.floats(singles)]
        some = states[third + len(singles) :]
        below = self.visible.draw(backend.visible_field(self.engine.xp.concat(hidden)), random)
        beside = disturbed(self.visible, backend.floats(some), random)
        return backend.as_states(self.engine.xp.concat([below, beside]))

    def climb(self, states: Array, random: Random) -> tuple[Array, Array]:
        """Mean-field steps, and the bound from independent hidden units."""
        backend, visible, hidden = self.backend, self.visible, self.hidden
        xp, tops, bounds = self.engine.xp, [], []
        for chunk in chunks(states.shape[0], visible.size, _CLIMB_CELLS):
            field = backend.hidden_field(states[chunk])
            for _ in range(_CLIMB_STEPS):
                means = visible.mean(backend.visible_field(hidden.mean(field)))
                before, field = field, backend.hidden_field(means)
                if xp.max(xp.abs(field - before)) < _SETTLED_FIELD:
                    break
            means = hidden.mean(field)
            entropy = hidden.log_normaliser(field) - row_sums((field - hidden.bias) * means)
            bounds.append(visible.log_normaliser(backend.visible_field(means)) + entropy)
            drawn = visible.draw(backend.visible_field(hidden.draw(field, random)), random)
            tops.append(backend.as_states(drawn))
        return xp.concat(tops), xp.concat(bounds)

    def conditioned(self, state: np.ndarray, free: np.ndarray) -> tuple["Layered", float]:
        backend, visible = self.backend, self.visible.restricted_to(free)
        known = backend.floats(np.where(free, 0, state))[None]
        hidden_table = self.engine.xp.concat([backend.hidden_field(known), self.hidden.table[1:]])
        weights = backend.weights[self.engine.asarray(np.flatnonzero(free))]
        rest = Layered.of(visible, self.hidden, weights, visible.table, hidden_table)
        return rest, -float(self.visible.energy(known)[0])

    def exact_log_partition(self) -> float:
        return exact.solver(self.backend).log_partition()

    def exact_samples(self, count: int, random: Random) -> Array:
        return self.backend.as_states(exact.solver(self.backend).samples(count, random))

    def exact_mean(self) -> Array:
        return exact.solver(self.backend).visible_mean()

    def exact_statistics(self) -> Parts:
        """The gradient of log Z."""
        return exact.solver(self.backend).statistics()

    def gradient(self, data: Batch, fantasy: Batch | None) -> tuple[Parts, Array]:
        backend, mass = self.backend, float(data.weights.sum())
        if fantasy is None:
            positive = self._positive_phase(data)
            pairs = zip(positive, self.exact_statistics(), strict=True)
            gradient = Parts(*(ours - mass * backend.floats(theirs) for ours, theirs in pairs))
            return gradient, positive.hidden[0] / mass
        states = self.engine.xp.concat(
            [backend.floats(data.states), backend.floats(fantasy.states)]
        )
        hidden, weights = self._hidden_statistics(states), np.r_[data.weights, -fantasy.weights]
        mean = backend.floats(data.weights / mass) @ hidden[0][: len(data.weights)]
        return backend.summed(self.visible.statistics(states), hidden, weights), mean

    def updated(self, fantasy: Batch | None, count: int) -> None:
        if not (self.visible.is_discrete or self.hidden.is_discrete):
            exact.keep_finite(self.backend)
        self.backend.refresh()

    def _hidden_statistics(self, states: Array) -> list[Array]:
        return self.hidden.expected_statistics(self.backend.hidden_field(states))

    def _positive_phase(self, data: Batch) -> Parts:
        """The data's side of the gradient, with any missing cells summed out exactly."""
        backend, states = self.backend, self.backend.floats(data.states)
        hidden, gaps = self._hidden_statistics(states), []
        for row in np.flatnonzero(data.free.any(axis=1)) if data.free is not None else ():
            assert data.free is not None
            own = self.conditioned(data.states[row], data.free[row])[0].exact_statistics()
            gaps.append((data.free[row], float(data.weights[row]), own))
            for statistic, mean in zip(hidden, own.hidden, strict=True):
                statistic[row] = mean
        total = backend.summed(self.visible.statistics(states), hidden, data.weights)
        for free, weight, own in gaps:
            total.weights[free] += weight * backend.floats(own.weights)
            total.visible[: own.visible.shape[0], free] += weight * backend.floats(own.visible)
        return total


def _structure_for(visible: Layer, hidden: Layer) -> Dense:
    if visible.is_ordered:
        return Smooth(visible)
    return Dense() if visible.is_discrete or hidden.is_discrete else Contracted(visible, hidden)
