"""Block Gibbs sweeps at given temperatures, with the work that annealing does on each chain."""

from typing import NamedTuple

import numpy as np

from partita.arrays.cpu.compiler import allocating, helper, inlined, kernel
from partita.arrays.cpu.lanes import LANES
from partita.arrays.cpu.primitives import (
    WINDOW,
    add_gumbel_noise,
    draw_bits,
    hashed,
    position_of_largest,
    rule_out,
    softplus_change,
    sum_where,
)
from partita.backends.numba.couplings import Couplings
from partita.backends.numba.layout import scratch
from partita.backends.numba.sums import Lists, count_blocks, make_lists, update_fields
from partita.backends.numba.threads import Tasks, claim, finish, run_tasks, threads_worth

REFRESH = 128  # Sweeps between fresh sums of the fields, which end rounding drift.
THREADED_WORK = 80_000  # Units drawn in a call, below which waking a thread does not pay.


class Path(NamedTuple):
    """A layer's field is ``base + beta * (slope + other layer @ weights)``."""

    visible_base: np.ndarray
    visible_slope: np.ndarray
    hidden_base: np.ndarray
    hidden_slope: np.ndarray

    @classmethod
    def at_top(cls, visible_bias: np.ndarray, hidden_bias: np.ndarray) -> "Path":
        """For chains that stay at beta = 1."""
        zeros = np.zeros(max(len(visible_bias), len(hidden_bias)), np.float32)
        return cls(zeros[: len(visible_bias)], visible_bias, zeros[: len(hidden_bias)], hidden_bias)


class Sites(NamedTuple):
    """Where each one-hot site starts and stops, and their bits. Other visible units are binary."""

    bounds: np.ndarray
    one_hot: np.ndarray


class Workspace(NamedTuple):
    """One thread's memory for a block of chains."""

    visible_fields: np.ndarray
    hidden_fields: np.ndarray
    noisy: np.ndarray
    old_visible: np.ndarray
    old_hidden: np.ndarray
    hidden: np.ndarray
    lists: Lists


def sweep(
    states: np.ndarray,
    free: np.ndarray,
    sites: Sites,
    couplings: Couplings,
    path: Path,
    betas: np.ndarray,
    keys: np.ndarray,
    n_threads: int,
    move: bool = True,
) -> np.ndarray:
    """Advance packed visible states in place, and return each chain's log-weight.

    Parameters
    ----------
    states : ndarray of uint64, shape (n_chains, n_words)
    free : ndarray of uint64, shape (n_chains or 1, n_words)
        The bits that may change.
    betas : ndarray of float32, shape (n_sweeps + 1, n_chains or 1)
        Sweep t weighs the change from ``betas[t]`` to ``betas[t + 1]``, then moves at the latter.
    keys : ndarray of int64, shape (n_chains or 1,)
        The seeds of the chains' random numbers.
    move : bool
        False only weighs.
    """
    n_chains, width = len(states), len(path.visible_base) + len(path.hidden_base)
    n_threads = threads_worth(n_chains * width * (len(betas) - 1) / THREADED_WORK, n_threads)
    log_weights, n_tasks = np.zeros(n_chains), count_blocks(n_chains, width, n_threads)
    run_tasks(
        _sweep, n_tasks, n_threads, states, free, sites, couplings, path, betas, keys, move,
        log_weights,
    )  # fmt: skip
    return log_weights


