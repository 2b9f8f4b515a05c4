"""Read and write data files by their extension."""

import errno
import lzma
import math
import os
import zipfile
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from partita.arrays.memory import require_memory
from partita.data.atomic import replacing
from partita.data.families import find_families
from partita.data.formats import alignments, arrays, fasta, parquet, streams, text, vcf
from partita.data.formats.outline import TextOptions
from partita.data.formats.source import Source
from partita.data.formats.text_source import SEPARATORS, names_features
from partita.encoding.inference import position_of
from partita.encoding.sequences import alphabet_of
from partita.encoding.tables import LazyRows, Selection, as_floats, as_table, cells

_BINARY = arrays.SUFFIXES + parquet.SUFFIXES
_UNREAD = {
    **dict.fromkeys((".pkl", ".pickle", ".joblib", ".pt", ".pth"), "pickles are never loaded"),
    **dict.fromkeys((".xls", ".xlsx", ".ods"), "workbooks are not read"),
    **dict.fromkeys((".json", ".jsonl", ".arff", ".tar"), "this format is not read"),
}
_DAMAGE = (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Origin:
    """How a file's table became ``X``, so that `partita.data.filled` can go back.

    ``whole`` has a row for each sample, and ``kept`` are its columns that were not dropped.
    If it was ``transposed``, the samples start at the file's column ``first_sample``.
    ``reshape`` gives an array like it the shape that it had in the file.
    """

    source: Source | None
    whole: Any
    kept: np.ndarray
    transposed: bool
    first_sample: int
    reshape: Callable[[Any], Any]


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
    origin : Origin or None
        With ``keep_origin``, what `partita.data.filled.write_filled` needs.
    """

    X: Any
    sample_weight: np.ndarray | None = None
    families: np.ndarray | None = None
    sample_shape: tuple[int, ...] | None = None
    notes: tuple[str, ...] = ()
    origin: Origin | None = field(default=None, repr=False)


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
    skip: int | None = None,
    units: bool | None = None,
    footer: int | None = None,
    missing: Sequence[str] = (),
    label: Sequence[str] = (),
    empty_rows: bool = False,
    columns: Mapping[Any, Collection[Any]] | None = None,
    alphabet: str | None = None,
    insertions: bool | None = None,
    identity: float | None = 0.8,
    keep_origin: bool = False,
) -> Dataset:
    """Read a data file. Options left as None are worked out, or the error asks for them.

    Parameters
    ----------
    spec : str or path
        ``path``, or ``path:key`` for one array of several or one file of a zip archive.
    transpose : bool, optional
        Whether the file's columns are the samples.
    n_features : int, optional
        The width that a model expects. It settles a MATLAB array's orientation, and the like.
    drop : sequence of str or int
        Columns to leave out, by name or by position from 0.
    header, sep, decimal, encoding
        For text: whether there is a row of names, the separator (" " for any whitespace),
        the decimal mark and the character encoding.
    skip, units, footer
        For text: the number of lines above the table, whether a row of units follows the header,
        and the number of rows at the end that are not data.
    missing, label : sequence of str
        For text: further markers of a gap, and markers that are labels ("NA" or "COLUMN=NA").
    empty_rows : bool
        Whether to keep lines of nothing but separators, as rows of gaps.
    columns : dict, optional
        A model's column names, each with its labels. They settle the header, labels such as NA,
        and the alphabet.
    alphabet : {"protein", "dna", "rna"}, optional
        For alignments.
    insertions : bool, optional
        Whether an alignment's lower-case letters and dots are insertions, to be left out.
    identity : float or None
        The identity at which sequences are near-duplicates. None skips the search for them,
        whose time is quadratic.
    keep_origin : bool
        Whether to remember where each cell came from.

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
    weights = families = content = None
    source: Source | None = None
    reshape: Callable[[Any], Any] | None = None
    columns, width = columns or {}, n_features and n_features + len(drop)
    try:
        member = streams.zip_member(path, key) if path.suffix.lower() == ".zip" else None
        suffix = streams.format_suffix(Path(member or path))
        if suffix in _UNREAD:
            raise ValueError(f"{_UNREAD[suffix]}. Save the data as .csv, .parquet or .npy.")
        if suffix in _BINARY and streams.is_compressed(path):
            raise ValueError(f"only text is read compressed. Unpack the {suffix} file first.")
        if key is not None and member is None and suffix not in arrays.SUFFIXES[1:]:
            raise ValueError(f"it holds one table, so ':{key}' selects nothing.")
        if suffix not in (*_BINARY, ".vcf"):
            content = streams.read_text(path, member, encoding)
        if suffix == ".npy":
            X = arrays.read_npy(path)
        elif suffix == ".npz":
            X = arrays.read_npz(path, key)
        elif suffix == ".mat":
            (X, reshape), transpose = arrays.read_matlab(path, key, transpose, width), False
        elif suffix in arrays.SUFFIXES:
            X = arrays.read_hdf5(path, key)
        elif suffix in parquet.SUFFIXES:
            X, source = parquet.read_parquet(path)
        elif content is None or content.content.startswith("##fileformat=VCF"):
            X, source = vcf.read_vcf(path)
        elif suffix in alignments.SUFFIXES or alignments.OPENING.match(content.content):
            alphabet = alphabet or alphabet_of(set().union(*columns.values()))
            X, source = alignments.read_alignment(
                content, suffix, alphabet, insertions, width, notes
            )
        else:
            of_rows = ({}, None, False) if transpose else (columns, width, empty_rows)
            options = TextOptions(
                sep, header, decimal, skip, units, footer, missing, label, *of_rows, keep_origin
            )
            X, source = text.read_text(content, suffix, options, notes)

        first_sample = int(bool(transpose) and names_features(X))
        X = _transposed(X) if transpose else X
        inner, whole = tuple(X.shape[1:]), _as_matrix(X)
        kept = _kept_columns(whole, drop) if len(drop) else None
        X = as_table(whole if kept is None else _only(whole, kept))
    except UnicodeError as error:
        raise ValueError(
            f"{path}: it is not {encoding.removesuffix('-sig').upper()} text. Save it as UTF-8, "
            "or set --encoding (cp1252 and utf-16 are common)."
        ) from error
    except (ValueError, LookupError) as error:
        raise ValueError(f"{path}: {error}") from error
    except _DAMAGE as error:
        raise ValueError(f"{path}: it is damaged, or not what its name says ({error}).") from error
    if isinstance(source, alignments.AlignmentSource) and identity is not None:
        weights, families = find_families(X, identity)
        notes.append(
            f"{len(X):,} sequences count as {weights.sum():,.0f} at {identity:.0%} identity."
        )
    kept = np.arange(X.shape[1]) if kept is None else kept
    reshape = reshape or partial(_unflattened, inner, bool(transpose))
    origin = Origin(source, whole, kept, bool(transpose), first_sample, reshape)
    sample_shape = inner if len(inner) > 1 else None
    return Dataset(
        X, weights, families, sample_shape, tuple(notes), origin if keep_origin else None
    )


def split_spec(spec: str | os.PathLike[str]) -> tuple[Path, str | None]:
    whole = os.path.expanduser(spec)
    if os.path.exists(whole):
        return Path(whole), None
    name, _, key = whole.rpartition(":")
    if os.path.isfile(name):
        return Path(name), key
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), whole)


