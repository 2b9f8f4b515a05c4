"""Read and write data files by their extension."""

import csv
import errno
import lzma
import math
import os
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from partita.arrays.memory import require_memory
from partita.data.atomic import replacing
from partita.data.families import find_families
from partita.data.formats import arrays, fasta, streams, text
from partita.encoding.inference import position_of
from partita.encoding.tables import LazyRows, Selection, as_floats, as_table, cells

_ARRAYS = (".npy", ".npz", ".mat", ".h5", ".hdf5")
_PARQUET = (".parquet", ".pq")
_FASTA = (".fasta", ".fa", ".fas", ".faa", ".fna", ".afa", ".a2m", ".a3m")
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": " "}
_UNREAD = {
    **dict.fromkeys((".pkl", ".pickle", ".joblib", ".pt", ".pth"), "pickles are never loaded"),
    **dict.fromkeys((".xls", ".xlsx", ".ods"), "workbooks are not read"),
    **dict.fromkeys((".json", ".jsonl", ".arff", ".tar"), "this format is not read"),
}
_DAMAGE = (EOFError, OSError, csv.Error, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Dataset:
    """The content of a data file.

    Attributes
    ----------
    X : ndarray, memory map, HDF5 dataset, LazyRows, csr_array or DataFrame
        One row per sample.
    sample_weight, families : ndarray or None
        For alignments; see `partita.data.families.find_families`.
    sample_shape : tuple of int or None
        The shape of one sample, such as (28, 28), if it was flattened.
    notes : tuple of str
        What the reader did that a user should be told.
    """

    X: Any
    sample_weight: np.ndarray | None = None
    families: np.ndarray | None = None
    sample_shape: tuple[int, ...] | None = None
    notes: tuple[str, ...] = ()


def read(
    spec: str | os.PathLike[str],
    *,
    transpose: bool | None = None,
    n_features: int | None = None,
    drop: Sequence[str | int] = (),
    header: bool | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    alphabet: str | None = None,
    identity: float | None = 0.8,
) -> Dataset:
    """Read a data file. Options left as None are worked out, or the error asks for them.

    Parameters
    ----------
    spec : str or path
        ``path``, or ``path:key`` for one array of several or one file of a zip archive.
    transpose : bool, optional
        Whether the file's columns are the samples.
    n_features : int, optional
        The width that a model expects, which settles the orientation of a MATLAB array.
    drop : sequence of str or int
        Columns to leave out, by name or by position from 0.
    header, sep, decimal, encoding
        For text: whether there is a row of names, the separator (" " for any whitespace),
        the decimal mark and the character encoding.
    alphabet : {"protein", "dna", "rna"}, optional
        For alignments.
    identity : float or None
        The identity at which sequences are near-duplicates. None skips the search for them,
        whose time is quadratic.

    Raises
    ------
    OSError
        If the file cannot be opened.
    ValueError
        If it is damaged, ambiguous or too large. The message starts with the file's name.
    """
    path, key = split_spec(spec)
    path.open("rb").close()
    notes: list[str] = []
    weights = families = sample_shape = None
    try:
        member = streams.zip_member(path, key) if path.suffix.lower() == ".zip" else None
        suffix = streams.format_suffix(Path(member or path))
        opener = partial(streams.reading, path, member, encoding)
        if suffix in _UNREAD:
            raise ValueError(f"{_UNREAD[suffix]}. Save the data as .csv, .parquet or .npy.")
        if suffix in _ARRAYS + _PARQUET and streams.is_compressed(path):
            raise ValueError(f"only text is read compressed. Unpack the {suffix} file first.")
        if key is not None and member is None and suffix not in _ARRAYS[1:]:
            raise ValueError(f"it holds one table, so ':{key}' selects nothing.")
        if suffix == ".npy":
            X = arrays.read_npy(path)
        elif suffix == ".npz":
            X = arrays.read_npz(path, key)
        elif suffix == ".mat":
            X, transpose = arrays.read_matlab(path, key, transpose, n_features), False
        elif suffix in _ARRAYS:
            X = arrays.read_hdf5(path, key)
        elif suffix in _PARQUET:
            X = _read_parquet(path)
        elif suffix in _FASTA:
            with opener() as file:
                X = fasta.read_fasta(file, alphabet, suffix in (".a2m", ".a3m"))
        else:
            X = text.read_text(opener, suffix, sep, header, decimal, notes)

        if transpose:
            X = _transposed(X)
        if len(X.shape) > 2:
            sample_shape = tuple(X.shape[1:])
        X = as_table(_without(_as_matrix(X), drop))
    except UnicodeError as error:
        raise ValueError(
            f"{path}: it is not {encoding.removesuffix('-sig').upper()} text. Save it as UTF-8, "
            "or set --encoding (cp1252 and utf-16 are common)."
        ) from error
    except (ValueError, LookupError) as error:
        raise ValueError(f"{path}: {error}") from error
    except _DAMAGE as error:
        raise ValueError(f"{path}: it is damaged, or not what its name says ({error}).") from error
    if suffix in _FASTA and identity is not None:
        weights, families = find_families(X, identity)
        notes.append(
            f"{len(X):,} sequences count as {weights.sum():,.0f} at {identity:.0%} identity."
        )
    return Dataset(X, weights, families, sample_shape, tuple(notes))


def split_spec(spec: str | os.PathLike[str]) -> tuple[Path, str | None]:
    whole = os.path.expanduser(spec)
    if os.path.exists(whole):
        return Path(whole), None
    name, _, key = whole.rpartition(":")
    if os.path.isfile(name):
        return Path(name), key
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), whole)


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    metadata = pyarrow.parquet.read_metadata(path)
    require_memory((metadata.num_rows, metadata.num_columns), 1, "the table")
    return pd.read_parquet(path)


