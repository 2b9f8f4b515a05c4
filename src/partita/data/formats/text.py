"""CSV, TSV and numeric text."""

import csv
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any, TextIO

import numpy as np
import pandas as pd
from scipy import sparse

from partita.data.formats import cells, dialect
from partita.encoding.tables import row_chunks

SAMPLE_LINES = 1000
SAMPLE_CHARACTERS = 400_000
_TOTALS = ("total", "totals", "grand total")

Opener = Callable[[], AbstractContextManager[TextIO]]


def read_text(
    opener: Opener,
    suffix: str,
    sep: str | None,
    header: bool | None,
    decimal: str | None,
    notes: list[str],
) -> np.ndarray | pd.DataFrame:
    """Return an array for numbers without a header, and otherwise a frame."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be '.' or ',', not {decimal!r}.")
    sep = {"\\t": "\t", "tab": "\t", "space": " "}.get(sep or "", sep)
    if sep is not None and len(sep) != 1:
        raise ValueError(f"--sep must be one character, 'tab' or 'space', not {sep!r}.")
    with opener() as file:
        lines = [*file.readlines(SAMPLE_CHARACTERS), *islice(file, 20)][:SAMPLE_LINES]
    while lines and not lines[-1].strip():
        lines.pop()
    if not lines:
        raise ValueError("it is empty.")
    if any("\0" in line for line in lines):
        raise ValueError("it is not UTF-8 text. If it is UTF-16, set --encoding.")
    sep = sep or dialect.find_separator(lines, suffix)
    rows = list(dialect.split_rows(lines, sep))
    width = dialect.usual_width(rows)
    while len(rows) > 1 and _is_caption(rows[0], rows[1:], width):
        notes.append(f"Skipped line {rows.pop(0)[0]}, above the table.")
    if header is None:
        header = bool(rows) and dialect.has_header(rows)
    if len(rows) <= header:
        raise ValueError("it has no rows of data.")
    title_row = rows.pop(0)[1] if header else None
    names = None
    if title_row is not None:
        lacks_one = len(title_row) == width - 1
        ends_in_separator = not any(row[-1] for _, row in rows)
        padded = [*title_row, ""] if ends_in_separator else ["", *title_row]
        names = cells.parse_names(padded if lacks_one else title_row)
        width = len(names)
        if dialect.is_units(rows[0][1], rows[1:]):
            notes.append(f"Skipped line {rows.pop(0)[0]}, which seems to hold units.")

    sample = {cell for _, row in rows[:50] for cell in row}
    if decimal != "," and not any(map(cells.is_code, sample)) and len(rows[0][1]) == width:
        with opener() as file:
            numbers = _plain_numbers(file, sep, rows[0][0])
        if numbers is not None:
            return narrow(numbers) if names is None else _numeric_frame(numbers, names)
    # Joined files repeat their header; a header of numbers, or of one name, could equal data.
    repeat = title_row if width > 1 and any(map(cells.is_word, title_row or ())) else None
    with opener() as file:
        body = [
            (line, row)
            for line, row in dialect.split_rows(file, sep)
            if line >= rows[0][0] and row != repeat
        ]
    while len(body) > 1 and _is_caption(body[-1], body[:-1], width):
        notes.append(f"Skipped line {body.pop()[0]}, below the table.")
    return _parse_table(body, width, names, decimal)


def _is_caption(row: dialect.Row, others: list[dialect.Row], width: int) -> bool:
    """A row of data may be mostly gaps; then its first cell is a label that others have too."""
    line, (first, *_) = row
    if first.lower().rstrip(":") in _TOTALS and line > others[-1][0]:
        return all(other[0] != first for _, other in others)
    if not dialect.is_caption(row[1], width):
        return False
    if first.startswith("#"):
        return True
    labels = [other[0] for _, other in others]
    is_next_identifier = (
        len(row[1]) == width
        and line == others[-1][0] + 1
        and len(set(labels)) == len(labels)
        and cells.is_word(labels[-1])
    )
    return first not in labels and not is_next_identifier


def _plain_numbers(file: TextIO, sep: str, first_line: int) -> np.ndarray | None:
    """Use NumPy's compiled parser, or return None if a cell or a row needs more thought."""
    delimiter = None if sep == dialect.WHITESPACE else sep
    try:
        return np.loadtxt(
            file, delimiter=delimiter, skiprows=first_line - 1, ndmin=2, comments=None
        )
    except ValueError:
        return None


