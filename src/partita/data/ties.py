"""Find binary columns that copy or negate one another in every row."""

from typing import Any

import numpy as np
from scipy import sparse

from partita.arrays.functions import chunks
from partita.data.groups import MIN_EVIDENCE, SAMPLE_ROWS


def find_ties(matrix: Any) -> list[list[int]]:
    """Return sets of columns, each led by its first; ``~j`` stands for the negation of column j.

    They are proposed on a sample of rows and verified on all. Columns that are so rarely on, or
    off, that they may agree by chance are left out.
    """
    (n_rows, width), rng = matrix.shape, np.random.default_rng(0)
    rows = np.sort(rng.choice(n_rows, min(n_rows, SAMPLE_ROWS), replace=False))
    counts, ons, offs = _signatures(matrix, rows, rng)
    rarer = np.minimum(counts, len(rows) - counts)
    evidence = rarer * np.log(len(rows) / np.maximum(rarer, 1))
    columns = np.flatnonzero(evidence > MIN_EVIDENCE + 2 * np.log(width))
    if len(rows) < n_rows and _sets(columns, ons, offs):
        _, ons, offs = _signatures(matrix, np.arange(n_rows), rng)
    return _sets(columns, ons, offs)


def _signatures(matrix: Any, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each column's count of ones, and a hash of it and of its negation; NaN if it is not bits."""
    totals, whole, is_sparse = np.zeros((2, matrix.shape[1])), 0.0, sparse.issparse(matrix)
    for part in chunks(
        len(rows), 1 + matrix.nnz // matrix.shape[0] if is_sparse else len(totals.T)
    ):
        block = matrix[rows[part]].astype(np.float64)
        values = block.data if is_sparse else block
        values[(values != 0) & (values != 1)] = np.nan
        # Whole numbers this small add exactly, in any order.
        keys = rng.integers(2**52 // len(rows), size=block.shape[0]).astype(np.float64)
        totals, whole = totals + np.stack([np.ones(len(keys)), keys]) @ block, whole + keys.sum()
    return np.vstack([totals, whole - totals[1]])


def _sets(columns: np.ndarray, ons: np.ndarray, offs: np.ndarray) -> list[list[int]]:
    found: dict[float, list[int]] = {}
    for j in columns[np.isfinite(ons[columns])].tolist():
        members = found.setdefault(min(ons[j], offs[j]), [])
        members.append(~j if members and ons[j] != ons[members[0]] else j)
    return [members for members in found.values() if len(members) > 1]
