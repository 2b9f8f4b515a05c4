"""The rules that choose a type for each column."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from partita.arrays.functions import chunks
from partita.encoding import identifiers
from partita.encoding.binning import bin_count, bins_for
from partita.encoding.column import (
    FEW_VALUES,
    IGNORED,
    INEXACT,
    KINDS,
    SMALLEST_VARIANCE,
    Column,
    Label,
)
from partita.encoding.labels import (
    MAX_STATES,
    all_missing_error,
    check_state_count,
    labelled_column,
)
from partita.encoding.summary import Summary, column_ranges, summarise
from partita.encoding.tables import Table, as_floats, cells, is_numeric
from partita.encoding.unseen import stray_share

MIN_IMAGE_COLUMNS = 64
_FEWEST_PIXELS, _MOST_CATEGORIES = 16, 5
_CELLS_PER_PASS = 1 << 24
_MEASURED = ("numeric", "gaussian")
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal"}


def position_of(column: Any, names: Sequence[Label] | None, n_features: int) -> int:
    """Return the position of a column given by name or by index."""
    if names is not None and column in names:
        return names.index(column)
    if isinstance(column, int | np.integer) and -n_features <= column < n_features:
        return int(column) % n_features
    known = f" The columns are {list(names[:20])}." if names else ""
    raise ValueError(f"There is no column {column!r} among the {n_features} columns.{known}")


def range_error(low: float, high: float, where: str, scale: float | None) -> ValueError:
    """Return the error for values that binary units cannot take."""
    return ValueError(
        f"Binary units take values in [0, {scale or 1:g}], but {where} has values from {low:g} to "
        f"{high:g}. Fit with scale= to divide them (scale=255 for images), with binarize= to "
        "threshold them, or with visible='spin', 'categorical' or 'numeric'."
    )


def infer_columns(
    X: Table,
    names: Sequence[Label] | None,
    visible: Any,
    scale: float | None,
    binarize: float | None,
    counts: np.ndarray,
    name_unused: bool,
) -> list[Column]:
    """Describe every column of ``X``; docs/data.md lists the rules."""
    n_features = X.shape[1]
    wanted = _requested_kinds(visible, names, n_features)
    titles = range(n_features) if names is None else names
    columns = [IGNORED] * n_features
    numeric = wanted != "ignore"
    dtypes = [] if isinstance(X, pd.DataFrame) else [str(X.dtype)] * n_features

    def take_as_labels(j: int, series: pd.Series) -> None:
        numeric[j] = False
        columns[j] = labelled_column(series, wanted[j], dtypes[j], titles[j], counts, name_unused)

    if not is_numeric(X):
        X = X if isinstance(X, pd.DataFrame) else pd.DataFrame(np.asarray(X), dtype=object)
        dtypes = dtypes or [_dtype_name(dtype) for dtype in X.dtypes]
        for j in np.flatnonzero(numeric).tolist():
            series = X.iloc[:, j]
            if wanted[j] == "auto" and series.dtype.kind in "mM":
                numeric[j] = False
            elif not _holds_numbers(series, wanted[j]):
                take_as_labels(j, series)
            elif isinstance(series.dtype, pd.CategoricalDtype):
                dtypes[j] = "float64"

    low, high = _checked_ranges(X, numeric, titles)
    numeric[_numeric_identifiers(X, numeric & (wanted == "auto"), titles, low, high)] = False
    inexact = numeric & ~np.isin(wanted, _MEASURED) & (np.fmax(-low, high) >= INEXACT)
    for j, series in _whole_columns(X, inexact & (binarize is None)):
        are_levels = _are_levels(series.nunique(), counts[series.notna()].sum())
        if (are_levels or wanted[j] != "auto") and pd.api.types.infer_dtype(series) == "integer":
            take_as_labels(j, series)

    auto, bits = numeric & (wanted == "auto"), numeric & (wanted == "binary")
    transformed = scale is not None or binarize is not None
    in_range = (low >= 0) & (high <= (scale or 1)) | (binarize is not None)
    # With "binary" for the whole table, two values outside [0, 1] are not taken for labels.
    plain = bits & (in_range | isinstance(visible, str) | transformed)
    n_modelled = sum(column.kind != "ignore" for column in columns) + numeric.sum()
    n_flags = sum(column.labels == (False, True) for column in columns)
    are_alone = (auto | bits).sum() + n_flags == n_modelled or (wanted != "auto")[~numeric].all() and (wanted != "auto").any()
    if transformed or (in_range[auto].all() and are_alone and _are_bits_or_pixels(X, auto)):
        plain |= auto
    if (plain & ~in_range).any():
        raise range_error(low[plain].min(), high[plain].max(), "X", scale)
    off, on = _off_and_on(low[plain], high[plain], scale or 1.0, binarize)
    binary = {dtype: Column("binary", dtype, (), off, on - off) for dtype in set(dtypes)}
    for j in np.flatnonzero(plain).tolist():
        columns[j] = binary[dtypes[j]]

    if len(rest := np.flatnonzero(numeric & ~plain)):
        limits = np.where(wanted[rest] == "categorical", MAX_STATES, FEW_VALUES) + 1
        summary = summarise(X, rest, limits, counts)
        shared, kinds = _shared_type(summary, auto[rest]), wanted.astype(object)
        for j, *fields in zip(rest.tolist(), *(f.tolist() for f in summary), strict=True):
            one = Summary(*fields)
            levels = [v for v in one.levels if not math.isnan(v)]
            is_shared = auto[j] and shared and (levels != [0, 1] or len(shared[1]) == 2)
            if auto[j]:
                kinds[j], levels = shared if is_shared else (_kind_alone(one, levels), levels)
            if kinds[j] != "numeric":
                columns[j] = _numeric_column(kinds[j], levels, one, dtypes[j], titles[j], scale)
            # Only values that were never declared, and are not all that the table holds, may grow.
            numeric[j] = wanted[j] in ("auto", "categorical", "numeric") and not (is_shared and len(levels) == 2)
        n_binned = np.count_nonzero(kinds[rest] == "numeric")
        for j, series in _whole_columns(X, numeric & ~plain):
            known = series.notna().to_numpy()
            values, repeats = _known_numbers(series), counts[known]
            totals = np.bincount(np.unique(values, return_inverse=True)[1], repeats)
            if kinds[j] == "numeric" and auto[j] and _are_codes(values, totals):
                levels = tuple(map(int, np.unique(values)))
                columns[j] = Column("categorical", dtypes[j], levels, stray=stray_share(totals))
            elif kinds[j] == "numeric":
                bins = bins_for(values, repeats, bin_count(totals.sum(), n_binned))
                columns[j] = Column("numeric", dtypes[j], bins=bins)
            elif kinds[j] != "gaussian":
                columns[j] = columns[j]._replace(stray=stray_share(totals))
    if all(column.kind == "ignore" for column in columns):
        raise ValueError(
            "No column is left to model: each is ignored or looks like an identifier. "
            "Set the columns' types with visible=."
        )
    return columns


def _requested_kinds(visible: Any, names: Sequence[Label] | None, n_features: int) -> np.ndarray:
    if isinstance(visible, Mapping):
        kinds = ["auto"] * n_features
        for column, kind in visible.items():
            kinds[position_of(column, names, n_features)] = kind
    elif isinstance(visible, str) or not np.iterable(visible):
        kinds = [visible] * n_features
    elif len(kinds := list(visible)) != n_features:
        raise ValueError(f"visible lists {len(kinds)} types, but X has {n_features} columns.")
    for kind in kinds:
        if kind != "auto" and kind not in KINDS:
            raise ValueError(f"visible must be 'auto' or among {KINDS}, not {kind!r}.")
    return np.array(kinds)


def _dtype_name(dtype: Any) -> str:
    return "ordered category" if getattr(dtype, "ordered", False) else str(dtype)


def _holds_numbers(series: pd.Series, kind: str) -> bool:
    if isinstance(series.dtype, pd.CategoricalDtype):
        return kind in _MEASURED and series.cat.categories.dtype.kind in "iuf"
    return pd.api.types.infer_dtype(series, skipna=True) in _NUMBERS


def _checked_ranges(X: Table, numeric: np.ndarray, titles: Sequence[Any]) -> np.ndarray:
    """Return the least and the greatest value of each numeric column; 0 for the others."""
    ranges = np.zeros((2, len(numeric)))
    if sparse.issparse(X) and not np.isnan(X.data).any():
        ranges[:, numeric] = [end(axis=0).toarray().ravel()[numeric] for end in (X.min, X.max)]
    elif numeric.any():
        ranges[:, numeric] = column_ranges(X, np.flatnonzero(numeric))
    for j in np.flatnonzero(np.isnan(ranges[0])).tolist():
        raise all_missing_error(titles[j])
    for j in np.flatnonzero(np.isinf(ranges).any(axis=0)).tolist():
        raise ValueError(f"Input X contains infinity in column {titles[j]!r}.")
    return ranges


def _numeric_identifiers(
    X: Table, auto: np.ndarray, titles: Sequence[Any], low: np.ndarray, high: np.ndarray
) -> list[int]:
    """Read only the columns whose range or name makes them suspect."""
    n_rows, n_features = X.shape
    whole = auto & (low == np.floor(low)) & (high == np.floor(high))
    may_count_rows = (max(n_rows / 2, 10) <= high - low + 1) & (high - low < 1.5 * n_rows)
    suspect = whole & (may_count_rows | (np.fmax(-low, high) >= identifiers.SMALLEST_CODE))
    if suspect.sum() >= MIN_IMAGE_COLUMNS:  # So many share a scale, as pixels do.
        suspect[1:] = False
    for j in np.flatnonzero(whole & (high - low > 1)).tolist():
        suspect[j] |= identifiers.is_named_like_one(titles[j])
    return [
        j
        for j, series in _whole_columns(X, suspect)
        if identifiers.numbers_identify(titles[j], _known_numbers(series), n_rows, n_features == 1)
    ]


def _whole_columns(X: Table, chosen: np.ndarray) -> Iterator[tuple[int, pd.Series]]:
    """Yield the chosen columns with their positions, each in its own dtype."""
    positions = np.flatnonzero(chosen)
    if isinstance(X, pd.DataFrame):
        yield from ((j, X.iloc[:, j]) for j in positions.tolist())
        return
    for part in chunks(len(positions), X.shape[0], _CELLS_PER_PASS):
        source, some = (X[:, positions[part]], None) if sparse.issparse(X) else (X, positions[part])
        block = np.vstack([cells(source, rows, some) for rows in chunks(*source.shape)])
        block = block.astype(block.dtype.newbyteorder("="), copy=False)
        yield from zip(positions[part].tolist(), map(pd.Series, block.T), strict=True)


def _known_numbers(series: pd.Series) -> np.ndarray:
    known = series.dropna().infer_objects().to_numpy()
    return known.astype(float) if known.dtype == object else known


def _are_levels(n_distinct: int, n_rows: float) -> bool:
    return n_distinct <= min(FEW_VALUES, max(5, n_rows / 2))


def _off_and_on(
    low: np.ndarray, high: np.ndarray, scale: float, binarize: float | None
) -> tuple[float, float]:
    """Return the values that stand for 0 and 1; they must encode to 0 and 1 again."""
    if binarize is None or 0 <= binarize < 1 or not len(low):
        return 0.0, scale
    threshold, top = binarize * scale, float(high.max())
    off = min(float(low.min()), math.floor(threshold))
    return float(off), top if top > threshold else math.floor(threshold) + 1.0


def _kind_alone(one: Any, levels: list[float]) -> str:
    if levels == [-1, 1]:
        return "spin"
    if len(levels) == 2 or levels in ([0], [1]):
        return "binary"
    is_few = len(levels) <= (_MOST_CATEGORIES if one.integral else 1)
    return "categorical" if is_few else "numeric"


def _are_codes(values: np.ndarray, totals: np.ndarray) -> bool:
    """Whether a few whole numbers name things: then their counts jump about as no amount's do."""
    if not _are_levels(len(totals), totals.sum()) or (values != np.floor(values)).any():
        return False
    steps = np.diff(np.sqrt(totals))  # Each has a noise of 0.7.
    return np.count_nonzero(np.diff(np.sign(steps[np.abs(steps) > 2]))) > max(2, len(totals) / 5)


