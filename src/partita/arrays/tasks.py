"""Independent pieces of work as joblib tasks, so that a cluster can run them."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, TypeVar

import joblib
import numpy as np
from joblib.parallel import get_active_backend

Result = TypeVar("Result")

_TASK_COST = 1.0  # Nominal seconds that are worth sending a model for.
_FEWEST_CHAINS, _MOST_TASKS = 128, 256


def run_all(function: Callable[..., Result], calls: Sequence[tuple[Any, ...]]) -> list[Result]:
    """Call in turn, as the kernels use every core, unless a joblib backend is configured."""
    backend, n_jobs = get_active_backend()
    on_cluster = type(backend).__module__.endswith("_dask")
    if len(calls) == 1 or not (on_cluster or n_jobs):
        return [function(*arguments) for arguments in calls]
    parallel = joblib.Parallel(n_jobs or -1, batch_size=1, pre_dispatch="all")
    # Bound to the function, arguments travel with their task. Apart from it, joblib would
    # scatter them, and Dask cannot restore what was scattered to a worker that has died.
    return parallel(joblib.delayed(partial(function, *arguments))() for arguments in calls)


def blocks(n_chains: int, cost: float, breadth: int = 1) -> list[slice]:
    """Split chains into tasks by their count and cost alone, so any cluster gives one result."""
    most = min(n_chains // _FEWEST_CHAINS, cost / _TASK_COST) / breadth**2
    n_tasks = int(np.clip(most, 1, _MOST_TASKS))
    return [slice(n * n_chains // n_tasks, (n + 1) * n_chains // n_tasks) for n in range(n_tasks)]


def one_thread() -> Any:
    """The order in which BLAS and k-means add depends on their threads, which a seed must not."""
    return _thread_pools().limit(limits=1)


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
