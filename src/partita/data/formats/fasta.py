"""A table of letters as FASTA."""

import re
from typing import Any, TextIO

import pandas as pd

SUFFIXES = (".fasta", ".fa", ".fas", ".faa", ".fna", ".afa", ".a2m", ".a3m")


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
