"""The gradient of the weights, fused with centring, the optimiser and the transpose."""

import numpy as np

from partita.engine.ascent import Rule
from partita.engine.cpu.compiler import kernel
from partita.engine.cpu.lanes import LANES
from partita.engine.cpu.layout import scratch
from partita.engine.cpu.primitives import (
    add_rows,
    ascend_row,
    fetch_and_add,
    lowest_bit,
    transpose_16,
)
from partita.engine.cpu.threads import CLAIMED, FINISHED, run_tasks

_THREADED_WEIGHTS = 16_000


def weighted_sum(tiles: np.ndarray, weights: np.ndarray, start: int, stop: int) -> np.ndarray:
    """The sum of rows ``start`` to ``stop`` of tiled means, each times its weight."""
    out = np.zeros(len(tiles) * LANES, np.float32)
    offsets = np.arange(0, stop * LANES, LANES, dtype=np.int32)
    _weighted_sum(out, tiles, offsets, weights, start, stop)
    return out


def ascend_weights(
    up: np.ndarray,
    down: np.ndarray,
    moments: np.ndarray,
    states: np.ndarray,
    means: np.ndarray,
    weights: np.ndarray,
    hidden_gradient: np.ndarray,
    visible_centre: np.ndarray,
    hidden_centre: np.ndarray,
    rule: Rule,
    n_threads: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Step both orientations of the tiles along sum_n weights[n] * states[n] x means[n].

    Data rows weigh positive and chains negative. Returns the visible biases' gradient,
    change @ hidden_centre and visible_centre @ change.
    """
    n_tasks = states.shape[1]
    visible_out = np.zeros((2, len(visible_centre)), np.float32)
    shifts = np.zeros((n_tasks, len(hidden_centre)), np.float32)
    run_tasks(
        _ascend, n_tasks, n_threads if up.size > _THREADED_WEIGHTS else 1, up, down, moments[0],
        moments[1], states, means, weights, hidden_gradient, visible_centre, hidden_centre,
        np.array(rule, np.float32), visible_out, shifts,
    )  # fmt: skip
    return visible_out[0], visible_out[1], np.add.reduce(shifts)


@kernel
def _weighted_sum(
    out: np.ndarray,
    tiles: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for tile in range(len(tiles)):
        at, tile_at = tile * LANES, tile * tiles.shape[1] * LANES
        add_rows(out, at, out, at, tiles, tile_at, offsets, weights, start, stop)


@kernel
def _ascend(
    counters: np.ndarray,
    n_tasks: int,
    up: np.ndarray,
    down: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    states: np.ndarray,
    means: np.ndarray,
    weights: np.ndarray,
    hidden_gradient: np.ndarray,
    visible_centre: np.ndarray,
    hidden_centre: np.ndarray,
    rule: np.ndarray,
    visible_out: np.ndarray,
    shifts: np.ndarray,
) -> None:
    n_rows = len(states)
    # Without momentum the first moments are never read back, so they need not leave the cache.
    first_stride = LANES if rule[1] else 0
    stride = n_rows + 16  # Keeps the lists of a word's units out of each other's cache sets.
    offsets, factors = np.empty(LANES * stride, np.int32), scratch(LANES * stride)
    ends = np.empty(LANES, np.int32)
    gradient = scratch(2 * LANES)  # The second half stays zero, for sums to start from.
    for bit in range(LANES):
        gradient[LANES + bit] = 0
    for _ in range(n_tasks):
        word = fetch_and_add(counters, CLAIMED, 1)
        if word >= n_tasks:
            break
        n_units = min(LANES, len(visible_centre) - word * LANES)
        for bit in range(LANES):
            ends[bit] = bit * stride
        for row in range(n_rows):
            bits = states[row, word]
            while bits:
                lane = np.uint64(lowest_bit(bits))
                end = np.uint64(ends[lane])
                offsets[end], factors[end] = row * LANES, weights[row]
                ends[lane] += 1
                visible_out[0, np.uint64(word * LANES) + lane] += weights[row]
                bits &= bits - np.uint64(1)
        for tile in range(len(up)):
            block_at = (tile * up.shape[1] + word * LANES) * LANES
            for bit in range(n_units):
                unit = word * LANES + bit
                add_rows(
                    gradient, 0, gradient, LANES, means, tile * n_rows * LANES, offsets, factors,
                    bit * stride, ends[bit],
                )  # fmt: skip
                visible_out[1, unit] += ascend_row(
                    up, block_at + bit * LANES, first, block_at + bit * first_stride, second,
                    gradient, visible_out[0, unit], visible_centre[unit], hidden_gradient,
                    hidden_centre, tile * LANES, shifts, (word * len(up) + tile) * LANES, rule,
                )  # fmt: skip
            down_at = (word * down.shape[1] + tile * LANES) * LANES
            for row in range(0, n_units, 16):
                for column in range(0, LANES, 16):
                    transpose_16(
                        down, down_at + column * LANES + row, up, block_at + row * LANES + column
                    )
        fetch_and_add(counters, FINISHED, 1)
