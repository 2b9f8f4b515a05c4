"""The gradient from packed states and tiled hidden means, fused with centring and the optimiser."""

from typing import NamedTuple

import numpy as np
from numba import types

from partita.arrays import ascent
from partita.arrays.cpu.compiler import allocating, helper, inlined
from partita.arrays.cpu.lanes import LANES, Accumulator, Lanes, Memory, lanewise, loop
from partita.arrays.cpu.primitives import lowest_bit
from partita.backends.numba.couplings import Couplings, copy_block
from partita.backends.numba.layout import scratch
from partita.backends.numba.tiles import ALL_BITS, add_rows, prefetch_row_to_write

_MOMENTUM, _GAIN = map(ascent.Rule._fields.index, ("momentum", "gain"))


class Learner(NamedTuple):
    """The parameters and the optimiser's memory. Biases and the hidden centre are padded."""

    weights: np.ndarray
    visible_bias: np.ndarray
    hidden_bias: np.ndarray
    weight_moments: np.ndarray
    bias_moments: np.ndarray
    visible_centre: np.ndarray
    hidden_centre: np.ndarray
    centre_rate: float
    prior: np.ndarray


class Statistics(NamedTuple):
    """One update's rows: the data, which weigh positive, and then the chains.

    ``means`` are tiles of the hidden means times those weights, in steps of ``unit[0]``.
    ``shifts`` is what each word's change of the weights has added to the centred hidden biases.
    """

    states: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    unit: np.ndarray
    hidden_gradient: np.ndarray
    shifts: np.ndarray


class Columns(NamedTuple):
    """One thread's memory for the 64 visible units of a word."""

    offsets: np.ndarray
    ends: np.ndarray
    gradient: np.ndarray
    bias_gradient: np.ndarray
    shifts: np.ndarray
    turned: np.ndarray


@allocating
def make_columns(n_rows: int) -> Columns:
    # The extra room keeps the units' lists out of each other's cache sets.
    offsets, ends = np.empty(LANES * (n_rows + 16), np.int32), np.empty(LANES, np.int32)
    gradient = scratch(2 * LANES)  # The second half stays zero, for sums to start from.
    for lane in range(LANES):
        gradient[LANES + lane] = 0
    return Columns(offsets, ends, gradient, scratch(LANES), scratch(LANES), scratch(LANES * LANES))


@helper
def sum_hidden(learner: Learner, statistics: Statistics, n_data: int, columns: Columns) -> None:
    """Set the hidden biases' gradient, and move the hidden centre towards the data's mean."""
    _, weights, means, units, total, _ = statistics
    offsets, zeros, centre, unit = (
        columns.offsets,
        columns.gradient,
        learner.hidden_centre,
        units[0],
    )
    n_rows, mass = len(weights), 0.0
    for row in range(n_rows):
        offsets[row] = row * LANES
        mass += weights[row] * (row < n_data)
    for at in range(0, len(total), LANES):
        tile_at = at * n_rows
        add_rows(total, at, zeros, LANES, means, tile_at, unit, ALL_BITS, offsets, 0, None, n_data)
        for lane in range(at, at + LANES * (mass > 0)):
            centre[lane] += learner.centre_rate * (total[lane] / mass - centre[lane])
        add_rows(
            total, at, total, at, means, tile_at, unit, ALL_BITS, offsets, n_data, None, n_rows
        )


