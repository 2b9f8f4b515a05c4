"""The type and the labels of a column that holds no measurements."""

import re
from typing import Any

import numpy as np
import pandas as pd

from partita.encoding import identifiers
from partita.encoding.column import IGNORED, Column, Label, label_key, plain_label
from partita.encoding.spelling import refuse_unclear_case, word_key
from partita.encoding.unseen import stray_share

MAX_STATES = 10_000
_LONGEST_SCALE = 12
_AMOUNT = re.compile(r"[-+(]?[$€£]? ?[-+]?\d[\d.,]*(e[-+]?\d+)? ?[%$€£]?[-)]?")


def all_missing_error(title: Any) -> ValueError:
    return ValueError(
        f"Column {title!r} has only missing values (NaN). Drop it, or set its type to 'ignore'."
    )


def check_state_count(count: int, title: Any) -> None:
    if count > MAX_STATES:
        raise ValueError(
            f"Column {title!r} has more than {MAX_STATES:,} categories. Set its type to 'ignore' "
            "or, if it is a measurement, to 'numeric'."
        )


def labelled_column(
    series: pd.Series, kind: str, dtype: str, title: Any, counts: np.ndarray, name_unused: bool
) -> Column:
    """Describe a column of labels, whose rows repeat ``counts`` times."""
    is_declared, known = isinstance(series.dtype, pd.CategoricalDtype), series.notna().to_numpy()
    if not known.any():
        raise all_missing_error(title)
    n_unnamed, stray = 0, 0.0
    if is_declared and _is_alphabet(series.dtype, kind, title, len(series)):
        labels = list(map(plain_label, series.cat.categories))
    elif not is_declared and pd.api.types.infer_dtype(series, skipna=True) == "boolean":
        labels = [False, True]
    else:
        values, totals = _tally(series[known], counts[known])
        if kind == "auto" and _identifies(values, title, int(known.sum()), totals, is_declared):
            return IGNORED
        unused, stray = [], stray_share(totals)
        if is_declared:
            unused = list(map(plain_label, series.cat.categories.difference(values, sort=False)))
        key = label_key if is_declared and kind == "categorical" else word_key
        labels = _commonest_spellings(values + unused, [*totals, *[0] * len(unused)], key)
        if is_declared:
            named = set(map(plain_label, values)) | set(unused if name_unused else ())
            named, n_labels = named.intersection(labels), len(labels)
            labels = [label for label in map(plain_label, series.cat.categories) if label in named]
            n_unnamed = n_labels - len(labels)
        else:
            labels.sort(key=lambda label: (isinstance(label, str), label))
            if kind == "auto":
                refuse_unclear_case(labels, title)
    if kind == "auto":
        kind = "binary" if len(labels) == 2 else "categorical"
    if kind == "spin" and labels == [-1, 1]:
        return Column(kind, dtype, (-1, 1))
    if kind in ("spin", "numeric", "gaussian") or (kind == "binary" and len(labels) != 2):
        raise ValueError(
            f"Column {title!r} cannot be {kind}: it has {len(labels)} label(s), such as "
            f"{labels[-3:]}. Set its type to 'categorical'."
        )
    check_state_count(len(labels), title)
    return Column(kind, dtype, tuple(labels), n_unnamed=n_unnamed, stray=stray)


def _is_alphabet(dtype: pd.CategoricalDtype, kind: str, title: Any, n_rows: int) -> bool:
    """Whether the categories were written down beforehand, and so give nothing away."""
    categories = dtype.categories
    if len(categories) == 2 and kind in ("binary", "spin"):
        return True
    texts = list(map(label_key, categories.tolist()))
    longest = max(map(len, texts))
    # Categories that pandas gathered from the data are sorted.
    is_written = not categories.is_monotonic_increasing or isinstance(categories, pd.IntervalIndex)
    is_scale = dtype.ordered and len(categories) <= _LONGEST_SCALE and (is_written or longest <= 2)
    return longest == 1 or (is_scale and not identifiers.declares_one(title, texts, n_rows))


def _tally(known: pd.Series, counts: np.ndarray) -> tuple[list[Any], np.ndarray]:
    try:
        found, distinct = known.factorize()
    except TypeError:  # plain_label names the type that cannot be hashed.
        found, distinct = known.map(plain_label).factorize()
    return distinct.tolist(), np.bincount(found, counts)


def _identifies(
    values: list[Any], title: Any, n_rows: int, totals: np.ndarray, is_declared: bool
) -> bool:
    texts = list(dict.fromkeys(label_key(value).strip() for value in values))
    if identifiers.declares_one(title, texts, n_rows):
        return True
    # Typing must not make a few labels look like many.
    texts = list({text.casefold(): text for text in texts}.values())
    if not identifiers.labels_identify(title, texts, n_rows, totals):
        return False
    # Measurements with a stray word or a unit must not be dropped as identifiers.
    words = [text for text in texts if not _AMOUNT.fullmatch(text)]
    are_whole = all(text.lstrip("+-").isdecimal() for text in texts)
    if len(words) <= len(texts) / 10 and not are_whole and not is_declared:
        raise ValueError(
            f"Column {title!r} holds numbers and text, such as {(words or texts)[0]!r}. Convert "
            "it to numbers with NaN for gaps, or set its type to 'categorical' or 'ignore'."
        )
    return True


def _commonest_spellings(values: list[Any], totals: list[float], key: Any) -> list[Label]:
    best: dict[str, Any] = {}
    for place in np.argsort(np.negative(totals), kind="stable"):
        best.setdefault(key(values[place]), values[place])
    return list(map(plain_label, best.values()))
