"""p(v)^beta for an RBM, which is no scaling of its weights.

A whole beta is the RBM with that many copies of each hidden unit. For the fraction, a scaled copy
comes close, and a Metropolis test on that model's sweeps removes the difference.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.backends.common import Costs
from partita.models.observed import Observed
from partita.units.layer import Layer

_TEST_COST = 4.0  # Of a tested sweep, in plain ones.


def heated(model: Any, beta: float) -> Any:
    """``model`` is a ``Layered``."""
    (weights, below, above), xp, hidden = model.parts, model.engine.xp, model.hidden
    whole, fraction = divmod(round(beta, 9), 1)
    if is_linear := hidden.sites[0].kind == "linear":
        whole, fraction = 0, beta
    # Far from 0, the log-normaliser of a bit is linear and that of a real unit quadratic.
    factors = [1.0] * int(whole) + [fraction ** (1 if hidden.is_discrete else 0.5)] * bool(fraction)
    tables = [xp.concat([factor * above[:1], above[1:]]) for factor in factors]
    copies = Layer(hidden.sites * len(factors), model.engine)
    parts = (
        xp.concat([factor * weights for factor in factors], axis=1),
        beta * below,
        xp.concat(tables, axis=1),
    )
    near = model.of(model.visible, copies, *parts)
    return near if is_linear or not fraction else Heated(model, near, beta)


class Heated(Observed):
    """See ``partita.models.model`` for what the methods mean."""

    climb_slack = math.inf  # Its bounds are of single states.

    def __init__(self, model: Any, near: Any, beta: float) -> None:
        self.model, self.near, self.beta = model, near, beta
        self.engine, self.visible, self.dtype = near.engine, near.visible, near.backend.dtype

    @cached_property
    def costs(self) -> Costs:
        near, bits = self.near.costs, self.visible.log2_states
        exact = 2.0**bits * near.sweep if bits < 62 else math.inf
        return Costs(
            _TEST_COST * near.sweep + 1e-6, 0.0, near.search, near.row_size, exact, exact, exact
        )

    def for_scoring(self) -> "Heated":
        return self

    def energy(self, states: Array) -> Array:
        return self.beta * self.model.energy(states)

    def excess(self, states: Array) -> Array:
        return self.energy(states) - self.near.energy(states)

    def block_log_masses(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        states = np.hstack([np.tile(low, (len(high), 1)), np.repeat(high, len(low), axis=0)])
        return -self.engine.to_numpy(self.energy(states)).reshape(len(high), len(low))

    def step(self, states: Array, random: Random, n_steps: int = 1, free: Array = None) -> Array:
        return self.ladder().anneal(states, np.ones((n_steps + 1, 1)), random, free)[0]

    def ladder(self, states: Array = None) -> "Tested":
        return Tested(self, self.near.ladder(states))

    def scatter(self, states: Array, random: Random) -> Array:
        return self.near.scatter(states, random)

    def climb(self, states: Array, random: Random) -> tuple[Array, Array]:
        tops = self.near.climb(states, random)[0]
        # A single real state has no mass, so its height is set far down.
        return tops, -self.energy(tops) - 10.0 * int(self.visible.real.sum())


class Tested(NamedTuple):
    """The near model's ``Ladder``, with beta times the excess added to each rung's energy."""

    model: Heated
    near: Any

    def base_log_partition(self, states: Array = None, free: Array = None) -> Array:
        return self.near.base_log_partition(states, free)

    def draw_base(
        self, count: int, random: Random, states: Array = None, free: Array = None
    ) -> Array:
        return self.near.draw_base(count, random, states, free)

    def log_ratio(self, states: Array, before: np.ndarray, after: np.ndarray) -> Array:
        change = self.model.engine.asarray(after - before)
        return self.near.log_ratio(states, before, after) - change * self.model.excess(states)

    def anneal(
        self, states: Array, betas: np.ndarray, random: Random, free: Array = None
    ) -> tuple[Array, Array]:
        model, xp, asarray = self.model, self.model.engine.xp, self.model.engine.asarray
        states = model.near.backend.as_states(asarray(states))
        excess = model.excess(states)
        log_weights = 0 * excess
        for step in range(len(betas) - 1):
            offers, gains = self.near.anneal(states, betas[step : step + 2], random, free)
            log_weights += gains - asarray(betas[step + 1] - betas[step]) * excess
            offered, uniform = model.excess(offers), 1 - random.uniform(excess.shape, xp.float64)
            is_taken = xp.log(uniform) <= asarray(betas[step + 1]) * (excess - offered)
            states, excess = (
                xp.where(is_taken[:, None], offers, states),
                xp.where(is_taken, offered, excess),
            )
        return states, log_weights

    def rounding(self, states: Array) -> np.ndarray | float:
        return self.near.rounding(states)
