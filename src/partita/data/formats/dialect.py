"""Work out a text table's separator, width and header from its first lines."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from partita.data.formats.cells import MISSING, is_number, is_word

WHITESPACE = " "

Row = tuple[int, list[str]]  # The line number and the cells.


def split_rows(lines: Iterable[str], sep: str, *, strict: bool = True) -> Iterator[Row]:
    """Yield the rows that are not empty, with their cells stripped."""
    if sep == WHITESPACE:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=True)
    start = 1
    for cells in reader:
        cells = list(map(str.strip, cells))
        if strict and reader.line_num - start > 100:
            raise ValueError(f"line {start} opens a quotation that is not closed.")
        if any(cells):
            yield start, cells
        start = reader.line_num + 1


def usual_width(rows: Sequence[Row]) -> int:
    """Return the commonest number of cells; in a tie, the greatest."""
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def find_separator(lines: Sequence[str], suffix: str) -> str:
    """Return the separator that splits the most lines alike."""
    lines = [line for line in lines if not line.startswith("#")] or lines
    last = lines[-1].split()
    only_numbers = len(last) > 1 and all(is_number(cell) and cell[-1] != "," for cell in last)
    if only_numbers and any(is_word(cell.strip()) for cell in lines[-1].split("\t")):
        return WHITESPACE
    # Commas come late because they are also decimal marks.
    candidates = ["\t", ";", *[WHITESPACE] * only_numbers, ",", "|"]
    if suffix not in (".csv", ".tsv"):
        candidates.append(WHITESPACE)

    def agreement(sep: str) -> float:
        try:
            rows = list(split_rows(lines, sep, strict=False))
        except csv.Error:  # A wrong separator can make one huge quoted cell of the rest.
            return 0.0
        width = usual_width(rows)
        return sum(len(cells) == width for _, cells in rows) / len(rows) if width > 1 else 0.0

    scores = {sep: agreement(sep) for sep in candidates}
    return next(sep for sep, score in scores.items() if score >= 0.9 * max(scores.values()))


def is_caption(cells: list[str], width: int) -> bool:
    """Whether a row above or below the table is a title, note or comment."""
    if cells[0].startswith("#") and is_word(cells[0]) and (len(cells) != width or width == 1):
        return True
    filled = len(cells) - next(i for i, cell in enumerate(reversed(cells)) if cell)
    # A header may lack one name: R writes none above the row names.
    return is_word(cells[0]) and (filled == 1 < width or filled <= min(width - 2, width / 2))


def is_units(cells: list[str], body: Sequence[Row]) -> bool:
    """Whether the row under a header has no number, and words where numbers follow."""
    if len(body) < 3 or any(map(is_number, cells)):
        return False
    columns = zip(cells, *(row for _, row in body if len(row) == len(cells)), strict=True)
    above_numbers = [
        top
        for top, *below in columns
        if any(map(is_number, below)) and not any(map(is_word, below))
    ]
    return sum(map(is_word, above_numbers)) >= 2


def has_header(rows: Sequence[Row]) -> bool:
    """Whether the first row names the columns."""
    (line, first), body = rows[0], [cells for _, cells in rows[1:] if cells != rows[0][1]]
    if not body:
        return len(rows) == 1 and all(map(is_word, first)) and len(set(first)) == len(first)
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
    raise ValueError(
        f"line {line} ({', '.join(first[:5])}) may be a header or data. "
        "Use --header or --no-header."
    )
