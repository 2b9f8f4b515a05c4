"""The fields of a block of packed states, as sums of weight rows."""

from typing import NamedTuple

import numpy as np
from numba import types

from partita.engine.cpu.compiler import helper
from partita.engine.cpu.lanes import I32, LANES, Lanes, Memory, lanewise
from partita.engine.cpu.primitives import add_rows, count_bits, prefetch_row

# A row's fields start from those of its previous state, of no unit on, or of every unit on.
_PREVIOUS, _NONE, _ALL = range(3)
_BLOCK = 128  # Rows that share a tile while it is in cache.
_MOST_AHEAD = 16
_BLOCK_CELLS = 1 << 21
_OFFSETS_IN_BYTE = np.array(
    [sorted(range(8), key=lambda bit: ~byte >> bit & 1) for byte in range(256)], np.int16
) * np.int16(LANES)


class Lists(NamedTuple):
    """Row n adds the weight rows listed from ``ends[2n]``, and takes away those that follow."""

    offsets: np.ndarray
    ends: np.ndarray
    origins: np.ndarray


def count_blocks(n_rows: int, width: int, n_threads: int) -> int:
    """How many even blocks to cut rows into, so that threads get equal shares."""
    block = max(1, min(_BLOCK, _BLOCK_CELLS // width))
    return min(n_rows, -(-n_rows // (block * n_threads)) * n_threads)


@helper
def make_lists(block: int, width: int) -> Lists:
    size = (block // 2 + 2) * width
    return Lists(
        np.empty(size, np.int32),
        np.empty(2 * block + 1, np.int32),
        np.empty(block, np.int32),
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
    n_rows, width = len(states), states.shape[1] * LANES
    needs_all = _list_changes(states, previous, afresh, lists)
    end = ends[2 * n_rows]
    # Where most of a tile will be read, the next one is fetched meanwhile.
    n_ahead = min(_MOST_AHEAD, width // n_rows) if afresh and end > width else 0
    for row in range(width if needs_all else 0):
        offsets[end + row] = row * LANES
    for tile in range(len(tiles)):
        tile_at, own, spare = tile * tiles.shape[1] * LANES, tile * LANES, n_rows * len(bias)
        if needs_all:
            add_rows(
                fields, spare, bias, own, tiles, tile_at, unit, offsets, end, None, end + width
            )
        for row in range(n_rows):
            at, first, last = row * len(bias) + own, ends[2 * row], ends[2 * row + 2]
            for ahead in range(row * n_ahead, (row + 1) * n_ahead if tile + 1 < len(tiles) else 0):
                prefetch_row(tiles, tile_at + (width + ahead) * LANES)
            if origins[row] == _NONE:
                add_rows(fields, at, bias, own, tiles, tile_at, unit, offsets, first, None, last)
            else:
                origin, middle = at if origins[row] == _PREVIOUS else spare, ends[2 * row + 1]
                add_rows(
                    fields, at, fields, origin, tiles, tile_at, unit, offsets, first, middle, last
                )


@helper
def _list_changes(states: np.ndarray, previous: np.ndarray, afresh: bool, lists: Lists) -> bool:
    """List each row's changes from its nearest origin, and say whether any starts from all on."""
    offsets, ends, origins = lists
    n_words, count, needs_all = states.shape[1], 0, False
    ends[0] = 0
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
        needs_all |= origin == _ALL
        # Skipping empty words pays only where the branch can be foreseen.
        skips = 2 * n_listed < n_words
        for away in range(2):
            for word in range(0 if origin == (_NONE if away else _ALL) else n_words):
                start = previous[row, word] if origin == _PREVIOUS else np.uint64(-(origin == _ALL))
                bits = start & ~states[row, word] if away else states[row, word] & ~start
                if bits | np.uint64(not skips):
                    count = _append(offsets, count, bits, word * LANES, _OFFSETS_IN_BYTE)
            ends[2 * row + away + 1] = count
    return needs_all


@lanewise(types.int64)
def _append(offsets: Memory, count: Lanes, bits: Lanes, first: Lanes, table: Memory) -> Lanes:
    """List the weight rows of a word's bits, a byte at a time and with no branch."""
    for shift in range(0, LANES, 8):
        byte = bits >> shift & 0xFF
        offsets.store(count, table.load(byte * 8, 8).to(I32) + (first + shift) * LANES)
        count += byte.count_bits()
    return count
