"""Sweeps and updates of a pairwise model with one-hot sites.

A state is a list of rows of the couplings, one a site. A bit that is off names a row of zeros.
"""

import math
from typing import NamedTuple

import numpy as np

from partita.arrays import ascent
from partita.arrays.cpu import lanes
from partita.arrays.cpu.compiler import helper, kernel
from partita.arrays.cpu.lanes import Accumulator, Lanes, Memory, lanewise, loop
from partita.arrays.cpu.primitives import WINDOW, hashed, position_of_largest
from partita.backends.numba.gibbs import THREADED_WORK, chain_key
from partita.backends.numba.layout import aligned, scratch
from partita.backends.numba.threads import Tasks, claim, finish, run_tasks
from partita.units.layer import Layer

_BLOCK = 256  # Chains that share a site's couplings while those are in cache.


class Slabs(NamedTuple):
    """``couplings[n]`` holds what every row adds to the fields of 32 states of one site.

    Site s has the columns from ``bounds[s]``, and the slabs from ``firsts[s]``.
    """

    couplings: np.ndarray
    bounds: np.ndarray
    firsts: np.ndarray
    is_bit: np.ndarray

    @classmethod
    def of(cls, layer: Layer, weights: np.ndarray) -> "Slabs":
        firsts = np.r_[0, np.cumsum(-(-layer.widths // WINDOW))]
        couplings = aligned((firsts[-1], layer.size + 1, WINDOW), np.float32)
        slabs = cls(couplings, layer.bounds, firsts, layer.binary[layer.bounds[:-1]])
        _fill(slabs, np.ascontiguousarray(weights, np.float32))
        return slabs


def listed(states: np.ndarray, layer: Layer) -> np.ndarray:
    """Each site's column that is on; past the last column if none is."""
    rows = np.empty((len(states), len(layer.sites)), np.int32)
    _list(np.ascontiguousarray(states != 0), layer.bounds, rows)
    return rows


def spread(rows: np.ndarray, size: int) -> np.ndarray:
    states = np.zeros((len(rows), size + 1), np.uint8)
    np.put_along_axis(states, rows, 1, axis=1)
    return states[:, :-1]


def sweep(
    rows: np.ndarray,
    free: np.ndarray,
    slabs: Slabs,
    path: tuple[np.ndarray, ...],
    betas: np.ndarray,
    keys: np.ndarray,
    n_threads: int,
) -> np.ndarray:
    """Advance listed states in place, and return each chain's log-weight.

    A state's field is ``base + beta * (slope + couplings)``, for the two vectors of ``path``. They
    and the bytes of ``free`` have 32 spare cells at their end.
    """
    if rows.size * rows.shape[1] * (len(betas) - 1) < 4 * THREADED_WORK:
        n_threads = 1
    n_tasks, log_weights = (
        min(len(rows), -(-len(rows) // (_BLOCK * n_threads)) * n_threads),
        np.zeros(len(rows)),
    )
    run_tasks(_sweep, n_tasks, n_threads, rows, free, slabs, *path, betas, keys, log_weights)
    return log_weights


def ascend(
    rows: np.ndarray,
    row_weights: np.ndarray,
    slabs: Slabs,
    memory: ascent.Memory,
    links: np.ndarray,
    rule: ascent.Rule,
    n_threads: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Step the couplings between linked sites; return the biases' gradient, and what they owe."""
    size, n_sites = slabs.bounds[-1], rows.shape[1]
    sums = np.bincount(rows.ravel(), np.repeat(row_weights, n_sites), size + 1)[:-1]
    vectors, shifts = np.zeros((2, size + WINDOW), np.float32), np.zeros(size, np.float32)
    vectors[:, :size] = sums, memory.visible_centre
    arguments = rows, row_weights.astype(np.float32), slabs, *memory.weight_moments, *vectors
    n_threads = n_threads if size**2 > THREADED_WORK else 1
    run_tasks(_ascend, n_sites, n_threads, *arguments, links, np.array(rule, np.float32), shifts)
    return sums, shifts


@kernel
def _fill(slabs: Slabs, weights: np.ndarray) -> None:
    for site in range(len(slabs.is_bit)):
        for column in range(slabs.bounds[site], slabs.bounds[site + 1]):
            slab, lane = divmod(column - slabs.bounds[site], WINDOW)
            for row in range(len(weights)):
                slabs.couplings[slabs.firsts[site] + slab, row, lane] = weights[column, row]


@kernel
def _list(states: np.ndarray, bounds: np.ndarray, rows: np.ndarray) -> None:
    for chain in range(len(rows)):
        for site in range(len(bounds) - 1):
            found = bounds[-1]
            for column in range(bounds[site], bounds[site + 1]):
                found = column if states[chain, np.uint64(column)] else found
            rows[chain, site] = found


@kernel
def energies(rows: np.ndarray, weights: np.ndarray, bias: np.ndarray) -> np.ndarray:
    totals = np.zeros(len(rows))
    for site in range(rows.shape[1]):  # The rows of one site stay in cache.
        for chain in range(len(rows)):
            own, total = rows[chain, site], 0.0
            for other in range(site if own < len(bias) else 0):
                if rows[chain, other] < len(bias):
                    total += weights[np.uint64(own), np.uint64(rows[chain, other])]
            totals[chain] -= total + bias[own] if own < len(bias) else 0.0
    return totals


@lanewise()
def _sum_rows(
    out: Memory,
    at: Lanes,
    start: Memory,
    start_at: Lanes,
    slabs: Memory,
    slab_at: Lanes,
    rows: Memory,
    rows_at: Lanes,
    count: Lanes,
) -> None:
    even, odd = (
        Accumulator(start.load(start_at, WINDOW)),
        Accumulator(start.load(0, WINDOW).like(0)),
    )

    def row(entry: Lanes) -> Lanes:
        return slabs.load(slab_at + rows.scalar(rows_at + entry).to(lanes.I64) * WINDOW, WINDOW)

    with loop(0, count - 1, 2) as entry:
        even.lanes += row(entry)
        odd.lanes += row(entry + 1)
    with loop(count & -2, count) as entry:
        even.lanes += row(entry)
    out.store(at, even.lanes + odd.lanes)


@lanewise()
def _add_noise(
    out: Memory,
    fields: Memory,
    at: Lanes,
    base: Memory,
    base_at: Lanes,
    beta: Lanes,
    key: Lanes,
    free: Memory,
    free_at: Lanes,
) -> None:
    """Gumbel noise, on the 32 fields from ``at``; what is not free is ruled out."""
    exponential = (-lanes.log(lanes.uniform(key).halves()[0])).at_least(2.0**-25)
    noisy = fields.load(at, WINDOW) * beta + base.load(base_at, WINDOW) - lanes.log(exponential)
    out.store(at, free.load(free_at, WINDOW).is_nonzero().select(noisy, -math.inf))


@kernel
def _sweep(
    tasks: Tasks,
    rows: np.ndarray,
    free: np.ndarray,
    slabs: Slabs,
    base: np.ndarray,
    slope: np.ndarray,
    betas: np.ndarray,
    keys: np.ndarray,
    log_weights: np.ndarray,
) -> None:
    (couplings, bounds, firsts, is_bit), n_sites, size = slabs, rows.shape[1], slabs.bounds[-1]
    fields, noisy = scratch(size + WINDOW), scratch(size + WINDOW)
    task = claim(tasks)
    while task >= 0:
        first, last = task * len(rows) // tasks.total, (task + 1) * len(rows) // tasks.total
        excess = np.zeros(last - first)  # slope . x + x J x / 2, wherever beta changes.
        if betas.min() != betas.max():
            _add_excess(excess, rows[first:last], slabs, slope)
        for step in range(len(betas) - 1):
            for site in range(n_sites):
                start, width = bounds[site], bounds[site + 1] - bounds[site]
                for chain in range(first, last):
                    column, mask = min(chain, betas.shape[1] - 1), min(chain, len(free) - 1)
                    beta = betas[step + 1, column]
                    if site == 0:
                        log_weights[chain] += (np.float64(beta) - betas[step, column]) * excess[
                            chain - first
                        ]
                    is_free = False
                    for lane in range(width):
                        is_free |= free[mask, np.uint64(start + lane)] != 0
                        if is_free:
                            break
                    if not is_free:
                        continue
                    stream, best = hashed(chain_key(keys, chain), step), 0
                    for at in range(0, width, WINDOW):
                        slab = firsts[site] + at // WINDOW
                        _sum_rows(
                            fields, at, slope, start + at, couplings, slab * (size + 1) * WINDOW,
                            rows, chain * n_sites, n_sites,
                        )  # fmt: skip
                        _add_noise(
                            noisy, fields, at, base, start + at, beta, hashed(stream, slab), free,
                            mask * free.shape[1] + start + at,
                        )  # fmt: skip
                        rival = position_of_largest(noisy, at, min(WINDOW, width - at))
                        best = rival if at == 0 or noisy[rival] > noisy[best] else best
                    old, new = rows[chain, site], start + best
                    if is_bit[site]:  # Its other state has a field of 0, and noise of its own.
                        uniform = hashed(stream, -1 - site) * 2.0**-64 + 0.5
                        new = start if noisy[0] > -np.log(-np.log(uniform)) else size
                    excess[chain - first] += fields[best] * (new < size)
                    excess[chain - first] -= fields[old - start] if old < size else 0
                    rows[chain, site] = new
        finish(tasks)
        task = claim(tasks)


@helper
def _add_excess(excess: np.ndarray, rows: np.ndarray, slabs: Slabs, slope: np.ndarray) -> None:
    couplings, bounds, firsts, _ = slabs
    for site in range(rows.shape[1]):
        for chain in range(len(rows)):
            if rows[chain, site] < bounds[-1]:
                slab, lane = divmod(rows[chain, site] - bounds[site], WINDOW)
                total = np.float64(slope[rows[chain, site]])
                for other in range(site):
                    total += couplings[firsts[site] + slab, rows[chain, other], lane]
                excess[chain] += total


@lanewise()
def _ascend_lanes(
    couplings: Memory,
    moments_first: Memory,
    moments_second: Memory,
    at: Lanes,
    gradients: Memory,
    gradient_at: Lanes,
    own_sums: Memory,
    own_centres: Memory,
    own_at: Lanes,
    width: Lanes,
    other_sum: Lanes,
    other_centre: Lanes,
    shifts: Memory,
    coefficients: Memory,
) -> None:
    """Centre, penalise and apply the gradient of one row's couplings to up to 32 states."""
    rule, old = ascent.rule_in(coefficients), couplings.load(at, WINDOW)
    # Without contraction, this sum is the same from either side of the diagonal.
    halves = (
        own_sums.load(own_at, WINDOW) * other_centre,
        own_centres.load(own_at, WINDOW) * other_sum,
    )
    centring = old.wrap(old.builder.fadd(halves[0].value, halves[1].value))
    gradient = ascent.penalised(Lanes, rule, gradients.load(gradient_at, WINDOW) - centring, old)
    moments = moments_first.load(at, WINDOW), moments_second.load(at, WINDOW)
    change, first, second = ascent.step(Lanes, rule, gradient, *moments)
    change = ((width.like(1) << width) - 1).unpacked(WINDOW).select(change, 0)
    couplings.store(at, old + change)
    moments_first.store(at, first)
    moments_second.store(at, second)
    shifts.store(0, shifts.load(0, WINDOW) + change * other_centre)


@kernel
def _ascend(
    tasks: Tasks,
    rows: np.ndarray,
    row_weights: np.ndarray,
    slabs: Slabs,
    first: np.ndarray,
    second: np.ndarray,
    sums: np.ndarray,
    centres: np.ndarray,
    links: np.ndarray,
    rule: np.ndarray,
    shifts: np.ndarray,
) -> None:
    (couplings, bounds, firsts, _), size = slabs, slabs.bounds[-1]
    gradient, own_shifts = scratch((size + 1) * WINDOW), scratch(WINDOW)
    site = claim(tasks)
    while site >= 0:
        for slab in range(firsts[site], firsts[site + 1]):
            start = bounds[site] + (slab - firsts[site]) * WINDOW
            width = min(WINDOW, bounds[site + 1] - start)
            gradient[:], own_shifts[:] = 0, 0
            for n in range(len(rows)):
                lane = rows[n, site] - start
                for other in range(rows.shape[1] if 0 <= lane < width else 0):
                    gradient[np.uint64(rows[n, other] * WINDOW + lane)] += row_weights[n]
            for other in range(rows.shape[1]):
                for row in range(bounds[other], bounds[other + 1] if links[site, other] else 0):
                    at = (slab * (size + 1) + row) * WINDOW
                    _ascend_lanes(
                        couplings, first, second, at, gradient, row * WINDOW, sums, centres, start,
                        width, sums[row], centres[row], own_shifts, rule,
                    )  # fmt: skip
            for lane in range(width):
                shifts[start + lane] = own_shifts[lane]
        finish(tasks)
        site = claim(tasks)


@kernel
def unfill(slabs: Slabs, weights: np.ndarray) -> None:
    """Copy the slabs back, from one side of the diagonal."""
    couplings, bounds, firsts, _ = slabs
    for site in range(len(firsts) - 1):
        for column in range(bounds[site], bounds[site + 1]):
            slab, lane = divmod(column - bounds[site], WINDOW)
            for row in range(bounds[site]):
                weights[row, column] = weights[column, row] = couplings[
                    firsts[site] + slab, row, lane
                ]
