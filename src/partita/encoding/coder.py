"""Values to codes to statistics and back, vectorised over the modelled columns."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from partita.encoding import unseen
from partita.encoding.column import INEXACT, Column, label_key, plain_label
from partita.encoding.numbers import range_error
from partita.encoding.spelling import spellings_of, word_key
from partita.encoding.tables import Selection, Table, as_floats, cells

_FEW_CODES, _TELLING_ROWS = 64, 20


class Coder:
    """Index arrays over the modelled columns.

    A *code* is one number per cell: a bit or its probability, a label's or a bin's position, or
    a standardised value; NaN in a gap. *Statistics* spread positions over one-hot blocks.
    """

    def __init__(
        self,
        columns: Sequence[Column],
        titles: Sequence[Any],
        scale: float | None,
        binarize: float | None,
    ) -> None:
        self.columns, self.titles, self.scale, self.binarize = columns, titles, scale, binarize
        kinds, _, labels, center, spread, _, rounded, _, strays, bins = zip(*columns, strict=True)
        self.kinds, self.rounded = np.array(kinds), np.array(rounded)
        self.center, self.spread = np.array(center, float), np.array(spread, float)
        self.strays, self.bins = np.array(strays), {j: own for j, own in enumerate(bins) if own}
        n_labels = np.array([len(column_labels) for column_labels in labels])
        self.labelled, self.unlabelled = np.flatnonzero(n_labels), np.flatnonzero(n_labels == 0)
        self.gaussian = np.flatnonzero(self.kinds == "gaussian")
        self.is_one_hot = np.isin(self.kinds, ("categorical", "numeric"))
        self.one_hot = np.flatnonzero(self.is_one_hot)
        self.widths = np.where(self.kinds == "categorical", n_labels, 1)
        self.widths[list(self.bins)] = [len(own) for own in self.bins.values()]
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
        steps = (self.unlabelled, self._numbers, None), (self.labelled, self._labels, exact)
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
            title = self._first_title(is_text & ~pd.isna(block), self.unlabelled)
            raise ValueError(f"Column {title!r} takes numbers: {error}.") from None
        if (infinite := np.isinf(values)).any():
            title = self._first_title(infinite, self.unlabelled)
            raise ValueError(f"Input X contains infinity in column {title!r}.")
        codes, binary = values, self.kinds[self.unlabelled] == "binary"
        if self.center[self.unlabelled].any() or (self.spread[self.unlabelled] != 1).any():
            codes = values - self.center[self.unlabelled]
            codes /= self.spread[self.unlabelled]
        for place, own in zip(
            np.searchsorted(self.unlabelled, list(self.bins)), self.bins.values(), strict=True
        ):
            codes[:, place] = own.codes(values[:, place])
        if not binary.any():
            return codes
        if (is_open := self.strays[self.unlabelled] > 0).any():
            codes[((codes < 0) | (codes > 1)) & is_open] = np.nan
        if self.binarize is not None:
            on = values / (self.scale or 1) > self.binarize
            np.copyto(codes, on, where=binary & ~np.isnan(values))
        elif (outside := ((codes < 0) | (codes > 1)) & binary).any():
            where = f"X (first in column {self._first_title(outside, self.unlabelled)!r})"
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
        missed = (codes < 0) & (found >= 0)
        for i in np.flatnonzero(missed.any(axis=0)):
            others, places = np.unique(found[missed[:, i], i], return_inverse=True)
            respelt = self._respelt([distinct[k] for k in others], self.labelled[i])
            codes[missed[:, i], i] = np.take(respelt, places)
        gaps = (found < 0) | (codes < 0)
        return np.where(gaps, np.nan, codes) if gaps.any() else codes

    def _respelt(self, values: list[Any], j: int) -> list[int]:
        """The codes of values that no label spells exactly; -1 for an unseen one."""
        labels = self.columns[j].labels
        spellings, code_of = spellings_of(labels), {label: k for k, label in enumerate(labels)}
        codes = [code_of.get(spellings.get(word_key(value)), -1) for value in values]  # type: ignore[arg-type]
        if -1 in codes and not self.strays[j]:
            value = plain_label(values[codes.index(-1)])
            raise ValueError(
                f"Column {self.titles[j]!r} has the value {value!r}, which "
                f"was not seen in training. Its values are {list(labels[:30])}. "
                "Use one of those, or make the cell missing (NaN)."
            )
        return codes

    def log_strays(
        self, X: Table, positions: np.ndarray, rows: Selection, codes: np.ndarray
    ) -> np.ndarray:
        """For each open column, the log-probability of a seen value, or of the unseen one there."""
        chosen = np.flatnonzero(self.strays)
        gaps = np.isnan(codes[:, chosen])
        terms = np.ascontiguousarray(np.where(gaps, 0, np.log1p(-self.strays[chosen])))
        for i, values, is_new in self._unseen(X, positions, rows, codes):
            terms[is_new, np.searchsorted(chosen, i)] = unseen.log_chances(self.columns[i], values)
        return terms

    def warn_of_strangers(
        self, X: Table, positions: np.ndarray, rows: Selection, codes: np.ndarray
    ) -> None:
        for j, values, _ in self._unseen(X, positions, rows, codes):
            if len(values) > max(_TELLING_ROWS, int(np.isfinite(codes[:, j]).sum())):
                warnings.warn(
                    f"Most values in column {self.titles[j]!r} were not seen in training, such as "
                    f"{plain_label(values[0])!r}. They say nothing about their rows.",
                    unseen.UnseenValuesWarning,
                    stacklevel=2,
                )

    def _unseen(
        self, X: Table, positions: np.ndarray, rows: Selection, codes: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each column that has unseen values, with those values and a mask of their rows."""
        chosen = np.flatnonzero(self.strays)
        chosen = chosen[np.isnan(codes[:, chosen]).any(axis=0)]
        if len(chosen):
            block = cells(X, rows, positions[chosen])
            is_new = np.isnan(codes[:, chosen]) & ~pd.isna(block)
            for i in np.flatnonzero(is_new.any(axis=0)):
                yield chosen[i], block[is_new[:, i], i], is_new[:, i]

    def numbers(self, X: Table, positions: np.ndarray, rows: Selection) -> dict[int, np.ndarray]:
        """The values of each binned column."""
        block = as_floats(cells(X, rows, positions[list(self.bins)])) if self.bins else np.empty(0)
        return dict(zip(self.bins, block.T, strict=True))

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
        """Spread the positions over one-hot blocks."""
        if not len(self.one_hot):
            return codes.astype(dtype, copy=False)
        statistics = np.zeros((len(codes), len(self.owner)), dtype)
        single = ~self.is_one_hot
        statistics[:, self.starts[single]] = codes[:, single]
        states = cells(codes, slice(None), self.one_hot)
        missing = np.isnan(codes) if codes.dtype.kind == "f" else np.zeros(0, bool)
        places = (np.nan_to_num(states) if missing.any() else states).astype(np.intp)
        places += self.starts[self.one_hot]
        places += np.arange(0, statistics.size, len(self.owner))[:, None]
        statistics.reshape(-1)[places] = 1
        if missing.any():
            statistics[missing[:, self.owner]] = np.nan
        return statistics

    def likeliest_codes(self, statistics: np.ndarray) -> np.ndarray:
        """Invert `statistics`; a block of probabilities gives its likeliest state."""
        if statistics.dtype == np.uint8 and len(self.one_hot) == len(self.columns):
            on = np.flatnonzero(statistics.view(bool))  # One for each site, in order.
            codes = on.reshape(len(statistics), -1) - self.starts
            return codes - np.arange(0, statistics.size, len(self.owner))[:, None]
        codes = cells(statistics, slice(None), self.starts).astype(np.float64)
        widths = self.widths[self.one_hot]
        for width in np.unique(widths):
            chosen = self.one_hot[widths == width]
            blocks = statistics[:, self.starts[chosen, None] + np.arange(width)]
            codes[:, chosen] = blocks.argmax(axis=2)
        return codes

    def block(self, statistics: np.ndarray, j: int) -> np.ndarray:
        return statistics[:, self.starts[j] : self.starts[j] + self.widths[j]]

    def values(
        self, statistics: np.ndarray, generator: np.random.Generator | None, means: bool = False
    ) -> np.ndarray:
        """Return the user's values, as objects if a label is not a number.

        A bin's value is drawn with the ``generator``, and without one guessed from the bins'
        probabilities. With ``means``, numbers (two-valued ones too) give their expectation.
        """
        codes = self.likeliest_codes(statistics)
        is_number = self.is_number
        labels = self.labels.astype(float) if is_number.all() and self.fits_floats else self.labels
        first = self.first_label[self.labelled]
        if (self.kinds == "categorical").all():
            return labels[first + codes.astype(np.intp, copy=False)]
        values = self.center + self.spread * codes
        if not means:
            values[:, self.rounded] = values[:, self.rounded].round()
        for j, bins in self.bins.items():
            if generator:
                values[:, j] = bins.draw(codes[:, j].astype(np.intp), generator)
            else:
                chances = self.block(statistics, j)
                values[:, j] = chances @ bins.means if means else bins.best_guesses(chances)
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
