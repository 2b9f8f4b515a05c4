"""The rules that choose a type for each column."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from partita.encoding import identifiers
from partita.encoding.column import IGNORED, INEXACT, KINDS, Column, Label
from partita.encoding.labels import all_missing_error, labelled_column
from partita.encoding.numbers import (
    MIN_IMAGE_COLUMNS,
    are_bits_or_pixels,
    are_levels,
    number_columns,
    range_error,
)
from partita.encoding.summary import column_ranges
from partita.encoding.tables import Table, is_numeric, known_numbers, whole_columns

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
    for j, series in whole_columns(X, np.flatnonzero(inexact & (binarize is None))):
        are_few = are_levels(series.nunique(), counts[series.notna()].sum())
        if (are_few or wanted[j] != "auto") and pd.api.types.infer_dtype(series) == "integer":
            take_as_labels(j, series)

    auto, bits = numeric & (wanted == "auto"), numeric & (wanted == "binary")
    transformed = scale is not None or binarize is not None
    in_range = (low >= 0) & (high <= (scale or 1)) | (binarize is not None)
    # With "binary" for the whole table, two values outside [0, 1] are not taken for labels.
    plain = bits & (in_range | isinstance(visible, str) | transformed)
    beside_text = any(
        column.labels and column.dtype != "bool" and kind == "auto"
        for column, kind in zip(columns, wanted.tolist(), strict=True)
    )
    may_be_bits = in_range[auto].all() and not beside_text
    if transformed or (may_be_bits and are_bits_or_pixels(X, np.flatnonzero(auto))):
        plain |= auto
    if (plain & ~in_range).any():
        raise range_error(low[plain].min(), high[plain].max(), "X", scale)
    off, on = _off_and_on(low[plain], high[plain], scale or 1.0, binarize)
    binary = {dtype: Column("binary", dtype, (), off, on - off) for dtype in set(dtypes)}
    for j in np.flatnonzero(plain).tolist():
        columns[j] = binary[dtypes[j]]

    if len(rest := np.flatnonzero(numeric & ~plain)):
        for j, column in number_columns(X, rest, wanted, dtypes, titles, scale, counts).items():
            columns[j] = column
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
        for j, series in whole_columns(X, np.flatnonzero(suspect))
        if identifiers.numbers_identify(titles[j], known_numbers(series), n_rows, n_features == 1)
    ]


def _off_and_on(
    low: np.ndarray, high: np.ndarray, scale: float, binarize: float | None
) -> tuple[float, float]:
    """Return the values that stand for 0 and 1; they must encode to 0 and 1 again."""
    if binarize is None or 0 <= binarize < 1 or not len(low):
        return 0.0, scale
    threshold, top = binarize * scale, float(high.max())
    off = min(float(low.min()), math.floor(threshold))
    return float(off), top if top > threshold else math.floor(threshold) + 1.0