def narrow(numbers: np.ndarray) -> np.ndarray:
    """Return whole numbers as integers, and bits as bytes."""
    if np.isnan(numbers).any() or not cells.are_whole(numbers):
        return numbers
    return numbers.astype(np.uint8 if numbers.min() >= 0 and numbers.max() <= 1 else np.int64)


def _numeric_frame(numbers: np.ndarray, names: list[str]) -> pd.DataFrame:
    if (narrowed := narrow(numbers)) is not numbers:
        return pd.DataFrame(narrowed, columns=names, dtype=np.int64)
    columns = {j: _whole_as_integers(pd.Series(column)) for j, column in enumerate(numbers.T)}
    return pd.DataFrame(columns).set_axis(names, axis=1)


def _whole_as_integers(series: pd.Series) -> pd.Series:
    if series.dtype.kind != "f" or not cells.are_whole(series.to_numpy(float, na_value=np.nan)):
        return series
    return series.astype("Int64" if series.hasnans else np.int64)


def _parse_table(
    body: list[dialect.Row], width: int, names: list[str] | None, decimal: str | None
) -> np.ndarray | pd.DataFrame:
    for line, row in body:
        if len(row) < width or any(row[width:]):
            raise ValueError(
                f"line {line} has {len(row)} cells where {width} are expected. Correct it, or set "
                "--sep if the separator is wrong."
            )
    table = np.array([row[:width] for _, row in body], dtype=object)
    # Parsing each distinct cell once is what makes wide tables of few labels fast.
    factors = [pd.factorize(column) for column in table.T]
    decimal = decimal or cells.decimal_mark(distinct for _, distinct in factors)
    columns = {
        j: cells.parse_column(distinct, decimal).array.take(codes)
        for j, (codes, distinct) in enumerate(factors)
        # A separator at the start or the end of every line makes no column.
        if any(distinct) or (names[j] != f"Unnamed: {j}" if names else 0 < j < width - 1)
    }
    frame = pd.DataFrame(columns)
    if names is not None:
        return frame.set_axis([names[j] for j in columns], axis=1)
    if all(dtype.kind in "if" for dtype in frame.dtypes):
        return narrow(frame.to_numpy(np.float64, na_value=np.nan))
    return frame.set_axis(range(len(columns)), axis=1)


def write_text(file: TextIO, X: Any, sep: str) -> None:
    """Write a table, with a header if it has names, and without its index."""
    named = isinstance(X, pd.DataFrame) and list(X.columns) != list(range(X.shape[1]))
    if named:
        names = [cells.guard([name]).get(name, name) for name in map(str, X.columns)]
        csv.writer(file, delimiter=sep, lineterminator="\n").writerow(names)
    if isinstance(X, pd.DataFrame) or X.dtype.kind not in "biuf":
        columns = {j: _writable(column) for j, (_, column) in enumerate(pd.DataFrame(X).items())}
        # An empty cell would make a row of gaps look like an empty row.
        pd.DataFrame(columns).to_csv(
            file, sep=sep, header=False, index=False, na_rep="NA", lineterminator="\n"
        )
        return
    for rows in row_chunks(X):
        block = X[rows].toarray() if sparse.issparse(X) else np.asarray(X[rows])
        whole = block.dtype.kind == "f" and cells.are_whole(block)
        np.savetxt(file, block, "%.0f" if whole else "%s" if block.dtype.kind == "f" else "%d", sep)


def _writable(series: pd.Series) -> pd.Series:
    series = series.reset_index(drop=True)
    if series.dtype.kind in "biuf":
        return _whole_as_integers(series)
    series = series.astype(object).map(str, na_action="ignore") if _is_text(series) else series
    guarded = cells.guard(value for value in series.unique() if isinstance(value, str))
    return series.astype(object).map(lambda value: guarded.get(value, value)) if guarded else series


def _is_text(series: pd.Series) -> bool:
    return any(isinstance(value, str) for value in series.unique())
