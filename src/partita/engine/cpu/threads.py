"""Run a serial kernel on several threads, which share its tasks through two counters.

The caller starts at once and helpers join when they wake, so a busy or absent helper costs
nothing. Unlike Numba's own threading layers, this survives fork and Python threads.
"""

import os
import queue
import threading
import time
from typing import Any

import numpy as np

from partita.engine.cpu.compiler import kernel
from partita.engine.cpu.primitives import fetch_and_add

CLAIMED, FINISHED = 0, 1
_SPINS = 100_000
_jobs: queue.SimpleQueue[tuple[Any, tuple[Any, ...]]] = queue.SimpleQueue()
_helpers: list[threading.Thread] = []


def run_tasks(function: Any, n_tasks: int, n_threads: int, *arguments: Any) -> None:
    """Call ``function(counters, n_tasks, *arguments)`` until all its tasks are finished."""
    counters = np.zeros(2, np.int64)
    arguments = (counters, n_tasks, *arguments)
    # A first call stays on this thread, where Ctrl-C and fork cannot strand the compiler's lock.
    n_helpers = min(n_threads, n_tasks) - 1 if function.overloads else 0
    while len(_helpers) < n_helpers:
        _helpers.append(threading.Thread(target=_serve, args=(_jobs,), daemon=True))
        _helpers[-1].start()
    for _ in range(n_helpers):
        _jobs.put((function, arguments))
    function(*arguments)
    while n_helpers > 0 and not _finishes_soon(counters, n_tasks):
        time.sleep(1e-5)


def _serve(jobs: queue.SimpleQueue[tuple[Any, tuple[Any, ...]]]) -> None:
    while True:
        function, arguments = jobs.get()
        function(*arguments)
        del function, arguments


@kernel
def _finishes_soon(counters: np.ndarray, n_tasks: int) -> bool:
    spins = 0
    while fetch_and_add(counters, FINISHED, 0) < n_tasks and spins < _SPINS:
        spins += 1
    return spins < _SPINS


def _forget_helpers() -> None:
    global _jobs
    _jobs = queue.SimpleQueue()
    _helpers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)
