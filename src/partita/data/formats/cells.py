"""What the text in a table's cell means."""

import re
from collections.abc import Iterable, Sequence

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
        rf"|[{decimal}]\d+)([eE][-+]?\d+)?|[iI]nf)",
        re.ASCII,
    )
    for decimal, group in (".,", ",.")
}
_TO_PYTHON = {
    decimal: str.maketrans({decimal: ".", _MINUS: "-"} | dict.fromkeys(group + _SPACES))
    for decimal, group in (".,", ",.")
}
# Codes that a float would change: leading zeros, or more digits than it holds.
_CODE = re.compile(r"0\d+|\d{16,}")
_FORMULA_STARTS = ("=", "+", "-", "@")


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def is_code(cell: str) -> bool:
    return _CODE.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return cell not in MISSING and not is_number(cell)


def decimal_mark(columns: Iterable[Sequence[str]]) -> str:
    """Return the decimal mark that the numeric columns agree on."""
    proof: dict[str, str] = {}
    unclear = None
    for column in columns:
        if any(map(is_word, column)):
            continue
        for cell in column:
            marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
            if len(marks) == 1:
                proof.setdefault(marks[0], cell)
            elif "," in cell:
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
    if not all(map(_NUMBER[decimal].fullmatch, known)) or any(map(is_code, known)):
        return pd.Series([None if cell in MISSING else _unguard(cell) for cell in cells])
    table = _TO_PYTHON[decimal]
    numbers = pd.Series([np.nan if c in MISSING else float(c.translate(table)) for c in cells])
    if known and are_whole(numbers.to_numpy()):
        return numbers.astype("Int64" if has_gaps else np.int64)
    return numbers


def are_whole(numbers: np.ndarray) -> bool:
    """Whether all but the NaNs are integers that a float holds exactly."""
    return not ((numbers > np.floor(numbers)) | (np.abs(numbers) > 2**53)).any()


def guard(labels: Iterable[str]) -> dict[str, str]:
    """Put an apostrophe before those of a column's labels that would not stay text."""
    labels = list(labels)
    stay_text = parse_column([label.strip() for label in labels], ".").dtype.kind == "O"
    return {
        label: f"'{label}"
        for label in labels
        if not stay_text
        or label.strip() in MISSING
        or _unguard(label) != label
        or (label.lstrip().startswith(_FORMULA_STARTS) and not is_number(label))
        or label.startswith(("\t", "\r"))
    }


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
