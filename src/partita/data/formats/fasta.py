"""Alignments in FASTA, A2M and A3M."""

import re
from typing import Any, TextIO

import numpy as np
import pandas as pd

ALPHABETS = {"protein": "-ACDEFGHIKLMNPQRSTVWY", "dna": "-ACGT", "rna": "-ACGU"}
_AMBIGUOUS = {"protein": "XBZJUO*?", "dna": "NRYSWKMBDHVX?", "rna": "NRYSWKMBDHVX?"}
_INSERTIONS = re.compile(r"[a-z.]")


def read_fasta(file: TextIO, alphabet: str | None, has_insertions: bool) -> pd.DataFrame:
    """Return one Categorical column per position, indexed by the sequences' headers."""
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    records = list(SimpleFastaParser(file))
    if not records:
        raise ValueError("it has no sequences: no line begins with '>'.")
    titles = [title.lstrip(">") for title, _ in records]
    sequences = ["".join(sequence.split()) for _, sequence in records]
    if has_insertions:
        sequences = [_INSERTIONS.sub("", sequence) for sequence in sequences]
    if all(sequence.endswith("*") for sequence in sequences):
        sequences = [sequence[:-1] for sequence in sequences]
    for title, sequence in zip(titles, sequences, strict=True):
        if len(sequence) != len(sequences[0]) or not sequence:
            raise ValueError(
                f"it is not an alignment: {titles[0]!r} has {len(sequences[0])} positions and "
                f"{title!r} has {len(sequence)}. Align it, or name it .a3m if lower-case letters "
                "are insertions."
            )
    text = "".join(sequences).upper().replace(".", "-").replace("~", "-")
    alphabet = alphabet or _guess_alphabet(text)
    if alphabet not in ALPHABETS:
        raise ValueError(f"--alphabet must be one of {list(ALPHABETS)}, not {alphabet!r}.")
    if alphabet != "protein":
        text = re.sub("[TU]", ALPHABETS[alphabet][-1], text)
    letters, length = ALPHABETS[alphabet], len(sequences[0])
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


def _guess_alphabet(text: str) -> str:
    if sum(map(text.count, "ACGTUN")) < 0.9 * (len(text) - text.count("-")):
        return "protein"
    return "rna" if text.count("U") > text.count("T") else "dna"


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
