"""The fully visible Boltzmann machine: the Ising model on bits, and the Potts model on labels."""

from typing import Any, NamedTuple

import numpy as np

from partita import backends
from partita.arrays.engine import Random
from partita.arrays.functions import Array, row_sums
from partita.arrays.rows import Batch
from partita.backends.array.lateral import Lateral
from partita.backends.common import Costs, Parts
from partita.models.couplings import Symmetric
from partita.models.observed import Observed
from partita.units.layer import Layer

_CLIMB_STEPS = 24


class Pairwise(Observed):
    """See ``partita.models.model`` for what the methods mean."""

    climb_slack = 15.0

    def __init__(self, backend: Lateral, structure: Symmetric | None = None) -> None:
        self.backend, self.engine, self.dtype = backend, backend.engine, backend.dtype
        self.visible, self.fields = backend.visible, backend.visible.bias
        self.structure = structure or Symmetric(backend.visible)
        is_plain = self.structure.origin is None and not self.visible.is_ordered
        self.updater = backend.updater if is_plain else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Pairwise, (self.backend, self.structure)

    @classmethod
    def of(cls, layer: Layer, table: Array, structure: Symmetric | None = None) -> "Pairwise":
        """From the symmetric couplings, which are 0 within a site, above one row of fields."""
        return cls(backends.lateral(layer, table.reshape(-1)), structure)

    @property
    def costs(self) -> Costs:
        return self.backend.costs

    @property
    def parameters(self) -> Array:
        return self.backend.parameters

    @property
    def couplings(self) -> Array:
        return self.backend.weights

    @property
    def parts(self) -> Parts:
        return Parts(self.couplings, self.visible.table)

    def with_parameters(self, parameters: Array) -> "Pairwise":
        return Pairwise(type(self.backend)(self.visible, parameters), self.structure)

    def for_scoring(self) -> "Pairwise":
        return self.with_parameters(self.engine.asarray(self.parameters, self.engine.xp.float64))

    def for_training(self) -> "Pairwise":
        return self.with_parameters(self.engine.asarray(self.parameters, self.engine.xp.float32))

    def heated(self, beta: float) -> "Pairwise":
        return self.with_parameters(beta * self.parameters)

    def energy(self, states: Array) -> Array:
        return self.backend.energy(states)

    def log_gains(self, states: np.ndarray) -> np.ndarray:
        """As for ``Bipartite.log_gains``."""
        layer, local = self.visible, self.engine.to_numpy(self.backend.local_fields(states))
        present = np.repeat(
            np.add.reduceat(local * states, layer.bounds[:-1], axis=1), layer.widths, 1
        )
        return local * (1 - states * layer.binary) - present

    def pseudo_log_masses(self, states: Array, counted: np.ndarray) -> np.ndarray:
        """Each row's sum of log p(site | the other sites), over the ``counted`` cells."""
        states, local = self.floats(states), self.backend.local_fields(states)
        own = row_sums(states * local * self.floats(counted))
        return self.engine.to_numpy(own - self.visible.log_normaliser(local, counted))

    def block_log_masses(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        couplings, fields = map(self.engine.to_numpy, (self.couplings, self.fields))
        cut = low.shape[1]
        low_own, high_own = (
            np.vecdot(part, 0.5 * part @ couplings[span, span] + fields[span])
            for part, span in ((low, slice(cut)), (high, slice(cut, None)))
        )
        block = high @ couplings[cut:, :cut] @ low.T
        block += low_own
        block += high_own[:, None]
        return block

    def conditioned(self, state: np.ndarray, free: np.ndarray) -> tuple["Pairwise", float]:
        known = self.floats(np.where(free, 0, state))[None]
        columns = self.engine.asarray(np.flatnonzero(free))
        rows = [self.couplings[columns], self.backend.local_fields(known)]
        rest = Pairwise.of(
            self.visible.restricted_to(free), self.engine.xp.concat(rows)[:, columns]
        )
        return rest, -float(self.energy(known)[0])

    def step(self, states: Array, random: Random, n_steps: int = 1, free: Array = None) -> Array:
        return self.backend.anneal(self.fields, states, np.ones((n_steps + 1, 1)), random, free)[0]

    def ladder(self, states: Array = None) -> "Sweeps":
        layer = self.visible
        if states is None:  # Each site's field with the others at rest.
            return Sweeps(
                self, layer.holding(self.backend.local_fields(layer.mean(0 * layer.table)))
            )
        mean = self.engine.xp.mean(self.floats(states), axis=0)
        return Sweeps(self, layer.resembling(mean, None, 0.25 / states.shape[0]))

    def climb(self, states: Array, random: Random) -> tuple[Array, Array]:
        """Mean-field steps, damped since all sites move at once."""
        layer, means = self.visible, self.floats(states)
        for _ in range(_CLIMB_STEPS):
            local = self.backend.local_fields(means)
            means = 0.5 * (means + layer.mean(local))
        means = layer.mean(local)
        entropy = layer.log_normaliser(local) - row_sums(local * means)
        return layer.draw(local, random), entropy - Lateral.energy(self.backend, means)

    def gradient(self, data: Batch, fantasy: Batch | None) -> tuple[Parts, None]:
        if fantasy is None:
            data = self.completed(data)
            negative = self.floats(data.weights.sum() * self.exact_products())
        else:
            negative = self._products(fantasy)
        pairs = self._products(data) - negative
        return Parts(pairs, 1 * self.engine.xp.linalg.diagonal(pairs)[None]), None

    def pseudo_gradient(self, data: Batch, counted: np.ndarray) -> Parts:
        """Of the sum of log p(site | the other sites), over the ``counted`` cells."""
        states, factors = self.floats(data.states), self.floats(data.weights[:, None] * counted)
        misses = (states - self.visible.mean(self.backend.local_fields(states))) * factors
        half = states.T @ misses
        return Parts(half + half.T, self.engine.xp.sum(misses, axis=0)[None])

    def updated(self, fantasy: Batch | None, count: int) -> None:
        self.backend.refresh()

    def _products(self, batch: Batch) -> Array:
        states = self.floats(batch.states)
        return (states.T * self.floats(batch.weights)) @ states


class Sweeps(NamedTuple):
    """A ``Ladder`` from the independent sites of ``base``."""

    model: Pairwise
    base: Layer

    def base_log_partition(self, states: Array = None, free: Array = None) -> Array:
        return self.base.log_mass(None if free is None else self.model.floats(states), free)

    def draw_base(
        self, count: int, random: Random, states: Array = None, free: Array = None
    ) -> Array:
        field = self.model.engine.xp.broadcast_to(self.base.bias, (count, self.base.size))
        return self.model.backend.clamped(self.base.draw(field, random, free), states, free)

    def log_ratio(self, states: Array, before: np.ndarray, after: np.ndarray) -> Array:
        excess = self.base.energy(self.model.floats(states)) - self.model.energy(states)
        return self.model.engine.asarray(after - before) * excess

    def anneal(
        self, states: Array, betas: np.ndarray, random: Random, free: Array = None
    ) -> tuple[Array, Array]:
        return self.model.backend.anneal(self.base.bias, states, betas, random, free)

    def rounding(self, states: Array) -> float:
        return 0.0
