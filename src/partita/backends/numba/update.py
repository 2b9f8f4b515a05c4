"""Many updates in one call, so that neither Python nor waking a thread comes between them.

An update is a cycle of phases, with a barrier after each: move and project its rows in blocks; sum
the hidden means; step each word of visible units, in three phases if the weights have a structure;
step the hidden biases and load the next rows.
"""

from typing import NamedTuple

import numpy as np

from partita.arrays.cpu.compiler import helper, kernel
from partita.arrays.cpu.lanes import LANES
from partita.arrays.cpu.primitives import apply_sigmoid, hashed
from partita.backends.numba import gradient, structured
from partita.backends.numba.couplings import Couplings, keep_in_range
from partita.backends.numba.gibbs import Path, Sites, Workspace, make_workspace, sweep_block
from partita.backends.numba.gradient import Learner, Statistics
from partita.backends.numba.jumps import Components, jump_block
from partita.backends.numba.layout import aligned
from partita.backends.numba.structured import Structure
from partita.backends.numba.sums import count_blocks, update_fields
from partita.backends.numba.threads import Tasks, claim_in_phases, finish, run_tasks, threads_worth
from partita.backends.numba.tiles import ALL_BITS, LARGEST_INTEGER, store_rows

_THREADED_WORK = 120_000  # Units drawn or projected in an update, below which sharing does not pay.


class Updates(NamedTuple):
    """Update n takes the n-th row of ``order``, ``row_weights``, ``rules`` and ``keys``.

    Its chains move through ``betas``, from where they were or with ``restart`` from its rows,
    and then weigh ``masses[n] * chain_weights``, or with ``restart`` as those rows do.
    """

    rows: np.ndarray
    order: np.ndarray
    row_weights: np.ndarray
    masses: np.ndarray
    chain_weights: np.ndarray
    restart: bool
    betas: np.ndarray
    rules: np.ndarray
    keys: np.ndarray


