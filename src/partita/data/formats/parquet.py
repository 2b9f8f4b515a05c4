"""Parquet files. Gaps are filled in Arrow, since a trip through pandas changes types."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from partita.arrays.memory import require_memory
from partita.data.formats.source import Fills

SUFFIXES = (".parquet", ".pq")


@dataclass(frozen=True)
class ParquetSource:
    """``fields`` are the positions of the columns that are not a pandas index."""

    path: Path
    fields: list[int]

    def filled(self, copies: list[Fills], suffix: str, transposed: bool) -> bytes | None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        if suffix not in SUFFIXES:
            return None
        with pq.ParquetFile(self.path) as file:
            table, first = file.read(), file.metadata.row_group(0).column(0)
            has_int96 = any(column.physical_type == "INT96" for column in file.schema)
        offsets = range(0, len(copies) * len(table), len(table))
        fills = pd.concat(f.assign(row=f["row"] + n) for f, n in zip(copies, offsets, strict=True))
        table = pa.concat_tables([table] * len(copies))
        for j, gaps in fills.groupby("column"):
            field = table.field(position := self.fields[j])
            column = _with_values(table.column(position), gaps["row"], gaps["value"].tolist())
            table = table.set_column(position, field.with_type(column.type), column)
        codec = first.compression.replace("UNCOMPRESSED", "NONE").removesuffix("_RAW")
        pq.write_table(
            table, out := io.BytesIO(), compression=codec, use_deprecated_int96_timestamps=has_int96
        )
        return out.getvalue()


def _with_values(column: Any, rows: Any, values: list[Any]) -> Any:
    import pyarrow as pa

    is_coded = pa.types.is_dictionary(column.type)
    kind = column.type.value_type if is_coded else column.type
    if pa.types.is_integer(kind):
        values = [round(value) if isinstance(value, float) else value for value in values]
    try:
        new = pa.array(values, pa.uint64() if kind == pa.uint64() else None).cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        if len(values) == len(column):  # A column of nothing but gaps often has a stand-in type.
            return pa.array(values)
        raise ValueError(f"A column of type {kind} cannot hold its fills ({error}).") from error
    new = new.dictionary_encode().cast(column.type) if is_coded else new
    order = np.arange(len(column))
    order[rows] = len(column) + np.arange(len(new))
    return pa.concat_arrays([*column.chunks, new]).take(order)


def read_parquet(path: Path) -> tuple[pd.DataFrame, ParquetSource]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        require_memory((file.metadata.num_rows, file.metadata.num_columns), 1, "the table")
        table = file.read()
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    fields = [position for position, name in enumerate(table.column_names) if name not in index]
    frame = table.to_pandas()
    for j, column in enumerate(map(table.column, fields)):
        # pandas makes floats of integers with gaps, which rounds the large ones.
        if pa.types.is_integer(column.type) and column.null_count:
            known = column.fill_null(0).to_numpy()
            frame.isetitem(j, pd.arrays.IntegerArray(known, column.is_null().to_numpy()))
    return frame, ParquetSource(path, fields)
