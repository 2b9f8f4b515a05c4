"""Aligned letters as a table, and a table as FASTA."""

import re
from collections.abc import Collection
from typing import Any, TextIO

import numpy as np
import pandas as pd

SUFFIXES = (".fasta", ".fa", ".fas", ".faa", ".fna", ".afa", ".a2m", ".a3m")
ALPHABETS = {"protein": "-ACDEFGHIKLMNPQRSTVWY", "dna": "-ACGT", "rna": "-ACGU"}
_AMBIGUOUS = {"protein": "XBZJUO*?", "dna": "NRYSWKMBDHVX?", "rna": "NRYSWKMBDHVX?"}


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


def write_fasta(file: TextIO, X: Any) -> None:
    """Write a table of single letters; an index of strings gives the headers."""
    frame = pd.DataFrame(X)
    letters, gaps = frame.to_numpy(object, copy=True), frame.isna().to_numpy()
    seen = set(letters[~gaps])
    if not all(isinstance(letter, str) and re.fullmatch(r"[A-Za-z*.-]", letter) for letter in seen):
        raise ValueError("FASTA holds one letter per column. Write this table as .csv instead.")
    letters[gaps] = "N" if seen <= set("-ACGTU") else "X"
    for number, (title, row) in enumerate(zip(frame.index, letters, strict=True), 1):
        header = " ".join(title.split()) if isinstance(title, str) else f"sequence{number}"
        file.write(f">{header}\n{''.join(row)}\n")
