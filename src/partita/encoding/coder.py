"""Values to codes to statistics and back, vectorised over the modelled columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from partita.encoding.column import INEXACT, Column, label_key, plain_label
from partita.encoding.inference import range_error
from partita.encoding.merging import STRAY
from partita.encoding.spelling import spellings_of, word_key
from partita.encoding.tables import Selection, Table, as_floats, cells

_FEW_CODES = 64


class Coder:
    """Index arrays over the modelled columns.

    A *code* is one number per cell: a bit or its probability, a label's position, or a
    standardised value; NaN in a gap. *Statistics* spread categorical codes over one-hot blocks.
    """

    def __init__(
        self,
        columns: Sequence[Column],
        titles: Sequence[Any],
        scale: float | None,
        binarize: float | None,
    ) -> None:
        self.columns, self.titles, self.scale, self.binarize = columns, titles, scale, binarize
        kinds, _, labels, center, spread, _, rounded, n_unnamed = zip(*columns, strict=True)
        self.kinds, self.rounded = np.array(kinds), np.array(rounded)
        self.center, self.spread = np.array(center, float), np.array(spread, float)
        self.n_unnamed = np.array(n_unnamed)
        n_labels = np.array([len(column_labels) for column_labels in labels])
        self.labelled, self.numeric = np.flatnonzero(n_labels), np.flatnonzero(n_labels == 0)
        self.gaussian = np.flatnonzero(self.kinds == "gaussian")
        self.categorical = np.flatnonzero(self.kinds == "categorical")
        self.widths = np.where(self.kinds == "categorical", n_labels, 1)
        self.starts = np.cumsum(self.widths) - self.widths
        self.owner = np.repeat(np.arange(len(columns)), self.widths)
        self.state = np.arange(len(self.owner)) - self.starts[self.owner]

        # All columns' labels in one table, found by (word, column), so one look-up serves all.
        self.labels = np.array([label for each in labels for label in each], dtype=object)
        self.first_label = np.cumsum(n_labels) - n_labels
        words, vocabulary = pd.factorize(np.array([label_key(v) for v in self.labels], object))
        self.word_of_key = {key: word for word, key in enumerate(vocabulary)}
        label_owner = np.repeat(np.arange(len(columns)), n_labels)
        self.label_index = pd.Index(words * len(columns) + label_owner)
        self.is_number = np.array([type(label) in (int, float) for label in self.labels], bool)
        self.fits_floats = all(abs(label) < INEXACT for label in self.labels[self.is_number])

    def codes(self, X: Table, positions: np.ndarray, rows: Selection) -> np.ndarray:
        """Validate and code the given rows; ``positions`` locates the columns in ``X``."""
        exact = None if self.fits_floats else object
        steps = (self.numeric, self._numbers, None), (self.labelled, self._labels, exact)
        parts = [
            (chosen, code(cells(X, rows, positions[chosen], dtype)))
            for chosen, code, dtype in steps
            if len(chosen)
        ]
        if len(parts) == 1:
            return parts[0][1]
        codes = np.empty((len(parts[0][1]), len(self.columns)))
        for chosen, part in parts:
            codes[:, chosen] = part
        return codes

    def _numbers(self, block: np.ndarray) -> np.ndarray:
        try:
            values = as_floats(block)
        except ValueError as error:
            is_text = pd.isna(pd.to_numeric(block.ravel(), errors="coerce")).reshape(block.shape)
            title = self._first_title(is_text & ~pd.isna(block), self.numeric)
            raise ValueError(f"Column {title!r} takes numbers: {error}.") from None
        if (infinite := np.isinf(values)).any():
            title = self._first_title(infinite, self.numeric)
            raise ValueError(f"Input X contains infinity in column {title!r}.")
        codes, binary = values, self.kinds[self.numeric] == "binary"
        if self.center[self.numeric].any() or (self.spread[self.numeric] != 1).any():
            codes = values - self.center[self.numeric]
            codes /= self.spread[self.numeric]
        if not binary.any():
            return codes
        if self.binarize is not None:
            on = values / (self.scale or 1) > self.binarize
            np.copyto(codes, on, where=binary & ~np.isnan(values))
        elif (outside := ((codes < 0) | (codes > 1)) & binary).any():
            where = f"X (first in column {self._first_title(outside, self.numeric)!r})"
            bits = values[:, binary]
            raise range_error(np.nanmin(bits), np.nanmax(bits), where, self.scale)
        return codes

    def _labels(self, block: np.ndarray) -> np.ndarray:
        found, distinct = _numbered(block)
        words = np.array([*(self.word_of_key.get(label_key(v), -1) for v in distinct), -1])
        if len(words) < len(block):  # Each pair of a word and a column is looked up once.
            places = found * block.shape[1] + np.arange(block.shape[1])
            codes = self._look_up(words[:, None]).take(places)
        else:
            codes = self._look_up(words[found])
        if codes.min() >= 0:
            return codes
        unseen = (codes < 0) & (found >= 0)
        for i in np.flatnonzero(unseen.any(axis=0)):
            others, places = np.unique(found[unseen[:, i], i], return_inverse=True)
            respelt = self._respelt([distinct[k] for k in others], self.labelled[i])
            codes[unseen[:, i], i] = np.take(respelt, places)
        gaps = (found < 0) | (codes < 0)
        return np.where(gaps, np.nan, codes) if gaps.any() else codes

    def _respelt(self, values: list[Any], j: int) -> list[int]:
        """The codes of values that no label spells exactly; -1 for an unnamed category."""
        labels = self.columns[j].labels
        spellings, code_of = spellings_of(labels), {label: k for k, label in enumerate(labels)}
        codes = [code_of.get(spellings.get(word_key(value)), -1) for value in values]  # type: ignore[arg-type]
        if -1 in codes and not self.n_unnamed[j]:
            value = plain_label(values[codes.index(-1)])
            raise ValueError(
                f"Column {self.titles[j]!r} has the value {value!r}, which "
                f"was not seen in training. Its values are {list(labels[:30])}. "
                "Make the cell missing (NaN), or declare the category with a pandas Categorical "
                "when fitting."
            )
        return codes

    def log_naming(
        self, X: Table, positions: np.ndarray, rows: Selection, codes: np.ndarray
    ) -> Any:
        """A column's unnamed categories share a probability of STRAY, whatever else the row holds.

        So the model sees them as gaps, and never draws them.
        """
        chosen = np.flatnonzero(self.n_unnamed)
        known = ~pd.isna(cells(X, rows, positions[chosen]))
        stray = np.log(STRAY / self.n_unnamed[chosen])
        return (known * np.where(np.isnan(codes[:, chosen]), stray, np.log1p(-STRAY))).sum(axis=1)

    def _look_up(self, words: np.ndarray) -> np.ndarray:
        """Each word's position among its column's labels; negative if it is not there."""
        keys = words * len(self.columns) + self.labelled
        entries = self.label_index.get_indexer(keys.ravel()).reshape(keys.shape)
        return (entries - self.first_label[self.labelled]).astype(np.int32)

    def _first_title(self, faulty: np.ndarray, chosen: np.ndarray) -> Any:
        return self.titles[chosen[faulty.any(axis=0).argmax()]]

    def narrowest_dtype(self, codes: np.ndarray) -> np.dtype:
        """Return the dtype for the statistics of these codes."""
        if len(self.gaussian):
            return np.dtype(np.float64)
        whole = codes.dtype.kind == "i" or (codes == np.floor(codes)).all()
        return np.dtype(np.uint8 if whole else np.float32)

    def statistics(self, codes: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Spread the categorical codes over one-hot blocks."""
        if not len(self.categorical):
            return codes.astype(dtype, copy=False)
        statistics = np.zeros((len(codes), len(self.owner)), dtype)
        single = self.kinds != "categorical"
        statistics[:, self.starts[single]] = codes[:, single]
        states = cells(codes, slice(None), self.categorical)
        missing = np.isnan(codes) if codes.dtype.kind == "f" else np.zeros(0, bool)
        places = (np.nan_to_num(states) if missing.any() else states).astype(np.intp)
        places += self.starts[self.categorical]
        places += np.arange(0, statistics.size, len(self.owner))[:, None]
        statistics.reshape(-1)[places] = 1
        if missing.any():
            statistics[missing[:, self.owner]] = np.nan
        return statistics

    def likeliest_codes(self, statistics: np.ndarray) -> np.ndarray:
        """Invert `statistics`; a block of probabilities gives its likeliest state."""
        if statistics.dtype == np.uint8 and len(self.categorical) == len(self.columns):
            on = np.flatnonzero(statistics.view(bool))  # One for each site, in order.
            codes = on.reshape(len(statistics), -1) - self.starts
            return codes - np.arange(0, statistics.size, len(self.owner))[:, None]
        codes = cells(statistics, slice(None), self.starts).astype(np.float64)
        widths = self.widths[self.categorical]
        for width in np.unique(widths):
            chosen = self.categorical[widths == width]
            blocks = statistics[:, self.starts[chosen, None] + np.arange(width)]
            codes[:, chosen] = blocks.argmax(axis=2)
        return codes

    def values(self, statistics: np.ndarray, *, means: bool = False) -> np.ndarray:
        """Return the user's values, as objects if a label is not a number.

        With ``means``, numeric columns (two-valued ones too) give their expectation.
        """
        codes = self.likeliest_codes(statistics)
        is_number = self.is_number
        labels = self.labels.astype(float) if is_number.all() and self.fits_floats else self.labels
        first = self.first_label[self.labelled]
        if len(self.categorical) == len(self.columns):
            return labels[first + codes.astype(np.intp, copy=False)]
        values = self.center + self.spread * codes
        if not means:
            values[:, self.rounded] = values[:, self.rounded].round()
        if not len(self.labelled):
            return values
        values = values.astype(labels.dtype)
        values[:, self.labelled] = labels[first + codes[:, self.labelled].round().astype(np.intp)]
        if means:
            pairs = self.labelled[self.kinds[self.labelled] != "categorical"]
            pairs = pairs[
                is_number[self.first_label[pairs]] & is_number[self.first_label[pairs] + 1]
            ]
            off, on = labels[self.first_label[pairs]], labels[self.first_label[pairs] + 1]
            values[:, pairs] = off + (on - off) * codes[:, pairs]
        return values


def _numbered(block: np.ndarray) -> tuple[np.ndarray, Any]:
    """Each cell's place in a list of values that holds them all; -1 in a gap."""
    if block.dtype.kind in "iu" and block.min() >= 0 and (top := int(block.max())) < _FEW_CODES:
        return block.astype(np.intp, copy=False), range(top + 1)
    found, distinct = pd.factorize(block.ravel())
    return found.reshape(block.shape), distinct
