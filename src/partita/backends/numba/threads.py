"""Run a serial kernel on several threads, which share its tasks through counters.

The caller starts at once and helpers join when they wake, so a busy or absent helper costs
nothing. Unlike Numba's own threading layers, this survives fork and Python threads.
"""

import math
import os
import queue
import threading
import time
from typing import Any, NamedTuple

import numpy as np
from numba import types

from partita.arrays.cpu.compiler import helper, kernel
from partita.arrays.cpu.lanes import I64, Lanes, Memory, lanewise

_CLAIMED, _FINISHED = 0, 16  # A cache line each.
_SPINS = 500_000  # Then a waiting thread sleeps, since the one it waits for may need its core.
_helpers: list[queue.SimpleQueue[tuple[Any, ...]]] = []


class Tasks(NamedTuple):
    """A kernel's first argument: the tasks, as the ``rank``-th of ``n_threads`` sees them."""

    counters: np.ndarray
    total: int
    rank: int
    n_threads: int


def threads_worth(work: float, n_threads: int) -> int:
    """For work in units of the least that is worth sharing.

    Each helper costs the same to wake, one after another, so the best count grows as a root.
    """
    return max(1, min(n_threads, math.isqrt(int(4 * work))))


def run_tasks(function: Any, n_tasks: int, n_threads: int, *arguments: Any) -> None:
    """Call ``function(tasks, *arguments)``, which claims and finishes them, until all are done."""
    counters = np.zeros(2 * _FINISHED, np.int64)
    # A first call stays on this thread, where Ctrl-C and fork cannot strand the compiler's lock.
    n_threads = min(n_threads, n_tasks) if function.overloads else 1
    for rank in range(1, n_threads):
        if len(_helpers) < rank:
            _helpers.append(queue.SimpleQueue())
            threading.Thread(target=_serve, args=(_helpers[-1],), daemon=True).start()
        _helpers[rank - 1].put((function, Tasks(counters, n_tasks, rank, n_threads), *arguments))
    try:
        _work(function, Tasks(counters, n_tasks, 0, n_threads), *arguments)
    except BaseException:  # After Ctrl-C, helpers must not go on changing the arguments.
        counters[_CLAIMED] = n_tasks
        raise
    while n_threads > 1 and not _finishes_soon(counters, n_tasks):
        time.sleep(1e-5)


def _work(function: Any, tasks: Tasks, *arguments: Any) -> None:
    while tasks.counters[_CLAIMED] < tasks.total:
        function(tasks, *arguments)
        if tasks.counters[_CLAIMED] < tasks.total:
            time.sleep(1e-5)


def _serve(jobs: queue.SimpleQueue[tuple[Any, ...]]) -> None:
    while True:
        _work(*jobs.get())


@helper
def claim(tasks: Tasks) -> int:
    """The next task, or -1 when there is none."""
    task = _add(tasks.counters, _CLAIMED)
    return task if task < tasks.total else -1


@helper
def claim_in_phases(tasks: Tasks, cuts: np.ndarray, turns: np.ndarray) -> int:
    """A task of the current phase, or -1 when there is none or the next phase is slow to open.

    Tasks come in cycles, which are cut into phases; each phase waits for the one before. ``turns``
    counts the claims of each place in the cycle. A thread takes its own share of a phase first,
    so that it finds the same data in its cache every time.
    """
    counters, spins = tasks.counters, 0
    while spins < _SPINS and _read(counters, _CLAIMED) < tasks.total:
        cycle, done = divmod(_read(counters, _FINISHED), len(turns))
        if cycle * len(turns) >= tasks.total:
            break
        phase = 0
        while cuts[phase + 1] <= done:
            phase += 1
        start, size = cuts[phase], cuts[phase + 1] - cuts[phase]
        first = tasks.rank * size // tasks.n_threads
        share = (tasks.rank + 1) * size // tasks.n_threads - first
        for tried in range(size):
            place = start + (first + (tried if tried < share else share - 1 - tried)) % size
            if _read(turns, place) == cycle and _swap(turns, place, cycle, cycle + 1):
                _add(counters, _CLAIMED)
                return cycle * len(turns) + place
        while _read(counters, _FINISHED) < cycle * len(turns) + start + size and spins < _SPINS:
            spins += 1
    return -1


@helper
def finish(tasks: Tasks) -> None:
    _add(tasks.counters, _FINISHED)


@lanewise(types.int64)
def _add(counters: Memory, which: Lanes) -> Lanes:
    """Add 1 atomically, and return what the counter held."""
    pointer = counters.pointer(which, I64)
    return which.wrap(counters.builder.atomic_rmw("add", pointer, I64(1), "seq_cst"))


@lanewise(types.int64)
def _read(counters: Memory, which: Lanes) -> Lanes:
    return which.wrap(counters.builder.load_atomic(counters.pointer(which, I64), "acquire", 8))


@lanewise(types.boolean)
def _swap(counters: Memory, which: Lanes, old: Lanes, new: Lanes) -> Lanes:
    outcome = counters.builder.cmpxchg(
        counters.pointer(which, I64), old.value, new.value, "seq_cst"
    )
    return which.wrap(counters.builder.extract_value(outcome, 1))


@kernel
def _finishes_soon(counters: np.ndarray, n_tasks: int) -> bool:
    spins = 0
    while _read(counters, _FINISHED) < n_tasks and spins < _SPINS:
        spins += 1
    return spins < _SPINS


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.clear)
