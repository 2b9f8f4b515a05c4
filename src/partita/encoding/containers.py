"""Match a table's columns to the training data's, and give values back in the user's form."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from partita.arrays.functions import chunks
from partita.arrays.memory import require_memory
from partita.encoding.column import CATEGORY_DTYPES, INEXACT, Column, Label, label_key, plain_label
from partita.encoding.sequences import are_sequences, as_strings, numbers_in
from partita.encoding.spelling import spellings_of, word_key
from partita.encoding.tables import Table, cells

CONTAINERS = ("array", "frame", "strings", "csr_array", "csr_matrix")


def container_of(X: Any) -> str:
    """Return the name of the container in which results for ``X`` come back."""
    if sparse.issparse(X):
        return "csr_matrix" if isinstance(X, sparse.spmatrix) else "csr_array"
    if are_sequences(X):
        return "strings"
    return "frame" if isinstance(X, pd.DataFrame) else "array"


def names_of(X: Table) -> tuple[Label, ...] | None:
    """Return a frame's column names; None for an array."""
    if not isinstance(X, pd.DataFrame):
        return None
    if X.columns.has_duplicates:
        repeated = X.columns[X.columns.duplicated()].unique().tolist()
        raise ValueError(f"Column names must be unique, but these repeat: {repeated}.")
    return tuple(map(plain_label, X.columns))


def locate_columns(
    X: Table, names: Sequence[Label] | None, n_features: int, modelled: np.ndarray, owner: str
) -> np.ndarray:
    """Return where the modelled columns are in ``X``, which may lack the ignored ones."""
    given = names_of(X)
    if given is not None and names is not None:
        needed = [names[j] for j in modelled.tolist()]
        position = {name: j for j, name in enumerate(given)}
        unseen, absent = set(given) - set(names), set(needed) - set(given)
        if not unseen and not absent:
            return np.array([position[name] for name in needed])
        # A frame made from a bare array has no names, and each alignment has its own numbers.
        are_aligned = numbers_in(given) and numbers_in(names) and len(given) == len(names)
        if not are_aligned and all(list(each) != list(range(len(each))) for each in (given, names)):
            raise ValueError(
                "The feature names should match those that were passed during fit.\n"
                + _name_list("Feature names unseen at fit time", unseen)
                + _name_list("Feature names seen at fit time, yet now missing", absent)
            )
    if X.shape[1] == n_features:
        return modelled
    if X.shape[1] == len(modelled):
        return np.arange(len(modelled))
    raise ValueError(
        f"X has {X.shape[1]} features, but {owner} is expecting {n_features} features as input."
    )


def _name_list(title: str, names: set[Label]) -> str:
    shown = sorted(map(str, names))[:5] + ["..."] * (len(names) > 5)
    return f"{title}:\n" + "".join(f"- {name}\n" for name in shown) if names else ""


def pack(
    values: np.ndarray,
    container: str,
    columns: Sequence[Column],
    names: Sequence[Label] | None,
    *,
    cast: bool,
) -> Any:
    """Put values in a container; with ``cast``, in the training data's dtypes too."""
    if container == "strings":
        return as_strings(values)
    if container == "frame":
        if not cast:
            return pd.DataFrame(values, columns=names).infer_objects()
        series = {j: _column_series(values[:, j], column) for j, column in enumerate(columns)}
        return pd.DataFrame(series).set_axis(list(names or ()), axis=1)
    if not cast:
        return values
    values = _cast(values, np.dtype(columns[0].dtype))
    return values if container == "array" else getattr(sparse, container)(values)


def _cast(values: np.ndarray, dtype: Any) -> np.ndarray:
    """Cast to a NumPy type, or to the one behind a nullable type of pandas."""
    dtype = np.dtype(getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)))
    if dtype.kind not in "iu" or values.dtype == np.uint8:
        return values.astype(dtype)
    # A Gaussian's tail must not wrap around, and a large label must keep its last digits.
    limits, rounded = np.iinfo(dtype), values.astype(np.float64).round()
    large = np.abs(rounded) >= INEXACT
    whole = np.where(large, 0, rounded).clip(limits.min, limits.max).astype(dtype)
    whole[large] = [min(max(int(value), limits.min), limits.max) for value in values[large]]
    return whole


