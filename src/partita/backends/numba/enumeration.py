"""Sum out one binary layer for every state of the other, in the product domain.

softplus(x + y) = y + log(exp(x) + exp(-y)), and exp factorises over the bits of the state. So a
unit costs one addition and one multiplication a state, and only a whole product a logarithm.
"""

import math
from collections.abc import Iterator

import numpy as np

from partita.arrays.cpu import lanes
from partita.arrays.cpu.compiler import HAS_WIDE_REGISTERS, kernel
from partita.arrays.cpu.lanes import F64, LANES, Accumulator, Lanes, Memory, lanewise, loop
from partita.arrays.functions import softplus
from partita.backends.numba.layout import aligned
from partita.backends.numba.threads import Tasks, claim, finish, run_tasks

_LOG_RANGE = 700.0  # exp() of more overflows a double.
_LANE_BITS, _INNER_BITS, _OUTER_BITS = 6, 6, 6
# The products that stay in registers. Results do not depend on this shape.
_ROWS, _COLUMNS = (8, 16) if HAS_WIDE_REGISTERS else (4, 8)
_THREADED_WORK = 1_000_000


def in_range(weights: np.ndarray, other_bias: np.ndarray) -> bool:
    """Whether every factor, and the ratio of any two, fits in a double."""
    return bool((np.abs(weights).sum(axis=0) + np.abs(other_bias)).max() < _LOG_RANGE / 2)


def log_masses(
    weights: np.ndarray, own_bias: np.ndarray, other_bias: np.ndarray, n_threads: int
) -> Iterator[np.ndarray]:
    """own_bias . s + sum(softplus(other_bias + s @ weights)) for s = 0, 1, 2, ..., in chunks.

    Unit j of the enumerated layer is bit j of s. All arguments are float64.
    """
    cuts = np.cumsum([_LANE_BITS, _INNER_BITS, _OUTER_BITS])
    low, rest = weights[: cuts[0]], -weights[cuts[0] :]
    least, most = (
        np.maximum(side(low, 0).sum(axis=0), side(rest, 0).sum(axis=0) - other_bias)
        for side in (np.minimum, np.maximum)
    )
    centre = (least + most) / 2  # Scaling the factors about 1 makes the groups long.
    bounds = _groups(most - centre + math.log(2))
    _, inner, outer, high = np.split(-weights, cuts)
    table, inner = _table(_subset_products(np.exp(-centre), low)), _subset_products(1.0, inner)
    slopes = own_bias[cuts[0] :] - rest.sum(axis=1)
    by_lane = _subset_sums(own_bias[: cuts[0]]) + (other_bias + centre).sum()
    by_row, high_slopes = _subset_sums(slopes[: cuts[2] - cuts[0]]), slopes[cuts[2] - cuts[0] :]
    for call in range(1 << len(high)):
        on = call >> np.arange(len(high)) & 1 == 1
        factors = _subset_products(np.exp(high[on].sum(axis=0) - other_bias - centre), outer)
        masses = _log_products(table, inner, factors, bounds, n_threads)[:, : len(by_lane)]
        masses += by_lane
        masses += (by_row + high_slopes[on].sum())[:, None]
        yield masses.reshape(-1)


def flip_gains(
    weights: np.ndarray, fields: np.ndarray, on: np.ndarray, n_threads: int
) -> np.ndarray | None:
    """How flipping each unit changes sum(softplus(fields)); None if a factor would overflow."""
    reach = np.maximum(np.abs(weights).max(axis=0), np.abs(fields).max(axis=0)) + math.log(2)
    if reach.max() >= _LOG_RANGE - 1:
        return None
    # Regrouping only moves powers of 2, so a row's value does not depend on its neighbours.
    bounds, odds, ones = _groups(reach), np.exp(-fields), np.ones((1, weights.shape[1]))
    gains = np.empty(on.shape)
    for start in range(0, len(weights), LANES):
        block, columns = weights[start : start + LANES], slice(start, start + LANES)
        for sign in (1, -1):
            wanted = on[:, columns] == (sign < 0)
            rows = np.flatnonzero(wanted.any(axis=1))
            found = _log_products(_table(np.exp(sign * block)), ones, odds[rows], bounds, n_threads)
            gains[rows, columns] = np.where(
                wanted[rows], found[:, : len(block)], gains[rows, columns]
            )
    return gains - softplus(-fields).sum(axis=1, keepdims=True)


