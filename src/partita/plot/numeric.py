"""Any table, sample or model as dense numbers of a size that can be drawn."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.validation import check_is_fitted

from partita.encoding.column import SMALLEST_VARIANCE, Column
from partita.encoding.encoding import Encoding
from partita.encoding.tables import as_floats, as_table, cells, take_rows

MOST_ROWS = 2000
_MOST_CELLS, _FEWEST_ROWS = 1 << 23, 100


def plain_encoding(model: Any) -> Encoding:
    """The model's encoding without merged groups, so that it follows the user's columns."""
    if is_classifier(model):
        raise TypeError(f"This needs a model of the rows alone, not a {type(model).__name__}.")
    check_is_fitted(model)
    return model.encoding_.unmerged()


def measured(encoding: Encoding) -> Encoding:
    """With each numeric column as one standardised number, as distances and moments need."""

    def standardised(column: Column) -> Column:
        if column.bins is None:
            return column
        shares, means = column.bins.shares, column.bins.means
        centre = float(np.average(means, weights=shares))
        spread = float(np.average((means - centre) ** 2, weights=shares) ** 0.5) or 1.0
        return Column("gaussian", column.dtype, (), centre, spread, SMALLEST_VARIANCE)

    return replace(encoding, columns=tuple(map(standardised, encoding.columns)))


def is_numeric(encoding: Encoding) -> bool:
    return not any(isinstance(label, str) for each in encoding.columns for label in each.labels)


def pixels_of(rows: Any, count: int) -> np.ndarray:
    """The first rows as floats, in the user's own scale."""
    block = cells(as_table(rows), slice(count))
    try:
        return as_floats(block)
    except ValueError as error:
        raise ValueError(f"Images need numbers: {error}.") from None


def affordable_rows(encoding: Encoding, most: int = MOST_ROWS) -> int:
    width = sum(site.width for site in encoding.sites)
    return min(most, max(_FEWEST_ROWS, _MOST_CELLS // width))


class Weighted(NamedTuple):
    """Rows, or a number for each, with positive weights."""

    values: Any
    weights: np.ndarray

    @classmethod
    def of(cls, X: Any, weights: Any = None, name: str = "sample_weight") -> "Weighted":
        """The rows of a table, less those of zero weight."""
        table = as_table(X)
        weights = np.ones(table.shape[0]) if weights is None else np.asarray(weights, float)
        if weights.shape != table.shape[:1]:
            raise ValueError(
                f"{name} has shape {weights.shape}, but there are {table.shape[0]} rows."
            )
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise ValueError(f"{name} must be finite, never negative, and not all zero.")
        kept = np.flatnonzero(weights)
        return cls(table if weights.all() else take_rows(table, kept), weights[kept])

    @property
    def size(self) -> float:
        """The number of plain rows that would tell as much. Whole weights count as repeats."""
        total = self.weights.sum()
        return float(
            total**2 / np.square(self.weights).sum() if (self.weights % 1).any() else total
        )

    @property
    def mean(self) -> float:
        return float(np.average(self.values, weights=self.weights))

    @property
    def error(self) -> float:
        """The standard error of the mean."""
        variance = np.average((self.values - self.mean) ** 2, weights=self.weights)
        return float(np.sqrt(variance / max(1, self.size - 1)))

    def some(self, most: int) -> "Weighted":
        """All the rows, or a fixed random choice of ``most`` that favours the heavy ones."""
        order = np.random.default_rng(0).permutation(len(self.weights))
        chosen, weights = np.sort(order[:most]), self.weights
        if len(order) > most and np.ptp(weights):
            ends = np.cumsum(weights[order])
            drawn = order[np.searchsorted(ends, (np.arange(most) + 0.5) * ends[-1] / most)]
            weights = np.bincount(drawn).astype(float)
            chosen = np.flatnonzero(weights)
        table = self.values
        rows = table.iloc[chosen] if isinstance(table, pd.DataFrame) else table[chosen]
        return Weighted(rows, weights[chosen])


def some_rows(X: Any, most: int) -> Any:
    """All the rows, or a fixed random choice of ``most``, read without loading the others."""
    return Weighted.of(X).some(most).values


def statistics(encoding: Encoding, X: Any, most: int = MOST_ROWS) -> np.ndarray:
    """Bits, one-hot labels and standardised reals for some rows of ``X``; NaN in the gaps."""
    matrix = encoding.encode(some_rows(X, affordable_rows(encoding, most)))
    return np.array(matrix.toarray() if sparse.issparse(matrix) else matrix, np.float64)


def paired(
    source: Any, X: Any, samples: Any = None, sample_weight: Any = None
) -> tuple[Weighted, Weighted]:
    """The statistics of the data and of samples. ``source`` is a model, or the samples."""
    data = Weighted.of(X, sample_weight)
    if hasattr(source, "fit"):
        encoding = plain_encoding(source)
        if samples is None:
            samples = source.sample(affordable_rows(encoding, 1000), random_state=0)
    else:
        most = min(MOST_ROWS, max(_FEWEST_ROWS, _MOST_CELLS // data.values.shape[1]))
        (X, weights), samples = data.some(most), some_rows(source, most)
        if isinstance(X, pd.DataFrame) and isinstance(samples, pd.DataFrame):
            X = X[samples.columns]  # Samples lack the ignored columns.
            both = pd.concat([X, samples])
            both = both.astype(dict.fromkeys(both.select_dtypes(["object", "string"]), "category"))
        elif X.shape[1] == samples.shape[1]:
            both = np.concatenate([cells(table, slice(None)) for table in (X, samples)])
        else:
            raise ValueError(f"X has {X.shape[1]} columns, but the samples {samples.shape[1]}.")
        encoding, data = Encoding.infer(both), Weighted(X, weights)
    encoding = measured(encoding)
    rows, weights = data.some(affordable_rows(encoding))
    return Weighted(statistics(encoding, rows), weights), Weighted.of(statistics(encoding, samples))


def active_counts(rows: Weighted) -> Weighted:
    """The number of ones in each row of statistics that holds only 0 and 1."""
    kept = np.isin(rows.values, (0, 1)).all(axis=1)
    return Weighted(rows.values[kept].sum(axis=1).astype(int), rows.weights[kept])


def column_means(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Each column's mean over its known cells; NaN if it has none."""
    return np.ma.filled(np.ma.average(np.ma.masked_invalid(values), 0, weights), np.nan)


def deviations(
    values: np.ndarray, reference: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """The values less the reference's means, with 0 in the gaps."""
    return np.nan_to_num(values - column_means(reference, weights))


def principal_axes(centred: np.ndarray, count: int) -> np.ndarray:
    """Of shape (n_columns, count); axes that the data lacks are zero."""
    found = randomized_svd(centred, count, random_state=0)[2].T
    return np.pad(found, ((0, 0), (0, count - found.shape[1])))


def unit_weights(model: Any) -> np.ndarray:
    """Weights of shape (n_units, n_statistics), comparable between columns.

    Real columns are standardised, and a categorical column's weights sum to zero.
    """
    encoding = plain_encoding(model)
    if not hasattr(model, "components_"):
        raise TypeError(f"A {type(model).__name__} has no hidden units to draw.")
    weights = np.asarray(model.components_, np.float64) / encoding.affine()[0].diagonal()
    start = 0
    for site in encoding.sites:
        if site.kind == "categorical":
            block = weights[:, start : start + site.width]
            block -= block.mean(axis=1, keepdims=True)
        start += site.width
    return weights


def strongest_units(weights: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(-np.linalg.norm(weights, axis=1), kind="stable")[:count]
