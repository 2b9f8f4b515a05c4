"""One model with all that is known of its mass: its modes, its log Z, and how to draw from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.models.model import Solvable
from partita.partition import checked, population
from partita.partition.annealing import Route, log_mean
from partita.partition.estimate import SIGMAS, Estimate
from partita.partition.search import SETTLING_STEPS, search
from partita.partition.survey import Survey
from partita.sampling import equilibrium
from partita.sampling.diagnostics import Diagnostics
from partita.sampling.equilibrium import ROUND_COST, Sampler
from partita.sampling.modes import Modes

DEFAULT_TOL = 0.1
# All costs are nominal seconds at normal effort, a count of work.
CHEAP_EXACT_COST, MAX_EXACT_COST = 2.0, 120.0
_PILOT_COST, _LOG_Z_BUDGET, _SAMPLING_BUDGET = 0.4, 40.0, 20.0
_CHAINS, _CANDIDATES, _FEWEST_STARTS, _MOST_STARTS = 256, 8, 64, 2048
_PROBE_CHAINS = _PROBE_DRAWS = 64
_WORTH_KEEPING = 1e-3  # The share of Z from which a mode is remembered.


@dataclass
class Solver:
    """``bound`` is a certain lower bound on log Z. ``scale`` multiplies the optional work.

    ``n_rows`` counts the distinct rows that the model learnt from, which tells how many of them a
    mode stands for.
    """

    model: Solvable
    seed: int
    modes: Modes
    bound: float = -math.inf
    estimate: Estimate | None = None
    tol: float = math.inf
    scale: float = 1.0
    n_rows: float = math.inf
    effort: float = 1.0

    def __getstate__(self) -> dict[str, Any]:
        """Without the cached chains: ``modes`` leads back to them."""
        return vars(replace(self))

    @property
    def is_cheap_to_enumerate(self) -> bool:
        return self.model.costs.exact <= CHEAP_EXACT_COST * self.scale

    @cached_property
    def survey(self) -> Survey:
        return self.explore(None, self.model.engine.random(self.seed))

    def explore(self, rows: Array, random: Random) -> Survey:
        """Pilot runs that fit a schedule and find the modes."""
        n_steps, model = self._pilot_steps, self.model
        route = Route(model.ladder(self._typical(rows, random)), model)
        n_chains = _CHAINS * model.engine.breadth
        route.forward(n_chains // 2, n_steps // 2, random).forward(n_chains, n_steps, random)
        survey = Survey(model, [route], self.bound)
        self.searcher(random, rows)(survey)
        return survey

    def searcher(self, random: Random, rows: Array = None) -> Callable[[Survey], None]:
        """A search for modes that starts from every known one, a broad base, and any rows."""
        which = np.resize(np.arange(len(self.modes)), max(128, len(self.modes)) * bool(self.modes))
        model, known = self.model, self.modes.draw(self.model.visible, which, random)
        given = [] if rows is None else [rows[:_CHAINS]]
        starts = model.engine.joined([known, model.ladder().draw_base(32, random), *given])
        return lambda survey: search(survey, starts, _CANDIDATES, random)

    def log_partition(self, tol: float = DEFAULT_TOL) -> Estimate:
        """The kept estimate, worked out first if it is missing, unreliable or less tight."""
        if self.estimate is None or tol < self.tol or not self.estimate.reliable:
            is_settled = not self.is_cheap_to_enumerate and self.annealed(tol).reliable
            if not is_settled and self.model.costs.exact <= MAX_EXACT_COST * self.scale:
                return self.exact()
        assert self.estimate is not None
        return self.estimate

    def exact(self) -> Estimate:
        if self.estimate is None or self.estimate.method != "exact":
            self.estimate, self.tol = Estimate.exact(self.model.exact_log_partition()), 0.0
        return self.estimate

    def annealed(self, tol: float, seed: int | None = None, rows: Array = None) -> Estimate:
        """A checked estimate, kept if it is the first, is asked for more, or refutes the last."""
        random = self.model.engine.random(self.seed + 2 if seed is None else seed)
        survey = self.survey.copy() if seed is None and rows is None else self.explore(rows, random)
        survey.bound, budget = max(survey.bound, self.bound), _LOG_Z_BUDGET * max(1.0, self.effort)
        estimate = checked.settle(survey, tol, budget, random, self.searcher(random, rows))
        kept = self.estimate
        if self.is_cheap_to_enumerate or (kept is not None and kept.method == "exact"):
            return estimate
        is_tighter = estimate.reliable and tol < self.tol
        if kept is None or not kept.reliable or is_tighter or estimate.lower > kept.upper:
            self.estimate, self.tol = estimate, tol
            self._remember(survey)
        return estimate

    def single_pass(self, rows: Array, n_chains: int, n_steps: int, random: Random) -> Estimate:
        """One forward pass with even temperatures. With few checks, it is never reliable."""
        route = Route(
            self.model.ladder(self._typical(None, random) if rows is None else rows), self.model
        )
        value, stderr = log_mean(route.forward(n_chains, n_steps, random).log_weights)
        lower, upper = value - SIGMAS * stderr, value + SIGMAS * stderr
        if self.bound > upper:
            lower, upper = self.bound, math.inf
        return Estimate(value, stderr, lower, upper, "ais", False)

    def log_partition_for(self, rows: Array, energies: np.ndarray, bound: float) -> Estimate:
        """log Z, worked out again if these rows, or the bound that they give, show more mass."""
        model, kept, random = self.model, self.estimate, self.model.engine.random(self.seed + 3)
        self.bound, surprises = max(self.bound, bound), self._surprises(rows, energies)
        strangers = rows[np.argsort(-surprises)[: min(128, np.count_nonzero(surprises > 0))]]
        if strangers.shape[0]:
            settled = model.step(strangers, random, 2 * SETTLING_STEPS)
            energies = model.engine.to_numpy(model.energy(settled))
            strangers = strangers[np.flatnonzero(self._surprises(settled, energies) > 0)]
        is_refuted = kept is not None and self.bound > kept.upper
        if strangers.shape[0]:
            survey, known = self.survey.copy(), len(self.survey.routes)
            search(survey, model.engine.asarray(strangers), _CANDIDATES, random)
            shown = Modes.of_rows(model.visible, strangers, None, self.seed)
            self._add(replace(shown, shares=shown.shares * _WORTH_KEEPING, n_rows=0 * shown.n_rows))
            masses = survey.masses()[0]
            if softmax(masses)[known:].sum() > (kept.stderr / 2 if kept else 0):
                self.survey, is_refuted = survey, True
        if kept is not None and not is_refuted:
            return kept
        self.estimate = None
        return self.log_partition(min(DEFAULT_TOL, self.tol))

    def draw(self, count: int, random: Random) -> tuple[np.ndarray, Diagnostics]:
        """Equilibrium states: from chains if they mix, or else each from its own annealed start."""
        model = self.model
        if self.is_cheap_to_enumerate:
            return model.engine.to_numpy(model.exact_samples(count, random)), Diagnostics("exact")
        budget = _SAMPLING_BUDGET * self.scale * max(1.0, self.effort)
        budget *= max(1.0, count / 1000) ** 0.7
        n_starts, survey = int(np.clip(count, _FEWEST_STARTS, _MOST_STARTS)), self.survey.copy()
        budget -= population.restart(survey, n_starts, budget / 6, random)
        if self._misses_mass(survey):  # log Z came from a longer search, which can be made again.
            twin = replace(self, estimate=None)
            twin.annealed(DEFAULT_TOL)
            self.survey, self.modes, survey = twin.survey, twin.modes, twin.survey.copy()
            population.restart(survey, n_starts, budget / 6, random)
        size = population.grow(survey, n_starts // 2, budget / 4, random)
        others = [route.states[:4] for route in survey.routes[1:]]
        chains = model.engine.joined([survey.samples(_PROBE_CHAINS, random), *others])
        sweeps = budget / (24 * _PROBE_DRAWS * _PROBE_CHAINS * model.costs.sweep)
        for stride in (stride for stride in (1, 4, 16, 64) if stride <= max(1, sweeps)):
            chains, found = equilibrium.probe(model, chains, stride, _PROBE_DRAWS, random)
            if found.mixed:
                break
        sampler = Sampler(model, math.ceil(2 * found.autocorrelation_time))
        if not found.mixed:
            n_starts, sampler = count, Sampler(model, 3 * SETTLING_STEPS)
            wanted = max(_FEWEST_STARTS, 3 * count // 2)
            size = population.grow(survey, wanted, 0.7 * budget, random)
            found = replace(found, method="annealing")
        found = replace(found, independent_share=0.0 if self._misses_mass(survey) else size / count)
        if not found.reliable and found.independent_share:
            stride = int(np.clip(4 * sweeps / ROUND_COST, 1, 16))
            ladder = model.ladder()  # A base shaped on the modes would trap chains in the nearest.
            tempered, tried = equilibrium.probe_tempering(
                model, ladder, chains[-32:], stride, _PROBE_DRAWS, random
            )
            if tried.mixed and count * tempered.gap * ROUND_COST * model.costs.sweep < budget:
                n_starts, sampler, found = min(count, _MOST_STARTS), tempered, tried
        return sampler.draw(survey.samples(n_starts, random), count, random), found

    def _misses_mass(self, survey: Survey) -> bool:
        value, errors = survey.log_partition()
        known = max(self.bound, self.estimate.lower if self.estimate else -math.inf)
        return value + 5 * math.hypot(*errors) + 0.02 < known

    def _remember(self, survey: Survey) -> None:
        """Keep the routes to modes that the broad one misses, for samples and later estimates."""
        masses = survey.masses()[0]
        shares = softmax(masses)
        if survey.cells is not None and (large := np.flatnonzero(shares > _WORTH_KEEPING)).any():
            found = survey.cells[large]
            self._add(replace(found, shares=shares[large], n_rows=shares[large] * self.n_rows))
            self.survey = survey.copy()
            self.survey.thin(_CHAINS)

    def _add(self, modes: Modes) -> None:
        self.modes += modes
        vars(self).pop("_usual", None)

    @property
    def _pilot_steps(self) -> int:
        costs = self.model.costs
        # A tiny model needs few steps, and their overhead would outweigh all its work.
        steps = min(_PILOT_COST / (_CHAINS * costs.sweep), 40 * costs.row_size, 2000)
        return int(max(64, self.scale * steps))

    def _typical(self, rows: Array, random: Random) -> Array:
        """States for the broad base to resemble: of the modes, the rows, or a short annealing."""
        model, modes = self.model, self.modes
        if len(modes):
            return model.step(
                modes.sample(model.visible, _CHAINS, random), random, 2 * SETTLING_STEPS
            )
        if rows is not None:
            return rows
        return Route(model.ladder(), model).forward(128, self._pilot_steps // 4, random).states

    @cached_property
    def _usual(self) -> tuple[Modes, float]:
        """The known modes, and the most by which the model's own states outweigh them."""
        random, layer = self.model.engine.random(self.seed + 4), self.model.visible
        states = self._typical(None, random)
        modes = self.modes + Modes.around(layer, states)
        states = self.model.step(states, random, SETTLING_STEPS)
        energies = self.model.engine.to_numpy(self.model.energy(states))
        ratios = -energies - modes.log_densities(layer, states).max(axis=1)
        return modes, float(np.quantile(ratios, 0.98) + 3 * ratios.std() + 5)

    def _surprises(self, states: Array, energies: np.ndarray) -> np.ndarray:
        """Positive for a state with far more mass than the known modes account for."""
        modes, usual = self._usual
        return -energies - modes.log_densities(self.model.visible, states).max(axis=1) - usual


def require_enumerable(cost: float, what: str, limit: float = MAX_EXACT_COST) -> None:
    if cost > limit:
        raise ValueError(
            f"{what} needs every state of the smaller layer, and this model has too many. "
            "The limit is about 30 binary units in that layer for log Z, and 20 for the gradient."
        )
