"""A finished model with what is known of its log Z. New weights get a new one, so none is stale."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.encoding.encoding import Encoding
from partita.models.model import Model
from partita.partition import checked
from partita.partition.checked import Evidence
from partita.partition.estimate import Estimate
from partita.partition.survey import Survey
from partita.sampling import equilibrium
from partita.sampling.diagnostics import Diagnostics

DEFAULT_TOL = 0.1
# Nominal seconds at normal effort.
_LOG_Z_BUDGET, _SAMPLING_BUDGET = 40.0, 3.0
_MOST_CHAINS, _MOST_CELLS = 4096, 1 << 25


@dataclass
class Fitted:
    """``samples`` are the model's own, and ``bound`` is the certain bound that its data gave."""

    model: Model
    encoding: Encoding
    seed: int
    samples: Array = None
    bound: float = -math.inf
    estimate: Estimate | None = None
    tol: float = math.inf
    cache: dict[str, Any] = field(default_factory=dict)

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.samples, self.samples, self.bound)

    @property
    def is_cheap_to_enumerate(self) -> bool:
        return self.model.exact_cost <= checked.CHEAP_EXACT_COST

    @cached_property
    def binary(self) -> np.ndarray:
        return binary_columns(self.encoding)

    @cached_property
    def is_plain_bits(self) -> bool:
        return self.encoding.is_identity and bool(self.binary.all())

    @cached_property
    def precise(self) -> Model:
        return self.model.for_scoring()

    @cached_property
    def survey(self) -> Survey:
        return checked.explore(self.model, self.evidence, self.model.engine.random(self.seed))

    def log_partition(self, effort: float, tol: float = DEFAULT_TOL) -> Estimate:
        """The kept estimate, worked out first if it is missing, unreliable or less tight."""
        if self.estimate is None or tol < self.tol or not self.estimate.reliable:
            settled = False
            if not self.is_cheap_to_enumerate:
                estimate = self.annealed(Evidence(), tol, effort, self.seed)
                self.offer(estimate, tol)
                settled = estimate.reliable
            if not settled and self.model.exact_cost <= checked.MAX_EXACT_COST:
                self.offer(checked.exact(self.model), 0.0)
        assert self.estimate is not None
        return self.estimate

    def annealed(self, extra: Evidence, tol: float, effort: float, seed: int) -> Estimate:
        """A checked estimate, from the kept evidence and any more."""
        own, random = self.evidence, self.model.engine.random(seed)
        starts = [states for states in (own.starts, extra.starts) if states is not None]
        evidence = Evidence(
            extra.typical if own.typical is None else own.typical,
            self.model.engine.joined(starts) if starts else None,
            max(own.bound, extra.bound),
        )
        survey = checked.explore(self.model, evidence, random)
        return checked.settle(survey, tol, _LOG_Z_BUDGET * max(1.0, effort), random)

    def offer(self, estimate: Estimate, tol: float) -> None:
        """Keep an estimate that is the first, is asked for more, or refutes the one kept."""
        kept = self.estimate
        if kept is not None and kept.method == "exact":
            return
        refutes = kept is not None and estimate.lower > kept.upper
        if kept is None or refutes or not kept.reliable or (estimate.reliable and tol < self.tol):
            self.estimate, self.tol = estimate, tol

    def draw(self, count: int, effort: float, random: Random) -> tuple[np.ndarray, Diagnostics]:
        """Equilibrium states."""
        model, budget = self.model, _SAMPLING_BUDGET * max(1.0, effort)
        if self.is_cheap_to_enumerate:
            return model.engine.to_numpy(model.exact_samples(count, random)), Diagnostics("exact")
        n_chains = int(np.clip(min(count, _MOST_CELLS // model.width), 64, _MOST_CHAINS))
        budget *= max(1.0, count / 1000) ** 0.7
        starts = checked.population(self.survey, n_chains, budget, random)
        return equilibrium.draw(model, starts, self.survey.routes[0].ladder, count, budget, random)

    def forgotten(self) -> "Fitted":
        """The same model with nothing known of it, for weights that are about to change."""
        fresh = Fitted(self.model, self.encoding, self.seed)
        fresh.binary = self.binary
        return fresh

    def __getstate__(self) -> dict[str, object]:
        return vars(replace(self, cache={}))


def binary_columns(encoding: Encoding) -> np.ndarray:
    sites = encoding.sites
    return np.repeat([site.kind == "binary" for site in sites], [site.width for site in sites])
