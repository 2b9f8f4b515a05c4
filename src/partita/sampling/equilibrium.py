"""Draws from chains that start in equilibrium: plain moves where they mix, or else tempering."""

import math
from collections.abc import Callable

import numpy as np

from partita.arrays import tasks
from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.models.model import Ladder, Model
from partita.sampling.clusters import principal_axes
from partita.sampling.diagnostics import Diagnostics, autocorrelation_time, r_hat
from partita.sampling.tempering import Replicas

_PROBE_CHAINS, _PROBE_DRAWS = 64, 64
_N_COMPONENTS = 3
_STEPS_PER_SWAP = 4
_N_RUNGS = 12
_ROUND_COST = _N_RUNGS * (_STEPS_PER_SWAP + 3)  # In sweeps a chain.


def draw(
    model: Model, starts: Array, ladder: Ladder, count: int, budget: float, random: Random
) -> tuple[np.ndarray, Diagnostics]:
    """``count`` samples, at a cost of about ``budget`` nominal seconds."""
    watch = _watcher(model, starts)
    affordable = budget / model.sweep_cost
    states, stride = starts[:_PROBE_CHAINS], 1
    while True:
        traces = []
        for _ in range(_PROBE_DRAWS):
            states = model.step(states, random, stride)
            traces.append(watch(states))
        plain = _diagnosed("gibbs", traces, stride)
        if plain.mixed:
            gap = math.ceil(2 * plain.autocorrelation_time)
            return _in_tasks(model, ladder, None, starts, gap, count, random), plain
        stride *= 4
        if stride * _PROBE_DRAWS * _PROBE_CHAINS > affordable / 4 or stride > 1024:
            break

    # A few chains place the temperatures and measure the mixing, before all of them run.
    betas = 1 - np.linspace(1, 0, _N_RUNGS) ** 2
    probe = Replicas.start(ladder, states[:16], betas, model.engine, random)
    for _ in range(3):
        _temper(probe, ladder, 12, random)
        probe.respace()
    stride = int(np.clip(affordable / (4 * 16 * _ROUND_COST * _PROBE_DRAWS), 1, 16))
    traces = [watch(_temper(probe, ladder, stride, random)) for _ in range(_PROBE_DRAWS)]
    found = _diagnosed("tempering", traces, stride * _STEPS_PER_SWAP)
    wanted = 2 * found.autocorrelation_time / _STEPS_PER_SWAP
    gap = math.ceil(np.clip(affordable / (2 * _ROUND_COST * count), 4, max(4, wanted)))
    samples = _in_tasks(model, ladder, probe.betas, starts, gap, count, random)
    trips = int(probe.round_trips)
    return samples, Diagnostics(
        "tempering", found.autocorrelation_time, found.r_hat, probe.swap_rates, trips
    )


def _in_tasks(
    model: Model,
    ladder: Ladder,
    betas: np.ndarray | None,
    starts: Array,
    gap: int,
    count: int,
    random: Random,
) -> np.ndarray:
    """``count`` draws, ``gap`` moves apart on each chain; tempered if there are ``betas``."""
    n_chains = min(count, starts.shape[0])
    n_draws = -(-count // n_chains)
    cost = n_chains * n_draws * gap * model.sweep_cost * (1 if betas is None else _ROUND_COST)
    calls = [
        (model, ladder, betas, starts[block], gap, n_draws, random.key())
        for block in tasks.blocks(n_chains, cost)
    ]
    return np.concatenate(tasks.run_all(_run_chains, calls), axis=1).reshape(-1, model.width)[
        :count
    ]


def _run_chains(
    model: Model,
    ladder: Ladder,
    betas: np.ndarray | None,
    states: Array,
    gap: int,
    n_draws: int,
    seed: int,
) -> np.ndarray:
    engine, draws = model.engine, []
    random = engine.random(seed)
    replicas = None if betas is None else Replicas.start(ladder, states, betas, engine, random)
    for _ in range(n_draws):
        states = (
            _temper(replicas, ladder, gap, random) if replicas else model.step(states, random, gap)
        )
        draws.append(engine.to_numpy(states))
    return np.array(draws)


def _temper(replicas: Replicas, ladder: Ladder, n_rounds: int, random: Random) -> Array:
    for _ in range(n_rounds):
        replicas.advance(ladder, _STEPS_PER_SWAP, random)
    return replicas.top


def _diagnosed(method: str, traces: list[np.ndarray], stride: int) -> Diagnostics:
    stacked = np.array(traces)
    return Diagnostics(method, stride * autocorrelation_time(stacked), r_hat(stacked))


def _watcher(model: Model, states: Array) -> Callable[[Array], np.ndarray]:
    """A function that gives the energy and the leading principal components, which mix slowest."""
    to_numpy = model.engine.to_numpy
    axes = principal_axes(to_numpy(states[:256]).astype(np.float64), _N_COMPONENTS)
    return lambda rows: np.column_stack([to_numpy(model.energy(rows)), to_numpy(rows) @ axes])
