"""Find the sequences and their insertions in FASTA, A2M, A3M, Stockholm and .aln files.

Biopython's parsers cannot serve: they forget where a letter stood, and turn dots into dashes.
"""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from partita.data.formats import fasta
from partita.data.formats.source import Fills
from partita.data.formats.streams import Text
from partita.encoding.sequences import as_positions, guess_alphabet, residue_numbers

SUFFIXES = (*fasta.SUFFIXES, ".sto", ".stk", ".stockholm", ".aln")
OPENING = re.compile(r"\s*(# ?STOCKHOLM|CLUSTAL |>[^\r\n]*([\r\n]+[A-Za-z*.-]+)+[\r\n]+>)")
_BLOCKS = re.compile(r"\s*(# ?STOCKHOLM|CLUSTAL|MUSCLE |PROBCONS |MSAPROBS |Kalign |T-COFFEE).*")
_NAMED_LINE = re.compile(r"^([^\s#]\S*)[ \t]+(\S+)", re.MULTILINE)
_RECORD = re.compile(r"^>+(.*)((?:\n(?!>).*)*)", re.MULTILINE)
_ANNOTATION = re.compile(r"(ss_(pred|conf|dssp)|sa_dssp|aa_(pred|dssp)|(\S*_)?[Cc]onsensus)(\s|$)")

Spans = list[tuple[int, int]]


@dataclass(frozen=True)
class AlignmentSource:
    """``spans`` locate each sequence in the text; ``kept`` marks the letters that are positions."""

    text: Text
    suffix: str
    alphabet: str
    titles: list[str]
    spans: list[Spans]
    kept: np.ndarray

    def filled(self, copies: list[Fills], suffix: str, transposed: bool) -> bytes | None:
        if suffix not in (self.suffix, *fasta.SUFFIXES):
            return None
        content = _blanked(self.text.content)
        pieces = (re.compile(r"\S+").finditer(content, *s) for each in self.spans for s in each)
        places = np.concatenate([np.arange(*match.span()) for piece in pieces for match in piece])
        places = places[self.kept].reshape(len(self.titles), -1)
        counts = Counter("".join(_joined(content, self.spans)).upper())
        texts = []
        for fills in copies:
            text = list(self.text.content)
            for row, column, letter in fills.itertuples(index=False):
                # The model has no state for rare amino acids and stops, but they are no gaps.
                if text[place := places[row, column]] not in "UuOo*":
                    if letter in "TU" and self.alphabet != "protein":
                        letter = max(f"{letter}TU", key=counts.__getitem__)  # The file's own.
                    text[place] = letter.lower() if text[place].islower() else letter
            texts.append("".join(text))
        if suffix != self.suffix and self.suffix not in fasta.SUFFIXES:
            texts = [
                f">{title}\n{sequence}\n"
                for text in texts
                for title, sequence in zip(self.titles, _joined(text, self.spans), strict=True)
            ]
        texts[:-1] = [
            text if text[-1] in "\r\n" else text.rstrip("\0") + "\n" for text in texts[:-1]
        ]
        return self.text.encode("".join(texts))


