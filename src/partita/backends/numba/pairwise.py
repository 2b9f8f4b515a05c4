"""Single-site Gibbs sweeps of a pairwise model, with the work that annealing does on each chain.

A unit is on when its field beats a logistic threshold. One comparison finds the next unit of a
word that flips, so the units that stay cost only their thresholds.
"""

import numpy as np
from numba import types

from partita.arrays.cpu import lanes
from partita.arrays.cpu.compiler import helper, kernel
from partita.arrays.cpu.lanes import LANES, Lanes, Memory, lanewise
from partita.arrays.cpu.primitives import hashed, lowest_bit
from partita.backends.numba.gibbs import REFRESH, THREADED_WORK, chain_key
from partita.backends.numba.layout import scratch
from partita.backends.numba.threads import Tasks, claim, finish, run_tasks
from partita.backends.numba.tiles import ALL_BITS, add_rows

_BLOCK = 32  # Chains that share 64 x 64 couplings while those are in the nearest cache.


def sweep(
    states: np.ndarray,
    free: np.ndarray,
    tiles: np.ndarray,
    base: np.ndarray,
    slope: np.ndarray,
    betas: np.ndarray,
    keys: np.ndarray,
    n_threads: int,
) -> np.ndarray:
    """Advance packed states in place, and return each chain's log-weight.

    A unit's field is ``base + beta * (slope + state @ couplings)``, and ``tiles`` holds the
    couplings. The other arguments are as for ``gibbs.sweep``.
    """
    if len(states) * len(base) * (len(betas) - 1) < THREADED_WORK:
        n_threads = 1
    n_tasks = min(len(states), max(n_threads, -(-len(states) // _BLOCK)))
    log_weights = np.zeros(len(states))
    run_tasks(
        _sweep, n_tasks, n_threads, states, free, tiles, base, slope, betas, keys, log_weights
    )
    return log_weights


@lanewise()
def _draw_thresholds(
    out: Memory, out_at: Lanes, base: Memory, base_at: Lanes, key: Lanes, signs: Lanes
) -> None:
    """Logistic noise less the base field. A separate sign keeps both tails accurate."""
    uniform = lanes.uniform(key)
    size = lanes.log(uniform.like(2) / uniform - 1)
    mask = lanes.ir.VectorType(lanes.ir.IntType(1), LANES)
    noise = signs.wrap(signs.builder.bitcast(signs.value, mask)).select(size, -size)
    out.store(out_at, noise - base.load(base_at))


@lanewise(types.uint64)
def _add_and_compare(
    fields: Memory,
    at: Lanes,
    tiles: Memory,
    row_at: Lanes,
    factor: Lanes,
    beta: Lanes,
    thresholds: Memory,
    thresholds_at: Lanes,
) -> Lanes:
    """Add a row of couplings to one word's fields, and return the units that would now be on."""
    field = fields.load(at) + tiles.load(row_at) * factor
    fields.store(at, field)
    return (field * beta > thresholds.load(thresholds_at)).packed()


@helper
def _sum_fields(
    fields: np.ndarray,
    slot: int,
    state: np.ndarray,
    tiles: np.ndarray,
    slope: np.ndarray,
    offsets: np.ndarray,
) -> float:
    """Set one chain's fields afresh, and return slope . x + x J x / 2."""
    n_on = 0
    for word in range(len(state)):
        bits = state[word]
        while bits:
            offsets[n_on] = (word * LANES + lowest_bit(bits)) * LANES
            bits &= bits - np.uint64(1)
            n_on += 1
    for word in range(len(state)):
        at, own = word * LANES, (word * _BLOCK + slot) * LANES
        add_rows(
            fields, own, slope, at, tiles, at * len(slope), 1.0, ALL_BITS, offsets, 0, None, n_on
        )
    total = 0.0
    for entry in range(n_on):
        word, lane = divmod(offsets[entry] // LANES, LANES)
        total += np.float64(fields[(word * _BLOCK + slot) * LANES + lane])
        total += slope[word * LANES + lane]
    return total / 2


@kernel
def _sweep(
    tasks: Tasks,
    states: np.ndarray,
    free: np.ndarray,
    tiles: np.ndarray,
    base: np.ndarray,
    slope: np.ndarray,
    betas: np.ndarray,
    keys: np.ndarray,
    log_weights: np.ndarray,
) -> None:
    width, n_words, one = len(base), states.shape[1], np.uint64(1)
    fields, thresholds = scratch(_BLOCK * width), scratch(_BLOCK * LANES)
    offsets = np.empty(max(width, 2 * _BLOCK * LANES), np.int32)
    bits, ahead = np.empty(_BLOCK, np.uint64), np.empty(_BLOCK, np.uint64)
    flips, waiting = np.empty(_BLOCK, np.uint64), np.empty(_BLOCK, np.uint32)
    # From the middle of a chain's list, units that turn on go down and those that turn off go up.
    ends, excess, beta = np.empty((_BLOCK, 2), np.int32), np.empty(_BLOCK), scratch(_BLOCK)
    n_tasks, task = tasks.total, claim(tasks)
    while task >= 0:
        first = task * len(states) // n_tasks
        n_chains = (task + 1) * len(states) // n_tasks - first
        for step in range(len(betas) - 1):
            for slot in range(n_chains):
                chain, column = first + slot, min(first + slot, betas.shape[1] - 1)
                if step % REFRESH == 0:
                    state = states[chain]
                    excess[slot] = _sum_fields(fields, slot, state, tiles, slope, offsets)
                beta[slot] = betas[step + 1, column]
                log_weights[chain] += (np.float64(beta[slot]) - betas[step, column]) * excess[slot]

            for word in range(n_words):
                word_at, tile_at, n_waiting = word * _BLOCK * LANES, word * LANES * width, 0
                for slot in range(n_chains):
                    chain, at = first + slot, slot * LANES
                    stream = hashed(chain_key(keys, chain), step)
                    noise_key, signs = hashed(stream, word), hashed(stream, n_words + word)
                    _draw_thresholds(thresholds, at, base, word * LANES, noise_key, signs)
                    on = _add_and_compare(
                        fields, word_at + at, tiles, tile_at, 0.0, beta[slot], thresholds, at
                    )
                    bits[slot] = states[chain, word]
                    ahead[slot] = free[min(chain, len(free) - 1), word]
                    flips[slot] = (on ^ bits[slot]) & ahead[slot]
                    ends[slot, 0], ends[slot, 1] = 2 * at + LANES - 1, 2 * at + LANES
                    waiting[n_waiting] = slot
                    n_waiting += flips[slot] != 0

                # One chain's flips must follow each other, so the chains take turns.
                while n_waiting:
                    n_left = 0
                    for turn in range(n_waiting):
                        own = waiting[np.uint64(turn)]
                        own_at, lane = np.int64(own) * LANES, lowest_bit(flips[own])
                        bit, offset = one << np.uint64(lane), (word * LANES + lane) * LANES
                        was_on = np.int64((bits[own] & bit) != 0)
                        sign = np.float32(1 - 2 * was_on)
                        excess[own] += sign * fields[np.uint64(word_at + own_at + lane)]
                        offsets[np.uint64(ends[own, was_on])] = offset
                        ends[own, was_on] += 2 * was_on - 1
                        on = _add_and_compare(
                            fields, word_at + own_at, tiles, tile_at + offset, sign,
                            beta[own], thresholds, own_at,
                        )  # fmt: skip
                        bits[own] ^= bit
                        ahead[own] &= ~(bit | (bit - one))
                        flips[own] = (on ^ bits[own]) & ahead[own]
                        waiting[np.uint64(n_left)] = own
                        n_left += flips[own] != 0
                    n_waiting = n_left

                for slot in range(n_chains):
                    states[first + slot, word] = bits[slot]
                # The other words take this one's flips together, in registers.
                for other in range(n_words):
                    for slot in range(n_chains if other != word else 0):
                        at, tile_at = (other * _BLOCK + slot) * LANES, other * LANES * width
                        add_rows(
                            fields, at, fields, at, tiles, tile_at, 1.0, ALL_BITS, offsets,
                            ends[slot, 0] + 1, (2 * slot + 1) * LANES, ends[slot, 1],
                        )  # fmt: skip
        finish(tasks)
        task = claim(tasks)
