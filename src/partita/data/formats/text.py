"""Read and write CSV, TSV and numeric text."""

import csv
import re
from typing import Any, TextIO

import numpy as np
import pandas as pd
from scipy import sparse

from partita.data.formats import cells
from partita.data.formats.dialect import LINE_END, content, find_dialect, is_quoted
from partita.data.formats.outline import Outline, TextOptions
from partita.data.formats.streams import Text
from partita.data.formats.text_source import TextSource
from partita.encoding.tables import row_chunks


def read_text(
    text: Text, suffix: str, options: TextOptions, notes: list[str]
) -> tuple[np.ndarray | pd.DataFrame, TextSource]:
    """Return an array for numbers without a header, and otherwise a frame."""
    if options.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be '.' or ',', not {options.decimal!r}.")
    if min(options.skip or 0, options.footer or 0) < 0:
        raise ValueError("--skip and --footer count lines, so they cannot be negative.")
    if not text.content or text.content.isspace():
        raise ValueError("it is empty.")
    if (nul := text.content.find("\0")) >= 0:
        line = len(re.findall(LINE_END, text.content[:nul])) + 1
        raise ValueError(f"line {line} has a NUL character. If the file is UTF-16, set --encoding.")
    dialect = find_dialect(text.content, suffix, options.sep, options.skip or 0)
    outline = Outline(text.content, dialect, options, notes)
    names = cells.parse_names(outline.names)
    table: Any = _plain_numbers(outline)
    if table is None:
        table, decimal = _parse_table(outline, names)
        kept = list(table.columns)
        if not names and all(dtype.kind in "if" for dtype in table.dtypes):
            table = narrow(table.to_numpy(np.float64, na_value=np.nan))
        else:
            table.columns = [names[j] for j in kept] if names else range(len(kept))
    else:
        decimal, kept = ".", list(range(outline.width))
        table = _numeric_frame(table, names) if names else narrow(table)
    if options.keep_origin and isinstance(table, pd.DataFrame):
        # The known cells may be whole by chance, and a column of integers would round its fills.
        table = table.astype(dict.fromkeys(table.columns[table.dtypes == "Int64"], float))
    if options.footer is None and _ends_in_sums(table):
        raise outline.unclear_footer(outline.rows[-1])
    return table, TextSource(text, suffix, outline, decimal, table, kept)


def _plain_numbers(outline: Outline) -> np.ndarray | None:
    """Use NumPy's compiled parser, or return None if a cell or a row needs more thought."""
    options = outline.options
    has_text = any(isinstance(label, str) for each in options.columns.values() for label in each)
    if options.decimal == "," or options.missing or has_text:
        return None
    lines = [outline.records[position] for position in outline.rows]
    body = "".join(lines)
    if "." in body and not re.search(r"\.(?!\d{3}\b)|\b0\.", body):  # All may group thousands.
        return None
    dtype = float if any(mark in body for mark in ".eEnN") else np.int64
    try:
        numbers = np.loadtxt(lines, dtype, None, outline.dialect.joiner or None, ndmin=2)
    except ValueError:
        return None
    has_codes = ((numbers >= 10**15) | (numbers <= -(10**15))).any()
    is_plain = numbers.shape[1] == outline.width and not has_codes and not _pads_with_zeros(body)
    return numbers if is_plain else None


def _pads_with_zeros(text: str) -> bool:
    marks = np.frombuffer(f" {text}".encode(), np.uint8)
    is_digit = marks - ord("0") < 10
    before = marks[:-2][(marks[1:-1] == ord("0")) & is_digit[2:] & ~is_digit[:-2]]
    return not np.isin(before, list(b".+-")).all()


def narrow(numbers: np.ndarray) -> np.ndarray:
    """Return whole numbers as integers, and bits as bytes."""
    if numbers.dtype.kind == "f" and (np.isnan(numbers).any() or not cells.are_whole(numbers)):
        return numbers
    are_bits = numbers.min() >= 0 and numbers.max() <= 1
    return numbers.astype(np.uint8 if are_bits else np.int64, copy=False)


def _numeric_frame(numbers: np.ndarray, names: list[str]) -> pd.DataFrame:
    if (narrowed := narrow(numbers)).dtype.kind != "f":
        return pd.DataFrame(narrowed, columns=names, dtype=np.int64)
    return pd.DataFrame(numbers).apply(_whole_as_integers).set_axis(names, axis=1)


def _whole_as_integers(series: pd.Series) -> pd.Series:
    if series.dtype.kind != "f" or not cells.are_whole(series.to_numpy(float, na_value=np.nan)):
        return series
    return series.astype("Int64" if series.hasnans else np.int64)


def _parse_table(outline: Outline, names: list[str]) -> tuple[pd.DataFrame, str]:
    """Return the columns by their position in a line, and the decimal mark."""
    table = np.array([_checked_row(outline, i) for i in outline.rows], dtype=object)
    # Parsing each distinct cell once is what makes wide tables of few labels fast.
    factors = {}
    for j, column in enumerate(table.T):
        codes, spelt = pd.factorize(column)
        factors[j] = codes, _with_plain_gaps(outline, names[j] if names else j, codes, spelt)
    # Without names, an empty column between others is a feature, and so is one that a model needs.
    used = [j for j, column in enumerate(table.T) if any(map(content, column))] or [0]
    if names:
        kept = sorted({*used, *(j for j, name in enumerate(outline.names) if name)})
    elif used[-1] < (outline.options.width or 0) <= outline.width:
        kept = list(range(outline.options.width or 0))
    else:
        kept = list(range(used[0], used[-1] + 1))
    decimal = outline.options.decimal or cells.decimal_mark(texts for _, texts in factors.values())
    columns = {
        j: cells.parse_column(factors[j][1], decimal).array.take(factors[j][0]) for j in kept
    }
    return pd.DataFrame(columns), decimal


