"""Block Gibbs sweeps at given temperatures, with the work that annealing does on each chain."""

from typing import NamedTuple

import numpy as np

from partita.engine.cpu.compiler import helper, kernel
from partita.engine.cpu.lanes import LANES
from partita.engine.cpu.layout import list_changes, scratch
from partita.engine.cpu.primitives import (
    WINDOW,
    add_gumbel_noise,
    add_rows,
    draw_bits,
    fetch_and_add,
    hashed,
    position_of_largest,
    softplus_change,
)
from partita.engine.cpu.threads import CLAIMED, FINISHED, run_tasks

_REFRESH = 128  # Sweeps between fresh sums of the fields, which end rounding drift.
_BLOCK = 64  # Chains that share a tile while it is in cache.
_THREADED_WORK = 20_000  # Units drawn in a call, below which waking a thread does not pay.


class Side(NamedTuple):
    """What one layer receives: its field is ``base + beta * (slope + other layer @ tiles)``."""

    tiles: np.ndarray
    base: np.ndarray
    slope: np.ndarray


def sweep(
    states: np.ndarray,
    free: np.ndarray,
    sites: np.ndarray,
    visible: Side,
    hidden: Side,
    betas: np.ndarray,
    key: int,
    n_threads: int,
    move: bool = True,
) -> np.ndarray:
    """Advance packed visible states in place, and return each chain's log-weight.

    Parameters
    ----------
    states : ndarray of uint64, shape (n_chains, n_words)
    free : ndarray of uint64, shape (n_chains or 1, n_words)
        The bits that may change.
    sites : ndarray of int64, shape (n_categorical, 2)
        Where each one-hot site starts and stops. Other visible units are binary.
    betas : ndarray of float32, shape (n_sweeps + 1, n_chains or 1)
        Sweep t weighs the change from ``betas[t]`` to ``betas[t + 1]``, then moves at the latter.
    move : bool
        False only weighs.
    """
    n_chains = len(states)
    width = len(visible.base) + len(hidden.base)
    if n_chains * width * (len(betas) - 1) < _THREADED_WORK:
        n_threads = 1
    block = max(1, min(_BLOCK, (1 << 21) // width))
    n_tasks = min(n_chains, -(-n_chains // (block * n_threads)) * n_threads)
    log_weights = np.zeros(n_chains)
    run_tasks(
        _sweep, n_tasks, n_threads, states, free, sites, *visible, *hidden, betas, key, move,
        log_weights,
    )  # fmt: skip
    return log_weights


@helper
def _update_fields(
    fields: np.ndarray,
    n_chains: int,
    slope: np.ndarray,
    tiles: np.ndarray,
    offsets: np.ndarray,
    factors: np.ndarray,
    ends: np.ndarray,
    restarts: np.ndarray,
) -> None:
    for tile in range(tiles.shape[0]):
        tile_at = tile * tiles.shape[1] * LANES
        for chain in range(n_chains):
            at = chain * len(slope) + tile * LANES
            first, last = ends[chain], ends[chain + 1]
            if restarts[chain]:
                add_rows(
                    fields, at, slope, tile * LANES, tiles, tile_at, offsets, factors, first, last
                )
            else:
                add_rows(fields, at, fields, at, tiles, tile_at, offsets, factors, first, last)


@helper
def _draw_categories(states: np.ndarray, chain: int, sites: np.ndarray, noisy: np.ndarray) -> None:
    for site in range(len(sites)):
        start, stop = sites[site, 0], sites[site, 1]
        best = position_of_largest(noisy, start, min(WINDOW, stop - start))
        for at in range(start + WINDOW, stop, WINDOW):
            rival = position_of_largest(noisy, at, min(WINDOW, stop - at))
            best = rival if noisy[rival] > noisy[best] else best
        is_free = noisy[np.uint64(best)] > -np.inf
        states[chain, np.uint64(best >> 6)] |= np.uint64(is_free) << np.uint64(best & 63)


@kernel
def _sweep(
    counters: np.ndarray,
    n_tasks: int,
    states: np.ndarray,
    free: np.ndarray,
    sites: np.ndarray,
    visible_tiles: np.ndarray,
    visible_base: np.ndarray,
    visible_slope: np.ndarray,
    hidden_tiles: np.ndarray,
    hidden_base: np.ndarray,
    hidden_slope: np.ndarray,
    betas: np.ndarray,
    key: int,
    move: bool,
    log_weights: np.ndarray,
) -> None:
    block = -(-len(states) // n_tasks)
    n_visible, n_hidden = len(visible_base), len(hidden_base)
    visible_words, hidden_words = n_visible // LANES, n_hidden // LANES
    visible_fields, hidden_fields = scratch(block * n_visible), scratch(block * n_hidden)
    noisy = scratch(n_visible + WINDOW)
    factors = scratch(block * max(n_visible, n_hidden))
    offsets = np.empty(len(factors), np.int32)
    ends, restarts = np.empty(block + 1, np.int32), np.empty(block, np.int32)
    linear = np.empty(block)
    old_visible = np.empty((block, visible_words), np.uint64)
    old_hidden = np.empty((block, hidden_words), np.uint64)
    hidden = np.empty((block, hidden_words), np.uint64)
    one_hot = np.empty((1, visible_words), np.uint64)
    for word in range(visible_words):
        one_hot[0, word] = 0
    for site in range(len(sites)):
        for unit in range(sites[site, 0], sites[site, 1]):
            one_hot[0, unit >> 6] |= np.uint64(1 << (unit & 63))

    for _ in range(n_tasks):
        task = fetch_and_add(counters, CLAIMED, 1)
        if task >= n_tasks:
            break
        first = task * len(states) // n_tasks
        n_chains = (task + 1) * len(states) // n_tasks - first
        visible = states[first : first + n_chains]
        for step in range(len(betas) - 1):
            afresh = step % _REFRESH == 0
            list_changes(visible, old_visible, afresh, offsets, factors, ends, restarts)
            _update_fields(
                hidden_fields, n_chains, hidden_slope, hidden_tiles, offsets, factors, ends,
                restarts,
            )  # fmt: skip
            for chain in range(n_chains):
                column = min(first + chain, betas.shape[1] - 1)
                before, beta = betas[step, column], betas[step + 1, column]
                at = chain * n_hidden
                # The running sum is needed for as long as a change of temperature lies ahead.
                if beta != before or betas[-1, column] != beta:
                    total = 0.0 if restarts[chain] else linear[chain]
                    for entry in range(np.uint64(ends[chain]), np.uint64(ends[chain + 1])):
                        total += factors[entry] * visible_slope[np.uint64(offsets[entry] >> 6)]
                    linear[chain] = total
                    log_weights[first + chain] += (np.float64(beta) - before) * total
                    log_weights[first + chain] += softplus_change(
                        hidden_fields, at, hidden_base, n_hidden, before, beta
                    )
                stream = hashed(hashed(key, first + chain), step)
                for word in range(hidden_words):
                    old_hidden[chain, word] = hidden[chain, word]
                    hidden[chain, word] = draw_bits(
                        hidden_fields, at + word * LANES, hidden_base, word * LANES, beta,
                        hashed(stream, word),
                    )  # fmt: skip
            if not move:
                break

            list_changes(hidden[:n_chains], old_hidden, afresh, offsets, factors, ends, restarts)
            _update_fields(
                visible_fields, n_chains, visible_slope, visible_tiles, offsets, factors, ends,
                restarts,
            )  # fmt: skip
            for chain in range(n_chains):
                beta = betas[step + 1, min(first + chain, betas.shape[1] - 1)]
                mask = min(first + chain, len(free) - 1)
                stream = hashed(hashed(key, first + chain), step)
                for word in range(visible_words):
                    at, word_key = word * LANES, hashed(stream, hidden_words + word)
                    field_at = chain * n_visible + at
                    old_visible[chain, word] = visible[chain, word]
                    visible[chain, word] &= ~free[mask, word]
                    binary = free[mask, word] & ~one_hot[0, word]
                    if binary:
                        visible[chain, word] |= binary & draw_bits(
                            visible_fields, field_at, visible_base, at, beta, word_key
                        )
                    if one_hot[0, word]:
                        add_gumbel_noise(
                            noisy, visible_fields, field_at, visible_base, at, beta, word_key,
                            free[mask, word],
                        )  # fmt: skip
                if len(sites):
                    _draw_categories(visible, chain, sites, noisy)
        fetch_and_add(counters, FINISHED, 1)
