"""The fields of a block of packed states, as sums of weight rows."""

from typing import NamedTuple

import numpy as np
from numba import types

from partita.arrays.cpu.compiler import allocating, helper
from partita.arrays.cpu.lanes import I32, LANES, Lanes, Memory, lanewise
from partita.arrays.cpu.primitives import count_bits
from partita.backends.numba.tiles import SPARE_BIT, add_rows, prefetch_row

# A row's fields start from those of its previous state, of no unit on, or of every unit on.
_PREVIOUS, _NONE, _ALL = range(3)
_BLOCK = 128  # Rows that share a tile while it is in cache.
_BLOCK_CELLS = 1 << 21
_MOST_AHEAD = 16
_SPAN = 16  # Words whose weight rows stay in the second cache.
_NEAREST_CACHE = 32768
_OFFSETS_IN_BYTE = np.array(
    [sorted(range(8), key=lambda bit: ~byte >> bit & 1) for byte in range(256)], np.int16
) * np.int16(LANES)


class Lists(NamedTuple):
    """For each span of words and each row in turn, the weight rows to add and to take away."""

    offsets: np.ndarray
    ends: np.ndarray
    origins: np.ndarray


def count_blocks(n_rows: int, width: int, n_threads: int) -> int:
    """How many even blocks to cut rows into, so that threads get equal shares."""
    block = max(1, min(_BLOCK, _BLOCK_CELLS // width))
    return min(n_rows, -(-n_rows // (block * n_threads)) * n_threads)


@allocating
def make_lists(block: int, width: int) -> Lists:
    return Lists(
        np.empty((block // 2 + 2) * width, np.int32),
        np.empty(2 * (block + 1) * (width // LANES) + 1, np.int32),
        np.empty(block + 1, np.int32),
    )


@helper
def update_fields(
    fields: np.ndarray,
    states: np.ndarray,
    previous: np.ndarray,
    afresh: bool,
    tiles: np.ndarray,
    unit: float,
    bias: np.ndarray,
    lists: Lists,
) -> None:
    """Turn the fields of ``previous`` into bias + states @ weights, row after row.

    ``fields`` has room for one row more.
    """
    offsets, ends, origins = lists
    (n_rows, n_words), span = states.shape, _SPAN
    n_listed, needs_all = _choose_origins(states, previous, afresh, origins)
    if afresh and tiles.itemsize > 2 and n_listed > 16 * n_rows * n_words:
        span = _NEAREST_CACHE // (LANES * LANES * tiles.itemsize)
    # The extra row has every unit on.
    n_sums, extra = n_rows + needs_all, n_rows * len(bias)
    _list_changes(states, previous, span, n_sums, n_listed < n_rows * n_words // 2, lists)
    # Where most weight rows will be read, the next span is fetched meanwhile.
    n_ahead = 0
    if afresh and tiles.itemsize == 2 and n_listed > n_words * LANES:
        n_ahead = min(_MOST_AHEAD, min(span, n_words) * LANES // n_rows)
    for tile in range(len(tiles)):
        tile_at, own, end = tile * tiles.shape[1] * LANES, tile * LANES, 0
        for word in range(0, n_words, span):
            ahead = tile_at + min(word + span, n_words) * LANES * LANES
            for row in range(n_sums):
                for _ in range(n_ahead):
                    prefetch_row(tiles, ahead)
                    ahead += LANES
                at = row * len(bias) + own
                first, middle, last = ends[end], ends[end + 1], ends[end + 2]
                end += 2
                if word == 0 and origins[row] != _PREVIOUS:
                    add_rows(
                        fields, at, bias, own, tiles, tile_at, unit, SPARE_BIT, offsets, first,
                        middle, last,
                    )  # fmt: skip
                else:
                    add_rows(
                        fields, at, fields, at, tiles, tile_at, unit, SPARE_BIT, offsets, first,
                        middle, last,
                    )  # fmt: skip
        for row in range(n_rows if needs_all else 0):
            if origins[row] == _ALL:
                _add_difference(fields, row * len(bias) + own, extra + own, bias, own)


@helper
def _choose_origins(
    states: np.ndarray, previous: np.ndarray, afresh: bool, origins: np.ndarray
) -> tuple[int, bool]:
    """Give each row its nearest origin; count the changes, and say if any starts from all on."""
    n_words, total, needs_all = states.shape[1], 0, False
    for row in range(len(states)):
        n_on = n_changed = 0
        for word in range(n_words):
            n_on += count_bits(states[row, word])
            n_changed += count_bits(states[row, word] ^ previous[row, word])
        n_off = n_words * LANES - n_on
        origin, n_listed = (_NONE, n_on) if n_on <= n_off else (_ALL, n_off)
        if not afresh and n_changed < n_listed:
            origin, n_listed = _PREVIOUS, n_changed
        origins[row] = origin
        total += n_listed
        needs_all |= origin == _ALL
    origins[len(states)] = _NONE
    return total, needs_all


@helper
def _list_changes(
    states: np.ndarray, previous: np.ndarray, span: int, n_sums: int, skips: bool, lists: Lists
) -> None:
    """``skips`` passes over empty words, which pays only where the branch can be foreseen."""
    offsets, ends, origins = lists
    (n_rows, n_words), count, end, every = states.shape, 0, 0, ~np.uint64(0)
    ends[0] = 0
    for first in range(0, n_words, span):
        for row in range(n_sums):
            origin = origins[row]
            for away in range(2):
                is_empty = origin == (_NONE if away else _ALL)
                for word in range(first, first if is_empty else min(first + span, n_words)):
                    new = states[row, word] if row < n_rows else every
                    old = previous[row, word] if origin == _PREVIOUS else every * np.uint64(away)
                    bits = old & ~new if away else new & ~old
                    if bits | np.uint64(not skips):
                        count = _append(offsets, count, bits, word * LANES, _OFFSETS_IN_BYTE)
                end += 1
                ends[end] = count


@lanewise()
def _add_difference(
    fields: Memory, at: Lanes, other_at: Lanes, bias: Memory, bias_at: Lanes
) -> None:
    fields.store(at, fields.load(at) + (fields.load(other_at) - bias.load(bias_at)))


@lanewise(types.int64)
def _append(offsets: Memory, count: Lanes, bits: Lanes, first: Lanes, table: Memory) -> Lanes:
    """List the weight rows of a word's bits, a byte at a time and with no branch."""
    for shift in range(0, LANES, 8):
        byte = bits >> shift & 0xFF
        offsets.store(count, table.load(byte * 8, 8).to(I32) + (first + shift) * LANES)
        count += byte.count_bits()
    return count
