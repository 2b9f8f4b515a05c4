"""Which spellings are one label."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from partita.encoding.column import Label, label_key

_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u2060\ufeff"))
_SHORT_WORDS = ("yes", "no", "ok", "on")


def word_key(value: Any) -> str:
    """Return one key for all Unicode forms, spacings and, unless it may matter, letter cases."""
    text = " ".join(unicodedata.normalize("NFC", label_key(value)).translate(_INVISIBLE).split())
    return text if _case_may_matter(text) else text.casefold()


def _case_may_matter(text: str) -> bool:
    """As in symbols (mM, MPa) and in genotypes, whose letters come in pairs (AaBb)."""
    letters = "".join(filter(str.isalpha, text))
    is_plain = text.islower() or text.isupper() or text.istitle()
    return letters.lower() not in _SHORT_WORDS and (
        len(letters) <= (2 if is_plain else 4) or bool(re.fullmatch(r"((.)\2)+", letters.lower()))
    )


def spellings_of(labels: Iterable[Label]) -> dict[str, Label]:
    """Return the labels by `word_key`, less those that share one, which only match exactly."""
    by_word: dict[str, list[Label]] = {}
    for label in labels:
        by_word.setdefault(word_key(label), []).append(label)
    return {word: same[0] for word, same in by_word.items() if len(same) == 1}


def refuse_unclear_case(labels: Iterable[Label], title: Any) -> None:
    """Refuse labels that differ only in a letter case which may or may not matter."""
    by_letters: dict[str, list[Label]] = {}
    for label in labels:
        by_letters.setdefault(word_key(label).casefold(), []).append(label)
    if unclear := [same for same in by_letters.values() if len(same) > 1]:
        raise ValueError(
            f"Column {title!r} has labels that differ only in letter case: "
            f"{', '.join(map(str, unclear[:5]))}. If they mean the same, spell them alike. To keep "
            "them apart, set the column's type to 'categorical', or make it a pandas Categorical."
        )
