"""What packed states send to the other layer: its means, or its log-normaliser."""

import numpy as np

from partita.arrays.cpu.compiler import kernel
from partita.arrays.cpu.lanes import LANES
from partita.arrays.cpu.primitives import apply_sigmoid, move_down, softplus_sum, sum_where
from partita.backends.numba.layout import scratch
from partita.backends.numba.sums import count_blocks, make_lists, update_fields
from partita.backends.numba.threads import Tasks, claim, finish, run_tasks

_THREADED_WORK = 150_000


def means(
    states: np.ndarray, tiles: np.ndarray, bias: np.ndarray, width: int, n_threads: int
) -> np.ndarray:
    """The first ``width`` columns of sigmoid(bias + states @ weights)."""
    out = np.empty(len(states) * width, tiles.dtype)
    _run(states, tiles, bias, n_threads, width, out, bias, np.empty(0))
    return out.reshape(-1, width)


def free_energy(
    states: np.ndarray,
    tiles: np.ndarray,
    bias: np.ndarray,
    width: int,
    own_bias: np.ndarray,
    n_threads: int,
) -> np.ndarray:
    """-own_bias . state - sum(softplus(bias + state @ weights)) for each row."""
    energies = np.empty(len(states))
    _run(states, tiles, bias, n_threads, width, np.empty(0, tiles.dtype), own_bias, energies)
    return energies


def _run(
    states: np.ndarray, tiles: np.ndarray, bias: np.ndarray, n_threads: int, *rest: object
) -> None:
    width = states.shape[1] * LANES + len(bias)
    if len(states) * width < _THREADED_WORK:
        n_threads = 1
    n_tasks = count_blocks(len(states), width, n_threads)
    run_tasks(_project, n_tasks, n_threads, states, tiles, bias, *rest)


@kernel
def _project(
    tasks: Tasks,
    states: np.ndarray,
    tiles: np.ndarray,
    bias: np.ndarray,
    width: int,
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
        if len(energies):
            for row in range(len(rows)):
                own = sum_where(own_bias, rows, row * n_words, n_words)
                energies[start + row] = -own - softplus_sum(fields, row * len(bias), width)
        else:  # The padding goes first, since it is most of a narrow layer.
            for row in range(len(rows) if width < len(bias) else 0):
                move_down(fields, row * width, row * len(bias), width)
            for at in range(0, len(rows) * width, LANES):
                apply_sigmoid(fields, at)
            own_means = out[start * width :]
            for at in range(len(rows) * width):
                own_means[at] = fields[at]
        finish(tasks)
        task = claim(tasks)


@kernel
def own_energy(states: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """-bias . state for each row."""
    energies = np.empty(len(states))
    for row in range(len(states)):
        energies[row] = -sum_where(bias, states, row * states.shape[1], states.shape[1])
    return energies
