"""What packed states send to the other layer: its means, or its log-normaliser."""

import numpy as np

from partita.engine.cpu.compiler import kernel
from partita.engine.cpu.lanes import LANES
from partita.engine.cpu.layout import aligned, list_changes
from partita.engine.cpu.primitives import add_rows, apply_sigmoid, fetch_and_add, softplus_sum
from partita.engine.cpu.threads import CLAIMED, FINISHED, run_tasks

_BLOCK = 64
_THREADED_WORK = 40_000


def means(states: np.ndarray, tiles: np.ndarray, bias: np.ndarray, n_threads: int) -> np.ndarray:
    """sigmoid(bias + states @ weights), of shape (n_rows, padded width)."""
    out = aligned((len(states), len(bias)), tiles.dtype, np.empty)
    _run(states, tiles, bias, n_threads, out.reshape(-1), len(bias), LANES, bias, np.empty(0))
    return out


def tiled_means(
    states: np.ndarray, tiles: np.ndarray, bias: np.ndarray, n_threads: int
) -> np.ndarray:
    """The same means as tiles, of shape (n_tiles, n_rows, 64)."""
    out = aligned((len(tiles), len(states), LANES), tiles.dtype, np.empty)
    tile_stride = len(states) * LANES
    _run(states, tiles, bias, n_threads, out.reshape(-1), LANES, tile_stride, bias, np.empty(0))
    return out


def free_energy(
    states: np.ndarray, tiles: np.ndarray, bias: np.ndarray, own_bias: np.ndarray, n_threads: int
) -> np.ndarray:
    """-own_bias . state - sum(softplus(bias + state @ weights)) for each row."""
    energies = np.zeros(len(states))
    _run(states, tiles, bias, n_threads, bias, 0, 0, own_bias, energies)
    return energies


def _run(
    states: np.ndarray, tiles: np.ndarray, bias: np.ndarray, n_threads: int, *outputs: object
) -> None:
    width = states.shape[1] * LANES
    if len(states) * (width + len(bias)) < _THREADED_WORK:
        n_threads = 1
    block = max(1, min(_BLOCK, (1 << 21) // width))
    run_tasks(_project, -(-len(states) // block), n_threads, states, tiles, bias, *outputs)


@kernel
def _project(
    counters: np.ndarray,
    n_tasks: int,
    states: np.ndarray,
    tiles: np.ndarray,
    bias: np.ndarray,
    out: np.ndarray,
    row_stride: int,
    tile_stride: int,
    own_bias: np.ndarray,
    energies: np.ndarray,
) -> None:
    block = -(-len(states) // n_tasks)
    offsets = np.empty(block * states.shape[1] * LANES, np.int32)
    factors = np.empty(len(offsets), np.float32)
    ends, restarts = np.empty(block + 1, np.int32), np.empty(block, np.int32)
    field = np.empty(LANES, bias.dtype)
    for _ in range(n_tasks):
        task = fetch_and_add(counters, CLAIMED, 1)
        if task >= n_tasks:
            break
        start = task * len(states) // n_tasks
        rows = states[start : (task + 1) * len(states) // n_tasks]
        list_changes(rows, rows, n_tasks > 0, offsets, factors, ends, restarts)
        for tile in range(len(tiles)):
            tile_at, bias_at = tile * tiles.shape[1] * LANES, tile * LANES
            for row in range(len(rows)):
                first, last = ends[row], ends[row + 1]
                if len(energies):
                    add_rows(field, 0, bias, bias_at, tiles, tile_at, offsets, factors, first, last)
                    energies[start + row] -= softplus_sum(field, 0)
                else:
                    at = (start + row) * row_stride + tile * tile_stride
                    add_rows(out, at, bias, bias_at, tiles, tile_at, offsets, factors, first, last)
                    apply_sigmoid(out, at)
        for row in range(min(len(rows), len(energies))):
            linear = 0.0
            for entry in range(ends[row], ends[row + 1]):
                linear += own_bias[np.uint64(offsets[entry] >> 6)]
            energies[start + row] -= linear
        fetch_and_add(counters, FINISHED, 1)
