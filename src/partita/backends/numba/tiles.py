"""Store and sum the rows of a tile, of floats or of 16-bit integers. ``*_at`` is a flat position.

Two integers share each 32-bit word. Summing the words, and apart from them their high halves,
gives both sums with no unpacking. Where a tile has a ``spare`` bit, two rows first add as words.
"""

import operator
from collections.abc import Callable
from typing import Any

from numba import types

from partita.arrays.cpu.lanes import (
    F32,
    I16,
    I32,
    LANES,
    Accumulator,
    Lanes,
    Memory,
    lanewise,
    loop,
)

LARGEST_INTEGER = 32764  # Even, and with room for rounding up.
SPARE_BIT, ALL_BITS = 1, 0  # Values of ``spare``, which a tile of floats ignores.
_HALF = LANES // 2

Combine = Callable[[Any, Any], Any]


@lanewise()
def add_rows(
    out: Memory,
    out_at: Lanes,
    start: Memory,
    start_at: Lanes,
    tiles: Memory,
    tile_at: Lanes,
    unit: Lanes,
    spare: Lanes,
    offsets: Memory,
    first: Lanes,
    middle: Lanes | None,
    last: Lanes,
) -> None:
    """out = start + unit * the listed rows of a tile; those from ``middle`` on are taken away.

    Only a 16-bit tile has a ``unit``. Floats are added one by one, however a list is cut up.
    """
    runs: list[tuple[Lanes, Lanes, Combine]] = [(first, last, operator.add)]
    if middle is not None:
        runs = [(first, middle, operator.add), (middle, last, operator.sub)]
    if tiles.element == I16:
        sums = _integer_sums(lambda at: tiles.load(tile_at + at, _HALF, I32), offsets, runs, spare)
        out.store(out_at, sums.to(F32) * unit + start.load(start_at))
        return
    total = Accumulator(start.load(start_at))
    for begin, end, combine in runs:
        with loop(begin, end) as entry:
            total.lanes = combine(total.lanes, tiles.load(tile_at + offsets.scalar(entry)))
    out.store(out_at, total.lanes)


def _integer_sums(
    row_at: Callable[[Lanes], Lanes],
    offsets: Memory,
    runs: list[tuple[Lanes, Lanes, Combine]],
    spare: Lanes,
) -> Lanes:
    net_count = runs[0][0].to(I32).like(0)
    total, highs = (Accumulator(net_count.spread(_HALF)) for _ in range(2))

    def gather(words: Lanes, combine: Combine) -> None:
        total.lanes = combine(total.lanes, words)
        highs.lanes = combine(highs.lanes, words.signed_shift(16))

    for begin, end, combine in runs:
        count = end.to(I32) - begin
        net_count = combine(net_count, count)
        odd = (count & spare) * -1  # As a mask, since a branch on it could not be foreseen.
        gather(row_at(offsets.scalar(begin) & odd) & odd, combine)
        paired = count * spare + begin
        with loop(begin - odd, paired, 2) as entry:
            gather(row_at(offsets.scalar(entry)) + row_at(offsets.scalar(entry + 1)), combine)
        with loop(paired, end) as entry:
            gather(row_at(offsets.scalar(entry)), combine)
    return (total.lanes - (highs.lanes << 16) - net_count * _low_offset(spare)).joined(highs.lanes)


@lanewise(types.float32)
def store_rows(
    tiles: Memory,
    at: Lanes,
    source: Memory,
    source_at: Lanes,
    n_rows: Lanes,
    factor: Lanes,
    spare: Lanes,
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
            tiles.store(at + offset, (low + _low_offset(spare)) & 0xFFFF | high << 16)
        else:
            tiles.store(at + offset, row * factor)
    return largest.lanes.total(Lanes.at_least)


def _low_offset(spare: Lanes) -> Lanes:
    """Keeps a word's low half from borrowing from its high half."""
    return spare.to(I32).like(1 << 15) >> spare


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
