"""The rules that choose a type for each column."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from partita.encoding.column import KINDS, SMALLEST_VARIANCE, Column, Label, label_key, plain_label
from partita.encoding.summary import Summary, column_ranges, summarise
from partita.encoding.tables import Table, is_numeric

FEW_VALUES = 24  # Enough for an integer-coded protein alphabet.
MAX_STATES = 10_000
MIN_IDENTIFIER_ROWS = 10
MIN_IMAGE_COLUMNS = 64
_IDENTIFIER_NAME = re.compile(r"(?i:(.*[ _.-])?id|index|unnamed: 0)|.*[a-z](Id|ID)")
_AMOUNT = re.compile(r"[-+(]?[$€£]? ?[-+]?\d[\d.,]*(e[-+]?\d+)? ?[%$€£]?[-)]?")
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal"}
_IGNORED = Column("ignore")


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
        "threshold them, or with visible='spin', 'categorical' or 'gaussian'."
    )


def infer_columns(
    X: Table,
    names: Sequence[Label] | None,
    visible: Any,
    scale: float | None,
    binarize: float | None,
    counts: np.ndarray,
) -> list[Column]:
    """Describe every column of ``X``; docs/data.md lists the rules."""
    n_features = X.shape[1]
    wanted = _requested_kinds(visible, names, n_features)
    titles = range(n_features) if names is None else names
    columns = [_IGNORED] * n_features
    numeric = wanted != "ignore"
    dtypes = [] if isinstance(X, pd.DataFrame) else [str(X.dtype)] * n_features
    if not is_numeric(X):
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(np.asarray(X), dtype=object)
        dtypes = dtypes or [_dtype_name(dtype) for dtype in frame.dtypes]
        for j in np.flatnonzero(numeric).tolist():
            series = frame.iloc[:, j]
            if wanted[j] == "auto" and _is_key_or_date(series):
                numeric[j] = False
            elif not _holds_numbers(series, wanted[j]):
                numeric[j] = False
                columns[j] = _labelled_column(series, wanted[j], dtypes[j], titles[j])
            elif isinstance(series.dtype, pd.CategoricalDtype):
                dtypes[j] = "float64"

    if numeric.any():
        positions = np.flatnonzero(numeric)
        rules = _NumericRules(X, positions, wanted[numeric], titles, dtypes, scale, binarize)
        beside_text = any(
            column.labels and column.dtype != "bool" and kind == "auto"
            for column, kind in zip(columns, wanted.tolist(), strict=True)
        )
        strict = isinstance(visible, str) and visible == "binary"
        for j, column in zip(
            positions.tolist(), rules.apply(beside_text, strict, counts), strict=True
        ):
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


def _is_key_or_date(series: pd.Series) -> bool:
    return series.dtype.kind in "mM" or (
        len(series) >= MIN_IDENTIFIER_ROWS
        and series.dtype.kind in "iu"
        and _IDENTIFIER_NAME.fullmatch(str(series.name)) is not None
        and series.is_unique
    )


def _holds_numbers(series: pd.Series, kind: str) -> bool:
    if isinstance(series.dtype, pd.CategoricalDtype):
        return kind == "gaussian" and series.cat.categories.dtype.kind in "iuf"
    return pd.api.types.infer_dtype(series, skipna=True) in _NUMBERS


def _all_missing_error(title: Any) -> ValueError:
    return ValueError(
        f"Column {title!r} has only missing values (NaN). Drop it, or set its type to 'ignore'."
    )


def _too_many_states_error(title: Any) -> ValueError:
    return ValueError(
        f"Column {title!r} has more than {MAX_STATES:,} categories. Set its type to 'ignore' or, "
        "if it is a measurement, to 'gaussian'."
    )


def _labelled_column(series: pd.Series, kind: str, dtype: str, title: Any) -> Column:
    known = series.dropna()
    if known.empty:
        raise _all_missing_error(title)
    labels: list[Label]
    if isinstance(series.dtype, pd.CategoricalDtype):
        labels = [plain_label(value) for value in series.cat.categories]
    elif pd.api.types.infer_dtype(known) == "boolean":
        labels = [False, True]
    else:
        try:
            distinct = known.unique()
        except TypeError:  # plain_label names the type that cannot be hashed.
            distinct = known
        labels = list({label_key(value): plain_label(value) for value in distinct}.values())
        labels.sort(key=lambda label: (isinstance(label, str), label))
        all_unique = len(labels) == len(known) >= MIN_IDENTIFIER_ROWS
        if kind == "auto" and (all_unique or len(labels) > max(FEW_VALUES, len(known) / 2)):
            _refuse_spoilt_numbers(labels, title)
            return _IGNORED
    if kind == "auto":
        kind = "binary" if len(labels) == 2 else "categorical"
    if kind == "spin" and labels == [-1, 1]:
        return Column(kind, dtype, (-1, 1))
    if kind in ("spin", "gaussian") or (kind == "binary" and len(labels) != 2):
        raise ValueError(
            f"Column {title!r} cannot be {kind}: it has {len(labels)} label(s), such as "
            f"{labels[-3:]}. Set its type to 'categorical'."
        )
    if len(labels) > MAX_STATES:
        raise _too_many_states_error(title)
    return Column(kind, dtype, tuple(labels))


def _refuse_spoilt_numbers(labels: list[Label], title: Any) -> None:
    """Keep measurements with a stray word or a unit from being dropped as identifiers."""
    words = [label for label in labels if not _AMOUNT.fullmatch(str(label))]
    if len(words) <= len(labels) / 10 and not all(str(label).isdecimal() for label in labels):
        raise ValueError(
            f"Column {title!r} holds numbers and text, such as {(words or labels)[0]!r}. Convert "
            "it to numbers with NaN for gaps, or set its type to 'categorical' or 'ignore'."
        )


class _NumericRules:
    """Chooses the types of the numeric columns, which depend on each other."""

    def __init__(
        self,
        X: Table,
        positions: np.ndarray,
        wanted: np.ndarray,
        titles: Sequence[Any],
        dtypes: list[str],
        scale: float | None,
        binarize: float | None,
    ) -> None:
        self.X, self.positions, self.wanted = X, positions, wanted
        self.titles = [titles[j] for j in positions.tolist()]
        self.dtypes = [dtypes[j] for j in positions.tolist()]
        self.scale, self.binarize = scale, binarize
        if sparse.issparse(X) and not np.isnan(X.data).any():
            self.low, self.high = (
                extreme(axis=0).toarray().ravel()[positions].astype(float)
                for extreme in (X.min, X.max)
            )
        else:
            self.low, self.high = column_ranges(X, positions)
        for i in np.flatnonzero(np.isnan(self.low)):
            raise _all_missing_error(self.titles[i])
        for i in np.flatnonzero(np.isinf(self.low) | np.isinf(self.high)):
            raise ValueError(f"Input X contains infinity in column {self.titles[i]!r}.")

    def apply(self, beside_text: bool, strict: bool, counts: np.ndarray) -> list[Column]:
        """With ``strict``, two values outside [0, 1] are not taken for a binary's labels."""
        auto = self.wanted == "auto"
        transformed = self.scale is not None or self.binarize is not None
        in_range = (self.low >= 0) & (self.high <= (self.scale or 1)) | (self.binarize is not None)
        plain = (self.wanted == "binary") & (in_range | strict | transformed)
        if transformed or (in_range[auto].all() and not beside_text):
            plain |= auto
        if (plain & ~in_range).any():
            raise range_error(self.low[plain].min(), self.high[plain].max(), "X", self.scale)

        off, on = self._off_and_on(plain)
        binary = {dtype: Column("binary", dtype, (), off, on - off) for dtype in set(self.dtypes)}
        columns = [binary[dtype] for dtype in self.dtypes]
        if len(rest := np.flatnonzero(~plain)):
            limits = np.where(self.wanted[rest] == "categorical", MAX_STATES, FEW_VALUES) + 1
            summary = summarise(self.X, self.positions[rest], limits, counts)
            shared_kind, shared_levels = _shared_type(summary, auto[rest])
            for i, *fields in zip(rest.tolist(), *(f.tolist() for f in summary), strict=True):
                one = Summary(*fields)
                kind, levels = str(self.wanted[i]), [v for v in one.levels if not math.isnan(v)]
                if kind == "auto" and shared_kind:
                    kind, levels = shared_kind, shared_levels
                elif kind == "auto":
                    kind = self._kind_alone(one, levels)
                columns[i] = self._column(i, kind, levels, one)
        return columns

    def _off_and_on(self, plain: np.ndarray) -> tuple[float, float]:
        """Return the values that stand for 0 and 1; they must encode to 0 and 1 again."""
        scale = float(self.scale or 1)
        if self.binarize is None or 0 <= self.binarize < 1 or not plain.any():
            return 0.0, scale
        threshold, high = self.binarize * scale, float(self.high[plain].max())
        off = min(float(self.low[plain].min()), math.floor(threshold))
        return float(off), high if high > threshold else math.floor(threshold) + 1.0

    def _kind_alone(self, one: Any, levels: list[float]) -> str:
        n_rows = self.X.shape[0]
        if levels == [-1, 1]:
            return "spin"
        if len(levels) == 2 or levels in ([0], [1]):
            return "binary"
        if not one.integral:
            return "gaussian"
        counts_rows = one.n_known == n_rows == one.high - one.low + 1 and math.isclose(
            one.variance, (n_rows**2 - 1) / 12
        )
        if counts_rows and n_rows >= MIN_IDENTIFIER_ROWS and self.X.shape[1] > 1:
            return "ignore"
        repeats = len(levels) <= max(5, one.n_known / 2)
        return "categorical" if len(levels) <= FEW_VALUES and repeats else "gaussian"

    def _column(self, i: int, kind: str, levels: list[float], one: Any) -> Column:
        dtype, title = self.dtypes[i], self.titles[i]
        if kind == "ignore":
            return _IGNORED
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
            raise range_error(one.low, one.high, f"column {title!r}", self.scale)
        if len(levels) > MAX_STATES:
            raise _too_many_states_error(title)
        return Column(kind, dtype, tuple(int(v) if v.is_integer() else v for v in levels))


def _shared_type(summary: Summary, auto: np.ndarray) -> tuple[str | None, list[float]]:
    """Return the one type, and its levels, of columns that clearly share a scale."""
    levels = summary.levels[auto]
    levels = np.unique(levels[~np.isnan(levels)]).tolist()
    if len(levels) == 2 and (levels == [-1, 1] or auto.sum() >= MIN_IMAGE_COLUMNS):
        return "spin" if levels == [-1, 1] else "binary", levels
    # Pixels: wide, whole numbers, and many columns that span more levels than a rating does.
    if (
        auto.sum() >= MIN_IMAGE_COLUMNS
        and summary.integral[auto].all()
        and np.mean((summary.high - summary.low)[auto] > FEW_VALUES / 2) >= 0.25
    ):
        return "categorical" if len(levels) <= FEW_VALUES else "gaussian", levels
    return None, []
