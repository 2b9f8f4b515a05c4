"""Choose a numeric column's bins from its values, with no edge that rests on one row."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, pairwise
from typing import Any

import numpy as np

from partita.encoding.bins import Bins, mean_place, positions

FEWEST_IN_BIN = 5
_MOST_STATISTICS, _FEWEST_BINS, _MOST_BINS = 4096, 8, 96
_STANDS_OUT, _VOID = 3.0, 12.0  # Times its neighbours: an exact value's count; an empty stretch.
_TILTS = np.arange(-200, 201) / 10


def bin_count(n_rows: float, n_columns: int) -> int:
    """More rows support finer bins; more columns must share the work."""
    most = np.clip(_MOST_STATISTICS / n_columns, _FEWEST_BINS, _MOST_BINS)
    return int(max(1, min(most, 5 * n_rows ** (1 / 3), n_rows / (2 * FEWEST_IN_BIN))))


def bins_for(distinct: np.ndarray, counts: np.ndarray, n_bins: int) -> Bins:
    """About ``n_bins`` bins for these sorted values, which occur ``counts`` times."""
    precision = float(np.finfo(distinct.dtype if distinct.dtype.kind == "f" else float).eps)
    distinct, which = np.unique(distinct.astype(float), return_inverse=True)
    counts, grid = np.bincount(which, counts), Bins((), (), (), (), (), *_grid(distinct, precision))
    # 0.1 + 0.2 is 0.3.
    _, first, which = np.unique(grid.places(distinct), return_index=True, return_inverse=True)
    distinct, counts = distinct[first], np.bincount(which, counts)
    is_exact, half = _exact_values(grid, distinct, counts, n_bins), 0.5 * bool(grid.step)
    rim = float(np.clip(FEWEST_IN_BIN / counts.sum(), 5e-4, 0.25))
    cuts = np.interp(np.arange(1, n_bins) / n_bins, positions(distinct, counts, rim), distinct)
    ends = [(place - half, place + half) for place in grid.places(distinct[is_exact])]
    for run in _runs(distinct, counts, is_exact):
        low, high = (_edge(grid, distinct, counts, is_exact, run, side) for side in (-1, 1))
        ends += pairwise([low, *_inner_edges(grid, distinct[run], counts[run], cuts), high])
    lows, highs = np.array(sorted(ends)).T.tolist()
    blank: Any = dict.fromkeys(("tilts", "spills", "shares"), (0.0,) * len(lows))
    return _shaped(replace(grid, lows=tuple(lows), highs=tuple(highs), **blank), distinct, counts)


def _grid(distinct: np.ndarray, precision: float) -> tuple[float, float]:
    """The step and origin of values such as cents, half stars or 255ths; 0 and 0 if none."""
    largest = max(-distinct[0], distinct[-1])
    for digits in range(10):
        scaled, slack = distinct * 10.0**digits, 2 * precision * largest * 10.0**digits
        if largest * 10.0**digits > 2**51 or (digits and slack > 0.02):
            break
        if np.abs(scaled - (whole := scaled.round())).max() <= slack * bool(digits):
            whole = whole.astype(np.int64)
            factor = max(1, int(np.gcd.reduce(np.diff(whole))))
            if (len(whole) - 1) * math.log(factor) < 6:  # So few share a factor by chance.
                factor = 1
            return factor / 10**digits, int(whole[0] % factor) / 10**digits
    if len(distinct) > FEWEST_IN_BIN and largest < 1e6 * (gap := np.diff(distinct).min()):
        step = 1 / round(1 / gap) if gap < 1 else gap
        if np.abs(distinct / step - (distinct / step).round()).max() < 1e-3:
            return float(step), 0.0
    return 0.0, 0.0


def _exact_values(grid: Bins, distinct: np.ndarray, counts: np.ndarray, n_bins: int) -> np.ndarray:
    """The values that fill a bin, or are far commoner than those around them."""
    places, running = grid.places(distinct), np.r_[0, np.cumsum(counts)]
    usual = np.ones(len(counts))
    if grid.step:
        near = (np.searchsorted(places, places + reach) for reach in (3.5, -3.5))
        usual = np.maximum(1, (np.subtract(*running[list(near)]) - counts) / 6)
    share = counts / counts.sum() * n_bins
    stands_out = (share > 0.15) & (counts > _STANDS_OUT * (usual + np.sqrt(usual)) - 2)
    is_exact = ((share >= 0.75) | stands_out) & (counts >= FEWEST_IN_BIN)
    is_exact[np.argsort(-counts * is_exact, kind="stable")[max(n_bins, 24) :]] = False
    return is_exact


def _runs(distinct: np.ndarray, counts: np.ndarray, is_exact: np.ndarray) -> Iterator[slice]:
    """Stretches of values between the exact ones and the voids, that are enough for a bin."""
    breaks, n = is_exact[:-1] | is_exact[1:], FEWEST_IN_BIN
    if len(distinct) > 2 * n + 2:
        spans = (distinct[n:] - distinct[:-n]) / n
        breaks[n:-n] |= np.diff(distinct)[n:-n] > _VOID * (spans[: -n - 1] + spans[n + 1 :])
    for start, stop in pairwise([0, *np.flatnonzero(breaks) + 1, len(distinct)]):
        if not is_exact[start] and (counts[start:stop].sum() >= n or not breaks.any()):
            yield slice(start, stop)


def _edge(
    grid: Bins,
    distinct: np.ndarray,
    counts: np.ndarray,
    is_exact: np.ndarray,
    run: slice,
    side: int,
) -> float:
    """A run's upper or lower end: a round number as far out as its last ten rows suggest."""
    values, depths = side * distinct[run][::-side], np.cumsum(counts[run][::-side])
    third, tenth = values[np.minimum(np.searchsorted(depths, [3, 10]), len(values) - 1)]
    scale = third - tenth or values[0] - values[-1] or abs(third) / 10 or 1.0
    far, half = third + 4 * scale, 0.5 * bool(grid.step)
    if half and depths[0] >= 3:
        end = values[0]
    else:
        end = _roundest(min(values[0], far), min(values[0], far) + scale)
    place = float(grid.places(np.array(side * end))) * side
    # On a grid the round number is left out, unless a row holds it: prices stay above 0.
    edge = (
        place + half
        if end <= values[0]
        else max(place - half, side * grid.places(side * values[0]) + half)
    )
    if 0 <= (beside := run.stop if side > 0 else run.start - 1) < len(distinct):
        own, other = side * grid.places(np.array([side * values[0], distinct[beside]]))
        if is_exact[beside]:
            edge = other - half if far >= side * distinct[beside] else min(edge, other - half)
        else:
            limit = own + (other - own) / 4
            edge = min(edge, math.floor(limit) + half if half else limit)
    return float(side * edge)


