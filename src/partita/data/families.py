"""Weights and families of near-duplicate sequences."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from partita.encoding.tables import as_table, cells

MAX_FAMILY_SHARE = 1 / 3


class Redundancy(NamedTuple):
    """One weight and one family label per sequence."""

    sample_weight: np.ndarray
    families: np.ndarray


def find_families(sequences: Any, identity: float = 0.8) -> Redundancy:
    """Down-weight and group the near-duplicates of an alignment.

    Parameters
    ----------
    sequences : list of str, or array or DataFrame of shape (n_sequences, n_positions)
    identity : float
        The least share of equal positions, gaps included, at which two sequences are neighbours.

    Returns
    -------
    sample_weight : ndarray of float
        One over the number of a sequence's neighbours, itself included.
    families : ndarray of int
        Neighbours share a label, so that a split by label keeps them on one side. A chain of
        neighbours is cut where a family would pass a third of the rows; a sequence's own
        neighbours may still form a larger one. Identical sequences are never parted.
    """
    if not 0 < identity <= 1:
        raise ValueError(f"identity must be in (0, 1], not {identity!r}.")
    if isinstance(sequences, list | tuple) and all(isinstance(row, str) for row in sequences):
        if len(set(map(len, sequences))) > 1:
            raise ValueError("The sequences differ in length: align them first.")
        sequences = [list(row) for row in sequences]
    letters = cells(as_table(sequences), slice(None))
    codes, alphabet = pd.factorize(letters.ravel(), use_na_sentinel=False)
    codes = codes.astype(np.min_scalar_type(len(alphabet))).reshape(letters.shape)
    distinct, row_of, copies = np.unique(codes, axis=0, return_inverse=True, return_counts=True)
    n_distinct, length = distinct.shape
    by_position = np.ascontiguousarray(distinct.T)
    least_equal = int(np.ceil(identity * length - 1e-9))

    neighbours, family, sizes = copies.copy(), np.arange(n_distinct), copies.copy()
    for i in range(n_distinct - 1):
        equal = (by_position[:, i + 1 :] == distinct[i, :, None]).view(np.uint8)
        n_equal = equal.sum(axis=0, dtype=np.min_scalar_type(length))
        close = i + 1 + np.flatnonzero(n_equal >= least_equal)
        if len(close):
            neighbours[i] += copies[close].sum()
            neighbours[close] += copies[i]
            limit = max(MAX_FAMILY_SHARE * len(codes), neighbours[i])
            _join(family, sizes, family[i], family[close], limit)
    return Redundancy(1 / neighbours[row_of], pd.factorize(family[row_of])[0])


def _join(
    family: np.ndarray, sizes: np.ndarray, own: int, others: np.ndarray, limit: float
) -> None:
    """Move the smallest of the other families into ``own`` while it stays within the limit."""
    others = np.unique(others[others != own])
    others = others[np.argsort(sizes[others], kind="stable")]
    others = others[sizes[own] + np.cumsum(sizes[others]) <= limit]
    if len(others):
        sizes[own] += sizes[others].sum()
        family[np.isin(family, others, kind="sort")] = own
