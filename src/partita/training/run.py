"""All the state of training, and the one update that advances it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from partita.engine.arrays import Array
from partita.engine.device import Random
from partita.engine.rows import Batch, Rows
from partita.models.model import Model
from partita.sampling.leaps import Leaps
from partita.training.phases import PHASES, Phase
from partita.training.settings import Settings

_LATE = 0.15
_GAP_STEPS = 10
_CHECK_EVERY = 256


@dataclass
class Run:
    """A model in training. ``order`` holds the rows that this epoch has yet to see."""

    model: Model
    memory: Any
    phase: Phase
    random: Random
    order: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    n_updates: int = 0
    leaps: Leaps | None = None

    @classmethod
    def start(
        cls, model: Model, rows: Rows, settings: Settings, random: Random, chains: Array = None
    ) -> "Run":
        if settings.method == "exact":
            model = model.for_exact_gradient()
        memory = model.start_ascent(rows.moments[0], settings.centered, settings.smoothing)
        if chains is None:
            chains = model.ladder().draw_base(settings.n_chains, random)
        return cls(model, memory, PHASES[settings.method](chains), random)

    def update(self, rows: Rows, settings: Settings, rate_factor: float = 1.0) -> int:
        """One step along the positive phase less the negative phase; returns the rows used."""
        data = self._next_batch(rows, settings)
        # Rare redraws jolt the weights, so they wait for a low rate.
        redraws = settings.redraw_every and (settings.redraw_every <= 3 or rate_factor < _LATE)
        if redraws and self.n_updates % settings.redraw_every == 0:
            self.phase.chains = self.model.exact_samples(settings.n_chains, self.random)
        if self.leaps is not None:
            self.phase.chains = self.leaps.offer(self.model, self.phase.chains, data, self.random)
        fantasy = self.phase.fantasy(self.model, data, settings.k, self.random)
        if (parameters := self.phase.retreat()) is not None:
            self.model = self.model.with_parameters(parameters)
            return len(data.weights)
        self.n_updates += 1
        rate_factor *= self.phase.rate_factor
        rule = settings.rule(self.n_updates, rate_factor, float(data.weights.sum()))
        phases = (
            settings.hybrid.batches(self.model, data, fantasy)
            if settings.hybrid and fantasy
            else (data, fantasy)
        )
        self.model.ascend(*phases, rule, self.memory)
        if self.n_updates % _CHECK_EVERY == 0 or self.n_updates.bit_count() == 1:
            self.check(settings)
        return len(data.weights)

    def check(self, settings: Settings) -> None:
        if self.model.has_diverged():
            raise ValueError(
                f"Training diverged at learning_rate={settings.learning_rate:g}. "
                'Lower the rate, or leave it at "auto".'
            )

    def _next_batch(self, rows: Rows, settings: Settings) -> Batch:
        size = min(settings.batch_size, len(rows))
        if len(self.order) == 0:
            self.order = self.random.host.permutation(len(rows))
        positions, self.order = np.sort(self.order[:size]), self.order[size:]
        states, weights, free = rows.take(positions, self.random.host)
        if free is not None and settings.method != "exact":
            # A draw of the missing cells given the known ones makes the gradient the marginal's.
            states = self.model.step(states, self.random, _GAP_STEPS, free)
        # A short last batch weighs less, so that every row counts the same.
        return Batch(states, weights * (len(rows) / (size * rows.total_weight)), free)


def chains_from_data(model: Model, rows: Rows, count: int, random: Random) -> Array:
    """Chains for a model that is already trained, with its modes in the data's shares."""
    some = rows.at_most(count, random.host).take(slice(None), random.host).states
    return model.step(some[np.arange(count) % some.shape[0]], random, _GAP_STEPS)
