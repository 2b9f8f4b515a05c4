"""The type of each column of numbers that is not plainly bits."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from partita.arrays.functions import chunks
from partita.encoding.binning import bin_count, bins_for
from partita.encoding.column import FEW_VALUES, SMALLEST_VARIANCE, Column
from partita.encoding.labels import MAX_STATES, check_state_count
from partita.encoding.summary import Summary, summarise
from partita.encoding.tables import Table, as_floats, cells, known_numbers, whole_columns
from partita.encoding.unseen import stray_share

MIN_IMAGE_COLUMNS = 64
_FEWEST_PIXELS, _MOST_CATEGORIES = 16, 5


def range_error(low: float, high: float, where: str, scale: float | None) -> ValueError:
    """Return the error for values that binary units cannot take."""
    return ValueError(
        f"Binary units take values in [0, {scale or 1:g}], but {where} has values from {low:g} to "
        f"{high:g}. Fit with scale= to divide them (scale=255 for images), with binarize= to "
        "threshold them, or with visible='spin', 'categorical' or 'numeric'."
    )


def are_levels(n_distinct: int, n_rows: float) -> bool:
    return n_distinct <= min(FEW_VALUES, max(5, n_rows / 2))


def are_bits_or_pixels(X: Table, columns: np.ndarray) -> bool:
    """Whether numbers within [0, 1] are all 0 or 1, or else grey levels and not measurements."""
    dtypes = X.dtypes.iloc[columns] if isinstance(X, pd.DataFrame) else [X.dtype]
    if all(dtype.kind in "biu" for dtype in dtypes):
        return True
    if sparse.issparse(X) and len(columns) >= MIN_IMAGE_COLUMNS:
        return True
    if len(columns) >= _FEWEST_PIXELS:
        some = np.unique(np.linspace(0, X.shape[0] - 1, 2 + (1 << 15) // len(columns)).astype(int))
        block = as_floats(cells(X, some, columns))
        shuffled = np.random.default_rng(0).permuted(block, axis=1)
        near, apart = (np.nansum(np.diff(pixels) ** 2) for pixels in (block, shuffled))
        are_bytes = not (np.abs(255 * block - (255 * block).round()) > 1e-3).any()
        if near < 0.8 * apart or (are_bytes and len(columns) >= MIN_IMAGE_COLUMNS):
            return True
    blocks = (cells(X, rows, columns) for rows in chunks(*X.shape))
    blocks = (as_floats(block) if block.dtype == object else block for block in blocks)
    return not any(((block > 0) & (block < 1)).any() for block in blocks)


def number_columns(
    X: Table,
    chosen: np.ndarray,
    wanted: np.ndarray,
    dtypes: Sequence[str],
    titles: Sequence[Any],
    scale: float | None,
    counts: np.ndarray,
) -> dict[int, Column]:
    """Describe the columns at the ``chosen`` positions."""
    limits = np.where(wanted[chosen] == "categorical", MAX_STATES, FEW_VALUES) + 1
    summary = summarise(X, chosen, limits, counts)
    shared, columns, is_open = _shared_type(summary, wanted[chosen] == "auto"), {}, []
    for j, *fields in zip(chosen.tolist(), *(f.tolist() for f in summary), strict=True):
        one, kind = Summary(*fields), str(wanted[j])
        levels, is_fixed = [v for v in one.levels if not math.isnan(v)], kind in ("binary", "spin")
        if kind == "auto" and shared and (levels != [0, 1] or len(shared[1]) == 2):
            (kind, levels), is_fixed = shared, len(shared[1]) == 2
        elif kind == "auto":
            kind = _kind_alone(one, levels)
        if kind != "numeric":
            columns[j] = _described(kind, levels, one, dtypes[j], titles[j], scale)
        is_open.append(not is_fixed and kind != "gaussian")
    n_binned = len(chosen) - len(columns)
    for j, series in whole_columns(X, chosen[is_open]):
        values, repeats = known_numbers(series), counts[series.notna().to_numpy()]
        distinct, which = np.unique(values, return_inverse=True)
        totals = np.bincount(which, repeats)
        if j not in columns and wanted[j] == "auto" and _are_codes(distinct, totals):
            columns[j] = Column("categorical", dtypes[j], tuple(map(int, distinct)))
        if j in columns:
            columns[j] = columns[j]._replace(stray=stray_share(totals))
        else:
            bins = bins_for(distinct, totals, bin_count(totals.sum(), n_binned))
            columns[j] = Column("numeric", dtypes[j], bins=bins)
    return columns


def _kind_alone(one: Any, levels: list[float]) -> str:
    if levels == [-1, 1]:
        return "spin"
    if len(levels) == 2 or levels in ([0], [1]):
        return "binary"
    is_few = len(levels) <= (_MOST_CATEGORIES if one.integral else 1)
    return "categorical" if is_few else "numeric"


def _are_codes(distinct: np.ndarray, totals: np.ndarray) -> bool:
    """Whether a few whole numbers name things: then their counts jump about as no amount's do."""
    if not are_levels(len(totals), totals.sum()) or (distinct != np.floor(distinct)).any():
        return False
    steps = np.diff(np.sqrt(totals))  # Each has a noise of 0.7.
    n_turns = int(np.count_nonzero(np.diff(np.sign(steps[np.abs(steps) > 2]))))
    return n_turns > max(2, len(totals) / 5)


def _described(
    kind: str, levels: list[float], one: Any, dtype: str, title: Any, scale: float | None
) -> Column:
    if kind == "gaussian":
        # At this variance the density's peak, times the resolution, is a probability of 1.
        resolution = one.resolution if math.isfinite(one.resolution) else 1.0
        floor = resolution**2 / (2 * math.pi)
        variance = max(one.variance, floor)
        min_variance = max(floor / variance, SMALLEST_VARIANCE)
        return Column(kind, dtype, (), one.mean, variance**0.5, min_variance, one.integral)
    if kind == "spin":
        if not set(levels) <= {-1, 1}:
            raise ValueError(
                f"Spin units take -1 and 1, but column {title!r} has the values {levels[:5]}."
            )
        return Column(kind, dtype, (-1, 1))
    if kind == "binary" and set(levels) <= {0, 1}:
        return Column(kind, dtype)
    if kind == "binary" and len(levels) != 2:
        raise range_error(one.low, one.high, f"column {title!r}", scale)
    check_state_count(len(levels), title)
    return Column(kind, dtype, tuple(int(v) if v.is_integer() else v for v in levels))


def _shared_type(summary: Summary, auto: np.ndarray) -> tuple[str, list[float]] | None:
    """Return the one type, and its levels, of columns that clearly share a scale."""
    levels = summary.levels[auto]
    levels = np.unique(levels[~np.isnan(levels)]).tolist()
    if len(levels) == 2 and (
        levels == [-1, 1] or (levels != [0, 1] and auto.sum() >= MIN_IMAGE_COLUMNS)
    ):
        return "spin" if levels == [-1, 1] else "binary", levels
    # Letters or a few grey levels: many columns that span more of them than a rating does.
    if (
        auto.sum() >= MIN_IMAGE_COLUMNS
        and summary.integral[auto].all()
        and np.mean((summary.high - summary.low)[auto] > FEW_VALUES / 2) >= 0.25
        and len(levels) <= FEW_VALUES
    ):
        return "categorical", levels
    return None
