"""Write a copy of a data file in which only the gaps differ."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from partita.data.atomic import replacing
from partita.data.files import Dataset, Origin, write
from partita.data.formats import arrays, parquet, streams
from partita.data.formats.source import Fills
from partita.encoding.containers import fill_gaps, find_gaps
from partita.encoding.tables import as_table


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
        in_file = [
            f.assign(row=f["column"], column=f["row"] + origin.first_sample)
            if origin.transposed
            else f
            for f in fills
        ]
        content = origin.source.filled(in_file, suffix, origin.transposed)
    if isinstance(content, bytes):
        with replacing(path) as temporary:
            streams.write_bytes(temporary, content)
    elif content is not None:
        write(path, content, verbatim=True)
    else:
        _write_table(path, suffix, origin, fills)
    return len(copies) * origin.whole.shape[0], origin.whole.shape[1]


def _fills(origin: Origin, filled: Any, rows: np.ndarray, columns: np.ndarray) -> Fills:
    table = filled.to_numpy(object) if isinstance(filled, pd.DataFrame) else as_table(filled)
    values: Any = np.ravel(table[rows, columns]) if len(rows) else []
    plain = pd.Series([v.item() if isinstance(v, np.generic) else v for v in values], dtype=object)
    # The model leaves the gaps of ignored columns.
    return pd.DataFrame({"row": rows, "column": origin.kept[columns], "value": plain}).dropna()


def _write_table(path: Any, suffix: str, origin: Origin, copies: list[Fills]) -> None:
    whole = as_table(origin.whole)
    kind = float if sparse.issparse(whole) else object
    tables = [
        fill_gaps(whole, f["row"].to_numpy(), f["column"].to_numpy(), f["value"].to_numpy(kind))
        for f in copies
    ]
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
