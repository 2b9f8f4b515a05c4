"""Sum out one binary layer for every state of the other, in the product domain.

exp(field) factorises over the bits of the state, so a unit costs one multiply-add and one
multiply a state, and only a whole product costs a logarithm.
"""

from collections.abc import Iterator

import numpy as np

from partita.engine.arrays import softplus
from partita.engine.cpu.compiler import kernel
from partita.engine.cpu.lanes import LANES
from partita.engine.cpu.layout import aligned
from partita.engine.cpu.primitives import fetch_and_add, log_product
from partita.engine.cpu.threads import CLAIMED, FINISHED, run_tasks

_LOG_RANGE = 700.0  # exp() of more overflows a double.
_LANE_BITS, _TASK_BITS, _CALL_BITS = 6, 6, 6


def in_range(weights: np.ndarray, other_bias: np.ndarray) -> bool:
    """Whether every factor fits in a double."""
    return bool((np.abs(weights).sum(axis=0) + np.abs(other_bias)).max() < _LOG_RANGE - 1)


def log_masses(
    weights: np.ndarray, own_bias: np.ndarray, other_bias: np.ndarray, n_threads: int
) -> Iterator[np.ndarray]:
    """own_bias . s + sum(softplus(other_bias + s @ weights)) for s = 0, 1, 2, ..., in chunks.

    Unit j of the enumerated layer is bit j of s. All arguments are float64.
    """
    cuts = np.cumsum([_LANE_BITS, _TASK_BITS, _CALL_BITS])
    lane_fields, inner_fields, task_fields = map(_subset_sums, np.split(weights, cuts)[:3])
    table = aligned((weights.shape[1], LANES), np.float64)
    table[:, : len(lane_fields)] = np.exp(lane_fields.T)
    inner, n_tasks = np.exp(inner_fields), len(task_fields)
    linear = _subset_sums(own_bias[: cuts[-1]])
    bounds = _groups(np.logaddexp(0, other_bias + np.maximum(weights, 0).sum(axis=0)))
    high = np.arange(cuts[-1], len(weights))
    for call in range(1 << len(high)):
        on = high[call >> np.arange(len(high)) & 1 == 1]
        outer = np.exp(task_fields + (other_bias + weights[on].sum(axis=0)))
        out = np.empty((n_tasks * len(inner), LANES))
        run_tasks(_products, n_tasks, n_threads, table, inner, outer, bounds, out)
        yield out[:, : len(lane_fields)].reshape(-1) + linear + own_bias[on].sum()


def flip_gains(
    weights: np.ndarray, fields: np.ndarray, on: np.ndarray, n_threads: int
) -> np.ndarray | None:
    """How flipping each unit changes sum(softplus(fields)); None if a factor would overflow."""
    reach = np.abs(weights).max(axis=0) + np.abs(fields).max(axis=0)
    if reach.max() >= _LOG_RANGE - 1:
        return None
    # Regrouping only moves powers of 2, so a row's value does not depend on its neighbours.
    bounds = _groups(np.logaddexp(0, np.minimum(_LOG_RANGE - 1, reach)))
    odds, ones = np.exp(fields), np.ones((1, weights.shape[1]))
    gains = np.empty(on.shape)
    for start in range(0, len(weights), LANES):
        block, columns = weights[start : start + LANES], slice(start, start + LANES)
        for sign in (1, -1):
            rows = np.flatnonzero((on[:, columns] == (sign < 0)).any(axis=1))
            table = aligned((weights.shape[1], LANES), np.float64)
            table[:, : len(block)] = np.exp(sign * block.T)
            out = np.empty((len(rows), LANES))
            run_tasks(_products, len(rows), n_threads, table, ones, odds[rows], bounds, out)
            kept = gains[rows, columns]
            gains[rows, columns] = np.where(
                on[rows, columns] == (sign < 0), out[:, : len(block)], kept
            )
    return gains - softplus(fields).sum(axis=1, keepdims=True)


def _subset_sums(rows: np.ndarray) -> np.ndarray:
    sums = np.zeros((1, *rows.shape[1:]))
    for row in rows:
        sums = np.concatenate([sums, sums + row])
    return sums


def _groups(log_largest: np.ndarray) -> np.ndarray:
    """Bounds of runs of units whose product cannot overflow."""
    running = np.concatenate([[0], np.cumsum(log_largest)])
    bounds = [0]
    while bounds[-1] < len(log_largest):
        bounds.append(int(np.searchsorted(running, running[bounds[-1]] + _LOG_RANGE)) - 1)
    return np.array(bounds)


@kernel
def _products(
    counters: np.ndarray,
    n_tasks: int,
    table: np.ndarray,
    inner: np.ndarray,
    outer: np.ndarray,
    bounds: np.ndarray,
    out: np.ndarray,
) -> None:
    factors = np.empty(len(table))
    for _ in range(n_tasks):
        task = fetch_and_add(counters, CLAIMED, 1)
        if task >= n_tasks:
            break
        for row in range(len(inner)):
            for unit in range(len(factors)):
                factors[unit] = outer[task, unit] * inner[row, unit]
            at = (task * len(inner) + row) * LANES
            log_product(out, at, table, factors, bounds, len(bounds) - 1)
        fetch_and_add(counters, FINISHED, 1)
