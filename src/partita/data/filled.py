"""Write a copy of a data file in which only the gaps differ."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from partita.data.atomic import replacing
from partita.data.files import Dataset, Origin, check_writable, split_spec, write
from partita.data.formats import arrays, parquet, streams
from partita.data.formats.source import Fills
from partita.encoding.containers import fill_gaps, find_gaps
from partita.encoding.tables import as_table


def check_fillable(path: str | os.PathLike[str], spec: str | None) -> str:
    """Like `check_writable`, but the copy may also have the extension of its input."""
    own = [streams.format_suffix(split_spec(spec)[0])] if spec else []
    return check_writable(path, *set(own) - {*arrays.SUFFIXES, *parquet.SUFFIXES})


def write_filled(path: str | os.PathLike[str], data: Dataset, copies: list[Any]) -> tuple[int, int]:
    """Write the file that ``data`` was read from, with the values that a model gave its gaps.

    Parameters
    ----------
    path : str or path
        Its extension names the format.
    data : Dataset
        Read with ``keep_origin=True``.
    copies : list of tables
        Each is ``data.X`` with gaps filled. They are written one after another.

    Returns
    -------
    tuple of int
        The numbers of samples and features written.
    """
    if (origin := data.origin) is None:
        raise ValueError("Read the data with keep_origin=True.")
    suffix, gaps = streams.format_suffix(Path(path)), find_gaps(data.X, np.arange(data.X.shape[1]))
    fills = [_fills(origin, copy, *gaps) for copy in copies]
    content = None
    if origin.source:
        in_file = [_turned(each, origin) if origin.transposed else each for each in fills]
        content = origin.source.filled(in_file, suffix, origin.transposed)
    if isinstance(content, bytes):
        with replacing(path) as temporary, streams.open_bytes(temporary, suffix) as file:
            file.write(content)
    elif content is not None:
        write(path, content, verbatim=True)
    else:
        _write_table(path, suffix, origin, fills)
    return len(copies) * origin.whole.shape[0], origin.whole.shape[1]


def _fills(origin: Origin, filled: Any, rows: np.ndarray, columns: np.ndarray) -> Fills:
    values = np.empty(len(rows), object)
    if isinstance(filled, pd.DataFrame):
        for j, members in pd.Series(columns).groupby(columns).indices.items():
            values[members] = filled.iloc[rows[members], j].tolist()
    elif len(rows):
        values[:] = np.ravel(as_table(filled)[rows, columns]).tolist()
    plain = pd.Series([v.item() if isinstance(v, np.generic) else v for v in values], dtype=object)
    # The model leaves the gaps of ignored columns.
    return pd.DataFrame({"row": rows, "column": origin.kept[columns], "value": plain}).dropna()


def _turned(fills: Fills, origin: Origin) -> Fills:
    return fills.assign(row=fills["column"], column=fills["row"] + origin.first_sample)


def _write_table(path: Any, suffix: str, origin: Origin, copies: list[Fills]) -> None:
    whole = as_table(origin.whole)
    tables = [_with_fills(whole, fills) for fills in copies]
    if isinstance(whole, pd.DataFrame):
        frame = pd.concat(tables)
        # Only Parquet stores an index, and one with a name is data.
        is_lost = any(frame.index.names) and suffix not in parquet.SUFFIXES + arrays.SUFFIXES
        return write(path, frame.reset_index() if is_lost else frame, verbatim=True)
    table = sparse.vstack(tables, "csr") if sparse.issparse(whole) else np.vstack(tables)
    if suffix not in arrays.SUFFIXES or table.dtype.kind not in "biuf":
        return write(path, table, verbatim=True)
    with replacing(path) as temporary:
        shaped = origin.reshape(table)
        arrays.write_array(temporary, suffix, shaped.tocsr() if sparse.issparse(table) else shaped)


def _with_fills(whole: Any, fills: Fills) -> Any:
    values = fills["value"].to_numpy(float if sparse.issparse(whole) else object)
    return fill_gaps(whole, fills["row"].to_numpy(), fills["column"].to_numpy(), values)
