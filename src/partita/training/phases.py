"""Negative phases: where the model's side of the gradient comes from."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.arrays.rows import Batch
from partita.models.model import Model
from partita.sampling.tempering import Replicas

N_RUNGS = 8
_RESPACE_EVERY = 100
_BUFFER_PER_CHAIN, _RESERVOIR_PER_CHAIN = 4, 10
_N_OFFERS, _FEWEST_TAKEN, _OFFER_PAUSE = 7, 0.01, 16
_FREEZE_BELOW, _RETREAT_BELOW = 0.3, 0.1


@dataclass
class Phase:
    """The phase of the methods that need no chains, and the base of the others."""

    chains: Array
    rate_factor: float = 1.0
    sweeps_per_step: ClassVar[float] = 1.0

    def fantasy(self, model: Model, data: Batch, k: int, random: Random) -> Batch | None:
        """States from the model, which weigh as much as the data in all."""
        return None

    def retreat(self) -> Array | None:
        """Parameters to go back to, once the chains have been left behind."""
        return None

    def _batch(self, data: Batch) -> Batch:
        count = self.chains.shape[0]
        return Batch(self.chains, np.full(count, data.weights.sum() / count))


class Contrastive(Phase):
    """CD-k: k steps from the data."""

    def fantasy(self, model: Model, data: Batch, k: int, random: Random) -> Batch:
        return Batch(model.step(data.states, random, k), data.weights)


class Persistent(Phase):
    """Persistent CD: k steps from where the chains were."""

    def fantasy(self, model: Model, data: Batch, k: int, random: Random) -> Batch:
        self.chains = model.step(self.chains, random, k)
        return self._batch(data)


@dataclass
class Replay(Phase):
    """Persistent chains that take turns out of a larger buffer.

    Each is offered fresh starts from independent units that resemble the ``typical`` states. It
    picks among those and its own state by importance weight, and so changes modes without bias.
    """

    buffer: Array = None
    typical: Array = None
    pause: int = 0

    def fantasy(self, model: Model, data: Batch, k: int, random: Random) -> Batch:
        if self.buffer is None:
            self.typical = model.engine.asarray(data.states)
            self.buffer = model.engine.joined([self.chains] * _BUFFER_PER_CHAIN)
        members = random.host.permutation(self.buffer.shape[0])[: self.chains.shape[0]]
        self.chains, self.pause = self.buffer[members], self.pause - 1
        if self.pause < 0:
            self._offer_fresh_starts(model, random)
        self.chains = model.step(self.chains, random, k)
        self.buffer[members] = model.engine.asarray(self.chains, self.buffer.dtype)
        return self._batch(data)

    def _offer_fresh_starts(self, model: Model, random: Random) -> None:
        count, ladder = self.chains.shape[0], model.ladder(self.typical)
        states = model.engine.joined([self.chains, ladder.draw_base(_N_OFFERS * count, random)])
        ones = np.ones(states.shape[0])
        log_weights = model.engine.to_numpy(ladder.log_ratio(states, 0 * ones, ones))
        noisy = np.fmax(log_weights, -np.inf) + random.host.gumbel(size=len(ones))  # NaN loses.
        picks = noisy.reshape(-1, count).argmax(axis=0)
        self.chains = states[picks * count + np.arange(count)]
        # In many dimensions hardly any offer is taken, so few are made.
        self.pause = 0 if np.mean(picks > 0) > _FEWEST_TAKEN else _OFFER_PAUSE


@dataclass
class Tempered(Phase):
    """Parallel tempering, down to independent units that resemble the ``typical`` states."""

    replicas: Any = None
    typical: Array = None
    sweeps_per_step: ClassVar[float] = 1.5 * N_RUNGS

    def fantasy(self, model: Model, data: Batch, k: int, random: Random) -> Batch:
        if self.replicas is None:
            self.typical = model.engine.asarray(data.states)
        ladder = model.ladder(self.typical)
        if self.replicas is None:
            betas = np.linspace(0, 1, N_RUNGS) ** 0.5
            self.replicas = Replicas.start(ladder, self.chains, betas, model.engine, random)
        self.replicas.advance(ladder, k, random)
        if self.replicas.rounds % _RESPACE_EVERY == 0:
            self.replicas.respace()
        self.chains = self.replicas.top
        return self._batch(data)


@dataclass
class Trajectory(Phase):
    """Parallel trajectory tempering (Béreux et al. 2024).

    Chains swap with a reservoir of equilibrium samples of the last frozen checkpoint, so that
    modes keep their shares even where no chain can cross between them.
    """

    frozen: Any = None
    reservoir: Array = None
    acceptance: float = 1.0
    sweeps_per_step: ClassVar[float] = 4.0

    def fantasy(self, model: Model, data: Batch, k: int, random: Random) -> Batch:
        if self.frozen is None or self.acceptance < _FREEZE_BELOW:
            self._freeze(model, k, random)
        self.acceptance = self._swap_and_move(model, k, random)
        return self._batch(data)

    def retreat(self) -> Array | None:
        if self.acceptance >= _RETREAT_BELOW:
            return None
        self.rate_factor, self.acceptance = self.rate_factor / 2, 1.0
        return self.frozen.parameters

    def _freeze(self, model: Model, k: int, random: Random) -> None:
        batches = []
        for _ in range(_RESERVOIR_PER_CHAIN):
            self._swap_and_move(model, k, random)
            batches.append(self.chains)
        self.reservoir = model.engine.xp.concat(batches)
        self.frozen = model.with_parameters(model.parameters)
        # A rate that was halved for a hard stretch recovers after it.
        self.rate_factor = min(1.0, 1.02 * self.rate_factor)

    def _swap_and_move(self, model: Model, k: int, random: Random) -> float:
        xp, count, acceptance = model.engine.xp, self.chains.shape[0], 1.0
        if self.frozen is not None:
            members = random.host.choice(self.reservoir.shape[0], count, replace=False)
            offers = self.reservoir[members]
            both = xp.concat([self.chains, offers])
            excess = model.energy(both) - self.frozen.energy(both)
            chance = xp.exp(xp.clip(excess[:count] - excess[count:], None, 0))
            swapped = (random.uniform((count,), chance.dtype) < chance)[:, None]
            self.reservoir[members] = xp.where(swapped, self.chains, offers)
            self.chains, acceptance = xp.where(swapped, offers, self.chains), float(xp.mean(chance))
        self.chains = model.step(self.chains, random, k)
        return acceptance


PHASES: dict[str, type[Phase]] = {
    "cd": Contrastive,
    "pcd": Persistent,
    "replay": Replay,
    "pt": Tempered,
    "ptt": Trajectory,
    "exact": Phase,
    "pseudo": Phase,
}