def run(
    learner: Learner,
    couplings: Couplings,
    sites: Sites,
    free: np.ndarray,
    updates: Updates,
    chains: np.ndarray,
    structure: Structure | None,
    components: Components | None,
    n_threads: int,
) -> np.ndarray:
    """Apply the updates in place, and return the chains, which jump to any ``components``."""
    (n_updates, size), (n_chains, n_words) = updates.order.shape, chains.shape
    n_rows, n_hidden = size + n_chains, len(learner.hidden_bias)
    width = n_words * LANES + n_hidden
    work = (size + n_chains * len(updates.betas)) * width + learner.weights.size // 4
    n_threads = threads_worth(work / _THREADED_WORK, n_threads)
    statistics = Statistics(
        np.concatenate([updates.rows[updates.order[0]], chains]),
        np.empty(n_rows, np.float32),
        aligned((n_hidden // LANES, n_rows, LANES), couplings.up.dtype, np.empty),
        np.ones(1, np.float32),
        np.empty(n_hidden, np.float32),
        np.empty(n_words * n_hidden, np.float32),
    )
    n_blocks = count_blocks(max(size, n_chains), width, n_threads)
    cuts = np.cumsum([0, n_blocks, 1, *[n_words] * (3 if structure else 1), 1])
    _load_first(updates, statistics)
    path = Path.at_top(learner.visible_bias, learner.hidden_bias)
    run_tasks(
        _update, n_updates * int(cuts[-1]), n_threads, cuts, np.zeros(cuts[-1], np.int64), learner,
        couplings, sites, free, path, updates, statistics, structure, components,
    )  # fmt: skip
    return statistics.states[size:]


@helper
def _load(updates: Updates, number: int, statistics: Statistics) -> None:
    rows, order, states, weights = (
        updates.rows,
        updates.order,
        statistics.states,
        statistics.weights,
    )
    size, largest = order.shape[1], 1e-30
    for row in range(len(states)):
        if row < size or updates.restart:
            source = order[number, row % size]
            for word in range(states.shape[1]):
                states[row, word] = rows[source, word]
            weights[row] = updates.row_weights[number, row % size] * (1 if row < size else -1)
        else:
            weights[row] = -updates.masses[number] * updates.chain_weights[row - size]
        largest = max(largest, abs(weights[row]))
    if statistics.means.itemsize == 2:
        statistics.unit[0] = largest * max(1.0, len(states) / 65536) / LARGEST_INTEGER


@kernel
def _load_first(updates: Updates, statistics: Statistics) -> None:
    _load(updates, 0, statistics)


@helper
def _project(
    statistics: Statistics,
    start: int,
    stop: int,
    learner: Learner,
    key: int,
    workspace: Workspace,
) -> None:
    rows, means, fields = statistics.states[start:stop], statistics.means, workspace.hidden_fields
    weights, bias = learner.weights, learner.hidden_bias
    update_fields(fields, rows, rows, stop > start, weights, np.float32(1), bias, workspace.lists)
    for row in range(start, stop):
        factor = statistics.weights[row] / statistics.unit[0]
        # Rounding at random keeps the sum of many small means unbiased.
        dither = hashed(key, -1 - row) * 2.0**-64
        for tile in range(len(means)):
            at, to = (row - start) * len(bias) + tile * LANES, (tile * means.shape[1] + row) * LANES
            apply_sigmoid(fields, at)
            store_rows(means, to, fields, at, 1, factor, ALL_BITS, dither)


@kernel
def _update(
    tasks: Tasks,
    cuts: np.ndarray,
    turns: np.ndarray,
    learner: Learner,
    couplings: Couplings,
    sites: Sites,
    free: np.ndarray,
    path: Path,
    updates: Updates,
    statistics: Statistics,
    structure: Structure | None,
    components: Components | None,
) -> None:
    (n_rows, n_words), size = statistics.states.shape, updates.order.shape[1]
    n_chains, n_blocks, bias = n_rows - size, cuts[1], learner.hidden_bias
    workspace = make_workspace(-(-max(size, n_chains) // n_blocks), n_words * LANES, len(bias))
    columns, unused = gradient.make_columns(n_rows), np.empty(0)
    task = claim_in_phases(tasks, cuts, turns)
    while task >= 0:
        number, place = divmod(task, len(turns))
        rule, key = updates.rules[number], updates.keys[number]
        if place < cuts[1]:
            start, stop = place * size // n_blocks, (place + 1) * size // n_blocks
            _project(statistics, start, stop, learner, key, workspace)
            start, stop = place * n_chains // n_blocks, (place + 1) * n_chains // n_blocks
            chains, keys = (
                statistics.states[size + start : size + stop],
                updates.keys[number : number + 1],
            )
            if components is not None:
                parameters = learner.weights, learner.visible_bias, bias
                jump_block(chains, start, free, keys, sites, parameters, components, workspace)
            sweep_block(
                chains, start, free, sites, couplings, path, updates.betas, keys, task >= 0, unused,
                workspace,
            )  # fmt: skip
            _project(statistics, size + start, size + stop, learner, key, workspace)
        elif place < cuts[2]:
            gradient.sum_hidden(learner, statistics, size, columns)
        elif place < cuts[-2]:
            phase, word = divmod(place - cuts[2], n_words)
            if structure is None:
                gradient.ascend_word(learner, couplings, statistics, word, rule, columns)
            elif phase == 0:
                structured.gather_word(structure, statistics, len(learner.prior), word, columns)
            elif phase == 1:
                structured.ascend_blocks(structure, learner, statistics, word, rule, columns)
            else:
                structured.finish_word(structure, learner, couplings, word, rule, columns)
        else:
            gradient.ascend_hidden_biases(learner, statistics, rule)
            keep_in_range(couplings, learner.weights, columns.turned)
            if number + 1 < len(updates.rules):
                _load(updates, number + 1, statistics)
        finish(tasks)
        task = claim_in_phases(tasks, cuts, turns)
