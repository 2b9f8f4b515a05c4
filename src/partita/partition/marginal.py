"""A row with some cells clamped: the mass of its completions is the log Z of a smaller model."""

import hashlib
import math
import warnings
from functools import cached_property
from typing import Any

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.models.model import Model, Solvable
from partita.partition import checked
from partita.partition.annealing import Route
from partita.partition.estimate import Estimate
from partita.partition.solver import Solver
from partita.partition.survey import Survey
from partita.sampling import equilibrium
from partita.sampling.diagnostics import MixingWarning
from partita.sampling.equilibrium import Sampler
from partita.sampling.modes import Modes

EXACT_COST, _QUICK_BUDGET, _SCALE = 0.05, 0.5, 0.125
_TOL = 0.15
_CHAINS, _PROBE_DRAWS, _STRIDES = 64, 24, (2, 6, 18)
_DRAWS_FOR_MEANS, _ANNEALED_DRAWS = 2048, 512


class Clamp:
    """One row's free cells. Randomness is seeded by the row's content, and nothing else.

    Chains start in every known mode and from scattered states. If they all come to agree, there
    is one mode and no need for a search; otherwise the row gets the whole ``Solver``.
    """

    def __init__(
        self, model: Solvable, modes: Modes, state: np.ndarray, free: np.ndarray, effort: float
    ) -> None:
        self.state, self.free = np.where(free, 0, state).astype(np.float64), free
        self.effort = effort
        self.rest, self.offset = model.conditioned(self.state, free)
        self.is_exact, self._modes, self._layer = (
            self.rest.costs.exact <= EXACT_COST,
            modes,
            model.visible,
        )

    def log_mass(self) -> Estimate:
        """log of the sum of exp(-energy) over the row's completions."""
        rest = self.rest
        if self.is_exact:
            return Estimate.exact(self.offset + rest.exact_log_partition())
        if self._mixed is not None:
            random = rest.engine.random(self._seed + 1)
            route = Route(rest.ladder(self._mixed[1]), rest).forward(_CHAINS, 16, random)
            found = checked.settle(
                Survey(rest, [route]), _TOL, _QUICK_BUDGET, random, lambda _: None
            )
            if found.reliable:
                return found.plus(self.offset)
        return self.solver.log_partition(_TOL).plus(self.offset)

    def mean(self) -> np.ndarray:
        """The expected row."""
        rest, row = self.rest, self.state.copy()
        if rest.costs.exact_mean <= EXACT_COST:
            row[self.free] = rest.engine.to_numpy(rest.exact_mean())
        else:
            row[self.free] = self._many_draws().mean(axis=0, dtype=np.float64)
        return row

    def hidden_mean(self) -> np.ndarray:
        """The expected hidden units, of a model that has them."""
        rest: Any = self.rest
        if rest.costs.exact_gradient <= EXACT_COST:
            return rest.engine.to_numpy(rest.exact_statistics().hidden[0])
        means = rest.backend.hidden_means(self._many_draws())
        return rest.engine.to_numpy(means).mean(axis=0, dtype=np.float64)

    def draws(self, count: int, random: Random) -> np.ndarray:
        """Joint draws of the free cells."""
        if self.is_exact:
            return self.rest.engine.to_numpy(self.rest.exact_samples(count, random))
        if self._mixed is not None:
            return self._mixed[0].draw(self._mixed[1], count, random)
        states, diagnostics = self.solver.draw(count, random)
        if not diagnostics.reliable:
            warnings.warn(
                "The gaps of some rows have modes whose shares are unsure.",
                MixingWarning,
                stacklevel=2,
            )
        return states

    @cached_property
    def solver(self) -> Solver:
        return Solver(
            self.rest,
            self._seed,
            self._modes.restricted_to(self._layer, self.free),
            scale=_SCALE,
            effort=self.effort,
        )

    def _many_draws(self) -> np.ndarray:
        is_quick = self.is_exact or self._mixed is not None or self.solver.is_cheap_to_enumerate
        count = _DRAWS_FOR_MEANS if is_quick else _ANNEALED_DRAWS
        return self.draws(count, self.rest.engine.random(self._seed + 1))

    @cached_property
    def _seed(self) -> int:
        return seed_of_row(self.state, self.free)

    @cached_property
    def _mixed(self) -> tuple[Sampler, Array] | None:
        """A sampler and its chains, if plain moves are enough."""
        rest, modes, random = self.rest, self.solver.modes, self.rest.engine.random(self._seed + 5)
        count = max(_CHAINS // 2, len(modes))
        if len(modes):
            known = modes.draw(rest.visible, np.arange(count) % len(modes), random)
        else:
            known = rest.ladder().draw_base(count, random)
        states = rest.engine.joined([known, rest.scatter(known, random)])
        for stride in _STRIDES:
            states, found = equilibrium.probe(rest, states, stride, _PROBE_DRAWS, random)
            if found.mixed:
                return Sampler(rest, math.ceil(found.autocorrelation_time)), states
            # Chains that are stuck in a negligible mode are let go.
            bounds = rest.engine.to_numpy(rest.climb(states, random)[1])
            states = states[
                np.resize(np.flatnonzero(bounds > bounds.max() - rest.climb_slack), 2 * count)
            ]
        return None


def seed_of_row(state: np.ndarray, free: np.ndarray) -> int:
    content = hashlib.sha256((state.astype(np.float64) + 0.0).tobytes() + free.tobytes()).digest()
    return int.from_bytes(content[:7])


def quick_log_masses(
    model: Model, typical: Array, states: Array, free: Array, random: Random
) -> np.ndarray:
    """The same masses for many rows at once, roughly: one clamped annealing chain a row."""
    ladder = model.ladder(typical)
    start = ladder.draw_base(states.shape[0], random, states, free)
    log_weights = ladder.anneal(start, np.linspace(0, 1, 65)[:, None], random, free)[1]
    return model.engine.to_numpy(log_weights + ladder.base_log_partition(states, free))
