"""Tell a text table's rows from its title, header, units and footnotes."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from partita.data.formats.cells import MISSING, is_number, is_word
from partita.data.formats.dialect import LINE_END, Dialect, Row, usual_width

_SUMMARY = re.compile(r"((grand|sub)\W?)?(totals?|sum|mean|average)\W*(\(.*)?", re.IGNORECASE)
_PROSE = re.compile(r"^[*#(†©`\x1a]|:(\s|$)|\w{4}\.$")


@dataclass(frozen=True)
class TextOptions:
    """The parameters of `partita.data.files.read` that concern text."""

    sep: str | None
    header: bool | None
    decimal: str | None
    skip: int | None
    units: bool | None
    footer: int | None
    missing: Sequence[str]
    label: Sequence[str]
    columns: Mapping[Any, Collection[Any]]
    width: int | None
    empty_rows: bool
    keep_origin: bool


class Outline:
    """Where the table is among a file's records.

    ``header`` and ``rows`` are positions in ``records``, and ``names`` is the header's content.
    Below the header a line with enough cells is never left out, unless an option says so.
    """

    def __init__(self, text: str, dialect: Dialect, options: TextOptions, notes: list[str]) -> None:
        self.dialect, self.options, self.notes = dialect, options, notes
        self.records = dialect.records(text)
        self.empty = dialect.empty_among(self.records)
        self.header: int | None = None
        self.names: list[str] = []
        sample = dialect.sample(text, options.skip or 0)
        self.width = self.least_width = usual_width(sample)
        start = self._pass_top(sample) if sample else len(self.records)
        rows = [i for i in range(start, len(self.records)) if i not in self.empty]
        # Joined files repeat their header; a header of numbers, or of one name, could equal data.
        if self.header is not None and self.width > 1 and any(map(is_word, self.names)):
            repeat = self.records[self.header].strip()
            rows = [
                i for i in rows if self.records[i].strip("\N{BYTE ORDER MARK} \t\r\n") != repeat
            ]
        self.rows = self._without_footer(rows)
        # Empty rows that set a footer apart belong to it.
        stop = len(self.records) if self.rows == rows else max(self.rows, default=0)
        if options.empty_rows and (gaps := [i for i in self.empty if self._is_row(i, start, stop)]):
            notes.append(f"Line {self.line(min(gaps))} is empty, and counts as a row of gaps.")
            self.rows = sorted(self.rows + gaps)
        if not self.rows:
            raise ValueError("it has no rows of data.")

    def _is_row(self, position: int, start: int, stop: int) -> bool:
        record = self.records[position].strip(" \r\n")
        is_whole = bool(record) and len(self.dialect.words(record)) >= self.least_width
        return is_whole and start <= position < stop

    def line(self, position: int) -> int:
        return len(re.findall(LINE_END, "".join(self.records[:position]))) + 1

    def unclear(self, position: int, readings: str, remedy: str) -> ValueError:
        shown = ", ".join(self.dialect.contents(self.records[position])[:5]).strip(", ")
        return ValueError(f"line {self.line(position)} ({shown}) may be {readings}. Use {remedy}.")

    def unclear_footer(self, position: int) -> ValueError:
        count = len(set(range(position, len(self.records))) - self.empty)
        remedy = f"--footer {count} to leave out the last {count} row(s), or --footer 0 for none"
        return self.unclear(position, "totals, a footnote or data", remedy)

    def _skip(self, position: int, where: str) -> None:
        self.notes.append(f"Skipped line {self.line(position)}, {where}.")

    def _pass_top(self, rows: list[Row]) -> int:
        """Find the header, and return the position from which the records are data."""
        options, titles = self.options, []
        # Spreadsheets add empty columns at the right.
        used = max(_filled(cells) for _, cells in rows if len(cells) == self.width)
        while options.skip is None and len(rows) > 1 and _is_caption(rows[0][1], used, self.width):
            first = rows[0][1][0]
            if first[0] != "#" and any(cells[0] == first for _, cells in rows[1:]):
                break
            titles.append(rows.pop(0))
            self._skip(titles[-1][0], "above the table")
        position, first_row = rows[0]
        header = options.header
        if header is None:
            expected = {cell for cell in first_row if is_word(cell) and cell in options.columns}
            header = len(expected) > _filled(first_row) / 2 or _has_header(rows)
        if header is None:
            raise self.unclear(position, "a header or data", "--header or --no-header")
        if not header:
            has_labels = any(is_word(cells[0]) for _, cells in rows)
            for title in (at for at, cells in titles if has_labels and len(cells) == self.width):
                remedy = f"--skip {position} to start at line {position + 1}, or --skip {title}"
                raise self.unclear(title, "a title or part of the table", remedy)
            return titles[-1][0] + 1 if titles else options.skip or 0
        # R writes no name above the row names.
        has_row_names = len(first_row) == self.width - 1 and used == self.width
        self.header, self.names = position, [""] * has_row_names + first_row
        self.width, self.least_width = len(self.names), _filled(self.names)
        if len(rows) > 1 and options.units:
            self._skip(position := rows[1][0], "which holds units")
        elif options.units is None and _may_be_units(rows[1:]):
            raise self.unclear(rows[1][0], "units or data", "--units or --no-units")
        return position + 1

    def _without_footer(self, rows: list[int]) -> list[int]:
        end, ending = len(rows), {}
        while end:
            cells = self.dialect.contents(self.records[rows[end - 1]])
            if not (_is_caption(cells, self.least_width, self.width) or _is_summary(cells)):
                break
            end -= 1
            ending[rows[end]] = cells
        notes = self._notes_among(dict(reversed(ending.items())), rows[:end]) if ending else []
        short = {position for position in notes if len(ending[position]) < self.least_width}
        if self.options.footer is None and (doubtful := set(notes) - short):
            raise self.unclear_footer(min(doubtful))
        skipped = short.union(rows[::-1][: self.options.footer or 0])
        for position in sorted(skipped):
            self._skip(position, "below the table")
        return [position for position in rows if position not in skipped]

    def _notes_among(self, ending: dict[int, list[str]], others: list[int]) -> list[int]:
        """Return the last rows whose first text is unlike anything else in its column."""
        above = Counter(_lead(self.dialect.contents(self.records[i])) for i in others)
        seen = above + Counter(map(_lead, ending.values()))
        seen.update(map(str, self.options.columns.get(self.names[0], ()) if self.names else ()))
        most_words = max((len(label.split()) for label in above if is_word(label)), default=0)
        has_prose = any(map(_PROSE.search, above))

        def is_note(position: int, cells: list[str]) -> bool:
            lead, is_short = _lead(cells), len(cells) < self.least_width
            if seen[lead] > 1:
                return is_short and lead.startswith("#")
            if _is_summary(cells) or (_PROSE.search(lead) and not has_prose):
                return True
            if _filled(cells) > 1 and most_words and not is_short:
                return False
            least_words = 2 if len(cells) == 1 and most_words else 2 * most_words
            return bool(above) and (position - 1 in self.empty or len(lead.split()) >= least_words)

        return [position for position, cells in ending.items() if is_note(position, cells)]


def _filled(cells: list[str]) -> int:
    """Count the cells up to the last that is not empty."""
    return len(cells) - next(i for i, cell in enumerate(reversed(cells)) if cell)


def _lead(cells: list[str]) -> str:
    return next(filter(None, cells))


def _is_summary(cells: list[str]) -> bool:
    """Beside nothing but labels, a word such as "average" is one of them."""
    is_label = sum(map(is_word, cells)) > 1 and not any(map(is_number, cells))
    return _SUMMARY.fullmatch(_lead(cells)) is not None and not is_label


def _is_caption(cells: list[str], used: int, width: int) -> bool:
    """Whether a row has the shape of a title, note or comment."""
    if cells[0].startswith("#") and is_word(cells[0]) and (len(cells) != width or width == 1):
        return True
    filled = _filled(cells)
    return is_word(cells[0]) and (filled == 1 < used or filled <= min(used - 2, used / 2))


def _may_be_units(rows: Sequence[Row]) -> bool:
    """Whether the first row has no number, and a word where numbers follow."""
    if len(rows) < 2 or any(map(is_number, first := rows[0][1])):
        return False
    columns = list(zip(*(cells for _, cells in rows if len(cells) == len(first)), strict=True))
    words = [(top, below) for top, *below in columns if is_word(top)]
    # The last rows may be totals or notes.
    above_numbers = sum(
        any(map(is_number, below)) and not any(map(is_word, below[: max(1, len(below) - 3)]))
        for _, below in words
    )
    return above_numbers > sum(top in below for top, below in words)


def _has_header(rows: Sequence[Row]) -> bool | None:
    """Whether the first row names the columns; None if that is unclear."""
    first, body = rows[0][1], [cells for _, cells in rows[1:] if cells != rows[0][1]]
    if not body:
        return len(rows) == 1 and all(map(is_word, first)) and len(set(first)) == len(first)
    # pandas numbers the columns of a bare array, and leaves the corner above its index empty.
    if (
        first == ["", *map(str, range(len(first) - 1))]
        and len({c[0] for c in body}) == len(body) > 2
    ):
        return True
    is_repeated = len(body) < len(rows) - 1
    elsewhere = {cell for cells in body for cell in cells}
    names = values = 0
    numbers, unseen_numbers = [], 0
    for top, *below in zip(first, *(row for row in body if len(row) == len(first)), strict=False):
        known = [cell for cell in below if cell not in MISSING]
        distinct = set(known)
        if top in MISSING or not known:
            continue
        if is_number(top):
            numbers.append(top)
            unseen_numbers += top not in distinct
        elif top in distinct:
            values += 1
        elif not any(map(is_word, distinct)) or (
            len(distinct) <= len(known) / 2 and not is_repeated and top not in elsewhere
        ):
            names += 1
    # Numbers may be names too, when they count up as positions or years do.
    counts_up = (
        len(numbers) > 2
        and all(map(str.isdecimal, numbers))
        and list(map(int, numbers)) == list(range(int(numbers[0]), int(numbers[0]) + len(numbers)))
    )
    if counts_up and unseen_numbers > 0 and not values:
        if len(numbers) > 4 or names or first[0] == "":
            return True
    elif len(set(numbers)) < len(numbers) or values > names or (numbers and not names):
        return False
    elif names >= len(numbers) + 2 * values + bool(numbers or is_repeated):
        return True
    return None
