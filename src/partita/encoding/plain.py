"""Columns for weights that come without data: unnamed, unlabelled and unstandardised."""

from typing import Any

import numpy as np

from partita.encoding.column import SMALLEST_VARIANCE, Column


def uniform_columns(kind: str, count: int, n_states: int | None) -> tuple[Column, ...]:
    column = {
        "binary": Column("binary"),
        "spin": Column("spin", labels=(-1, 1)),
        "categorical": Column("categorical", "int64", tuple(range(n_states or 0))),
        "gaussian": Column("gaussian", min_variance=SMALLEST_VARIANCE),
    }.get(kind)
    if column is None or not column.is_valid() or count < 1:
        raise ValueError(
            "Expected one or more 'binary', 'spin', 'gaussian' or (with n_states) "
            f"'categorical' columns, not {count} of kind {kind!r}."
        )
    return (column,) * count


def columns_of_kinds(
    visible: Any, n_statistics: int, n_states: Any, scale: Any
) -> tuple[Column, ...]:
    if isinstance(visible, str):
        visible = "binary" if visible == "auto" else visible
        if visible != "categorical" or np.ndim(n_states) == 0:
            width = (n_states or 1) if visible == "categorical" else 1
            columns = uniform_columns(visible, n_statistics // width, n_states)
            if visible == "binary" and scale is not None:
                return (Column("binary", spread=float(scale)),) * len(columns)
            return columns
        visible = [visible] * len(n_states)
    pairs = zip(visible, np.broadcast_to(n_states, len(visible)), strict=True)
    return tuple(columns_of_kinds(kind, count or 1, count, scale)[0] for kind, count in pairs)
