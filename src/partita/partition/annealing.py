"""Annealed importance sampling along a ladder (Neal 2001), forward and in reverse."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from partita.arrays import tasks
from partita.arrays.engine import Engine, Random
from partita.arrays.functions import Array, logsumexp
from partita.models.model import Ladder, Model

_SEGMENTS = 16
_EVEN_SHARE = 0.2  # Of the steps, spread evenly whatever a pass has measured.


@dataclass
class Route:
    """A ladder, a schedule for it, and the chains of the latest pass along it.

    Each segment between two ``knots`` gets the same number of steps.
    """

    ladder: Ladder
    model: Model
    knots: np.ndarray = field(default_factory=lambda: np.linspace(0, 1, _SEGMENTS + 1))
    n_steps: int = 0
    states: Array = None
    log_weights: np.ndarray = field(default_factory=lambda: np.empty(0))

    def forward(self, n_chains: int, n_steps: int, random: Random) -> "Route":
        """One pass, whose mean weight is an unbiased estimate of Z; then refit the schedule."""
        self.n_steps = n_steps
        start = self.ladder.draw_base(n_chains, random)
        self.states, parts = self._pass(start, self.schedule(n_steps), random)
        base = self.model.engine.to_numpy(self.ladder.base_log_partition())
        self.log_weights = base + parts.sum(axis=0) + self.ladder.rounding(self.states)
        if len(parts) == _SEGMENTS and n_chains > 1:
            self._refit(parts)
        return self

    def extend(self, n_chains: int, random: Random) -> None:
        """Add the chains of another pass of the same length."""
        states, log_weights = self.states, self.log_weights
        self.forward(n_chains, self.n_steps, random)
        self.states = self.model.engine.joined([states, self.states])
        self.log_weights = np.concatenate([log_weights, self.log_weights])

    @property
    def cost(self) -> float:
        """Nominal seconds for the chains that it holds."""
        return (
            len(self.log_weights)
            * self.n_steps
            * self.model.costs.sweep
            / self.model.engine.breadth
        )

    def backward(self, states: Array, random: Random) -> np.ndarray:
        """Anneal back from true samples, whose mean weight is an unbiased estimate of 1 / Z."""
        _, parts = self._pass(states, self.schedule(self.n_steps)[::-1], random)
        base = self.model.engine.to_numpy(self.ladder.base_log_partition())
        return parts.sum(axis=0) - base - self.ladder.rounding(states)

    def schedule(self, n_steps: int) -> np.ndarray:
        return np.interp(np.linspace(0, _SEGMENTS, n_steps + 1), range(_SEGMENTS + 1), self.knots)

    def _pass(self, states: Array, betas: np.ndarray, random: Random) -> tuple[Array, np.ndarray]:
        engine, n_chains = self.model.engine, states.shape[0]
        blocks = tasks.blocks(
            n_chains, n_chains * len(betas) * self.model.costs.sweep, engine.breadth
        )
        calls = [(self.ladder, engine, states[block], betas, random.key()) for block in blocks]
        ends, parts = zip(*tasks.run_all(_anneal_block, calls), strict=True)
        return engine.joined(list(ends)), np.hstack(parts)

    def _refit(self, parts: np.ndarray) -> None:
        """Give each segment an equal part of the weights' spread, slow mixing included."""
        centred = parts - parts.mean(axis=1, keepdims=True)
        with_total = (centred * centred.sum(axis=0)).mean(axis=1)
        length = np.sqrt(np.maximum(parts.var(axis=1), with_total)) + 1e-9
        share = (1 - _EVEN_SHARE) * length / length.sum() + _EVEN_SHARE * np.diff(self.knots)
        reached = np.concatenate([[0], np.cumsum(share)]) / share.sum()
        self.knots = np.interp(np.linspace(0, 1, _SEGMENTS + 1), reached, self.knots)
        self.knots[-1] = 1.0


def _anneal_block(
    ladder: Ladder, engine: Engine, states: Array, betas: np.ndarray, seed: int
) -> tuple[Array, np.ndarray]:
    """The final states, and each segment's part of their log-weights."""
    random, parts = engine.random(seed), []
    cuts = np.unique(np.linspace(0, len(betas) - 1, _SEGMENTS + 1).round().astype(int))
    for start, stop in pairwise(cuts):
        states, part = ladder.anneal(states, betas[start : stop + 1, None], random)
        parts.append(engine.to_numpy(part))
    return states, np.array(parts)


def log_mean(log_weights: np.ndarray) -> tuple[float, float]:
    """The log of the mean weight, and the standard error of that logarithm."""
    if not np.isfinite(log_weights).any():
        return -np.inf, 0.0
    value = float(logsumexp(log_weights) - np.log(len(log_weights)))
    if len(log_weights) == 1:
        return value, np.inf
    return value, float(np.exp(log_weights - value).std(ddof=1) / np.sqrt(len(log_weights)))


def effective_size(log_weights: np.ndarray) -> float:
    """The number of equally weighted chains that would tell as much."""
    if not np.isfinite(log_weights).any():
        return 0.0
    return float(np.exp(2 * logsumexp(log_weights) - logsumexp(2 * log_weights)))


def resample(states: Array, log_weights: np.ndarray, count: int, random: Random) -> Array:
    """Systematic draws in proportion to the weights, in random order."""
    running = np.cumsum(np.exp(log_weights - log_weights.max()))
    positions = (np.arange(1, count + 1) - random.host.random()) / count * running[-1]
    return states[random.host.permutation(np.searchsorted(running, positions))]
