"""E(x) = -fields . x - x couplings x / 2 on 0/1 states, as a ``Model``."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from partita.arrays import ascent
from partita.arrays.ascent import Rule
from partita.arrays.engine import Engine, Random
from partita.arrays.functions import Array, row_sums, sigmoid, softplus
from partita.arrays.rows import Batch
from partita.backends.numba.layout import tiled
from partita.models.geometric import Bits
from partita.models.observed import N_SEARCH_STARTS, Observed
from partita.models.pairwise.sweeps import FusedSweeps, Sweeps

_CLIMB_STEPS = 24
_LARGEST_SANE_COUPLING = 500.0


@dataclass
class Memory:
    """The optimiser's moments, the centre of the states, and the pseudo-counts' pull on fields."""

    first: Array
    second: Array
    centre: Array
    prior: Array


class Pairwise(Observed):
    """``table`` is the symmetric couplings, whose diagonal is 0, above one row of fields."""

    is_discrete = True

    def __init__(self, engine: Engine, table: Array) -> None:
        self.engine, self.table = engine, 1 * engine.asarray(table)
        self.couplings, self.fields = self.table[:-1], self.table[-1]
        self.dtype, self.width = self.table.dtype, self.table.shape[1]
        self.row_footprint = 2 * self.width

    def __reduce__(self) -> tuple[Any, ...]:
        return Pairwise, (self.engine, self.table)

    @property
    def parameters(self) -> Array:
        return self.engine.xp.reshape(self.table, (-1,))

    @cached_property
    def tiles(self) -> np.ndarray:
        return tiled(self.couplings)

    @property
    def sweep_cost(self) -> float:
        if self.engine.fused:
            return 1e-7 + 2e-9 * self.width + 1e-11 * self.width**2
        return 3e-7 * self.width + 1e-10 * self.width**2

    @property
    def update_cost(self) -> float:
        return 1.5e-4 + 2e-8 * self.width**2

    @property
    def search_cost(self) -> float:
        return 5e-3 + 2 * N_SEARCH_STARTS * _CLIMB_STEPS * self.sweep_cost

    @property
    def exact_cost(self) -> float:
        return 1e-4 + 8e-9 * 2.0**self.width if self.width < 62 else math.inf

    @property
    def exact_gradient_cost(self) -> float:
        return 1.5 * self.exact_cost

    def with_parameters(self, parameters: Array) -> "Pairwise":
        return Pairwise(self.engine, self.engine.asarray(parameters).reshape(self.table.shape))

    def for_scoring(self) -> "Pairwise":
        return Pairwise(self.engine, self.engine.asarray(self.table, self.engine.xp.float64))

    def fastest_copy(self) -> "Pairwise":
        return Pairwise(self.engine, self.engine.asarray(self.table, self.engine.xp.float32))

    def energy(self, states: Array) -> Array:
        states = self.floats(states)
        return -row_sums(states * (0.5 * (states @ self.couplings) + self.fields))

    def pseudo_likelihood(self, states: Array) -> Array:
        """The sum over sites of log p(site | the other sites)."""
        states = self.floats(states)
        return -row_sums(softplus((1 - 2 * states) * (states @ self.couplings + self.fields)))

    def block_log_masses(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        table, cut = self.engine.to_numpy(self.table), low.shape[1]
        low_own, high_own = (
            np.vecdot(part, 0.5 * part @ table[span, span] + table[-1, span])
            for part, span in ((low, slice(cut)), (high, slice(cut, self.width)))
        )
        block = high @ table[cut:-1, :cut] @ low.T
        block += low_own
        block += high_own[:, None]
        return block

    def conditioned(self, state: np.ndarray, free: np.ndarray) -> tuple["Pairwise", float]:
        known = self.floats(np.where(free, 0, state))[None]
        columns = self.engine.asarray(np.flatnonzero(free))
        table = self.engine.xp.concat(
            [self.couplings[columns], known @ self.couplings + self.fields]
        )
        return Pairwise(self.engine, table[:, columns]), -float(self.energy(known)[0])

    def step(self, states: Array, random: Random, n_steps: int = 1, free: Array = None) -> Array:
        return self.ladder().anneal(states, np.ones((n_steps + 1, 1)), random, free)[0]

    def ladder(self, states: Array = None) -> Sweeps:
        # With no states, the base is the model's own fields in terms of spins.
        base = (
            Bits(self.fields + 0.5 * self.engine.xp.sum(self.couplings, axis=0))
            if states is None
            else Bits.resembling(self.floats(states))
        )
        return (FusedSweeps if self.engine.fused else Sweeps)(self, base)

    def climb(self, states: Array, random: Random) -> tuple[Array, Array]:
        """Mean-field steps, damped since all sites move at once."""
        means = self.floats(states)
        for _ in range(_CLIMB_STEPS):
            local = means @ self.couplings + self.fields
            means = 0.5 * (means + sigmoid(local))
        means = sigmoid(local)
        entropy = row_sums(softplus(local) - local * means)
        tops = self.floats(random.uniform(means.shape, self.dtype) < means)
        return tops, entropy - self.energy(means)

    def start_ascent(self, mean: np.ndarray, centred: bool, smoothing: float) -> Memory:
        zeros = self.engine.xp.zeros_like(self.table)
        prior = self.floats(smoothing * (1 - 2 * mean))
        return Memory(zeros, 1 * zeros, self.floats(mean * centred), prior)

    def ascend(self, data: Batch, fantasy: Batch | None, rule: Rule, memory: Memory) -> None:
        """The step is taken for the fields of the centred states, as the RBM's is."""
        xp, centre = self.engine.xp, memory.centre
        if fantasy is None:
            data = self.completed(data)
            negative = self.floats(data.weights.sum() * self.exact_products())
        else:
            negative = self._products(fantasy)
        pairs = self._products(data) - negative
        singles = 1 * xp.linalg.diagonal(pairs)
        # Half and its transpose, so that rounding cannot break the symmetry.
        half = 0.5 * pairs - centre[:, None] * singles
        sites = self.engine.asarray(np.arange(self.width))
        half[sites, sites] = 0
        pairs = ascent.penalised(xp, rule, half + half.T, self.couplings)
        gradient = xp.concat([pairs, (singles + memory.prior)[None]])
        change, memory.first, memory.second = ascent.step(
            xp, rule, gradient, memory.first, memory.second
        )
        self.table += change
        self.fields -= centre @ change[:-1]
        vars(self).pop("tiles", None)

    def weight_norms(self) -> tuple[float, float]:
        xp = self.engine.xp
        return float(xp.sum(xp.abs(self.couplings))) / 2, float(xp.sum(self.couplings**2)) / 2

    def has_diverged(self) -> bool:
        xp = self.engine.xp
        sane = xp.max(xp.abs(self.couplings)) < _LARGEST_SANE_COUPLING
        return not (sane and xp.all(xp.isfinite(self.fields)))

    def _products(self, batch: Batch) -> Array:
        states = self.floats(batch.states)
        return (states.T * self.floats(batch.weights)) @ states
