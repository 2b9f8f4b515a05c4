"""Any table, sample or model as dense numbers of a size that can be drawn."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.validation import check_is_fitted

from partita.encoding.encoding import Encoding
from partita.encoding.tables import as_floats, as_table, cells

MOST_ROWS = 2000
_MOST_CELLS, _FEWEST_ROWS = 1 << 23, 100


def plain_encoding(model: Any) -> Encoding:
    """The model's encoding without merged groups, so that it follows the user's columns."""
    if is_classifier(model):
        raise TypeError(f"This needs a model of the rows alone, not a {type(model).__name__}.")
    check_is_fitted(model)
    return replace(model.encoding_, groups=())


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


def some_rows(X: Any, most: int) -> Any:
    """All the rows, or a fixed random choice of ``most``, read without loading the others."""
    table = as_table(X)
    chosen = np.sort(np.random.default_rng(0).permutation(table.shape[0])[:most])
    return table.iloc[chosen] if isinstance(table, pd.DataFrame) else table[chosen]


def statistics(encoding: Encoding, X: Any, most: int = MOST_ROWS) -> np.ndarray:
    """Bits, one-hot labels and standardised reals for some rows of ``X``; NaN in the gaps."""
    matrix = encoding.encode(some_rows(X, affordable_rows(encoding, most)))
    return np.array(matrix.toarray() if sparse.issparse(matrix) else matrix, np.float64)


def paired(source: Any, X: Any, samples: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """The statistics of the data and of samples. ``source`` is a model, or the samples."""
    if hasattr(source, "fit"):
        encoding = plain_encoding(source)
        if samples is None:
            samples = source.sample(affordable_rows(encoding, 1000), random_state=0)
    else:
        most = min(MOST_ROWS, max(_FEWEST_ROWS, _MOST_CELLS // as_table(X).shape[1]))
        X, samples = some_rows(X, most), some_rows(source, most)
        if isinstance(X, pd.DataFrame) and isinstance(samples, pd.DataFrame):
            X = X[samples.columns]  # Samples lack the ignored columns.
            both = pd.concat([X, samples])
        elif X.shape[1] == samples.shape[1]:
            both = np.concatenate([cells(table, slice(None)) for table in (X, samples)])
        else:
            raise ValueError(f"X has {X.shape[1]} columns, but the samples {samples.shape[1]}.")
        encoding = Encoding.infer(both)
    return statistics(encoding, X), statistics(encoding, samples)


def column_means(values: np.ndarray) -> np.ndarray:
    """Each column's mean over its known cells; NaN if it has none."""
    return np.ma.masked_invalid(values).mean(axis=0).filled(np.nan)


def deviations(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The values less the reference's means, with 0 in the gaps."""
    return np.nan_to_num(values - column_means(reference))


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
