"""Draws from chains that start in equilibrium: plain moves where they mix, or else tempering."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from sklearn.utils.extmath import randomized_svd

from partita.engine.arrays import Array
from partita.engine.device import Random
from partita.models.model import Ladder, Model
from partita.sampling.diagnostics import Diagnostics, autocorrelation_time, r_hat
from partita.sampling.tempering import Replicas

_PROBE_CHAINS, _PROBE_DRAWS = 64, 64
_N_COMPONENTS = 3
_STEPS_PER_SWAP = 4
_N_RUNGS = 12


def draw(
    model: Model, starts: Array, ladder: Ladder, count: int, budget: float, random: Random
) -> tuple[Iterator[Array], Diagnostics]:
    """At least ``count`` samples in batches, at a cost of about ``budget`` nominal seconds."""
    watch = _watcher(model, starts, random)
    n_chains = starts.shape[0]
    n_batches = -(-count // n_chains)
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
            return _moved(model, starts[:count], gap, n_batches, random), plain
        stride *= 4
        if stride * _PROBE_DRAWS * _PROBE_CHAINS > affordable / 4 or stride > 1024:
            break

    # A few chains place the temperatures and measure the mixing, before all of them run.
    round_cost = _N_RUNGS * (_STEPS_PER_SWAP + 3)
    betas = 1 - np.linspace(1, 0, _N_RUNGS) ** 2
    probe = Replicas.start(ladder, states[:16], betas, model.engine, random)
    for _ in range(3):
        _temper(probe, ladder, 12, random)
        probe.respace()
    stride = int(np.clip(affordable / (4 * 16 * round_cost * _PROBE_DRAWS), 1, 16))
    traces = [watch(_temper(probe, ladder, stride, random)) for _ in range(_PROBE_DRAWS)]
    found = _diagnosed("tempering", traces, stride * _STEPS_PER_SWAP)
    wanted = 2 * found.autocorrelation_time / _STEPS_PER_SWAP
    gap = math.ceil(np.clip(affordable / (2 * round_cost * count), 4, max(4, wanted)))
    replicas = Replicas.start(ladder, starts[:count], probe.betas, model.engine, random)
    batches = (_temper(replicas, ladder, gap, random) for _ in range(n_batches))
    trips = int(probe.round_trips)
    return batches, Diagnostics(
        "tempering", found.autocorrelation_time, found.r_hat, probe.swap_rates, trips
    )


def _moved(
    model: Model, states: Array, gap: int, n_batches: int, random: Random
) -> Iterator[Array]:
    for _ in range(n_batches):
        states = model.step(states, random, gap)
        yield states


def _temper(replicas: Replicas, ladder: Ladder, n_rounds: int, random: Random) -> Array:
    for _ in range(n_rounds):
        replicas.advance(ladder, _STEPS_PER_SWAP, random)
    return replicas.top


def _diagnosed(method: str, traces: list[np.ndarray], stride: int) -> Diagnostics:
    stacked = np.array(traces)
    return Diagnostics(method, stride * autocorrelation_time(stacked), r_hat(stacked))


def _watcher(model: Model, states: Array, random: Random) -> Callable[[Array], np.ndarray]:
    """A function that gives the energy and the leading principal components, which mix slowest."""
    to_numpy = model.engine.to_numpy
    values = to_numpy(states[:256]).astype(np.float32)
    centred = values - values.mean(axis=0)
    axes = randomized_svd(centred, _N_COMPONENTS, random_state=random.key() % 2**32)[2].T
    return lambda rows: np.column_stack([to_numpy(model.energy(rows)), to_numpy(rows) @ axes])
