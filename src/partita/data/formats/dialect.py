"""Split text into records and cells. Unlike the csv module, this keeps every character."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice

from partita.data.formats.cells import is_number, is_word

WHITESPACE = " "
LINE_END = r"\r\n|\r|\n"
_SAMPLE_ROWS = 1000
_SAMPLE_CHARACTERS = 400_000

Row = tuple[int, list[str]]  # A record's position, and the content of its cells.


def _quoted(never: str = "") -> str:
    return f'"[^"{never}]*(?:""[^"{never}]*)*"'


_QUOTED = re.compile(_quoted())


class Dialect:
    """A cell is quoted only if a quote both opens and closes it: any other quote is a letter."""

    def __init__(self, sep: str) -> None:
        self.sep, self.joiner = sep, sep.strip(WHITESPACE)
        mark, on_one_line = re.escape(sep), _quoted("\r\n")
        if sep == WHITESPACE:
            cell = rf"[^\S\r\n]*(?:{on_one_line}(?!\S)|\S+)"
            cells = rf"(?:{cell})*[^\S\r\n]*"
            self._cell = re.compile(rf"({cell}(?:\s+\Z)?)")
        else:
            # Much TSV is written with no quoting, so stray quotes must not enclose whole rows.
            quoted = f"(?:{on_one_line}|{_quoted(sep)})" if sep == "\t" else _quoted()
            cell = rf"(?: *{quoted} *(?![^{mark}\r\n])|[^{mark}\r\n]*)"
            cells = f"{cell}(?:{mark}{cell})*"
            self._cell = re.compile(f"({cell}){mark}")
        self._record = re.compile(rf'(?!\Z)(?:[^"\r\n]*+(?!")|{cells})(?:{LINE_END}|\Z)')

    def records(self, text: str) -> list[str]:
        """Return the lines with their ends; a quoted line break does not end one."""
        if '"' in text:
            return self._record.findall(text)
        return list(map(bytes.decode, text.encode().splitlines(keepends=True)))

    def split(self, record: str) -> list[str]:
        """Return the cells as they are spelt, so that ``joiner`` makes the line of them again."""
        line = record.rstrip("\r\n")
        if self.joiner and '"' not in line:
            return line.split(self.sep)
        return self._cell.findall(line + self.joiner)

    def words(self, record: str) -> list[str]:
        """The same, but faster, where the space around a cell does not matter."""
        return self.split(record) if self.joiner or '"' in record else record.split()

    def contents(self, record: str) -> list[str]:
        return list(map(content if '"' in record else str.strip, self.words(record)))

    def empty_among(self, records: Iterable[str]) -> set[int]:
        marks = f'{self.sep}" \t\r\n'
        return {
            i for i, r in enumerate(records) if not r.lstrip(marks) and not any(self.contents(r))
        }

    def sample(self, text: str, start: int) -> list[Row]:
        """Return the first rows that are not empty."""
        rows: list[Row] = []
        for position, record in islice(enumerate(self._record.finditer(text)), start, None):
            if any(cells := self.contents(record[0])):
                rows.append((position, cells))
            if len(rows) >= (_SAMPLE_ROWS if record.end() < _SAMPLE_CHARACTERS else 20):
                break
        return rows

    def spell(self, text: str, quoted: bool = False) -> str:
        """Return a cell with this content."""
        breaks = rf"[{re.escape(self.sep)}\r\n]" if self.joiner else r"\s|^$"
        quote = '^"' if self.sep == "\t" else '"'  # Many readers of TSV know no quoting.
        needs_quotes = quoted or re.search(f"{breaks}|{quote}", text)
        return '"' + text.replace('"', '""') + '"' if needs_quotes else text


def is_quoted(cell: str) -> bool:
    return _QUOTED.fullmatch(cell.strip()) is not None


def content(cell: str) -> str:
    """Return a cell without its quotes and the space around it."""
    cell = cell.strip()
    return cell[1:-1].replace('""', '"').strip() if '"' in cell and is_quoted(cell) else cell


def usual_width(rows: Iterable[Row]) -> int:
    """Return the commonest number of cells; in a tie, the greatest."""
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def find_dialect(text: str, suffix: str, sep: str | None, start: int) -> Dialect:
    """Take the given separator, or the one that splits the most lines alike."""
    if sep := {"\\t": "\t", "tab": "\t", "space": WHITESPACE}.get(sep or "", sep):
        if len(sep) != 1:
            raise ValueError(f"--sep must be one character, 'tab' or 'space', not {sep!r}.")
        return Dialect(sep)

    def sample(sep: str) -> list[Row]:
        rows = Dialect(sep).sample(text, start)
        return [row for row in rows if not row[1][0].startswith("#")] or rows

    def agreement(sep: str) -> float:
        width = usual_width(rows := sample(sep))
        return sum(len(cells) == width for _, cells in rows) / len(rows) if width > 1 else 0.0

    by_tab = next((cells for _, cells in reversed(sample("\t"))), [])
    last = " ".join(by_tab).split()
    only_numbers = len(last) > 1 and all(is_number(cell) and cell[-1] != "," for cell in last)
    if only_numbers and any(map(is_word, by_tab)):
        return Dialect(WHITESPACE)
    # Commas come late because they are also decimal marks.
    candidates = ["\t", ";", *[WHITESPACE] * only_numbers, ",", "|"]
    if suffix not in (".csv", ".tsv"):
        candidates.append(WHITESPACE)
    scores = {sep: agreement(sep) for sep in candidates}
    best = max(scores.values())
    return Dialect(next(sep for sep, score in scores.items() if score >= 0.9 * best))
