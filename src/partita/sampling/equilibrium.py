"""Run chains by plain moves or by tempering, and measure how they mix."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from partita.arrays import tasks
from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.models.model import Ladder, Model
from partita.sampling.diagnostics import Diagnostics, autocorrelation_time, r_hat
from partita.sampling.modes import principal_axes
from partita.sampling.tempering import Replicas

_N_WATCHED = 3
_RARE_VARIANCE = 0.02  # A short visit to a rare state is no sign of a stuck chain.
_STEPS_PER_SWAP, _N_RUNGS = 4, 12
ROUND_COST = _N_RUNGS * (_STEPS_PER_SWAP + 3)
"""Of tempering, in sweeps a chain."""


@dataclass(frozen=True)
class Sampler:
    """Plain moves or, given ``betas`` on a ladder, parallel tempering. ``gap`` parts two draws."""

    model: Model
    gap: int
    ladder: Ladder | None = None
    betas: np.ndarray | None = None

    def draw(self, starts: Array, count: int, random: Random) -> np.ndarray:
        """``count`` draws, shared among the chains."""
        n_chains = min(count, starts.shape[0])
        n_draws, sweeps = -(-count // n_chains), self.gap * (ROUND_COST if self.ladder else 1)
        blocks = tasks.blocks(
            n_chains,
            n_chains * n_draws * sweeps * self.model.costs.sweep,
            self.model.engine.breadth,
        )
        calls = [(starts[block], n_draws, random.key()) for block in blocks]
        draws = np.concatenate(tasks.run_all(self._run, calls), axis=1)
        return draws.reshape(-1, self.model.visible.size)[:count]

    def _run(self, states: Array, n_draws: int, seed: int) -> np.ndarray:
        engine, draws = self.model.engine, []
        random, ladder = engine.random(seed), self.ladder
        if ladder is not None and self.betas is not None:
            replicas = Replicas.start(ladder, states, self.betas, engine, random)
        for _ in range(n_draws):
            if ladder is None:
                states = self.model.step(states, random, self.gap)
            else:
                states = _temper(replicas, ladder, self.gap, random)
            draws.append(engine.to_numpy(states))
        return np.array(draws)


def probe(
    model: Model, states: Array, stride: int, n_draws: int, random: Random
) -> tuple[Array, Diagnostics]:
    """Run chains by plain moves, and see whether they forget where they began."""

    def advance() -> Array:
        nonlocal states
        return (states := model.step(states, random, stride))

    diagnostics = _diagnosed("gibbs", model, advance, stride, n_draws)
    return states, diagnostics


def probe_tempering(
    model: Model, ladder: Ladder, states: Array, stride: int, n_draws: int, random: Random
) -> tuple[Sampler, Diagnostics]:
    """Place the temperatures on these chains, and measure the mixing."""
    betas = 1 - np.linspace(1, 0, _N_RUNGS) ** 2
    replicas = Replicas.start(ladder, states, betas, model.engine, random)
    for _ in range(3):
        _temper(replicas, ladder, 12, random)
        replicas.respace()
    found = _diagnosed(
        "tempering",
        model,
        lambda: _temper(replicas, ladder, stride, random),
        stride * _STEPS_PER_SWAP,
        n_draws,
    )
    gap = max(4, math.ceil(2 * found.autocorrelation_time / _STEPS_PER_SWAP))
    found = replace(found, swap_rates=replicas.swap_rates, round_trips=int(replicas.round_trips))
    return Sampler(model, gap, ladder, replicas.betas), found


def _temper(replicas: Replicas, ladder: Ladder, n_rounds: int, random: Random) -> Array:
    for _ in range(n_rounds):
        replicas.advance(ladder, _STEPS_PER_SWAP, random)
    return replicas.top


def _diagnosed(
    method: str, model: Model, advance: Callable[[], Array], stride: int, n_draws: int
) -> Diagnostics:
    """Watch the directions and single columns in which the chains' first means differ most."""
    to_numpy, real, n_first = model.engine.to_numpy, model.visible.real, n_draws // 2
    means = np.mean([to_numpy(advance()) for _ in range(n_first)], axis=0, dtype=np.float64)
    last, centred = to_numpy(advance()), means - means.mean(axis=0)
    scales = np.where(real, last.std(axis=0) + 1e-30, 1)
    centred /= scales
    columns = np.argsort(np.square(centred).sum(axis=0))[-_N_WATCHED:]
    axes = principal_axes(centred, _N_WATCHED) / scales[:, None]
    axes = np.hstack([axes, (np.arange(len(real))[:, None] == columns) / scales[:, None]])
    traces = np.array([to_numpy(advance()) @ axes for _ in range(n_draws)])
    return Diagnostics(method, stride * autocorrelation_time(traces), r_hat(traces, _RARE_VARIANCE))
