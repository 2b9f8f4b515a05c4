"""What the text in a table's cell means."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

MISSING = frozenset(["", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"])
_BOOLEANS = {
    spell(str(value)): value for value in (False, True) for spell in (str, str.lower, str.upper)
}
_MINUS = "\N{MINUS SIGN}"
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_NUMBER = {
    decimal: re.compile(
        rf"[-+{_MINUS}]?(((\d+|[1-9]\d{{0,2}}([{group}{_SPACES}]\d{{3}})+)([{decimal}]\d*)?"
        rf"|[{decimal}]\d+)([eE][-+]?\d+)?|[iI]nf)"
    )
    for decimal, group in (".,", ",.")
}
_TO_PYTHON = {
    decimal: str.maketrans({decimal: ".", _MINUS: "-"} | dict.fromkeys(group + _SPACES))
    for decimal, group in (".,", ",.")
}
# Codes that a float would change: leading zeros, or more digits than it holds.
_CODE = re.compile(r"0\d+|[-+]?\d{16,}")
_HUNDREDS = re.compile(r"[1-9]\d\d")
_FORMULA_STARTS = ("=", "+", "-", "@")
# Bare signs, telephone numbers and signed amounts start like a formula, but call nothing.
_HARMLESS = re.compile(r"[-+=@/ ]*|[-+][$€£(]?\d[\d .,()/:-]*[%°$€£]?[^\W\d]*")
_ANSWERS = frozenset(["yes", "no", "true", "false"])
_ABBREVIATION = re.compile(r"(?!(YES|NO|TRUE|FALSE|LOW|HIGH|POS|NEG|PASS|FAIL|ON|OFF)$)[A-Z]{2,5}")


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def is_word(cell: str) -> bool:
    return cell not in MISSING and not is_number(cell)


def is_formula(cell: str) -> bool:
    """Whether a spreadsheet would run the cell."""
    cell = cell.strip(' "\t\r\n')
    return cell.startswith(_FORMULA_STARTS) and not (_HARMLESS.fullmatch(cell) or is_number(cell))


def could_include_na(labels: Collection[str]) -> bool:
    """Whether the labels are mostly abbreviations, as of countries, regions or elements."""
    codes = list(filter(_ABBREVIATION.fullmatch, labels))
    return 2 * len(codes) + any(len(code) == 2 for code in codes) > len(labels)


def decimal_mark(columns: Iterable[Sequence[str]]) -> str:
    """Return the decimal mark that the numeric columns agree on."""
    proof: dict[str, str] = {}
    unclear = None
    for column in columns:
        if any(map(is_word, column)):
            continue
        # Beside 970, 1.170 may well be a thousand and more.
        has_hundreds = any(map(_HUNDREDS.fullmatch, column))
        for cell in column:
            marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
            if len(marks) == 1:
                proof.setdefault(marks[0], cell)
            elif "," in cell or (has_hundreds and "." in cell):
                unclear = cell
    if len(proof) == 2 or (unclear and not proof):
        examples = " and ".join(map(repr, proof.values())) or repr(unclear)
        raise ValueError(f"the decimal mark of {examples} is unclear. Set --decimal to '.' or ','.")
    return next(iter(proof), ".")


def parse_column(cells: Sequence[str], decimal: str) -> pd.Series:
    """Return the cells as numbers or booleans if all known ones are, and otherwise as text."""
    known = [cell for cell in cells if cell not in MISSING]
    has_gaps = len(known) < len(cells)
    if known and all(cell in _BOOLEANS for cell in known):
        return pd.Series([_BOOLEANS.get(c) for c in cells], dtype="boolean" if has_gaps else bool)
    if not all(map(_NUMBER[decimal].fullmatch, known)) or any(map(_CODE.fullmatch, known)):
        return pd.Series([None if cell in MISSING else _unguard(cell) for cell in cells])
    table = _TO_PYTHON[decimal]
    numbers = pd.Series([np.nan if c in MISSING else float(c.translate(table)) for c in cells])
    if known and are_whole(numbers.to_numpy()):
        return numbers.astype("Int64" if has_gaps else np.int64)
    return numbers


def speller(known: Sequence[str], decimal: str) -> Callable[[Any], str]:
    """Return a function that writes a value as a column with these distinct cells would."""
    spellings = dict(zip(parse_column(known, decimal).tolist()[::-1], known[::-1], strict=True))
    answer = next((cell for cell in known if cell.lower() in _ANSWERS), None)
    numbers = list(filter(_NUMBER[decimal].fullmatch, known))
    places = max((len(cell.partition(decimal)[2]) for cell in numbers), default=0)
    has_exponent = any("e" in cell.lower() for cell in numbers)

    def spell(value: Any) -> str:
        if value in spellings:
            return spellings[value]
        if answer and value in (0, 1):
            value = bool(value)
        text = str(value)
        if answer and text.lower() in _ANSWERS:
            return text.upper() if answer.isupper() else text.lower() if answer.islower() else text
        if not isinstance(value, float):
            return text
        short = float(f"{value:.6g}")
        if has_exponent:
            return f"{short:g}".replace(".", decimal)
        # A short number is one of the model's labels. A few cells say little about precision.
        digits = 6 if short == value else 3 if len(numbers) < 5 else 0
        own = np.format_float_positional(value, digits, fractional=False) if digits else ""
        return f"{value:z.{max(places, len(own.partition('.')[2]))}f}".replace(".", decimal)

    return spell


def are_whole(numbers: np.ndarray) -> bool:
    """Whether all but the NaNs are integers that a float holds exactly."""
    return not ((numbers > np.floor(numbers)) | (np.abs(numbers) > 2**53)).any()


def guard(labels: Iterable[str], only_formulas: bool) -> dict[str, str]:
    """Put an apostrophe before those of a column's labels that would not stay text."""
    if only_formulas:
        return {label: f"'{label}" for label in labels if is_formula(label)}
    labels = list(labels)
    bare = [label.strip() for label in labels]
    stay_text = parse_column(bare, ".").dtype.kind == "O"
    stay_text &= any(is_word(label) or _CODE.fullmatch(label) for label in bare)
    return {
        label: f"'{label}"
        for label in labels
        if not stay_text
        or label.strip() in MISSING
        or _unguard(label) != label
        or is_formula(label)
        or label.startswith(("\t", "\r"))
    }


def as_text(cell: str) -> str:
    """Return a cell that `parse_column` takes for this very text."""
    return f"'{cell}" if _unguard(f"'{cell}") == cell else cell


def _unguard(cell: str) -> str:
    text = cell.lstrip("'").strip()
    is_guarded = cell.startswith("'") and (
        text.startswith(_FORMULA_STARTS)
        or cell.lstrip("'").startswith(("\t", "\r", "\n"))
        or text in _BOOLEANS
        or not is_word(text)
    )
    return cell[1:] if is_guarded else cell


def parse_names(cells: Sequence[str]) -> list[str]:
    """Return a header's names; as in pandas, an empty one becomes "Unnamed: <position>"."""
    return [_unguard(cell) if cell else f"Unnamed: {j}" for j, cell in enumerate(cells)]
