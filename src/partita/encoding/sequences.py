"""Aligned sequences as tables of letters, whose columns are named for their positions."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

ALPHABETS = {"protein": "-ACDEFGHIKLMNPQRSTVWY", "dna": "-ACGT", "rna": "-ACGU"}
_AMBIGUOUS = {"protein": "XBZJUO*?", "dna": "NRYSWKMBDHVX?", "rna": "NRYSWKMBDHVX?"}
_POSITION = re.compile(r"pos(\d+)")
_RANGE = re.compile(r"\S*/(\d+)-(\d+)(\s|$)")
_INSERTION = re.compile(r"[a-z.]")


def are_sequences(X: Any) -> bool:
    """Whether ``X`` is one string, or a flat collection of them."""
    if not isinstance(X, list | tuple | pd.Series | np.ndarray) or getattr(X, "ndim", 1) != 1:
        return isinstance(X, str)
    return len(X) > 0 and all(isinstance(row, str) for row in X)


def as_frame(X: Any, labels: Collection[Any] = (), width: int | None = None) -> pd.DataFrame:
    """The letters of some strings, in the alphabet of a model's ``labels`` if they make one.

    In strings that are too long for the model, lower-case letters and dots are insertions.
    """
    texts = [text.strip() for text in ([X] if isinstance(X, str) else X)]
    if {len(text) for text in texts} != {width or len(texts[0])}:
        texts = [text if len(text) == width else _INSERTION.sub("", text) for text in texts]
    for number, text in enumerate(texts):
        if len(text) != (width or len(texts[0])) or not text:
            source = "the model" if width else "the first"
            raise ValueError(
                f"Sequence {number + 1} has {len(text)} positions, but {source} has "
                f"{width or len(texts[0])}. Align it, with - for gaps and insertions in lower case."
            )
    joined, titles = "".join(texts), [f"sequence {n + 1}" for n in range(len(texts))]
    if alphabet := alphabet_of(labels) if labels else guess_alphabet(joined):
        return as_positions(joined, titles, alphabet).reset_index(drop=True)
    return pd.DataFrame(map(list, texts))


def as_strings(letters: Any, like: Any = None) -> Any:
    """Rows of letters as a list of strings, or in the form of ``like``."""
    texts = ["".join(map(str, row)) for row in np.asarray(letters, object)]
    if isinstance(like, pd.Series):
        return pd.Series(texts, like.index, name=like.name)
    return (
        texts[0]
        if isinstance(like, str)
        else np.array(texts)
        if isinstance(like, np.ndarray)
        else texts
    )


def residue_numbers(title: str, target: str, kept: Sequence[bool]) -> list[int | None]:
    """For each kept letter of a sequence, its number; None for a gap.

    Insertions count, and a title such as NAME/24-286 gives the first number.
    """
    is_residue, span = np.array([letter.isalpha() for letter in target]), _RANGE.match(title)
    fits = span and int(span[2]) - int(span[1]) + 1 == is_residue.sum()
    numbers = np.cumsum(is_residue) + (int(span[1]) - 1 if span and fits else 0)
    return np.where(is_residue, numbers, None)[np.array(kept)].tolist()


def numbers_in(names: Sequence[Any] | None) -> list[int] | None:
    """The numbers of columns that are all named like pos24."""
    found = [isinstance(name, str) and _POSITION.fullmatch(name) for name in names or [None]]
    return [int(match[1]) for match in found if match] if all(found) else None


def as_positions(text: str, titles: list[str], alphabet: str) -> pd.DataFrame:
    """Return one Categorical column per position of the joined sequences, indexed by title."""
    if alphabet not in ALPHABETS:
        raise ValueError(f"--alphabet must be one of {list(ALPHABETS)}, not {alphabet!r}.")
    text = text.upper().replace(".", "-").replace("~", "-")
    letters, length = ALPHABETS[alphabet], len(text) // len(titles)
    if alphabet != "protein":
        text = text.replace("T", letters[-1]).replace("U", letters[-1])
    if stray := re.search(f"[^{re.escape(letters + _AMBIGUOUS[alphabet])}]", text):
        raise ValueError(
            f"{titles[stray.start() // length]!r} has {stray[0]!r}, which is not a {alphabet} "
            "letter. Correct it, or set --alphabet."
        )
    code_of = np.full(128, -1, np.int8)
    code_of[list(letters.encode())] = range(len(letters))
    codes = code_of[np.frombuffer(text.encode(), np.uint8)].reshape(-1, length)
    dtype = pd.CategoricalDtype(list(letters))
    columns = {
        f"pos{j + 1}": pd.Categorical.from_codes(c, dtype=dtype) for j, c in enumerate(codes.T)
    }
    return pd.DataFrame(columns, index=titles)


def guess_alphabet(text: str) -> str:
    text = text.upper()
    if sum(map(text.count, "ACGTUN")) < 0.9 * (len(text) - sum(map(text.count, "-.~"))):
        return "protein"
    return "rna" if text.count("U") > text.count("T") else "dna"


def alphabet_of(labels: Collection[Any]) -> str | None:
    """Return the smallest alphabet that has all of a model's labels."""
    fitting = (name for name in ("dna", "rna", "protein") if set(labels) <= set(ALPHABETS[name]))
    return next(fitting, None) if labels else None
