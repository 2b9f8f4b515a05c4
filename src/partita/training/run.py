"""All the state of training, and the one update that advances it."""

import itertools
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.arrays.rows import Batch, Batches, Rows
from partita.models.model import Model, Unattended
from partita.sampling.leaps import Leaps
from partita.training.phases import PHASES, Phase
from partita.training.settings import Settings

_OFTEN, _LATE = 3, 0.15
_CELLS_A_CALL, _SECONDS_A_CALL = 1 << 22, 1.0  # Ctrl-C waits for a call.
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

    def advance(self, rows: Rows, settings: Settings, rate_factors: Sequence[float]) -> int:
        """One update for each factor on the rate; returns the rows used."""
        n_rows, done = 0, 0
        while done < len(rate_factors):
            before = self.n_updates
            undisturbed = self._refresh_chains(rows, settings, rate_factors[done])
            if most := min(undisturbed, self._most_unattended(rows, settings)):
                count, used = self._update_many(rows, settings, rate_factors[done : done + most])
            else:
                count, used = 1, self._update(rows, settings, rate_factors[done])
            n_rows, done = n_rows + used, done + count
            if self.leaps:
                self.leaps.pause -= count
            # After 1, 2, 4, ... updates, and then at even intervals.
            if before ^ self.n_updates >= min(max(before, 1), _CHECK_EVERY):
                self.check(settings)
        return n_rows

    def _refresh_chains(self, rows: Rows, settings: Settings, rate_factor: float) -> int:
        """Redraw the chains or offer them leaps, if due; returns the updates until that is next."""
        phase, every, wait = self.phase, settings.redraw_every, sys.maxsize
        # Rare redraws jolt the weights, so they wait for a low rate.
        if every and (every <= _OFTEN or rate_factor < _LATE):
            wait = every - self.n_updates % every
            if wait == every:
                phase.chains = self.model.exact_samples(settings.n_chains, self.random)
        if self.leaps:
            if self.leaps.pause <= 0:
                phase.chains = self.leaps.offer(self.model, phase.chains, rows, self.random)
            wait = min(wait, self.leaps.pause)
        return wait

    def _most_unattended(self, rows: Rows, settings: Settings) -> int:
        """The updates that one call may make: none if anything but sweeps comes between them."""
        model, size = self.model, min(settings.batch_size, len(rows))
        plain = settings.method in ("cd", "pcd") and not settings.hybrid
        if not (plain and hasattr(model, "ascend_through")) or rows.has_gaps:
            return 0
        cost = model.update_cost + (size + settings.k * settings.n_chains) * model.sweep_cost
        return min(max(1, _CELLS_A_CALL // (size * rows.width)), int(_SECONDS_A_CALL / cost))

    def _update(self, rows: Rows, settings: Settings, rate_factor: float) -> int:
        """One step along the positive phase less the negative phase; returns the rows used."""
        size = min(settings.batch_size, len(rows))
        states, weights, free = self._take(rows, np.sort(self._next_positions(rows, size)), size)
        if free is not None and settings.method != "exact":
            # A draw of the missing cells given the known ones makes the gradient the marginal's.
            states = self.model.step(states, self.random, _GAP_STEPS, free)
        data = Batch(states, weights, free)
        fantasy = self.phase.fantasy(self.model, data, settings.k, self.random)
        if (parameters := self.phase.retreat()) is not None:
            self.model = self.model.with_parameters(parameters)
            return len(weights)
        self.n_updates += 1
        rate_factor *= self.phase.rate_factor
        rule = settings.rule(self.n_updates, rate_factor, float(weights.sum()))
        phases = (
            settings.hybrid.batches(self.model, data, fantasy)
            if settings.hybrid and fantasy
            else (data, fantasy)
        )
        self.model.ascend(*phases, rule, self.memory)
        return len(weights)

    def _update_many(
        self, rows: Rows, settings: Settings, rate_factors: Sequence[float]
    ) -> tuple[int, int]:
        """The same steps in one call, up to the end of the epoch; returns the updates and rows."""
        size = min(settings.batch_size, len(rows))
        positions = self._next_positions(rows, size * len(rate_factors))
        ranks, count = np.argsort(positions), -(-len(positions) // size)
        states, sorted_weights, _ = self._take(rows, positions[ranks], size)
        order = np.zeros(count * size, np.int64)
        order[ranks] = np.arange(len(ranks))
        weights = sorted_weights[order]
        weights[len(ranks) :] = 0
        data = Batches(states, order.reshape(count, size), weights.reshape(count, size))
        numbers = itertools.count(self.n_updates + 1)
        rules = list(map(settings.rule, numbers, rate_factors, data.weights.sum(axis=1).tolist()))
        chains = None if settings.method == "cd" else self.phase.chains
        model = cast(Unattended, self.model)
        moved = model.ascend_through(data, chains, settings.k, rules, self.memory, self.random)
        self.phase.chains = self.phase.chains if chains is None else moved
        self.n_updates += count
        return count, len(positions)

    def check(self, settings: Settings) -> None:
        if self.model.has_diverged():
            raise ValueError(
                f"Training diverged at learning_rate={settings.learning_rate:g}. "
                'Lower the rate, or leave it at "auto".'
            )

    def _next_positions(self, rows: Rows, count: int) -> np.ndarray:
        if len(self.order) == 0:
            self.order = self.random.host.permutation(len(rows))
        positions, self.order = self.order[:count], self.order[count:]
        return positions

    def _take(self, rows: Rows, positions: np.ndarray, batch_size: int) -> Batch:
        states, weights, free = rows.take(positions, self.random.host)
        # A short last batch weighs less, so that every row counts the same.
        return Batch(states, weights * (len(rows) / (batch_size * rows.total_weight)), free)


def chains_from_data(model: Model, rows: Rows, count: int, random: Random) -> Array:
    """Chains for a model that is already trained, with its modes in the data's shares."""
    some = rows.at_most(count, random.host).take(slice(None), random.host).states
    return model.step(some[np.arange(count) % some.shape[0]], random, _GAP_STEPS)
