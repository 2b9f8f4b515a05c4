"""An encoding's fields as JSON-safe data, and back."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from partita.arrays.memory import require_memory
from partita.encoding.bins import Bins
from partita.encoding.column import CATEGORY_DTYPES, Column, Label
from partita.encoding.containers import CONTAINERS
from partita.encoding.merging import STRAY

_NAMED = ("frame", "strings")
_BYTES_PER_COLUMN = 400  # With the index arrays and sites that are derived from it.


def to_record(encoding: Any) -> dict[str, Any]:
    """Return the fields, with runs of equal columns stored once."""
    return {
        "columns": [
            column._asdict()
            | {"labels": list(column.labels), "repeat": sum(1 for _ in run)}
            | {"bins": column.bins and column.bins.to_record()}
            for column, run in groupby(encoding.columns)
        ],
        "names": None if encoding.names is None else list(encoding.names),
        "container": encoding.container,
        "scale": encoding.scale,
        "binarize": encoding.binarize,
        "groups": [list(group) for group in encoding.groups],
        "ties": [[list(each) for each in encoding.ties.sets], encoding.ties.stray],
        "n_latent": encoding.n_latent,
        "inputs": list(encoding.inputs),
    }


def fields_of(record: Mapping[str, Any]) -> dict[str, Any]:
    """Check a record and return the fields other than ``groups`` and ``ties``."""
    container, names = record["container"], record["names"]
    if container not in CONTAINERS:
        raise ValueError(f"unknown container {container!r}")
    columns: list[Column] = []
    for run in record["columns"]:
        fields = {**run, "labels": tuple(run["labels"])}
        repeat, bins = fields.pop("repeat"), fields.get("bins")
        fields["bins"] = bins and Bins.from_record(bins)
        fields.setdefault("stray", STRAY * bool(fields.get("n_unnamed")))  # Format 2.
        column = Column(**fields)
        if not column.is_valid() or repeat < 1:
            raise ValueError(f"column {len(columns)} is inconsistent")
        if container not in _NAMED:
            np.dtype(column.dtype)
        elif column.dtype not in CATEGORY_DTYPES:
            pd.api.types.pandas_dtype(column.dtype)
        require_memory([len(columns) + repeat], _BYTES_PER_COLUMN, "the list of columns")
        columns += [column] * repeat
    if all(column.kind == "ignore" for column in columns):
        raise ValueError("no column is modelled")
    if (names is None) == (container in _NAMED) or not (
        names is None
        or (
            len(set(names)) == len(names) == len(columns)
            and all(isinstance(n, Label) for n in names)
        )
    ):
        raise ValueError("the names do not match the columns")
    if not set(inputs := tuple(record.get("inputs", ()))) <= set(range(len(columns))):
        raise ValueError("the inputs are not among the columns")
    require_memory([n_latent := max(0, record.get("n_latent", 0))], _BYTES_PER_COLUMN, "the layers")
    return {
        "n_latent": n_latent,
        "inputs": inputs,
        "columns": tuple(columns),
        "names": None if names is None else tuple(names),
        "container": container,
        "scale": record["scale"],
        "binarize": record["binarize"],
    }