@allocating
def make_workspace(block: int, n_visible: int, n_hidden: int) -> Workspace:
    return Workspace(
        scratch((block + 1) * n_visible),
        scratch((block + 1) * n_hidden),
        scratch(n_visible + WINDOW),
        np.empty((block, n_visible // LANES), np.uint64),
        np.empty((block, n_hidden // LANES), np.uint64),
        np.empty((block, n_hidden // LANES), np.uint64),
        make_lists(block, max(n_visible, n_hidden)),
    )


@helper
def chain_key(keys: np.ndarray, chain: int) -> int:
    return hashed(keys[0], chain) if len(keys) == 1 else keys[chain]


@inlined
def draw_visible(
    states: np.ndarray,
    chain: int,
    free: np.ndarray,
    mask: int,
    sites: Sites,
    fields: np.ndarray,
    fields_at: int,
    base: np.ndarray,
    beta: float,
    stream: int,
    first_counter: int,
    noisy: np.ndarray,
) -> None:
    """Redraw a chain's free cells, from the fields ``base + beta * fields``."""
    bounds, one_hot = sites
    for word in range(states.shape[1]):
        at, key = word * LANES, hashed(stream, first_counter + word)
        states[chain, word] &= ~free[mask, word]
        binary = free[mask, word] & ~one_hot[word]
        if binary:
            states[chain, word] |= binary & draw_bits(fields, fields_at + at, base, at, beta, key)
        if one_hot[word] & free[mask, word]:
            add_gumbel_noise(noisy, fields, fields_at + at, base, at, beta, key, free[mask, word])
        elif one_hot[word]:
            rule_out(noisy, at)
    for site in range(len(bounds)):
        start, stop = bounds[site, 0], bounds[site, 1]
        best = position_of_largest(noisy, start, min(WINDOW, stop - start))
        for at in range(start + WINDOW, stop, WINDOW):
            rival = position_of_largest(noisy, at, min(WINDOW, stop - at))
            best = rival if noisy[rival] > noisy[best] else best
        is_free = noisy[np.uint64(best)] > -np.inf
        states[chain, np.uint64(best >> 6)] |= np.uint64(is_free) << np.uint64(best & 63)


@helper
def sweep_block(
    visible: np.ndarray,
    first: int,
    free: np.ndarray,
    sites: Sites,
    couplings: Couplings,
    path: Path,
    betas: np.ndarray,
    keys: np.ndarray,
    move: bool,
    log_weights: np.ndarray,
    workspace: Workspace,
) -> None:
    """``sweep`` for the chains that are numbered from ``first``."""
    visible_fields, hidden_fields, noisy, old_visible, old_hidden, hidden, lists = workspace
    visible_base, visible_slope, hidden_base, hidden_slope = path
    up, down, unit, _ = couplings
    n_chains, visible_words, hidden_words = len(visible), visible.shape[1], hidden.shape[1]
    hidden = hidden[:n_chains]
    for step in range(len(betas) - 1):
        afresh = step % REFRESH == 0
        update_fields(hidden_fields, visible, old_visible, afresh, up, unit[0], hidden_slope, lists)
        for chain in range(n_chains):
            column = min(first + chain, betas.shape[1] - 1)
            before, beta = betas[step, column], betas[step + 1, column]
            at = chain * len(hidden_base)
            if beta != before:
                linear = sum_where(visible_slope, visible, chain * visible_words, visible_words)
                log_weights[first + chain] += (np.float64(beta) - before) * linear
                log_weights[first + chain] += softplus_change(
                    hidden_fields, at, hidden_base, len(hidden_base), before, beta
                )
            stream = hashed(chain_key(keys, first + chain), step)
            for word in range(hidden_words):
                old_hidden[chain, word] = hidden[chain, word]
                hidden[chain, word] = draw_bits(
                    hidden_fields, at + word * LANES, hidden_base, word * LANES, beta,
                    hashed(stream, word),
                )  # fmt: skip
        if not move:
            break

        update_fields(
            visible_fields, hidden, old_hidden, afresh, down, unit[0], visible_slope, lists
        )
        for chain in range(n_chains):
            beta = betas[step + 1, min(first + chain, betas.shape[1] - 1)]
            mask = min(first + chain, len(free) - 1)
            stream = hashed(chain_key(keys, first + chain), step)
            for word in range(visible_words):
                old_visible[chain, word] = visible[chain, word]
            draw_visible(
                visible, chain, free, mask, sites, visible_fields, chain * len(visible_base),
                visible_base, beta, stream, hidden_words, noisy,
            )  # fmt: skip


@kernel
def _sweep(
    tasks: Tasks,
    states: np.ndarray,
    free: np.ndarray,
    sites: Sites,
    couplings: Couplings,
    path: Path,
    betas: np.ndarray,
    keys: np.ndarray,
    move: bool,
    log_weights: np.ndarray,
) -> None:
    n_chains, n_tasks = len(states), tasks.total
    space = make_workspace(-(-n_chains // n_tasks), len(path.visible_base), len(path.hidden_base))
    task = claim(tasks)
    while task >= 0:
        first = task * n_chains // n_tasks
        block = states[first : (task + 1) * n_chains // n_tasks]
        sweep_block(
            block, first, free, sites, couplings, path, betas, keys, move, log_weights, space
        )
        finish(tasks)
        task = claim(tasks)
