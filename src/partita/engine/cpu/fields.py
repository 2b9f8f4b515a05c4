"""What packed states send to the other layer: its means, or its log-normaliser."""

import numpy as np

from partita.engine.cpu.compiler import kernel
from partita.engine.cpu.lanes import LANES
from partita.engine.cpu.layout import scratch
from partita.engine.cpu.primitives import apply_sigmoid, softplus_sum, sum_where
from partita.engine.cpu.sums import count_blocks, make_lists, update_fields
from partita.engine.cpu.threads import Tasks, claim, finish, run_tasks

_THREADED_WORK = 150_000


def means(
    states: np.ndarray, tiles: np.ndarray, bias: np.ndarray, width: int, n_threads: int
) -> np.ndarray:
    """The first ``width`` columns of sigmoid(bias + states @ weights)."""
    out = np.empty((len(states), width), tiles.dtype)
    _run(states, tiles, bias, n_threads, out, bias, np.empty(0))
    return out


def free_energy(
    states: np.ndarray, tiles: np.ndarray, bias: np.ndarray, own_bias: np.ndarray, n_threads: int
) -> np.ndarray:
    """-own_bias . state - sum(softplus(bias + state @ weights)) for each row."""
    energies = np.empty(len(states))
    _run(states, tiles, bias, n_threads, np.empty((0, 0), tiles.dtype), own_bias, energies)
    return energies


def _run(
    states: np.ndarray, tiles: np.ndarray, bias: np.ndarray, n_threads: int, *outputs: object
) -> None:
    width = states.shape[1] * LANES + len(bias)
    if len(states) * width < _THREADED_WORK:
        n_threads = 1
    n_tasks = count_blocks(len(states), width, n_threads)
    run_tasks(_project, n_tasks, n_threads, states, tiles, bias, *outputs)


@kernel
def _project(
    tasks: Tasks,
    states: np.ndarray,
    tiles: np.ndarray,
    bias: np.ndarray,
    out: np.ndarray,
    own_bias: np.ndarray,
    energies: np.ndarray,
) -> None:
    n_words, n_tasks = states.shape[1], tasks.total
    block = -(-len(states) // n_tasks)
    fields = scratch((block + 1) * len(bias), bias.dtype)
    lists = make_lists(block, n_words * LANES)
    task = claim(tasks)
    while task >= 0:
        start = task * len(states) // n_tasks
        rows = states[start : (task + 1) * len(states) // n_tasks]
        update_fields(fields, rows, rows, task >= 0, tiles, np.float32(1), bias, lists)
        for row in range(len(rows)):
            first = row * len(bias)
            if len(energies):
                total = sum_where(own_bias, rows, row * n_words, n_words)
                for at in range(first, first + len(bias), LANES):
                    total += softplus_sum(fields, at)
                energies[start + row] = -total
            else:
                for at in range(first, first + len(bias), LANES):
                    apply_sigmoid(fields, at)
                for unit in range(out.shape[1]):
                    out[np.uint64(start + row), np.uint64(unit)] = fields[np.uint64(first + unit)]
        finish(tasks)
        task = claim(tasks)


@kernel
def own_energy(states: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """-bias . state for each row."""
    energies = np.empty(len(states))
    for row in range(len(states)):
        energies[row] = -sum_where(bias, states, row * states.shape[1], states.shape[1])
    return energies
