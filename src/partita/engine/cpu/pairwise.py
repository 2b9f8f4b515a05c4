"""Single-site Gibbs sweeps of a pairwise model, with the work that annealing does on each chain.

A unit is on when its field beats a logistic threshold. One comparison finds the next unit of a
word that flips, so the units that stay cost only their thresholds.
"""

import numpy as np
from numba import types

from partita.engine.cpu import lanes
from partita.engine.cpu.compiler import helper, kernel
from partita.engine.cpu.lanes import LANES, Lanes, Memory, lanewise
from partita.engine.cpu.layout import scratch
from partita.engine.cpu.primitives import add_rows, fetch_and_add, hashed, lowest_bit
from partita.engine.cpu.threads import CLAIMED, FINISHED, run_tasks

_REFRESH = 128  # Sweeps between fresh sums of the fields, which end rounding drift.
_THREADED_WORK = 20_000  # Units drawn in a call, below which waking a thread does not pay.
_TASKS_PER_THREAD = 8


def sweep(
    states: np.ndarray,
    free: np.ndarray,
    tiles: np.ndarray,
    base: np.ndarray,
    slope: np.ndarray,
    betas: np.ndarray,
    key: int,
    n_threads: int,
) -> np.ndarray:
    """Advance packed states in place, and return each chain's log-weight.

    A unit's field is ``base + beta * (slope + state @ couplings)``, and ``tiles`` holds the
    couplings. The other arguments are as for ``gibbs.sweep``.
    """
    if len(states) * len(base) * (len(betas) - 1) < _THREADED_WORK:
        n_threads = 1
    n_tasks, log_weights = min(len(states), _TASKS_PER_THREAD * n_threads), np.zeros(len(states))
    run_tasks(_sweep, n_tasks, n_threads, states, free, tiles, base, slope, betas, key, log_weights)
    return log_weights


@lanewise()
def _draw_thresholds(out: Memory, base: Memory, at: Lanes, key: Lanes, signs: Lanes) -> None:
    """Logistic noise less the base field. A separate sign keeps both tails accurate."""
    uniform = lanes.uniform(key)
    size = lanes.log(uniform.like(2) / uniform - 1)
    mask = lanes.ir.VectorType(lanes.ir.IntType(1), LANES)
    noise = signs.wrap(signs.builder.bitcast(signs.value, mask)).select(size, -size)
    out.store(0, noise - base.load(at))


@lanewise(types.uint64)
def _above(fields: Memory, at: Lanes, beta: Lanes, thresholds: Memory) -> Lanes:
    return (fields.load(at) * beta > thresholds.load(0)).packed()


@helper
def _sum_fields(
    fields: np.ndarray,
    state: np.ndarray,
    tiles: np.ndarray,
    slope: np.ndarray,
    offsets: np.ndarray,
    factors: np.ndarray,
) -> float:
    """Set the fields afresh, and return slope . x + x J x / 2."""
    count = 0
    for word in range(len(state)):
        bits = state[word]
        while bits:
            offsets[count], factors[count] = (word * LANES + lowest_bit(bits)) * LANES, 1
            bits &= bits - np.uint64(1)
            count += 1
    for tile in range(len(state)):
        at = tile * LANES
        add_rows(fields, at, slope, at, tiles, at * len(slope), offsets, factors, 0, count)
    total = 0.0
    for entry in range(count):
        unit = offsets[entry] // LANES
        total += np.float64(fields[unit]) + slope[unit]
    return total / 2


@kernel
def _sweep(
    counters: np.ndarray,
    n_tasks: int,
    states: np.ndarray,
    free: np.ndarray,
    tiles: np.ndarray,
    base: np.ndarray,
    slope: np.ndarray,
    betas: np.ndarray,
    key: int,
    log_weights: np.ndarray,
) -> None:
    width, n_words, one = len(base), states.shape[1], np.uint64(1)
    fields, thresholds, factors = scratch(width), scratch(LANES), scratch(width)
    offsets = np.empty(width, np.int32)
    for _ in range(n_tasks):
        task = fetch_and_add(counters, CLAIMED, 1)
        if task >= n_tasks:
            break
        for chain in range(task * len(states) // n_tasks, (task + 1) * len(states) // n_tasks):
            state, mask = states[chain], min(chain, len(free) - 1)
            column, excess, log_weight = min(chain, betas.shape[1] - 1), 0.0, 0.0
            for step in range(len(betas) - 1):
                if step % _REFRESH == 0:
                    excess = _sum_fields(fields, state, tiles, slope, offsets, factors)
                beta, stream = betas[step + 1, column], hashed(hashed(key, chain), step)
                log_weight += (np.float64(beta) - betas[step, column]) * excess
                for word in range(n_words):
                    at, bits, ahead, count = word * LANES, state[word], free[mask, word], 0
                    _draw_thresholds(
                        thresholds, base, at, hashed(stream, word), hashed(stream, n_words + word)
                    )
                    flips = (_above(fields, at, beta, thresholds) ^ bits) & ahead
                    while flips:
                        unit, bit = at + lowest_bit(flips), flips & (~flips + one)
                        sign = np.float32(1 - 2 * ((bits & bit) != 0))
                        excess += sign * fields[np.uint64(unit)]
                        offsets[np.uint64(count)], factors[np.uint64(count)] = unit * LANES, sign
                        add_rows(
                            fields, at, fields, at, tiles, at * width, offsets, factors, count,
                            count + 1,
                        )  # fmt: skip
                        bits ^= bit
                        ahead &= ~(bit | (bit - one))
                        flips = (_above(fields, at, beta, thresholds) ^ bits) & ahead
                        count += 1
                    state[word] = bits
                    # The other words take this one's flips together, in registers.
                    for other in range(0, width if count else 0, LANES):
                        if other != at:
                            add_rows(
                                fields, other, fields, other, tiles, other * width, offsets,
                                factors, 0, count,
                            )  # fmt: skip
            log_weights[chain] = log_weight
        fetch_and_add(counters, FINISHED, 1)