def _inner_edges(
    grid: Bins, values: np.ndarray, counts: np.ndarray, cuts: np.ndarray
) -> list[float]:
    """The cuts that fall in a run, moved to round numbers, less those that leave too few rows."""
    cuts = np.unique(cuts[(cuts > values[0]) & (cuts < values[-1])])
    gaps = np.diff(np.r_[values[0], cuts, values[-1]])
    reaches = 0.2 * np.minimum(gaps[:-1], gaps[1:])
    cuts = np.array(
        [_roundest(cut - reach, cut + reach) for cut, reach in zip(cuts, reaches, strict=True)]
    )
    cuts = grid.places(cuts) - 0.5 * bool(grid.step)
    below = np.r_[0, np.cumsum(counts)][np.searchsorted(grid.places(values), cuts)]
    edges, done, total = [], 0.0, counts.sum()
    for cut, rows in zip(cuts.tolist(), below, strict=True):
        if min(rows - done, total - rows) >= FEWEST_IN_BIN:
            edges.append(cut)
            done = rows
    return edges


def _roundest(low: float, high: float) -> float:
    if low <= 0 <= high or not low < high:
        return min(max(0.0, low), high)
    for power in count(math.ceil(math.log10(max(-low, high))), -1):
        for unit in (10.0**power, 10.0**power / 2):
            if (
                number := float(f"{math.ceil(low / unit) * unit:.15g}")
            ) <= high or unit < 1e-14 * abs(high):
                return min(max(number, low), high)
    raise AssertionError


def _shaped(bins: Bins, distinct: np.ndarray, counts: np.ndarray) -> Bins:
    """With each bin's share, its spill, and the part of its tilt that is not noise."""
    which, places = bins.codes(distinct).astype(int), bins.places(distinct)
    lows, highs = np.array(bins.lows)[which], np.array(bins.highs)[which]
    inside = counts * ((lows <= places) & (places <= highs))
    offsets = (places - lows) / np.where(highs > lows, highs - lows, 1) - 0.5
    sizes, n_inside, sums = (
        np.bincount(which, terms, len(bins))
        for terms in (counts, inside, inside * offsets.clip(-1, 1))
    )
    leans = sums / np.maximum(n_inside, 1) * ~bins.is_exact
    leans *= np.maximum(0, 1 - 2 / (12 * n_inside * leans**2 + 1e-9))
    tilts = np.interp(0.5 + leans.clip(-0.4, 0.4), mean_place(_TILTS), _TILTS)
    spills, shares = (sizes - n_inside + 0.2) / (sizes + 1), np.maximum(sizes, 1) / sizes.sum()
    return replace(
        bins,
        tilts=_rounded(tilts.round(1)),
        spills=_rounded(spills.clip(0, 0.9)),
        shares=_rounded(shares),
    )


def _rounded(numbers: np.ndarray) -> tuple[float, ...]:
    return tuple(float(f"{number:.2g}") + 0.0 for number in numbers)
