"""One way to read rows from arrays, files on disk, sparse matrices and data frames."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from partita.arrays.functions import CELLS_IN_CACHE, chunks
from partita.encoding.hdf5 import DatasetReader
from partita.encoding.sequences import are_sequences, as_frame

Table = Any
Selection = slice | np.ndarray
_CELLS_PER_PASS = 1 << 24


@dataclass(frozen=True)
class LazyRows:
    """A matrix whose rows are computed when a slice or sorted row numbers ask for them.

    ``footprint`` is the numbers held for each row while it is computed, if more than its width.
    """

    shape: tuple[int, int]
    dtype: np.dtype
    compute: Callable[[Selection], np.ndarray]
    footprint: int = 0

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Selection) -> np.ndarray:
        return self.compute(rows).astype(self.dtype, copy=False)

    def mapped(self, function: Callable[[np.ndarray], np.ndarray], width: int) -> "LazyRows":
        return LazyRows((len(self), width), self.dtype, lambda rows: function(self[rows]))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        parts = list(row_chunks(self))
        if len(parts) == 1:
            return np.asarray(self[parts[0]], dtype, copy=copy or None)
        matrix = np.empty(self.shape, dtype or self.dtype)
        for rows in parts:
            matrix[rows] = self.compute(rows)
        return matrix


@dataclass(frozen=True, kw_only=True)
class Padded(LazyRows):
    """The ``known`` matrix, followed by columns that are always missing."""

    known: Any

    @classmethod
    def of(cls, known: Any, width: int) -> "Padded":
        dtype = np.result_type(known.dtype, np.float32)

        def padded(rows: Selection) -> np.ndarray:
            block = cells(known, rows)
            whole = np.full((len(block), width), np.nan, dtype)
            whole[:, : known.shape[1]] = block
            return whole

        return cls((known.shape[0], width), dtype, padded, known=known)


def row_chunks(X: Table) -> Iterator[slice]:
    """Yield slices of rows that take a few megabytes each to read."""
    return chunks(X.shape[0], max(X.shape[1], X.footprint if isinstance(X, LazyRows) else 0))


def as_table(X: Any) -> Table:
    """Check that ``X`` is a non-empty real matrix, without loading or copying it.

    The result can be pickled, and stands for ``X`` everywhere: results keep their container.
    """
    if type(X).__module__.startswith("h5py") and hasattr(X, "file"):
        X = LazyRows(X.shape, X.dtype, DatasetReader(X))
    elif are_sequences(X):
        X = as_frame(X)
    elif isinstance(X, np.ma.MaskedArray):
        X = np.where(np.ma.getmaskarray(X), np.nan, X.data if is_numeric(X) else X.astype(object))
    elif not (type(X) is np.ndarray or _is_read_in_place(X)):
        array = np.asarray(X)
        # NumPy would turn the numbers and gaps of a mixed list into text.
        X = np.asarray(X, dtype=object) if array.dtype.kind in "US" else array
    shape = X.shape
    if len(shape) != 2:
        raise ValueError(
            f"Expected 2D array, got {len(shape)}D array instead (shape={shape}). Reshape your "
            "data to one row per sample: X.reshape(1, -1) for one sample, X.reshape(len(X), -1) "
            "for one feature or for images."
        )
    if 0 in shape:
        raise ValueError(
            f"Found array with 0 {'feature' if shape[0] else 'sample'}(s) (shape={shape}) "
            "while a minimum of 1 is required."
        )
    for dtype in set(X.dtypes) if isinstance(X, pd.DataFrame) else (X.dtype,):
        if dtype.kind == "c":
            raise ValueError("Complex data not supported.")
    return X if isinstance(X, np.ndarray) or not sparse.issparse(X) else _canonical_csr(X)


def _is_read_in_place(X: Any) -> bool:
    return (
        isinstance(X, np.memmap | pd.DataFrame | LazyRows)
        or sparse.issparse(X)
        or type(X).__module__.startswith("h5py")
    )


def _canonical_csr(X: Any) -> Any:
    matrix = X.tocsr()
    if not (matrix.has_canonical_format and matrix.data.all()):
        matrix = matrix.copy()  # It may share its buffers with the caller's.
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    return matrix


def take_rows(X: Any, numbers: np.ndarray) -> Table:
    """Return the rows with these sorted numbers. Rows on disk stay there until they are read."""
    table = as_table(X)
    if isinstance(table, np.memmap | LazyRows):
        shape, footprint = (len(numbers), table.shape[1]), getattr(table, "footprint", 0)
        return LazyRows(shape, table.dtype, partial(_taken, table, np.asarray(numbers)), footprint)
    return table.iloc[numbers] if isinstance(table, pd.DataFrame) else table[numbers]


def _taken(X: Table, numbers: np.ndarray, rows: Selection) -> np.ndarray:
    return np.asarray(X[numbers[rows]])


def is_numeric(X: Table) -> bool:
    """Whether ``X`` is an array, dense or sparse, of numbers."""
    return not isinstance(X, pd.DataFrame) and X.dtype.kind in "biuf"


def shared_number_type(X: pd.DataFrame) -> np.dtype | None:
    """Return the NumPy type of number that all columns have, if there is one."""
    dtype, *others = set(X.dtypes)
    return dtype if not others and isinstance(dtype, np.dtype) and dtype.kind in "biuf" else None


def cells(
    X: Table, rows: Selection, columns: np.ndarray | None = None, dtype: Any = None
) -> np.ndarray:
    """Return the given rows and columns as a dense array; a frame's columns meet in ``dtype``."""
    if isinstance(X, pd.DataFrame):
        return X.iloc[rows, slice(None) if columns is None else columns].to_numpy(dtype)
    block = X[rows].toarray() if sparse.issparse(X) else np.asarray(X[rows])
    if columns is None or np.array_equal(columns, np.arange(block.shape[1])):
        return block
    return block.take(columns, axis=1)