def _checked_row(outline: Outline, position: int) -> list[str]:
    record, width, sep = outline.records[position], outline.width, outline.dialect.sep
    row = outline.dialect.words(record)
    if len(row) != width and (len(row) < outline.least_width or any(map(content, row[width:]))):
        raise ValueError(
            f"line {outline.line(position)} has {len(row)} cells where {width} are expected. "
            "Correct it, or set --sep if the separator is wrong, or --footer if it is a note."
        )
    # In prose, a space follows the comma.
    lines = record.replace(f"{sep} ", "").splitlines() if '"' in record else []
    if len(lines) > 2 and all(line.count(sep) >= width - 1 > 0 for line in lines):
        raise ValueError(f"line {outline.line(position)} opens a quotation that it does not close.")
    return row if len(row) == width else (row + [""] * width)[:width]


def _with_plain_gaps(outline: Outline, name: Any, codes: np.ndarray, spelt: Any) -> list[str]:
    """Return the content of a column's distinct cells, with labels such as NA or 250.0 guarded."""
    options = outline.options
    texts = ["" if text in options.missing else text for text in map(content, spelt)]
    markers, others = cells.MISSING.intersection(texts) - {""}, set(texts) - cells.MISSING
    expected = set(options.columns.get(name, ()))
    labels = {
        marker
        for marker in markers
        if marker in expected
        or f"{name}={marker}" in options.label
        or (marker in options.label and (not others or any(map(cells.is_word, others))))
    }
    # A few rows of a column that a model knows as text may look like numbers or booleans.
    labels |= others if others <= expected else set()
    if "NA" in markers - labels and cells.could_include_na(others | set(map(str, expected))):
        # R quotes every label, and never a gap.
        quoting = {(t == "NA", is_quoted(cell)) for t, cell in zip(texts, spelt, strict=True) if t}
        if quoting != {(True, False), (False, True)}:
            line = outline.line(outline.rows[np.argmax(codes == texts.index("NA"))])
            raise ValueError(
                f"NA in line {line}, column {name!r}, may be a gap or a label like the others. "
                f"Use --missing NA or --label {name}=NA."
            )
    return [cells.as_text(text) if text in labels else text for text in texts]


def _ends_in_sums(table: np.ndarray | pd.DataFrame) -> bool:
    """Whether most numbers of the last row are their column's total, whatever it is called."""
    frame = pd.DataFrame(table, copy=False).select_dtypes("number")
    last = frame.iloc[-1].to_numpy(float, na_value=np.nan)
    above = frame.iloc[:-1, np.flatnonzero(np.isfinite(last))[:100]]
    numbers, last = above.to_numpy(float, na_value=np.nan), last[np.isfinite(last)][:100]
    numbers = np.where(np.isfinite(numbers), numbers, 0)
    # Small counts, and numbers of both signs, add up to another by chance.
    telling = ((numbers > 0).sum(axis=0) >= 5) & (numbers >= 0).all(axis=0)
    return 2 * (telling & np.isclose(numbers.sum(axis=0), last, 1e-4, 0)).sum() > len(last)


def write_text(file: TextIO, X: Any, sep: str, verbatim: bool) -> None:
    """Write a table, with a header if it has names, and without its index."""
    named = isinstance(X, pd.DataFrame) and list(X.columns) != list(range(X.shape[1]))
    if named:
        names = [cells.guard([name], verbatim).get(name, name) for name in map(str, X.columns)]
        csv.writer(file, delimiter=sep, lineterminator="\n").writerow(names)
    if isinstance(X, pd.DataFrame) or X.dtype.kind not in "biuf":
        columns = [_writable(column, verbatim) for _, column in pd.DataFrame(X).items()]
        # An empty cell would make a row of gaps look like an empty row.
        gap = "" if verbatim and sep != " " else "NA"
        pd.DataFrame(dict(enumerate(columns))).to_csv(
            file, sep=sep, header=False, index=False, na_rep=gap, lineterminator="\n"
        )
        return
    for rows in row_chunks(X):
        block = X[rows].toarray() if sparse.issparse(X) else np.asarray(X[rows])
        whole = block.dtype.kind == "f" and cells.are_whole(block)
        np.savetxt(file, block, "%.0f" if whole else "%s" if block.dtype.kind == "f" else "%d", sep)


def _writable(series: pd.Series, verbatim: bool) -> pd.Series:
    series = series.reset_index(drop=True)
    if series.dtype.kind in "biuf":
        return _whole_as_integers(series)
    if not any(isinstance(value, str) for value in series):
        return series
    series = series.astype(object).map(str, na_action="ignore")
    guarded = cells.guard(series.dropna().unique(), verbatim)
    return series.map(lambda value: guarded.get(value, value)) if guarded else series