def _are_bits_or_pixels(X: Table, chosen: np.ndarray) -> bool:
    """Whether numbers within [0, 1] are all 0 or 1, or else grey levels and not measurements."""
    columns, n_rows = np.flatnonzero(chosen), X.shape[0]
    if sparse.issparse(X):
        if len(columns) >= MIN_IMAGE_COLUMNS:
            return True
    elif X.dtypes.map(lambda dtype: dtype.kind in "biu").all() if isinstance(X, pd.DataFrame) else X.dtype.kind in "biu":
        return True
    blocks = (as_floats(cells(X, rows, columns)) for rows in chunks(*X.shape))
    if not any(((block > 0) & (block < 1)).any() for block in blocks):
        return True
    if len(columns) < _FEWEST_PIXELS:
        return False
    some = np.unique(np.linspace(0, n_rows - 1, 2 + (1 << 18) // len(columns)).astype(int))
    block = as_floats(cells(X, some, columns))
    if len(columns) >= MIN_IMAGE_COLUMNS and not (abs(block * 255 - (block * 255).round()) > 1e-3).any():
        return True
    shuffled = np.random.default_rng(0).permuted(block, axis=1)
    near, apart = (np.nansum(np.diff(pixels) ** 2) for pixels in (block, shuffled))
    return bool(near < 0.8 * apart)


def _numeric_column(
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
    if len(levels) == 2 and (levels == [-1, 1] or (levels != [0, 1] and auto.sum() >= MIN_IMAGE_COLUMNS)):
        return "spin" if levels == [-1, 1] else "binary", levels
    # Pixels: wide, whole numbers, and many columns that span more levels than a rating does.
    if (
        auto.sum() >= MIN_IMAGE_COLUMNS
        and summary.integral[auto].all()
        and np.mean((summary.high - summary.low)[auto] > FEW_VALUES / 2) >= 0.25
        and len(levels) <= FEW_VALUES
    ):
        return "categorical", levels
    return None
