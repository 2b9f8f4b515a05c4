"""A user's energy as a ``Model``: what its binary and its real form share."""

import copy
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from partita.arrays import ascent
from partita.arrays.ascent import Rule
from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.arrays.rows import Batch
from partita.models.custom.moves import Point, Target
from partita.models.custom.network import Network, require_finite
from partita.models.geometric import Geometric
from partita.models.observed import N_SEARCH_STARTS, Observed

_CLIMB_STEPS = 10

# A proposal may overflow on its way to being rejected.
quietly = np.errstate(over="ignore", invalid="ignore", divide="ignore")


@dataclass
class Memory:
    """The optimiser's two moments, and its count of steps."""

    first: Array
    second: Array
    count: int = 0


class Custom(Observed):
    """See ``partita.models.model.Model`` for what the methods mean."""

    is_discrete: bool

    def __init__(self, network: Network, width: int, sampler: str, calls_per_move: int) -> None:
        self.network, self.engine, self.dtype = network, network.engine, network.weights.dtype
        self.width, self.sampler, self.calls_per_move = width, sampler, calls_per_move
        self.n_weights = network.weights.shape[0]
        self.row_footprint = 256 + 4 * width + 8 * math.isqrt(self.n_weights)

    def point(self, states: Array) -> Point:
        raise NotImplementedError

    def move(self, target: Target, point: Point, random: Random) -> Point:
        raise NotImplementedError

    @property
    def parameters(self) -> Array:
        return self.network.weights

    @property
    def row_cost(self) -> float:
        """Nominal seconds for one row's energy in a large batch."""
        return 2e-7 + 1e-8 * self.width + 5e-11 * self.n_weights

    @property
    def sweep_cost(self) -> float:
        # In a batch of about a hundred rows, calling PyTorch is much of the cost.
        return self.calls_per_move * (1e-6 + 2 * self.row_cost)

    @property
    def update_cost(self) -> float:
        return 5e-4 + 1e-8 * self.n_weights

    @property
    def search_cost(self) -> float:
        return 8 * N_SEARCH_STARTS * _CLIMB_STEPS * self.sweep_cost

    @property
    def exact_cost(self) -> float:
        enumerable = self.is_discrete and self.width < 62
        return 3e-4 + 2.0**self.width * self.row_cost if enumerable else math.inf

    @property
    def exact_gradient_cost(self) -> float:
        return 4 * self.exact_cost

    def with_parameters(self, parameters: Array) -> Self:
        return self.on(self.network.with_weights(self.floats(parameters)[: self.n_weights]))

    def on(self, network: Network) -> Self:
        """The same model around another copy of the network."""
        other = copy.copy(self)
        other.network, other.dtype = network, network.weights.dtype
        vars(other).pop("_precise", None)
        return other

    def fastest_copy(self) -> Self:
        return self.with_parameters(self.parameters)

    def for_scoring(self) -> Self:
        return self._precise

    @cached_property
    def _precise(self) -> Self:
        if self.network.is_double:
            return self
        return self.on(self.network.in_double(np.zeros((2, self.width))))

    def energy(self, states: Array) -> Array:
        energies = self.network.energy(states)
        require_finite(self.engine, states, energies)
        return self.engine.asarray(energies, self.engine.xp.float64)

    def start(self, states: Array) -> Point:
        """``point`` for states that chains may start from."""
        return self.checked(self.point(self.floats(states)))

    def checked(self, point: Point) -> Point:
        require_finite(self.engine, point.states, point.energy)
        if point.gradient is not None:
            require_finite(self.engine, point.states, point.gradient, "energy's gradient")
        return point

    def target(self, free: Array) -> Target:
        return Target(self, None if free is None else self.engine.asarray(free))

    @quietly
    def step(self, states: Array, random: Random, n_steps: int = 1, free: Array = None) -> Array:
        target, point = self.target(free), self.start(states)
        for _ in range(n_steps):
            point = self.move(target, point, random)
        return self.checked(point).states

    def climb(self, states: Array, random: Random) -> tuple[Array, Array]:
        tops = self.step(states, random, _CLIMB_STEPS)
        return tops, -self.energy(tops)

    def start_ascent(self, mean: np.ndarray, centred: bool, smoothing: float) -> Memory:
        return Memory(*(self.engine.xp.zeros_like(self.network.weights) for _ in range(2)))

    def ascend(self, data: Batch, fantasy: Batch | None, rule: Rule, memory: Memory) -> None:
        xp, weights = self.engine.xp, self.network.weights
        if fantasy is None:
            states, chances, _ = self.all_states()
            data, fantasy = self.completed(data), Batch(states, data.weights.sum() * chances)
        states = xp.concat([self.floats(data.states), self.floats(fantasy.states)])
        factors = np.concatenate([-data.weights, fantasy.weights])
        gradient = ascent.penalised(
            xp, rule, self.network.weight_gradient(states, factors), weights
        )
        change, memory.first, memory.second = ascent.step(
            xp, rule, gradient, memory.first, memory.second
        )
        weights += change
        memory.count += 1
        vars(self).pop("_precise", None)

    def weight_norms(self) -> tuple[float, float]:
        xp, weights = self.engine.xp, self.network.weights
        return float(xp.sum(xp.abs(weights))), float(xp.sum(weights * weights))

    def has_diverged(self) -> bool:
        return not self.engine.xp.all(self.engine.xp.isfinite(self.parameters))


class Path(Geometric):
    """Annealing by the model's own moves, whose step sizes are fixed functions of beta."""

    model: Custom

    @quietly
    def anneal(
        self, states: Array, betas: np.ndarray, random: Random, free: Array = None
    ) -> tuple[Array, Array]:
        model, xp = self.model, self.model.engine.xp
        point, target = model.start(states), model.target(free)._replace(base=self.base)
        log_weights: Any = xp.zeros_like(point.energy, dtype=xp.float64)
        changes = model.engine.asarray(np.diff(betas, axis=0))
        for change, beta in zip(changes, model.floats(betas[1:, :, None]), strict=True):
            log_weights += change * (self.base_energy(point.states) - point.energy)
            point = model.move(target._replace(beta=beta), point, random)
        return model.checked(point).states, log_weights
