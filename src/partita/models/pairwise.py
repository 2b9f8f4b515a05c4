"""The fully visible Boltzmann machine, or Ising model, on 0/1 states."""

from typing import Any

import numpy as np

from partita import backends
from partita.arrays.engine import Engine, Random
from partita.arrays.functions import Array, row_sums, sigmoid, softplus
from partita.arrays.rows import Batch
from partita.backends.array.lateral import Lateral
from partita.backends.common import Costs, Parts
from partita.models.geometric import Bits, Geometric
from partita.models.observed import Observed
from partita.models.weights import Symmetric
from partita.units.layer import Layer
from partita.units.site import Site

_CLIMB_STEPS = 24


class Pairwise(Observed):
    """See ``partita.models.model`` for what the methods mean."""

    structure, climb_slack = Symmetric(), 15.0

    def __init__(self, backend: Lateral) -> None:
        self.backend, self.engine, self.dtype = backend, backend.engine, backend.dtype
        self.visible, self.parameters = backend.visible, backend.parameters
        self.couplings, self.fields = backend.weights, backend.visible.bias
        self.parts = Parts(backend.weights, backend.visible.table)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pairwise, (self.backend,)

    @classmethod
    def of(cls, engine: Engine, table: Array) -> "Pairwise":
        """From the symmetric couplings, whose diagonal is 0, above one row of fields."""
        layer = Layer([Site("binary")] * table.shape[1], engine)
        return cls(backends.lateral(layer, table.reshape(-1)))

    @property
    def costs(self) -> Costs:
        return self.backend.costs

    def with_parameters(self, parameters: Array) -> "Pairwise":
        return Pairwise(type(self.backend)(self.visible, parameters))

    def for_scoring(self) -> "Pairwise":
        return self.with_parameters(self.engine.asarray(self.parameters, self.engine.xp.float64))

    def for_training(self) -> "Pairwise":
        return self.with_parameters(self.engine.asarray(self.parameters, self.engine.xp.float32))

    def energy(self, states: Array) -> Array:
        return self.backend.energy(states)

    def pseudo_likelihood(self, states: Array) -> Array:
        """The sum over sites of log p(site | the other sites)."""
        states = self.floats(states)
        return -row_sums(softplus((1 - 2 * states) * (states @ self.couplings + self.fields)))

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
        rows = [self.couplings[columns], known @ self.couplings + self.fields]
        rest = Pairwise.of(self.engine, self.engine.xp.concat(rows)[:, columns])
        return rest, -float(self.energy(known)[0])

    def step(self, states: Array, random: Random, n_steps: int = 1, free: Array = None) -> Array:
        return self.backend.anneal(self.fields, states, np.ones((n_steps + 1, 1)), random, free)[0]

    def ladder(self, states: Array = None) -> "Sweeps":
        if states is None:  # The model's own fields, in terms of spins.
            return Sweeps(
                self, Bits(self.fields + 0.5 * self.engine.xp.sum(self.couplings, axis=0))
            )
        return Sweeps(self, Bits.resembling(self.floats(states)))

    def climb(self, states: Array, random: Random) -> tuple[Array, Array]:
        """Mean-field steps, damped since all sites move at once."""
        means = self.floats(states)
        for _ in range(_CLIMB_STEPS):
            local = means @ self.couplings + self.fields
            means = 0.5 * (means + sigmoid(local))
        means = sigmoid(local)
        entropy = row_sums(softplus(local) - local * means)
        return self.visible.draw(local, random), entropy - self.energy(means)

    def gradient(self, data: Batch, fantasy: Batch | None) -> tuple[Parts, None]:
        if fantasy is None:
            data = self.completed(data)
            negative = self.floats(data.weights.sum() * self.exact_products())
        else:
            negative = self._products(fantasy)
        pairs = self._products(data) - negative
        return Parts(pairs, 1 * self.engine.xp.linalg.diagonal(pairs)[None]), None

    def updated(self, fantasy: Batch | None, count: int) -> None:
        self.backend.refresh()

    def _products(self, batch: Batch) -> Array:
        states = self.floats(batch.states)
        return (states.T * self.floats(batch.weights)) @ states


class Sweeps(Geometric):
    base: Bits

    def anneal(
        self, states: Array, betas: np.ndarray, random: Random, free: Array = None
    ) -> tuple[Array, Array]:
        return self.model.backend.anneal(self.base.field, states, betas, random, free)
