"""The inner loops of the kernels, each on 64 units at once. ``*_at`` is a flat position."""

import math
import operator
from collections.abc import Callable

from numba import types

from partita.engine.cpu import lanes
from partita.engine.cpu.lanes import (
    F32,
    F64,
    I16,
    I32,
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
_LOW_OFFSET = 1 << 15  # Keeps a word's low half from borrowing from its high half.


@lanewise()
def add_rows(
    out: Memory,
    out_at: Lanes,
    start: Memory,
    start_at: Lanes,
    tiles: Memory,
    tile_at: Lanes,
    unit: Lanes,
    offsets: Memory,
    first: Lanes,
    middle: Lanes | None,
    last: Lanes,
) -> None:
    """out = start + unit * the listed rows of a tile; those from ``middle`` on are taken away.

    Only a 16-bit tile has a ``unit``. Floats are added one by one, however a list is cut up.
    """
    rounded = tiles.element == I16
    runs = [(first, last, operator.add)]
    if middle is not None:
        runs = [(first, middle, operator.add), (middle, last, operator.sub)]
    # Two 16-bit numbers share each word, as ``store_rows`` leaves them. Summing the words, and
    # apart from them their high halves, gives both sums with no unpacking.
    shape = (_HALF, I32) if rounded else (LANES, None)
    zero = tiles.load(0, *shape).like(0)
    total, highs = Accumulator(zero if rounded else start.load(start_at)), Accumulator(zero)
    net_count = first.to(I32).like(0)
    for begin, end, combine in runs:
        with loop(begin, end) as entry:
            row = tiles.load(tile_at + offsets.scalar(entry), *shape)
            total.lanes = combine(total.lanes, row)
            if rounded:
                highs.lanes = combine(highs.lanes, row.signed_shift(16))
        net_count = combine(net_count, end.to(I32) - begin)
    sums = total.lanes
    if rounded:
        sums = (sums - (highs.lanes << 16) - net_count * _LOW_OFFSET).joined(highs.lanes).to(F32)
        sums = sums * unit + start.load(start_at)
    out.store(out_at, sums)


@lanewise(types.float32)
def store_rows(
    tiles: Memory,
    at: Lanes,
    source: Memory,
    source_at: Lanes,
    n_rows: Lanes,
    factor: Lanes,
    dither: Lanes,
) -> Lanes:
    """Store source * factor as rows of a tile, and return the source's largest size.

    In a 16-bit tile they are rounded, after adding ``dither``.
    """
    largest = Accumulator(source.load(source_at).like(0))
    with loop(0, n_rows * LANES, LANES) as offset:
        row = source.load(source_at + offset)
        largest.lanes = largest.lanes.at_least(row.call("fabs"))
        if tiles.element == I16:
            # Adding a huge number rounds, and leaves the integer in the low bits.
            low, high = (row * factor + dither + 1.5 * 2**23).viewed(I32).halves()
            tiles.store(at + offset, (low ^ _LOW_OFFSET) & 0xFFFF | high << 16)
        else:
            tiles.store(at + offset, row * factor)
    return largest.lanes.total(Lanes.at_least)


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


@lanewise()
def transpose_16(out: Memory, out_at: Lanes, source: Memory, source_at: Lanes) -> None:
    """Transpose a 16 x 16 block between two tiles. Shuffles stay within groups of 4 lanes."""
    low = [lane // 4 * 4 + lane % 4 // 2 + 16 * (lane % 2) for lane in range(16)]
    orders = (low, [lane + 2 for lane in low])
    for column in range(0, 16, 4):
        parts = [source.load(source_at + row * LANES + column, 4) for row in range(16)]
        rows = [
            parts[n].joined(parts[n + 4]).joined(parts[n + 8].joined(parts[n + 12]))
            for n in range(4)
        ]
        for _ in range(2):
            rows = [rows[n].shuffle(order, rows[n + 2]) for n in range(2) for order in orders]
        for row, value in enumerate(rows, column):
            out.store(out_at + row * LANES, value)


@lanewise()
def prefetch_row(tiles: Memory, at: Lanes) -> None:
    """Start to fetch a row of 16-bit weights, which another core may have written."""
    tiles.prefetch(at, to_write=False)
    tiles.prefetch(at + _HALF, to_write=False)


@lanewise()
def prefetch_row_to_write(tiles: Memory, at: Lanes) -> None:
    tiles.prefetch(at, to_write=True)
    tiles.prefetch(at + _HALF, to_write=True)


@lanewise(types.int64)
def lowest_bit(word: Lanes) -> Lanes:
    return word.lowest_bit()


@lanewise(types.int64)
def count_bits(word: Lanes) -> Lanes:
    return word.count_bits()


@lanewise(types.int64)
def hashed(key: Lanes, counter: Lanes) -> Lanes:
    """The ``counter``-th output of SplitMix64 from the state ``key``."""
    bits = key + (counter + 1) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)
