"""Log-likelihoods along a run, for a small share of its work."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.arrays.rows import Batch, Rows
from partita.models.layered.mean_field import sampled_bounds
from partita.models.model import Model, Solvable
from partita.partition.annealing import Route
from partita.partition.marginal import quick_log_masses
from partita.partition.search import search
from partita.partition.survey import Survey, distinct_rows_bound
from partita.sampling.modes import Modes, principal_axes
from partita.training.discriminative import Hybrid
from partita.training.optimiser import counted_cells
from partita.training.settings import Settings
from partita.training.split import Split
from partita.units.layer import Layer

SHARE = 0.1
"""Of the training's work, for tracking it."""

_PROBE_ROWS, _PROBE_CELLS = 4096, 1 << 24
_CHAINS, _LEAST_STEPS = 64, 64
_SEARCH_SLACK = 3.0  # How far a search may exceed the budget of a reading before it is cut.


class Reading(NamedTuple):
    """Mean log-likelihoods, the error of their log Z, and its annealing's schedule."""

    training: float
    validation: float | None
    stderr: float
    knots: np.ndarray | None


@dataclass(frozen=True)
class Monitor:
    """Fixed samples of the training and the validation rows; ``typical`` ones have no gaps."""

    training: Batch
    validation: Batch | None
    typical: Array
    modes: Modes
    settings: Settings

    @property
    def hybrid(self) -> Hybrid | None:
        return self.settings.hybrid

    @property
    def _joint_weight(self) -> float:
        return self.hybrid.weight if self.hybrid else 1.0

    @property
    def needs_log_z(self) -> bool:
        return self.settings.inputs is None and self.settings.method != "pseudo"

    @classmethod
    def of(
        cls, model: Model, split: Split, modes: Modes, settings: Settings, random: Random
    ) -> "Monitor":
        count = int(np.clip(_PROBE_CELLS // split.training.width, 128, _PROBE_ROWS))
        count = (
            count
            if settings.inputs is None and not settings.is_deep
            else min(count, _PROBE_ROWS // 2)
        )
        seen = split.training.sample(count, random.host)
        held_out = None if split.validation is None else split.validation.sample(count, random.host)
        chosen = np.sort(random.host.permutation(len(seen.weights))[:512])
        typical = seen.states[chosen]
        if seen.free is not None:
            typical = modes.fill(model.visible, typical, seen.free[chosen], random)
        return cls(seen, held_out, typical, modes, settings)

    def completed_by(self, model: Model, random: Random) -> "Monitor":
        """With typical rows and modes whose gaps this model has filled."""
        states, _, free = self.training
        states = model.engine.on_host(model.step(states, random, 20, free))
        typical = states[np.sort(random.host.permutation(len(states))[:512])]
        return replace(self, typical=typical, modes=Modes.of_rows(model.visible, states, None, 0))

    def least_cost(self, model: Model) -> float:
        """The nominal seconds of the cheapest reading worth having."""
        costs = model.costs
        annealed = costs.search + 2 * _CHAINS * _LEAST_STEPS * costs.sweep
        sweeps = sum(len(b.weights) * (1 if b.free is None else 8) for b in self.probes)
        return 1e-3 + min(2 * costs.exact, annealed) + sweeps * costs.sweep

    @property
    def probes(self) -> list[Batch]:
        return [batch for batch in (self.training, self.validation) if batch is not None]

    def scores(self, model: Model, random: Random) -> np.ndarray:
        """Of the training rows and then the validation rows, but for log Z."""
        return np.concatenate([self._objectives(model, batch, random) for batch in self.probes])

    def scores_without_weights(self, layer: Layer, rows: Rows) -> np.ndarray:
        """The same for independent columns fitted to these rows."""
        (mean, square), count, real = rows.moments, rows.effective_size, layer.real
        means = np.where(real, mean, (count * mean + 0.2) / (count + 0.4))
        variances = np.maximum(square - mean**2, layer.min_variances + 1e-12)[real]
        independent = Modes(means[None], variances[None], *np.zeros((2, 1)))
        scores = []
        for batch in self.probes:
            states, free = batch.states, batch.free
            if self.settings.inputs is not None:
                free = ~counted_cells(batch, self.settings.inputs)
                states = layer.engine.on_host(states) * ~free
            scores.append(independent.log_densities(layer, states, free)[:, 0])
        return np.concatenate(scores) * self._joint_weight

    def memory(self, model: Model, random: Random) -> float:
        """The chains' autocorrelation over 30 sweeps, along the axes on which they differ most."""
        before = model.step(self.typical, random, 20)
        pair = map(model.engine.on_host, (before, model.step(before, random, 30)))
        before, after = (states - states.mean(axis=0) for states in pair)
        axes = principal_axes(before, 4)
        before, after = before @ axes, after @ axes
        return float(np.sum(before * after) / (np.sum(before * before) + 1e-30))

    def data_bound(self, model: Model) -> float:
        states, _, free = self.training
        complete = states if free is None else states[~free.any(axis=1)]
        return distinct_rows_bound(model, complete)

    def read(
        self, model: Solvable, budget: float, knots: np.ndarray | None, random: Random
    ) -> Reading:
        """``knots`` is the annealing schedule that the last reading fitted."""
        spare, costs = max(0.0, budget - self.least_cost(model)), model.costs
        if not self.needs_log_z:
            log_z, stderr = 0.0, 0.0
        elif 2 * costs.exact < spare + costs.search:
            log_z, stderr = model.exact_log_partition(), 0.0
        else:
            route = Route(model.ladder(self.typical), model)
            route.knots = route.knots if knots is None else knots
            route.forward(
                _CHAINS * model.engine.breadth,
                _LEAST_STEPS + int(0.5 * spare / (_CHAINS * costs.sweep)),
                random,
            )
            survey = Survey(model, [route], self.data_bound(model))
            share = float(np.clip(_SEARCH_SLACK * budget / costs.search, 0.1, 1))
            search(survey, model.engine.asarray(self.typical[:64]), 2, random, share)
            log_z, errors = survey.log_partition()
            log_z, stderr, knots = (
                max(log_z, survey.bound),
                float(np.hypot.reduce(errors)),
                route.knots,
            )
        validation = self.validation and self.objective(model, self.validation, log_z, random)
        stderr *= self._joint_weight
        return Reading(
            self.objective(model, self.training, log_z, random), validation, stderr, knots
        )

    def objective(self, model: Model, batch: Batch, log_z: float, random: Random) -> float:
        """The batch's mean log-likelihood, or whatever stands in its place in this run."""
        mean = np.average(self._objectives(model, batch, random), weights=batch.weights)
        return float(mean) - self._joint_weight * log_z

    def _objectives(self, model: Model, batch: Batch, random: Random) -> np.ndarray:
        (states, weights, free), inputs = batch, self.settings.inputs
        if self.settings.method == "pseudo":
            states = (
                states if free is None else self.modes.fill(model.visible, states, free, random)
            )
            return model.pseudo_log_masses(states, counted_cells(batch, inputs))  # type: ignore[attr-defined]
        masses = -model.engine.to_numpy(model.energy(states))
        if free is not None and self.settings.is_deep:
            found = sampled_bounds(model.backend, states, free, random)  # type: ignore[attr-defined]
            masses = model.engine.to_numpy(found)
        elif free is not None:
            gappy = free.any(axis=1)
            masses[gappy] = quick_log_masses(
                model, self.typical, states[gappy], free[gappy], random
            )
        if inputs is not None:
            known, outputs = (
                model.engine.on_host(states) * inputs,
                np.broadcast_to(~inputs, states.shape),
            )
            masses -= quick_log_masses(model, self.typical, known, outputs, random)
        if self.hybrid is None:
            return masses
        if free is not None:  # The gaps are filled without a look at the label.
            blind = free | (
                np.arange(model.visible.size) >= model.visible.size - self.hybrid.n_labels
            )
            states = np.where(
                free, model.engine.to_numpy(model.step(states, random, 10, blind)), states
            )
        conditional = self.hybrid.log_chances(model, Batch(states, weights, free))
        return self.hybrid.weight * masses + (1 - self.hybrid.weight) * conditional