def read_alignment(
    text: Text,
    suffix: str,
    alphabet: str | None,
    insertions: bool | None,
    width: int | None,
    notes: list[str],
) -> tuple[pd.DataFrame, AlignmentSource]:
    """Return one Categorical column per position, indexed by the sequences' names."""
    content = _blanked(text.content)
    titles, spans = _find_sequences(content, suffix)
    sequences = _joined(content, spans)
    for title, sequence in zip(titles, sequences, strict=True):
        if not (sequence and sequence.isascii()):
            raise ValueError(f"{title!r} is empty, or has a letter that is not ASCII.")
    joined, lengths = "".join(sequences), np.array([len(sequence) for sequence in sequences])
    letters = np.frombuffer(joined.encode(), "S1")
    alphabet = alphabet or guess_alphabet(joined)
    is_ragged = lengths.min() < lengths.max()
    if insertions is None and joined == joined.lower():
        insertions = False
    if insertions is not None or is_ragged or suffix in (".a2m", ".a3m"):
        kept = ~(_between(letters, b"az") | (letters == b".")) | (insertions is False)
    elif lengths[0] == width:
        kept = np.ones(len(letters), bool)
    else:
        inserted = _inserted_columns(letters.reshape(len(titles), -1), alphabet)
        kept = np.tile(~inserted, len(titles))
        notes += [f"Left out {inserted.sum():,} columns of insertions."] * bool(inserted.any())
    ends = np.cumsum(lengths)
    kept[ends - 1] &= not (letters[ends - 1] == b"*").all()
    counts = np.add.reduceat(kept, ends - lengths, dtype=int)
    for odd in np.flatnonzero(counts != counts[0]):
        raise ValueError(
            f"it is not an alignment: {titles[0]!r} has {counts[0]} positions and {titles[odd]!r} "
            f"has {counts[odd]}. Align it, or use --no-insertions if lower case and dots count."
        )
    if not counts[0]:
        raise ValueError("it has nothing but insertions. Use --no-insertions to keep them.")
    table = as_positions(letters[kept].tobytes().decode(), titles, alphabet)
    numbers = residue_numbers(titles[0], sequences[0], kept[: lengths[0]].tolist())
    if None not in numbers:  # A first sequence without gaps is the target.
        table.columns = pd.Index([f"pos{number}" for number in numbers])
    return table, AlignmentSource(text, suffix, alphabet, titles, spans, kept)


def _blanked(content: str) -> str:
    """Make line ends of carriage returns, NULs (MMseqs2) and comments, moving no letter."""
    content = content.replace("\r", "\n").replace("\0", "\n")
    return re.sub(
        r"\n(?:;|#(?! ?STOCKHOLM)).*", lambda match: "\n" * len(match[0]), f"\n{content}"
    )[1:]


def _joined(content: str, spans: list[Spans]) -> list[str]:
    return ["".join("".join(content[start:stop] for start, stop in each).split()) for each in spans]


def _find_sequences(content: str, suffix: str) -> tuple[list[str], list[Spans]]:
    found: list[tuple[str, Spans]]
    if heading := _BLOCKS.match(content):
        ends = re.findall(r"^//\s*$", content, re.MULTILINE)
        if (count := len(ends) if "STOCKHOLM" in heading[1] else content.count(heading[0])) != 1:
            problem = f"holds {count} alignments" if count else "is cut short, with no final //"
            raise ValueError(f"it {problem}. Give a file of one whole alignment.")
        blocks: dict[str, Spans] = {}
        for match in _NAMED_LINE.finditer(content, heading.end()):
            blocks.setdefault(match[1], []).append(match.span(2))
        found = list(blocks.items())
    elif suffix == ".aln" and ">" not in content:
        lines = enumerate(re.finditer(r"\S.*", content), 1)
        found = [(f"sequence{number}", [match.span()]) for number, match in lines]
    else:
        found = [(match[1].rstrip(), [match.span(2)]) for match in _RECORD.finditer(content)]
        if suffix in (".a2m", ".a3m") or any(title.startswith("ss_") for title, _ in found[:2]):
            found = [record for record in found if not _ANNOTATION.match(record[0])]
    if not found:
        raise ValueError("it has no sequences: no line begins with '>' or follows '# STOCKHOLM'.")
    return [title for title, _ in found], [spans for _, spans in found]


def _between(letters: np.ndarray, ends: bytes) -> np.ndarray:
    return (letters.view(np.uint8) >= ends[0]) & (letters.view(np.uint8) <= ends[1])


def _inserted_columns(letters: np.ndarray, alphabet: str) -> Any:
    """Insertions have columns of their own. Masked repeats, and dots for plain gaps, do not."""
    upper, lower = (_between(letters, ends).any(axis=0) for ends in (b"AZ", b"az"))
    dots = (letters.view(np.uint8) == ord(".")).any(axis=0)
    if (upper & lower).any() or (alphabet != "protein" and not dots.any()):
        return np.zeros_like(upper)
    return lower if (dots & upper).any() else lower | dots
