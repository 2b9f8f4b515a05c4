"""Sum out the missing cells of a row, through the model of those cells given the others."""

import hashlib
import math
from functools import cached_property
from typing import Any

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.models.model import Model
from partita.partition.annealing import Route, log_mean, resample

_EXACT_COST = 0.05
_CHAINS = 128
_FIRST_STEPS, _ROW_BUDGET = 32, 0.5
_STDERR = 0.05
_DRAWS_FOR_MEANS = 2048


class Gaps:
    """One row's missing cells. Randomness is seeded by the row's content, and nothing else."""

    def __init__(self, model: Model, state: np.ndarray, free: np.ndarray) -> None:
        self.state, self.free = np.where(free, 0, state).astype(np.float64), free
        self.rest, self.offset = model.conditioned(self.state, free)
        self.is_exact = self.rest.exact_cost <= _EXACT_COST

    def log_mass(self) -> tuple[float, float]:
        """log of the sum of exp(-energy) over the row's completions, and its standard error."""
        if self.is_exact:
            return self.offset + self.rest.exact_log_partition(), 0.0
        value, stderr = log_mean(self._route.log_weights)
        return self.offset + value, stderr

    def mean(self) -> np.ndarray:
        """The expected row."""
        rest, row = self.rest, self.state.copy()
        if rest.exact_mean_cost <= _EXACT_COST:
            row[self.free] = rest.engine.to_numpy(rest.exact_mean())
        else:
            row[self.free] = self.draws(_DRAWS_FOR_MEANS, self._random(1)).mean(axis=0, dtype=float)
        return row

    def hidden_mean(self) -> np.ndarray:
        """The expected hidden units, of a model that has them."""
        rest: Any = self.rest
        if rest.exact_gradient_cost <= _EXACT_COST:
            return rest.engine.to_numpy(rest.exact_hidden_mean())
        means = rest.hidden_means(self._draws(_DRAWS_FOR_MEANS, self._random(1)))
        return rest.engine.to_numpy(means).mean(axis=0, dtype=np.float64)

    def draws(self, count: int, random: Random) -> np.ndarray:
        """Joint draws of the missing cells."""
        return self.rest.engine.to_numpy(self._draws(count, random))

    def _draws(self, count: int, random: Random) -> Array:
        if self.is_exact:
            return self.rest.exact_samples(count, random)
        route = self._route
        return self.rest.step(resample(route.states, route.log_weights, count, random), random, 8)

    def _random(self, stream: int) -> Random:
        content = hashlib.sha256((self.state + 0.0).tobytes() + self.free.tobytes()).digest()
        return self.rest.engine.random(int.from_bytes(content[:7]) + stream)

    @cached_property
    def _route(self) -> Route:
        rest, random, n_steps = self.rest, self._random(0), _FIRST_STEPS
        pilot = Route(rest.ladder(), rest).forward(_CHAINS, n_steps, random)
        route = Route(rest.ladder(pilot.states), rest)
        most = _ROW_BUDGET / (_CHAINS * rest.sweep_cost)
        while True:
            stderr = log_mean(route.forward(_CHAINS, n_steps, random).log_weights)[1]
            if stderr <= _STDERR or 2 * n_steps > most:
                return route
            n_steps = math.ceil(min(most, n_steps * min(8, 2 * (stderr / _STDERR) ** 2)))


def quick_log_masses(
    model: Model, typical: Array, states: Array, free: Array, random: Random
) -> np.ndarray:
    """The same masses for many rows at once, roughly: one clamped annealing chain a row."""
    ladder = model.ladder(typical)
    start = ladder.draw_base(states.shape[0], random, states, free)
    log_weights = ladder.anneal(start, np.linspace(0, 1, 65)[:, None], random, free)[1]
    return model.engine.to_numpy(log_weights + ladder.base_log_partition(states, free))
