"""The inner loops of the kernels, each on 64 units at once. ``*_at`` is a flat position."""

import math
from collections.abc import Callable

from numba import types

from partita.arrays.cpu import lanes
from partita.arrays.cpu.lanes import (
    F64,
    LANES,
    Accumulator,
    Lanes,
    Memory,
    lanewise,
    loop,
)

WINDOW = 32
_HALF = LANES // 2
_PIECE = 16  # A narrow layer need not pay for a whole word.
_MOST_FACTORS = 64  # Of at most 2 each, so that their product fits in a float.


@lanewise(types.float64)
def sum_where(values: Memory, words: Memory, first: Lanes, count: Lanes) -> Lanes:
    """The sum of the values whose bits are on in ``count`` words from ``first``."""
    total = Accumulator(values.load(0).to(F64).like(0))
    with loop(0, count) as word:
        on = words.scalar(first + word).unpacked()
        total.lanes += on.select(values.load(word * LANES), 0).to(F64)
    return total.lanes.total()


@lanewise(types.uint64)
def draw_bits(
    fields: Memory, at: Lanes, base: Memory, base_at: Lanes, beta: Lanes, key: Lanes
) -> Lanes:
    """A word whose bits are on with probability sigmoid(base + beta * field)."""
    field = fields.load(at) * beta + base.load(base_at)
    odds = lanes.exp_of_minus_abs(field)
    # Drawing the rarer outcome keeps both tails accurate to 2**-32.
    rarer = lanes.uniform(key) * (odds + 1) < odds
    return rarer.packed() ^ (field > 0).packed()


@lanewise()
def add_gumbel_noise(
    out: Memory,
    fields: Memory,
    at: Lanes,
    base: Memory,
    base_at: Lanes,
    beta: Lanes,
    key: Lanes,
    free: Lanes,
) -> None:
    """Fields plus noise, such that a site's largest is a draw from its free states' softmax."""
    exponential = (-lanes.log(lanes.uniform(key))).at_least(2.0**-25)
    noisy = fields.load(at) * beta + base.load(base_at) - lanes.log(exponential)
    out.store(base_at, free.unpacked().select(noisy, -math.inf))


@lanewise()
def rule_out(noisy: Memory, at: Lanes) -> None:
    noisy.store(at, noisy.load(at).like(-math.inf))


@lanewise(types.int64)
def position_of_largest(values: Memory, at: Lanes, count: Lanes) -> Lanes:
    """Among the ``count`` values from ``at``, which are at most ``WINDOW``; with no branch."""
    inside = ((count.like(1) << count) - 1).unpacked(WINDOW)
    window = inside.select(values.load(at, WINDOW), -math.inf)
    return at + ((window < window.total(Lanes.at_least)).packed() ^ -1).lowest_bit()


@lanewise(types.float64)
def softplus_change(
    fields: Memory, at: Lanes, base: Memory, width: Lanes, before: Lanes, after: Lanes
) -> Lanes:
    """How the sum of softplus(base + beta * field) changes between two betas."""

    def total(beta: Lanes) -> Lanes:
        return _softplus_sum(
            lambda unit: fields.load(at + unit, _HALF) * beta + base.load(unit, _HALF), width, _HALF
        )

    return total(after) - total(before)


@lanewise(types.float64)
def softplus_sum(fields: Memory, at: Lanes, count: Lanes) -> Lanes:
    """Over ``count`` fields, and the padding that follows them in their piece."""
    return _softplus_sum(lambda unit: fields.load(at + unit, _PIECE), count, _PIECE)


def _softplus_sum(piece_at: Callable[[Lanes], Lanes], count: Lanes, piece: int) -> Lanes:
    """softplus(x) = max(x, 0) + log(1 + exp(-|x|)); only a product of those takes a logarithm."""
    zero = piece_at(count.like(0)).like(0)
    total, span = Accumulator(zero.to(F64)), _MOST_FACTORS * piece
    with loop(0, count, span) as start:
        product = Accumulator(zero + 1)
        with loop(start, (start + span).at_most(count), piece) as unit:
            x = piece_at(unit)
            total.lanes += x.at_least(0).to(F64)
            product.lanes *= lanes.exp_of_minus_abs(x) + 1
        total.lanes += lanes.log(product.lanes).to(F64)
    return total.lanes.total()


@lanewise()
def move_down(values: Memory, to: Lanes, source: Lanes, count: Lanes) -> None:
    """Copy ``count`` values to an earlier place, and spill no further than the source's words."""
    with loop(0, count, _PIECE) as offset:
        values.store(to + offset, values.load(source + offset, _PIECE))


@lanewise()
def apply_sigmoid(fields: Memory, at: Lanes) -> None:
    fields.store(at, lanes.sigmoid(fields.load(at)))


@lanewise(types.int64)
def lowest_bit(word: Lanes) -> Lanes:
    return word.lowest_bit()


@lanewise(types.int64)
def count_bits(word: Lanes) -> Lanes:
    return word.count_bits()


def split_mix(key: Lanes, counter: Lanes) -> Lanes:
    """The ``counter``-th output of SplitMix64 from the state ``key``."""
    bits = key + (counter + 1) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


hashed = lanewise(types.int64)(split_mix)