def _transposed(X: Any) -> Any:
    if isinstance(X, pd.DataFrame):
        X = X.set_index(X.columns[0]).rename_axis(None) if names_features(X) else X
        return X.T.infer_objects()
    if sparse.issparse(X):
        return X.T
    return np.moveaxis(X if isinstance(X, np.ndarray) else arrays.loaded(X), -1, 0)


def _unflattened(inner: tuple[int, ...], transposed: bool, X: Any) -> Any:
    if sparse.issparse(X):
        return X.T if transposed else X
    return np.moveaxis(X.reshape(-1, *inner), 0, -1 if transposed else 0)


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
    return np.asarray(X[rows]).reshape(-1, math.prod(X.shape[1:]))[:, columns]


def _kept_columns(X: Any, drop: Sequence[str | int]) -> np.ndarray:
    names = list(X.columns) if isinstance(X, pd.DataFrame) else []
    # A command line gives positions as text.
    wanted = [int(c) if c not in names and str(c).lstrip("-").isdecimal() else c for c in drop]
    return np.delete(np.arange(X.shape[1]), [position_of(c, names, X.shape[1]) for c in wanted])


def _only(X: Any, kept: np.ndarray) -> Any:
    if isinstance(X, pd.DataFrame):
        frame = X.iloc[:, kept]
        unnamed = list(X.columns) == list(range(X.shape[1]))
        if unnamed and all(isinstance(t, np.dtype) and t.kind in "if" for t in frame.dtypes):
            return text.narrow(frame.to_numpy())
        return frame.set_axis(range(len(kept)), axis=1) if unnamed else frame
    if type(X) is np.ndarray or sparse.issparse(X):
        return X[:, kept]
    return LazyRows((X.shape[0], len(kept)), X.dtype, partial(_flat_rows, X, kept))


def check_writable(path: str | os.PathLike[str], original: str | None = None) -> str:
    """Return the extension by which `write` would go, or raise before any work is wasted.

    A copy of the file ``original`` may also have that file's extension.
    """
    path = Path(path)
    suffix, compressed = streams.format_suffix(path), streams.is_compressed(path)
    own = original and streams.format_suffix(split_spec(original)[0])
    is_text = suffix in (*SEPARATORS, *fasta.SUFFIXES, own) and path.suffix.lower() != ".zip"
    if compressed if suffix in _BINARY else not is_text:
        raise ValueError(
            f"{path}: the name must end in .csv, .tsv, .txt, .fasta (each with .gz, .bz2 or .xz if "
            "wanted), .npy, .npz, .parquet, .mat or .h5."
        )
    return suffix


def write(path: str | os.PathLike[str], X: Any, *, verbatim: bool = False) -> None:
    """Write a matrix or frame in the format that the extension names, atomically.

    Parameters
    ----------
    path : str or path
        An existing file is replaced, and stays whole if writing fails.
    X : array, sparse matrix or DataFrame, (n_samples, n_features)
        Text and Parquet keep column names. The array formats keep only the values.
    verbatim : bool
        For text: guard only formulas, and leave labels that would be read back as numbers or gaps.
    """
    suffix, X = check_writable(path), as_table(X)
    with replacing(path) as temporary:
        if suffix in arrays.SUFFIXES:
            arrays.write_array(temporary, suffix, _plain_array(X, suffix))
        elif suffix in parquet.SUFFIXES:
            require_memory(X.shape, 8, "A table in a Parquet file")
            frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(cells(X, slice(None)))
            frame.to_parquet(temporary)
        else:
            with streams.open_file(temporary, "wt", encoding="utf-8", newline="") as file:
                if suffix in fasta.SUFFIXES:
                    fasta.write_fasta(file, X)
                else:
                    text.write_text(file, X, SEPARATORS[suffix], verbatim)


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
