"""A model with its optimiser and its chains, and the updates that advance them."""

import itertools
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.arrays.rows import Batch, Batches, Rows
from partita.backends.common import Mixture
from partita.models.model import Trainable
from partita.sampling.leaps import flip_patterns, leap
from partita.sampling.modes import Modes
from partita.training.fills import Fills
from partita.training.optimiser import Optimiser, has_diverged
from partita.training.phases import PHASES, Phase
from partita.training.settings import Settings

N_FLIPS = 8
_OFTEN, _LATE = 3, 0.15
_CELLS_A_CALL, _SECONDS_A_CALL = 1 << 22, 1.0  # Ctrl-C waits for a call.
_CHECK_EVERY = 256
_LEAP_PAUSE, _UPDATES_A_LEAP = 8, 30


@dataclass
class Trainer:
    """``order`` holds the rows that this epoch has yet to see, and ``modes`` is the data's."""

    model: Trainable
    settings: Settings
    optimiser: Optimiser
    phase: Phase
    random: Random
    modes: Modes | None = None
    fills: Fills | None = None
    responses: Fills | None = None
    order: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    n_updates: int = 0
    next_leap: int | None = None
    flips: bool = False

    @classmethod
    def start(
        cls, model: Trainable, rows: Rows, settings: Settings, random: Random, chains: Array = None
    ) -> "Trainer":
        is_exact, mean = settings.method in ("exact", "pseudo"), rows.moments[0]
        optimiser = Optimiser.start(model, mean, settings.centered, settings.smoothing, is_exact)
        if chains is None:
            chains = model.ladder().draw_base(settings.n_chains, random)
        return cls(model, settings, optimiser, PHASES[settings.method](chains), random)

    def restart(self, model: Trainable, rows: Rows, settings: Settings, chains: Array) -> None:
        """Go on from this model and these chains, with the optimiser's memory wiped."""
        fresh = self.start(model, rows, settings, self.random, chains)
        self.model, self.settings, self.optimiser, self.phase = (
            model,
            settings,
            fresh.optimiser,
            fresh.phase,
        )
        self.n_updates, self.next_leap = 0, self.next_leap and 0

    def advance(self, rows: Rows, rate_factors: Sequence[float]) -> int:
        """One update for each factor on the rate; returns the rows used."""
        n_rows, done = 0, 0
        while done < len(rate_factors):
            before = self.n_updates
            undisturbed = self._refresh_chains(rows, rate_factors[done])
            if most := min(undisturbed, self._most_unattended(rows)):
                count, used = self._update_many(rows, rate_factors[done : done + most])
            else:
                count, used = 1, self._update(rows, rate_factors[done])
            n_rows, done = n_rows + used, done + count
            # After 1, 2, 4, ... updates, and then at even intervals.
            if before ^ self.n_updates >= min(max(before, 1), _CHECK_EVERY):
                self.check()
        return n_rows

    def check(self) -> None:
        if has_diverged(self.model):
            raise ValueError(
                f"Training diverged at learning_rate={self.settings.learning_rate:g}. "
                'Lower the rate, or leave it at "auto".'
            )

    def jump_acceptance(self, random: Random) -> float:
        chains = self.model.engine.joined([self.phase.chains] * 4)
        before, after = map(self.model.engine.on_host, (chains, self._jumped(chains, random)))
        return float((before != after).any(axis=1).mean())

    def _jumped(self, chains: Array, random: Random) -> Array:
        model: Any = self.model
        return model.backend.jump(self._mixture, chains, random, None) if self._mixture else chains

    def _refresh_chains(self, rows: Rows, rate_factor: float) -> int:
        """Redraw the chains or offer them leaps, if due; returns the updates until that is next."""
        phase, every, wait = self.phase, self.settings.redraw_every, sys.maxsize
        # Rare redraws jolt the weights, so they wait for a low rate.
        if every and (every <= _OFTEN or rate_factor < _LATE):
            wait = every - self.n_updates % every
            if wait == every:
                phase.chains = self.model.exact_samples(self.settings.n_chains, self.random)
        if self.next_leap is None:
            return wait
        if self.n_updates >= self.next_leap:
            assert self.modes is not None
            if self.flips:
                some = rows.sample(phase.chains.shape[0], self.random.host).states
                patterns = self.model.engine.asarray(some) * self.model.engine.asarray(rows.binary)
                phase.chains, moved = flip_patterns(
                    self.model, phase.chains, patterns, N_FLIPS, self.random
                )
            else:
                phase.chains, moved = leap(self.model, self.modes, phase.chains, self.random)
            # Offers cost more than updates, so they thin out where none or many are taken.
            pause = 1 if self.flips else min(_LEAP_PAUSE, math.ceil(moved * _UPDATES_A_LEAP))
            self.next_leap = self.n_updates + (pause if moved else _LEAP_PAUSE)
        return min(wait, self.next_leap - self.n_updates)

    def _most_unattended(self, rows: Rows) -> int:
        """The updates that one call may make: none if anything but sweeps comes between them."""
        costs, settings, size = self.model.costs, self.settings, self._batch_size(rows)
        is_plain = (
            settings.method in ("cd", "pcd") and not settings.hybrid and settings.inputs is None
        )
        if (
            not (is_plain and self.optimiser.is_fused and self.model.updater.updates_in_runs)
            or rows.has_gaps
        ):
            return 0
        cost = costs.update + (size + settings.k * settings.n_chains) * costs.sweep
        breadth = self.model.engine.breadth
        most = max(1, breadth * _CELLS_A_CALL // (size * rows.width))
        return min(most, int(breadth**2 * _SECONDS_A_CALL / cost))

    def _update(self, rows: Rows, rate_factor: float) -> int:
        """One step along the positive phase less the negative phase; returns the rows used."""
        settings, positions = self.settings, np.sort(self._next_positions(rows, 1))
        data = self._take(rows, positions)
        if data.free is not None and settings.method != "exact":
            data = data._replace(states=self._completed(rows, positions, data))
        if settings.inputs is None or settings.method == "pseudo":
            self.phase.chains = self._jumped(self.phase.chains, self.random)
            fantasy = self.phase.fantasy(self.model, data, settings.k, self.random)
        else:
            fantasy = self._responses(rows, positions, data)
        if (parameters := self.phase.retreat()) is not None:
            self.model = self.model.with_parameters(parameters)
            return len(positions)
        self.n_updates += 1
        mass, rate_factor = float(data.weights.sum()), rate_factor * self.phase.rate_factor
        if settings.hybrid and fantasy:
            data, fantasy = settings.hybrid.batches(self.model, data, fantasy)
        rule = settings.rule(self.n_updates, rate_factor, mass)
        if settings.method == "pseudo":
            self.optimiser.ascend_pseudo(self.model, data, settings.inputs, rule)
        else:
            self.optimiser.ascend(self.model, data, fantasy, rule)
        return len(positions)

    def _responses(self, rows: Rows, positions: np.ndarray, data: Batch) -> Batch:
        """A conditional model's negative phase: each row has its own chain, with its inputs."""
        settings, model = self.settings, self.model
        assert settings.inputs is not None
        states = model.engine.on_host(data.states)
        free = np.broadcast_to(~settings.inputs, states.shape)
        if settings.method == "cd":
            return Batch(model.step(states, self.random, settings.k, free), data.weights)
        self.responses = self.responses or Fills.empty(
            rows.matrix.shape[0], model.visible.is_discrete
        )
        clamped, numbers = Batch(states, data.weights, free), rows.numbers_of(positions)
        return Batch(
            self.responses.completed(model, None, numbers, clamped, self.random, settings.k),
            data.weights,
        )

    def _completed(self, rows: Rows, positions: np.ndarray, data: Batch) -> Array:
        layer = self.model.visible
        self.modes = self.modes or modes_of(self.model, rows, self.random)
        self.fills = self.fills or Fills.empty(rows.matrix.shape[0], layer.is_discrete)
        return self.fills.completed(
            self.model, self.modes, rows.numbers_of(positions), data, self.random
        )

    def _update_many(self, rows: Rows, rate_factors: Sequence[float]) -> tuple[int, int]:
        """The same steps in one call, up to the end of the epoch; returns the updates and rows."""
        settings, size = self.settings, self._batch_size(rows)
        positions = self._next_positions(rows, len(rate_factors))
        ranks, count = np.argsort(positions), -(-len(positions) // size)
        states, sorted_weights, _ = self._take(rows, positions[ranks])
        order = np.zeros(count * size, np.int64)
        order[ranks] = np.arange(len(ranks))
        weights = sorted_weights[order]
        weights[len(ranks) :] = 0
        data = Batches(states, order.reshape(count, size), weights.reshape(count, size))
        numbers = itertools.count(self.n_updates + 1)
        rules = list(map(settings.rule, numbers, rate_factors, data.weights.sum(axis=1).tolist()))
        chains = None if settings.method == "cd" else self.phase.chains
        moved = self.model.updater.ascend_through(
            data,
            chains,
            settings.k,
            rules,
            self.optimiser,
            self.random,
            self.model.structure.basis,
            self._mixture,
        )
        self.phase.chains = self.phase.chains if chains is None else moved
        self.n_updates += count
        return count, len(positions)

    @property
    def _mixture(self) -> Mixture | None:
        return (
            self.modes.mixture(self.model.visible) if self.modes and self.settings.jumps else None
        )

    def _batch_size(self, rows: Rows) -> int:
        return min(self.settings.batch_size, len(rows))

    def _next_positions(self, rows: Rows, n_batches: int) -> np.ndarray:
        if len(self.order) == 0:
            self.order = self.random.host.permutation(len(rows))
        count = n_batches * self._batch_size(rows)
        positions, self.order = self.order[:count], self.order[count:]
        return positions

    def _take(self, rows: Rows, positions: np.ndarray) -> Batch:
        states, weights, free = rows.take(positions, self.random.host)
        # A short last batch weighs less, so that every row counts the same.
        return Batch(
            states, weights * (len(rows) / (self._batch_size(rows) * rows.total_weight)), free
        )


def modes_of(model: Trainable, rows: Rows, random: Random, most_rows: int = 2048) -> Modes:
    count = min(most_rows, max(64, (1 << 22) // rows.width))
    states, _, free = rows.sample(count, random.host)
    return Modes.of_rows(model.visible, states, free, random.key())


def chains_from_data(model: Trainable, rows: Rows, count: int, random: Random) -> Array:
    """Chains for a model that is already trained, with its modes in the data's shares."""
    states, _, free = rows.sample(count, random.host)
    if free is not None:
        states = modes_of(model, rows, random).fill(model.visible, states, free, random)
    return model.step(states[np.arange(count) % states.shape[0]], random, 10)
