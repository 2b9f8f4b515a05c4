"""Log-likelihoods along a run, for a small share of its work."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.arrays.rows import Batch, Rows
from partita.models.model import Model
from partita.partition.annealing import Route
from partita.partition.marginal import quick_log_masses
from partita.partition.survey import Survey, distinct_rows_bound
from partita.training.discriminative import Hybrid
from partita.training.split import Split

SHARE = 0.1
"""Of the training's work, for tracking it."""

_PROBE_ROWS, _PROBE_CELLS = 4096, 1 << 24
_CHAINS, _LEAST_STEPS = 64, 64
_KEPT_SAMPLES = 256


class Reading(NamedTuple):
    """Mean log-likelihoods, the error of their log Z, and equilibrium samples."""

    training: float
    validation: float | None
    stderr: float
    samples: Array
    knots: np.ndarray | None


@dataclass(frozen=True)
class Monitor:
    """Fixed samples of the training and the validation rows."""

    training: Batch
    validation: Batch | None
    typical: Array
    hybrid: Hybrid | None

    @classmethod
    def of(cls, model: Model, split: Split, hybrid: Hybrid | None, random: Random) -> "Monitor":
        def probe(rows: Rows) -> Batch:
            count = int(np.clip(_PROBE_CELLS // rows.width, 128, _PROBE_ROWS))
            return rows.at_most(count, random.host).take(slice(None), random.host)

        seen, held_out = (
            probe(split.training),
            None if split.validation is None else probe(split.validation),
        )
        chosen = np.sort(random.host.permutation(len(seen.weights))[:512])
        typical = seen.states[chosen]
        if seen.free is not None:
            typical = model.ladder().draw_base(len(chosen), random, typical, seen.free[chosen])
        return cls(seen, held_out, typical, hybrid)

    def least_cost(self, model: Model) -> float:
        """The nominal seconds of the cheapest reading worth having."""
        annealed = model.search_cost + 2 * _CHAINS * _LEAST_STEPS * model.sweep_cost
        probes = [batch for batch in (self.training, self.validation) if batch is not None]
        sweeps = sum(len(b.weights) * (1 if b.free is None else 8) for b in probes)
        return 1e-3 + min(2 * model.exact_cost, annealed) + sweeps * model.sweep_cost

    def gap(self, model: Model, random: Random) -> float:
        """Training less validation log-likelihood, in which log Z cancels."""
        assert self.validation is not None
        training, validation = (
            self.objective(model, batch, 0.0, random) for batch in (self.training, self.validation)
        )
        return training - validation

    def data_bound(self, model: Model) -> float:
        states, _, free = self.training
        complete = states if free is None else states[~free.any(axis=1)]
        return distinct_rows_bound(model, complete)

    def read(
        self, model: Model, budget: float, knots: np.ndarray | None, random: Random
    ) -> Reading:
        """``knots`` is the annealing schedule that the last reading fitted."""
        spare = max(0.0, budget - self.least_cost(model))
        if 2 * model.exact_cost < spare + model.search_cost:
            log_z, stderr = model.exact_log_partition(), 0.0
            samples = model.exact_samples(_KEPT_SAMPLES, random)
        else:
            route = Route(model.ladder(self.typical), model)
            route.knots = route.knots if knots is None else knots
            n_steps = _LEAST_STEPS + int(0.5 * spare / (_CHAINS * model.sweep_cost))
            survey = Survey(
                model, [route.forward(_CHAINS, n_steps, random)], self.data_bound(model)
            )
            survey.search(model.engine.asarray(self.typical[:64]), 2, random)
            log_z, errors = survey.log_partition()
            log_z, stderr, knots = (
                max(log_z, survey.bound),
                float(np.hypot.reduce(errors)),
                route.knots,
            )
            # Unweighted chains too, so that a mode which one route found is not forgotten.
            others = [route.states[:16] for route in survey.routes]
            samples = model.engine.joined([survey.samples(_KEPT_SAMPLES, random), *others])
        training, validation = (
            None if batch is None else self.objective(model, batch, log_z, random)
            for batch in (self.training, self.validation)
        )
        assert training is not None
        return Reading(
            training,
            validation,
            stderr * (self.hybrid.weight if self.hybrid else 1),
            samples,
            knots,
        )

    def objective(self, model: Model, batch: Batch, log_z: float, random: Random) -> float:
        """The batch's mean log-likelihood, or the classifier's mix of two."""
        states, weights, free = batch
        masses = -model.engine.to_numpy(model.energy(states))
        if free is not None:
            gappy = free.any(axis=1)
            masses[gappy] = quick_log_masses(
                model, self.typical, states[gappy], free[gappy], random
            )
        joint = float(np.average(masses, weights=weights)) - log_z
        if self.hybrid is None:
            return joint
        if free is not None:  # The gaps are filled without a look at the label.
            blind = free | (np.arange(model.width) >= model.width - self.hybrid.n_labels)
            states = np.where(
                free, model.engine.to_numpy(model.step(states, random, 10, blind)), states
            )
        conditional = self.hybrid.mean_log_chance(model, Batch(states, weights, free))
        return self.hybrid.weight * joint + (1 - self.hybrid.weight) * conditional