@helper
def list_rows(statistics: Statistics, word: int, columns: Columns) -> int:
    """List the rows where each unit of a word is on, and sum their weights.

    A unit that is mostly on lists the rows where it is off instead; those units are returned.
    """
    states, offsets, ends = statistics.states, columns.offsets, columns.ends
    n_rows, n_words = states.shape
    mostly_on = _tally(columns.bias_gradient, states, word, n_words, statistics.weights, n_rows)
    for lane in range(LANES):
        ends[lane] = lane * (len(offsets) // LANES)
    for row in range(n_rows):
        bits = states[row, word] ^ mostly_on
        while bits:
            own = np.uint64(lowest_bit(bits))
            offsets[np.uint64(ends[own])] = row * LANES
            ends[own] += 1
            bits &= bits - np.uint64(1)
    return mostly_on


@inlined
def sum_rows(
    out: np.ndarray,
    at: int,
    statistics: Statistics,
    tile: int,
    lane: int,
    mostly_on: int,
    columns: Columns,
) -> None:
    """The plain gradient of one listed unit's weights in a tile."""
    means, means_at, unit = (
        statistics.means,
        tile * len(statistics.weights) * LANES,
        statistics.unit[0],
    )
    offsets, stop = columns.offsets, columns.ends[lane]
    start = lane * (len(offsets) // LANES)
    if mostly_on >> np.uint64(lane) & np.uint64(1):
        add_rows(
            out, at, statistics.hidden_gradient, tile * LANES, means, means_at, unit, ALL_BITS,
            offsets, start, start, stop,
        )  # fmt: skip
    else:
        add_rows(
            out, at, columns.gradient, LANES, means, means_at, unit, ALL_BITS, offsets, start,
            None, stop,
        )  # fmt: skip


@helper
def ascend_word(
    learner: Learner,
    couplings: Couplings,
    statistics: Statistics,
    word: int,
    rule: np.ndarray,
    columns: Columns,
) -> None:
    """Step the weights and the biases of 64 visible units."""
    hidden_gradient, hidden_shifts = statistics.hidden_gradient, statistics.shifts
    _, _, gradient, bias_gradient, shifts, turned = columns
    weights, visible_centre, hidden_centre = (
        learner.weights, learner.visible_centre, learner.hidden_centre,
    )  # fmt: skip
    first, second = learner.weight_moments[0], learner.weight_moments[1]
    mostly_on = list_rows(statistics, word, columns)
    for lane in range(LANES):
        shifts[lane] = 0
    # A moment that the rule never reads back need not leave the cache.
    keeps_first, keeps_second = rule[_MOMENTUM] != 0, rule[_GAIN] != 0
    (up, down, _, _), idle, largest = couplings, word * LANES * LANES, np.float32(0)
    for tile in range(len(weights)):
        own_at = tile * LANES
        block_at, shifts_at = own_at * weights.shape[1], word * len(hidden_centre) + own_at
        for lane in range(LANES):
            hidden_shifts[np.uint64(shifts_at + lane)] = 0
        for lane in range(min(LANES, len(visible_centre) - word * LANES)):
            at = block_at + (word * LANES + lane) * LANES
            sum_rows(gradient, 0, statistics, tile, lane, mostly_on, columns)
            prefetch_row_to_write(up, at)
            prefetch_row_to_write(down, (word * down.shape[1] + own_at + lane) * LANES)
            shifts[lane] += ascend_row(
                weights, at, first, at if keeps_first else idle, second,
                at if keeps_second else idle, gradient, bias_gradient[lane],
                visible_centre[word * LANES + lane], hidden_gradient, hidden_centre, own_at,
                hidden_shifts, shifts_at, rule,
            )  # fmt: skip
        largest = max(largest, copy_block(couplings, weights, tile, word, turned))
    couplings.largest[word] = largest
    ascend_biases(learner, word, bias_gradient, shifts, rule)


@helper
def ascend_biases(
    learner: Learner, word: int, gradient: np.ndarray, shifts: np.ndarray, rule: np.ndarray
) -> None:
    """Step a word's visible biases, which also give up their ``shifts``."""
    biases, prior, moments = learner.visible_bias, learner.prior, learner.bias_moments
    for lane in range(min(LANES, len(prior) - word * LANES)):
        at = word * LANES + lane
        change = _step_bias(gradient[lane] + prior[at], moments, at, moments.shape[1], rule)
        biases[at] += change - shifts[lane]


@helper
def ascend_hidden_biases(learner: Learner, statistics: Statistics, rule: np.ndarray) -> None:
    biases, moments, n_visible = learner.hidden_bias, learner.bias_moments, len(learner.prior)
    gradient, shifts, width = statistics.hidden_gradient, statistics.shifts, len(biases)
    for at in range(width, len(shifts), width):
        for lane in range(width):
            shifts[np.uint64(lane)] += shifts[np.uint64(at + lane)]
    for lane in range(moments.shape[1] - n_visible):
        change = _step_bias(gradient[lane], moments, n_visible + lane, moments.shape[1], rule)
        biases[lane] += change - shifts[lane]


@lanewise(types.uint64)
def _tally(
    out: Memory, states: Memory, word: Lanes, n_words: Lanes, weights: Memory, n_rows: Lanes
) -> Lanes:
    """Sum the weights of the rows where each unit of a word is on; return the mostly-on units."""
    zero = out.load(0).like(0)
    total, lead = Accumulator(zero), Accumulator(zero)
    with loop(0, n_rows) as row:
        on = states.scalar(row * n_words + word).unpacked()
        total.lanes = on.select(total.lanes + weights.scalar(row), total.lanes)
        lead.lanes = on.select(lead.lanes + 2, lead.lanes)
    out.store(0, total.lanes)
    return (lead.lanes > n_rows).packed()


@lanewise(types.float32)
def _step_bias(
    gradient: Lanes, moments: Memory, at: Lanes, stride: Lanes, coefficients: Memory
) -> Lanes:
    old = moments.scalar(at), moments.scalar(at + stride)
    change, first, second = ascent.step(Lanes, ascent.rule_in(coefficients), gradient, *old)
    moments.store(at, first)
    moments.store(at + stride, second)
    return change


@lanewise(types.float32)
def ascend_row(
    weights: Memory,
    at: Lanes,
    first: Memory,
    first_at: Lanes,
    second: Memory,
    second_at: Lanes,
    gradients: Memory,
    visible_gradient: Lanes,
    visible_centre: Lanes,
    hidden_gradient: Memory,
    hidden_centre: Memory,
    hidden_at: Lanes,
    shifts: Memory,
    shifts_at: Lanes,
    coefficients: Memory,
) -> Lanes:
    """Centre, penalise and apply the gradient of 64 weights of one visible unit.

    Adds visible_centre * change to ``shifts`` and returns change . hidden_centre: what the
    biases must give up for the centred ones to stay.
    """
    rule, old = ascent.rule_in(coefficients), weights.load(at)
    centre = hidden_centre.load(hidden_at)
    gradient = (
        gradients.load(0)
        - hidden_gradient.load(hidden_at) * visible_centre
        - centre * visible_gradient
    )
    gradient = ascent.penalised(Lanes, rule, gradient, old)
    moments = first.load(first_at), second.load(second_at)
    change, new_first, new_second = ascent.step(Lanes, rule, gradient, *moments)
    weights.store(at, old + change)
    first.store(first_at, new_first)
    second.store(second_at, new_second)
    shifts.store(shifts_at, shifts.load(shifts_at) + change * visible_centre)
    return (change * centre).total()