def whole_columns(X: Table, positions: np.ndarray) -> Iterator[tuple[int, pd.Series]]:
    """Yield these columns with their positions, each in its own dtype."""
    if isinstance(X, pd.DataFrame):
        yield from ((j, X.iloc[:, j]) for j in positions.tolist())
        return
    for part in chunks(len(positions), X.shape[0], _CELLS_PER_PASS):
        source, some = (X[:, positions[part]], None) if sparse.issparse(X) else (X, positions[part])
        block = np.vstack([cells(source, rows, some) for rows in chunks(*source.shape)])
        block = block.astype(block.dtype.newbyteorder("="), copy=False)
        yield from zip(positions[part].tolist(), map(pd.Series, block.T), strict=True)


def known_numbers(series: pd.Series) -> np.ndarray:
    known = series.dropna().infer_objects().to_numpy()
    return known.astype(float) if known.dtype == object else known


def as_floats(block: np.ndarray) -> np.ndarray:
    """Return a float64 copy in which every kind of gap is NaN."""
    if block.dtype == object:
        block = np.where(pd.isna(block), np.nan, block)
    return block.astype(np.float64)


def holds_only_probabilities(X: Table) -> bool:
    """Whether every value of a numeric array is within [0, 1] or NaN."""
    if X.dtype.kind == "b":
        return True
    return all(_within_unit_range(np.asarray(X[rows])) for rows in chunks(*X.shape))


def _within_unit_range(block: np.ndarray) -> bool:
    if block.dtype.isnative and block.itemsize <= 8:
        # Read as unsigned integers, negative numbers and NaN exceed 1: one pass checks both ends.
        unsigned = f"u{block.itemsize}"
        if block.view(unsigned).max() <= block.dtype.type(1).view(unsigned):
            return True
    return not ((block < 0) | (block > 1)).any()


def as_bits(X: np.ndarray) -> np.ndarray | None:
    """Return a uint8 copy, on which every later pass is cheaper; None unless all is 0 or 1."""
    bits = np.empty_like(X, bool)
    source, target = (X.T, bits.T) if X.flags.f_contiguous else (X, bits)
    for rows in chunks(len(source), source.shape[1], CELLS_IN_CACHE):
        ones = np.equal(source[rows], 1, out=target[rows])
        if np.count_nonzero(ones) != np.count_nonzero(source[rows] != 0):
            return None
    return bits.view(np.uint8)
