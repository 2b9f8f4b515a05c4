"""A user's energy as a ``Model``: what its binary and its real form share."""

import copy
import math
from functools import cached_property
from typing import Any, Self

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.arrays.rows import Batch
from partita.backends.common import Costs, Parts
from partita.models.custom.moves import Point, Target
from partita.models.custom.network import Network, require_finite
from partita.models.geometric import Geometric
from partita.models.observed import Observed
from partita.models.weights import Dense
from partita.units.layer import Layer
from partita.units.site import Site

_CLIMB_STEPS = 10

# A proposal may overflow on its way to being rejected.
quietly = np.errstate(over="ignore", invalid="ignore", divide="ignore")


class Custom(Observed):
    """See ``partita.models.model`` for what the methods mean."""

    structure = Dense()
    climb_slack = math.inf  # Its bounds are of single states, and leave out a mode's entropy.
    kind: str

    def __init__(self, network: Network, width: int, sampler: str, calls_per_move: int) -> None:
        self.network, self.engine, self.dtype = network, network.engine, network.weights.dtype
        self.width, self.sampler, self.calls_per_move = width, sampler, calls_per_move
        self.visible = Layer([Site(self.kind)] * width, self.engine)
        self.visible = self.visible.holding(self.floats(self.visible.first_table()))
        self.n_weights = network.weights.shape[0]

    def point(self, states: Array) -> Point:
        raise NotImplementedError

    def move(self, target: Target, point: Point, random: Random) -> Point:
        raise NotImplementedError

    @property
    def parameters(self) -> Array:
        return self.network.weights

    @property
    def parts(self) -> Parts:
        return Parts(self.network.weights)

    @property
    def costs(self) -> Costs:
        row = 2e-7 + 1e-8 * self.width + 5e-11 * self.n_weights
        # In a batch of about a hundred rows, calling PyTorch is much of the cost.
        sweep = self.calls_per_move * (1e-6 + 2 * row)
        enumerable = self.visible.is_discrete and self.width < 62
        exact = 3e-4 + 2.0**self.width * row if enumerable else math.inf
        update, search = 5e-4 + 1e-8 * self.n_weights, 1024 * _CLIMB_STEPS * sweep
        row_size = 256 + 4 * self.width + 8 * math.isqrt(self.n_weights)
        return Costs(sweep, update, search, row_size, exact, 4 * exact, 4 * exact)

    def with_parameters(self, parameters: Array) -> Self:
        return self.on(self.network.with_weights(self.floats(parameters)[: self.n_weights]))

    def on(self, network: Network) -> Self:
        """The same model around another copy of the network."""
        other = copy.copy(self)
        other.network, other.dtype = network, network.weights.dtype
        vars(other).pop("_precise", None)
        return other

    def heated(self, beta: float) -> Self:
        return self.on(self.network.scaled(beta))

    def for_training(self) -> Self:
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

    def gradient(self, data: Batch, fantasy: Batch | None) -> tuple[Parts, None]:
        if fantasy is None:
            states, chances, _ = self.all_states()
            data, fantasy = self.completed(data), Batch(states, data.weights.sum() * chances)
        states = self.engine.xp.concat([self.floats(data.states), self.floats(fantasy.states)])
        factors = np.concatenate([-data.weights, fantasy.weights])
        return Parts(self.network.weight_gradient(states, factors)), None

    def updated(self, fantasy: Batch | None, count: int) -> None:
        vars(self).pop("_precise", None)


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