def _transposed(X: Any) -> Any:
    if isinstance(X, pd.DataFrame):
        # A first column of text names the features.
        has_names = X.dtypes.iloc[0].kind == "O" and X.iloc[:, 0].is_unique
        X = X.set_index(X.columns[0]).rename_axis(None) if has_names else X
        return X.T.infer_objects()
    if sparse.issparse(X):
        return X.T
    return np.moveaxis(X if isinstance(X, np.ndarray) else arrays.loaded(X), -1, 0)


def _as_matrix(X: Any) -> Any:
    """Flatten each sample; a vector is one column, and a record array is a frame."""
    if isinstance(X, np.ndarray) and X.dtype.names:
        return pd.DataFrame(X.ravel())
    if len(X.shape) in (0, 2):
        return X
    shape = (X.shape[0], math.prod(X.shape[1:]))
    if isinstance(X, np.ndarray) and X.flags.c_contiguous:
        return X.reshape(shape)
    return LazyRows(shape, X.dtype, partial(_flat_rows, X, slice(None)))


def _flat_rows(X: Any, columns: Selection, rows: Selection) -> np.ndarray:
    return X[rows].reshape(-1, math.prod(X.shape[1:]))[:, columns]


def _without(X: Any, drop: Sequence[str | int]) -> Any:
    if not len(drop):
        return X
    names = list(X.columns) if isinstance(X, pd.DataFrame) else []
    # A command line gives positions as text.
    wanted = [int(c) if c not in names and str(c).lstrip("-").isdecimal() else c for c in drop]
    kept = np.delete(np.arange(X.shape[1]), [position_of(c, names, X.shape[1]) for c in wanted])
    if names:
        frame = X.iloc[:, kept]
        unnamed = names == list(range(len(names)))
        if unnamed and all(isinstance(t, np.dtype) and t.kind in "if" for t in frame.dtypes):
            return text.narrow(frame.to_numpy())
        return frame.set_axis(range(len(kept)), axis=1) if unnamed else frame
    if type(X) is np.ndarray or sparse.issparse(X):
        return X[:, kept]
    return LazyRows((X.shape[0], len(kept)), X.dtype, partial(_flat_rows, X, kept))


def check_writable(path: str | os.PathLike[str]) -> str:
    """Return the extension by which `write` would go, or raise before any work is wasted."""
    path = Path(path)
    suffix, compressed = streams.format_suffix(path), streams.is_compressed(path)
    is_text = suffix in (*_SEPARATORS, *_FASTA) and path.suffix.lower() != ".zip"
    if not is_text and (compressed or suffix not in _ARRAYS + _PARQUET):
        raise ValueError(
            f"{path}: the name must end in .csv, .tsv, .txt, .fasta (each with .gz, .bz2 or .xz if "
            "wanted), .npy, .npz, .parquet, .mat or .h5."
        )
    return suffix


def write(path: str | os.PathLike[str], X: Any) -> None:
    """Write a matrix or frame in the format that the extension names, atomically.

    Parameters
    ----------
    path : str or path
        An existing file is replaced, and stays whole if writing fails.
    X : array, sparse matrix or DataFrame, (n_samples, n_features)
        Text and Parquet keep column names. The array formats keep only the values.
    """
    suffix, X = check_writable(path), as_table(X)
    with replacing(path) as temporary:
        if suffix in _ARRAYS:
            arrays.write_array(temporary, suffix, _plain_array(X, suffix))
        elif suffix in _PARQUET:
            require_memory(X.shape, 8, "A table in a Parquet file")
            frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(cells(X, slice(None)))
            frame.to_parquet(temporary)
        else:
            with streams.writing(temporary) as file:
                if suffix in _FASTA:
                    fasta.write_fasta(file, X)
                else:
                    text.write_text(file, X, _SEPARATORS[suffix])


def _plain_array(X: Any, suffix: str) -> Any:
    """Return numbers, or for NumPy's formats strings: anything else would need a pickle."""
    if not isinstance(X, pd.DataFrame) and X.dtype.kind in "biuf":
        return X
    frame = pd.DataFrame(X)
    if (values := frame.to_numpy()).dtype.kind in "biuf":
        return values
    known = values[~pd.isna(values)]
    if not any(isinstance(value, str) for value in pd.unique(known)):
        return as_floats(values)
    if suffix not in (".npy", ".npz") or len(known) < values.size:
        raise ValueError(f"{suffix} cannot hold this table's labels. Write it as .csv or .parquet.")
    return values.astype(str)