def _column_series(values: np.ndarray, column: Column) -> pd.Series:
    if column.dtype in CATEGORY_DTYPES:
        dtype = pd.CategoricalDtype(list(column.labels), ordered=column.dtype != "category")
        codes = pd.Index(column.labels, dtype=object).get_indexer(values.astype(object))
        return pd.Series(pd.Categorical.from_codes(codes, dtype=dtype))
    return _series(values, pd.api.types.pandas_dtype(column.dtype))


def _series(values: np.ndarray, dtype: Any) -> pd.Series:
    if dtype.kind in "iu":
        values = _cast(values, dtype)
    elif (
        dtype.kind in "OU" and not pd.api.types.is_object_dtype(dtype) and values.dtype.kind == "f"
    ):
        values = np.array(list(map(label_key, values)))  # The label 1 is "1", not "1.0".
    return pd.Series(values, dtype=values.dtype).astype(dtype)


def find_gaps(X: Table, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each missing cell's row, in order, and its column's place among ``positions``."""
    if sparse.issparse(X):
        entries = X.tocoo()
        gaps = np.isnan(entries.data) & np.isin(entries.col, positions)
        return entries.row[gaps], np.searchsorted(positions, entries.col[gaps])
    if isinstance(X, pd.DataFrame):
        return np.nonzero(X.iloc[:, positions].isna().to_numpy())  # type: ignore[return-value]
    parts = [
        np.argwhere(pd.isna(cells(X, rows, positions))) + np.array([rows.start, 0])
        for rows in chunks(*X.shape)
    ]
    rows, places = np.concatenate(parts).T
    return rows, places


def fill_gaps(X: Table, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> Any:
    """Return a copy of ``X`` with these values in these missing cells, given in row order."""
    if isinstance(X, pd.DataFrame):
        filled = X.copy()
        for column, members in pd.Series(columns).groupby(columns).indices.items():
            filled.isetitem(column, _fill_series(X.iloc[:, column], values[members]))
        return filled
    if sparse.issparse(X):
        filled = X.copy()
        if len(rows):
            filled[rows, columns] = values
        filled.eliminate_zeros()
        return filled
    require_memory(X.shape, X.dtype.itemsize, "The imputed rows")
    filled = np.array(X)
    if filled.dtype != object and not _fit_floats(values, beside_numbers=True):
        filled = filled.astype(object)
    filled[rows, columns] = values
    return filled


def _fill_series(series: pd.Series, values: np.ndarray) -> pd.Series:
    """Fill the gaps in the column's own dtype, or as objects if it cannot hold the values."""
    gaps, filled, dtype = series.isna().to_numpy(), series.copy(), series.dtype
    fillers: Any = values.tolist()
    if isinstance(dtype, pd.CategoricalDtype):
        exact, loose = {label_key(c): c for c in dtype.categories}, spellings_of(dtype.categories)
        spelt = {
            v: exact.get(label_key(v), loose.get(word_key(v), v)) for v in dict.fromkeys(fillers)
        }
        filled = filled.cat.add_categories([v for v in spelt.values() if v not in dtype.categories])
        fillers = [spelt[value] for value in fillers]
    elif dtype.kind == "f" and not _fit_floats(values, beside_numbers=not gaps.all()):
        filled = filled.astype(object)  # Such as labels for a column read as all-NaN floats.
    elif not pd.api.types.is_object_dtype(dtype):
        try:
            fillers = _series(values, dtype).array
        except (TypeError, ValueError):
            filled = filled.astype(object)
    filled.iloc[gaps] = fillers
    return filled


def _fit_floats(values: np.ndarray, beside_numbers: bool) -> bool:
    """Whether floats can stand for these values; for True and "1", only beside other numbers."""
    distinct = pd.unique(values) if values.dtype == object else np.empty(0)
    numbers = pd.to_numeric(distinct, errors="coerce").astype(float)
    return all(
        label_key(value) == label_key(number)
        and (beside_numbers or not isinstance(value, str | bool))
        for value, number in zip(distinct, numbers, strict=True)
    )