def _subset_sums(values: np.ndarray) -> np.ndarray:
    return (np.arange(1 << len(values))[:, None] >> np.arange(len(values)) & 1) @ values


def _subset_products(first: np.ndarray | float, log_factors: np.ndarray) -> np.ndarray:
    products = np.empty((1 << len(log_factors), log_factors.shape[1]))
    products[0] = first
    for bit, factor in enumerate(np.exp(log_factors)):
        np.multiply(products[: 1 << bit], factor, out=products[1 << bit : 2 << bit])
    return products


def _table(rows: np.ndarray) -> np.ndarray:
    """``rows[_COLUMNS * part + lane, unit]`` at ``[part, unit, lane]``."""
    table = aligned((-(-len(rows) // _COLUMNS), rows.shape[1], _COLUMNS), np.float64, np.empty)
    for start, part in zip(range(0, LANES, _COLUMNS), table, strict=False):
        columns = rows[start : start + _COLUMNS].T
        part[:, : columns.shape[1]], part[:, columns.shape[1] :] = columns, 1
    return table


def _groups(log_largest: np.ndarray) -> np.ndarray:
    """Bounds of runs of units whose product can neither overflow nor underflow."""
    running = np.concatenate([[0], np.cumsum(log_largest)])
    bounds = [0]
    while bounds[-1] < len(log_largest):
        bounds.append(int(np.searchsorted(running, running[bounds[-1]] + _LOG_RANGE)) - 1)
    return np.array(bounds)


def _log_products(
    table: np.ndarray, inner: np.ndarray, outer: np.ndarray, bounds: np.ndarray, n_threads: int
) -> np.ndarray:
    """sum_unit log(table[lane] + outer[i] * inner[j]), with a row for each pair (i, j)."""
    n_rows = len(outer) * len(inner)
    n_tasks = -(-n_rows // _ROWS)
    out = np.empty((n_tasks * _ROWS, len(table) * _COLUMNS))
    n_threads = n_threads if n_rows * table.size > _THREADED_WORK else 1
    run_tasks(_products, n_tasks, n_threads, table, inner, outer, bounds, out)
    return out[:n_rows]


@lanewise()
def _multiply_out(
    out: Memory,
    out_at: Lanes,
    out_stride: Lanes,
    table: Memory,
    table_at: Lanes,
    terms: Memory,
    terms_stride: Lanes,
    bounds: Memory,
    n_groups: Lanes,
) -> None:
    one = table.load(0, _COLUMNS).like(1)
    products = [Accumulator(one) for _ in range(_ROWS)]
    places = [out_at + out_stride * row for row in range(_ROWS)]
    for place in places:
        out.store(place, one.like(0))
    with loop(0, n_groups) as group:
        with loop(bounds.scalar(group), bounds.scalar(group + 1)) as unit:
            column = table.load(table_at + unit * _COLUMNS, _COLUMNS)
            for row, product in enumerate(products):
                product.lanes *= column + terms.scalar(terms_stride * row + unit)
        for place, product in zip(places, products, strict=True):
            product.lanes, exponent = lanes.frexp(product.lanes)
            out.store(place, out.load(place, _COLUMNS) + exponent.to(F64))
    for place, product in zip(places, products, strict=True):
        out.store(place, out.load(place, _COLUMNS) * math.log(2) + lanes.log1p(product.lanes - 1))


@kernel
def _products(
    tasks: Tasks,
    table: np.ndarray,
    inner: np.ndarray,
    outer: np.ndarray,
    bounds: np.ndarray,
    out: np.ndarray,
) -> None:
    n_units, width = table.shape[1], out.shape[1]
    terms = np.empty((_ROWS, n_units + 8))
    task = claim(tasks)
    while task >= 0:
        for row in range(_ROWS):
            i, j = divmod(min(task * _ROWS + row, len(outer) * len(inner) - 1), len(inner))
            for unit in range(n_units):
                terms[row, unit] = outer[np.uint64(i), unit] * inner[np.uint64(j), unit]
        for part in range(len(table)):
            _multiply_out(
                out, task * _ROWS * width + part * _COLUMNS, width, table,
                part * n_units * _COLUMNS, terms, terms.shape[1], bounds, len(bounds) - 1,
            )  # fmt: skip
        finish(tasks)
        task = claim(tasks)
