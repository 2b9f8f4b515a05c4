"""The optimiser's step for weights that are sums of curves, in three phases.

Each word gathers its gradient; each block steps its free parameters and rebuilds its weights; each
word copies those for the sweeps and steps its biases.
"""

from typing import NamedTuple

import numpy as np

from partita.arrays.cpu.compiler import helper
from partita.arrays.cpu.lanes import LANES, Accumulator, Lanes, Memory, lanewise, loop
from partita.backends.common import Basis
from partita.backends.numba import gradient
from partita.backends.numba.couplings import Couplings, copy_block
from partita.backends.numba.gradient import Columns, Learner, Statistics
from partita.backends.numba.layout import aligned


class Structure(NamedTuple):
    """A basis, with room for the gradients and for what each visible bias must give up."""

    basis: Basis
    gradient: np.ndarray
    bias_gradient: np.ndarray
    shifts: np.ndarray

    @classmethod
    def of(cls, basis: Basis, tiles: np.ndarray) -> "Structure":
        return cls(
            basis,
            *(
                aligned(shape, np.float32, np.empty)
                for shape in (tiles.shape, *[tiles.shape[1:2]] * 2)
            ),
        )


@helper
def gather_word(
    structure: Structure, statistics: Statistics, n_visible: int, word: int, columns: Columns
) -> None:
    mostly_on, out = gradient.list_rows(statistics, word, columns), structure.gradient
    for lane in range(min(LANES, n_visible - word * LANES)):
        structure.bias_gradient[word * LANES + lane] = columns.bias_gradient[lane]
    for tile in range(len(out)):
        for lane in range(min(LANES, n_visible - word * LANES)):
            at = (tile * out.shape[1] + word * LANES + lane) * LANES
            gradient.sum_rows(out, at, statistics, tile, lane, mostly_on, columns)


@helper
def ascend_blocks(
    structure: Structure,
    learner: Learner,
    statistics: Statistics,
    part: int,
    rule: np.ndarray,
    columns: Columns,
) -> None:
    """Step one of as many parts of the blocks as there are words."""
    (blocks, curves, inverses), gradients, bias_gradient, shifts = structure
    weights, centre, n_hidden = learner.weights, learner.visible_centre, len(learner.hidden_bias)
    first, second = learner.weight_moments[0], learner.weight_moments[1]
    own, free, n_parts = columns.gradient, columns.turned, statistics.states.shape[1]
    for lane in range(n_hidden):
        statistics.shifts[part * n_hidden + lane] = 0
    for block in range(part * len(blocks) // n_parts, (part + 1) * len(blocks) // n_parts):
        start, width, free_start, n_free, at = blocks[block]
        for row in range(start, start + width):
            shifts[row] = 0
        for curve in range(n_free):  # Each curve steps as a visible unit would.
            mean = total = np.float32(0)
            for row in range(width):
                mean += curves[at + curve * width + row] * centre[start + row]
                total += curves[at + curve * width + row] * bias_gradient[start + row]
            columns.shifts[curve], columns.bias_gradient[curve] = mean, total
        for tile in range(len(weights)):
            rows_at = (tile * weights.shape[1] + start) * LANES
            for curve in range(n_free):
                curve_at = at + curve * width
                moments_at = (tile * first.shape[1] + free_start + curve) * LANES
                _combine(own, 0, gradients, rows_at, curves, curve_at, 1, width)
                _combine(free, curve * LANES, weights, rows_at, inverses, curve_at, 1, width)
                shift = gradient.ascend_row(
                    free, curve * LANES, first, moments_at, second, moments_at, own,
                    columns.bias_gradient[curve], columns.shifts[curve],
                    statistics.hidden_gradient, learner.hidden_centre, tile * LANES,
                    statistics.shifts, part * n_hidden + tile * LANES, rule,
                )  # fmt: skip
                for row in range(width):
                    shifts[np.uint64(start + row)] += shift * curves[np.uint64(curve_at + row)]
            for row in range(width):
                _combine(weights, rows_at + row * LANES, free, 0, curves, at + row, width, n_free)


@helper
def finish_word(
    structure: Structure,
    learner: Learner,
    couplings: Couplings,
    word: int,
    rule: np.ndarray,
    columns: Columns,
) -> None:
    largest = np.float32(0)
    for tile in range(len(learner.weights)):
        largest = max(largest, copy_block(couplings, learner.weights, tile, word, columns.turned))
    couplings.largest[word] = largest
    at = word * LANES
    gradient.ascend_biases(learner, word, structure.bias_gradient[at:], structure.shifts[at:], rule)


@lanewise()
def _combine(
    out: Memory,
    out_at: Lanes,
    rows: Memory,
    rows_at: Lanes,
    factors: Memory,
    at: Lanes,
    stride: Lanes,
    count: Lanes,
) -> None:
    """The sum of ``count`` rows, each times its factor."""
    total = Accumulator(rows.load(rows_at).like(0))
    with loop(0, count) as row:
        total.lanes += rows.load(row * LANES + rows_at) * factors.scalar(row * stride + at)
    out.store(out_at, total.lanes)
