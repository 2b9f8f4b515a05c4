"""A copy of a text table with its gaps filled."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from partita.data.formats import cells, parquet
from partita.data.formats.dialect import Dialect, content, is_quoted
from partita.data.formats.outline import Outline
from partita.data.formats.source import Fills
from partita.data.formats.streams import Text

SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": " "}
_SIGN = re.compile(r"[-+=@]")


@dataclass(frozen=True)
class TextSource:
    """``table`` is what was read, and ``kept`` says which cells of a line are its columns."""

    text: Text
    suffix: str
    outline: Outline
    decimal: str
    table: Any
    kept: list[int]

    def filled(self, copies: list[Fills], suffix: str, transposed: bool) -> Any:
        outline = self.outline
        lines = [outline.dialect.split(outline.records[position]) for position in outline.rows]
        grid = np.array([(line + [""] * outline.width)[: outline.width] for line in lines], object)
        grids = [self._with_fills(grid[:, self.kept], fills, transposed) for fills in copies]
        if suffix not in (self.suffix, *SEPARATORS):
            is_typed = suffix in parquet.SUFFIXES and not transposed
            return self._typed(grids, copies) if is_typed else None
        bodies = []
        for each in grids:
            grid[:, self.kept] = each
            bodies.append(dict(zip(outline.rows, map(_trimmed, grid.tolist(), lines), strict=True)))
        if transposed and len(bodies) > 1:
            bodies = [self._side_by_side(bodies)]
        same = suffix in (self.suffix, ".txt")
        dialect = outline.dialect if same else Dialect(SEPARATORS[suffix])
        first, last = outline.rows[0], outline.rows[-1] + 1
        parts = [(range(first), bodies[0]), *((range(first, last), body) for body in bodies)]
        parts.append((range(last, len(outline.records)), {}))
        records = [self._record(i, body.get(i), dialect) for span, body in parts for i in span]
        # A last line without an end needs one where another copy follows it.
        end = _end_of(outline.records[0]) or "\n"
        records[:-1] = [record if _end_of(record) else record + end for record in records[:-1]]
        return self.text.encode("".join(records))

    def _with_fills(self, grid: np.ndarray, fills: Fills, transposed: bool) -> np.ndarray:
        features = grid if transposed else grid.T
        feature, sample = ("row", "column") if transposed else ("column", "row")
        for j, gaps in fills.groupby(feature):
            spelt, places = features[j], gaps[sample].to_numpy()
            known = pd.unique(np.delete(spelt, places))
            spell = cells.speller([content(cell) for cell in known], self.decimal)
            quoted = all(map(is_quoted, known if len(known) else spelt))
            texts = {v: self.outline.dialect.spell(spell(v), quoted) for v in set(gaps["value"])}
            for place, value in zip(places, gaps["value"], strict=True):
                gap = spelt[place]
                spelt[place] = (
                    gap.replace(gap.strip(), texts[value], 1) if gap.strip() else gap + texts[value]
                )
        return grid

    def _side_by_side(self, bodies: list[dict[int, list[str]]]) -> dict[int, list[str]]:
        """Where the samples are columns, further copies of them go to the right."""
        outline, stop = self.outline, self.kept[-1] + 1
        start = self.kept[names_features(self.table)]
        if outline.header is not None:
            names = [outline.dialect.spell(name) for name in outline.names]
            bodies = [body | {outline.header: names} for body in bodies]
        space = "" if outline.dialect.joiner else " "
        return {
            i: [
                space + cell.strip() if space else cell
                for cell in line[:start] + [c for body in bodies for c in body[i][start:stop]]
            ]
            for i, line in bodies[0].items()
        }

    def _record(self, position: int, line: list[str] | None, dialect: Dialect) -> str:
        record, own = self.outline.records[position], self.outline.dialect
        if not record.strip(" \r\n") or not (line := line or own.split(record)):
            return record
        if dialect.sep != own.sep:
            line = [c.strip() if is_quoted(c) else dialect.spell(c.strip()) for c in line]
        joiner = own.joiner if dialect.sep == own.sep else dialect.sep
        if _SIGN.search(joiner.join(line)):
            line = [_SIGN.sub(r"'\g<0>", c, count=1) if cells.is_formula(c) else c for c in line]
        return joiner.join(line) + _end_of(record)

    def _typed(self, grids: list[np.ndarray], copies: list[Fills]) -> pd.DataFrame:
        """Return the table for a format with types. Numbers that would lose by it stay text."""
        frame, columns = pd.DataFrame(self.table), {}
        gaps = frame.isna().to_numpy(copy=True)
        gaps[copies[0]["row"], copies[0]["column"]] = False
        for j, column in enumerate(np.vstack([np.where(gaps, "", grid) for grid in grids]).T):
            codes, spelt = pd.factorize(column)
            texts = [f"'{t}" if t and t in cells.MISSING else t for t in map(content, spelt)]
            values = cells.parse_column(texts, self.decimal)
            known = set(texts) - {""}
            if values.dtype.kind in "if" and (
                values.nunique() < len(known) or any(re.match(r"\+\d{5}", t) for t in known)
            ):
                values = pd.Series([text or None for text in texts])
            columns[j] = values.array.take(codes)
        return pd.DataFrame(columns).set_axis(frame.columns, axis=1)


def names_features(table: Any) -> bool:
    """Whether the first column of a table that is to be transposed holds the features' names."""
    if not isinstance(table, pd.DataFrame):
        return False
    return table.dtypes.iloc[0].kind == "O" and table.iloc[:, 0].is_unique


def _trimmed(row: list[str], line: list[str]) -> list[str]:
    """Give a filled row the length of its line, unless a fill lies beyond that."""
    while len(row) > len(line) and not row[-1]:
        row.pop()
    return row + line[len(row) :]


def _end_of(record: str) -> str:
    return record[len(record.rstrip("\r\n")) :]
