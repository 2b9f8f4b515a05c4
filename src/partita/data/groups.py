"""Find groups of binary columns that are one categorical variable in disguise."""

from typing import Any

import numpy as np
from scipy import sparse

from partita.arrays.functions import chunks
from partita.encoding.tables import cells

SAMPLE_ROWS = 8192
MAX_COLUMNS = 2048
# A group needs this many rows, beyond chance, in which independent columns would have collided.
MIN_EVIDENCE = 10.0
# The least gain over independent columns, in nats per row, for which a group is worth having.
# Columns that are not neighbours need more: distant pixels avoid each other too.
MIN_GAIN = 0.02
MIN_SCATTERED_GAIN = 0.1


def find_exclusive_groups(matrix: Any) -> list[list[int]]:
    """Return disjoint groups of 0/1 columns with at most one on in every row.

    Groups are proposed on a sample of rows and verified on all. Runs of adjacent columns come
    first, as one-hot encoders write them. Columns that are too rare to have met by chance form
    no group, and neither do columns with values other than 0, 1 and NaN.

    Parameters
    ----------
    matrix : array, HDF5 dataset, CSR matrix or LazyRows, (n_samples, n_columns)
        As `Encoding.encode` returns it. Only the 2,048 busiest columns are considered.

    Returns
    -------
    list of list of int
        Column numbers, ascending within and between groups.
    """
    if sparse.issparse(matrix):
        matrix = sparse.csr_array(matrix)
    columns, sample = _sample(matrix)
    on = (sample == 1).astype(np.float32)
    together = on.T @ on
    counts = together.diagonal().astype(np.float64)
    apart = together == 0
    if np.isnan(sample).any():
        # Columns that are seldom known together have had no chance to meet.
        known = (~np.isnan(sample)).astype(np.float32)
        apart &= known.T @ known >= len(sample) / 4
    np.fill_diagonal(apart, False)
    search = _Search(apart, counts, len(sample))
    search.take_runs(columns)
    search.take_scattered()
    groups = _verified(matrix, [columns[sorted(group)] for group in search.groups])
    return sorted(
        group.tolist()
        for group in groups
        if search.is_telling(np.searchsorted(columns, group).tolist())
    )


def _sample(matrix: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidate columns and their values in a fixed sample of rows."""
    n_rows, width = matrix.shape
    size = min(n_rows, SAMPLE_ROWS)
    if not sparse.issparse(matrix):
        size = min(size, max(256, SAMPLE_ROWS * MAX_COLUMNS // width))
    rows = np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))
    sample, columns = matrix[rows], np.arange(width)
    if width > MAX_COLUMNS:
        counts = (sample == 1).sum(axis=0)
        columns = np.sort(np.argsort(-counts, kind="stable")[:MAX_COLUMNS])
        sample = sample[:, columns]
    sample = sample.toarray() if sparse.issparse(sample) else np.asarray(sample)
    binary = ~_is_grey(sample).any(axis=0)
    return columns[binary], sample if binary.all() else sample[:, binary]


def _is_grey(values: np.ndarray) -> np.ndarray:
    return (values != 0) & (values != 1) & (values == values)


class _Search:
    """Greedy choice of groups among the columns that never meet in the sample."""

    def __init__(self, apart: np.ndarray, counts: np.ndarray, n_rows: int) -> None:
        self.apart, self.counts, self.n_rows = apart, counts, n_rows
        self.free = np.ones(len(counts), bool)
        self.groups: list[list[int]] = []
        self.shares = counts / n_rows
        self.log_off = _x_log_x(1 - self.shares)

    def gain(self, group: list[int]) -> float:
        """Return the nats per row that a categorical gains over independent bits."""
        none = 1 - self.counts[group].sum() / self.n_rows
        return float(_x_log_x(np.array(none)) - self.log_off[group].sum())

    def is_telling(self, group: list[int]) -> bool:
        # exp(-n * gain) bounds the chance of this group; there are about d^K like it to pick from.
        choices = np.log(len(self.counts)) * (2 if _is_run(group) else len(group))
        gain = self.gain(group)
        return gain * self.n_rows >= MIN_EVIDENCE + choices and (
            gain >= (MIN_GAIN if _is_run(group) else MIN_SCATTERED_GAIN) or self.is_complete(group)
        )

    def is_complete(self, group: list[int]) -> bool:
        return bool(self.counts[group].sum() == self.n_rows)

    def take(self, group: list[int]) -> None:
        self.groups.append(group)
        self.free[group] = False

    def take_runs(self, columns: np.ndarray) -> None:
        """Split the columns into runs of neighbours with the greatest total gain."""
        n = len(columns)
        best, cut = np.zeros(n + 1), np.arange(-1, n)
        total = np.r_[0, np.cumsum(self.counts)]
        log_off = np.r_[0, np.cumsum(self.log_off)]
        earliest = 0
        for last in range(n):
            meets = np.flatnonzero(~self.apart[last, earliest:last])
            earliest += int(meets[-1]) + 1 if len(meets) else 0
            if last and columns[last] != columns[last - 1] + 1:
                earliest = last
            firsts = np.arange(earliest, last + 1)
            none = 1 - (total[last + 1] - total[firsts]) / self.n_rows
            scores = best[firsts] + _x_log_x(none) - (log_off[last + 1] - log_off[firsts])
            # Ties go to the latest start: a column that is never on stays with those before it.
            pick = np.flatnonzero(scores >= scores.max() - 1e-12)
            choice = pick[-1] if self.counts[last] else pick[0]
            best[last + 1], cut[last + 1] = scores[choice], firsts[choice]
        while n:
            run, n = list(range(cut[n], n)), cut[n]
            if len(run) > 1 and self.is_telling(run):
                self.take(run)

    def take_scattered(self) -> None:
        """Grow groups from the busiest columns; a run may join if it is not yet complete."""
        units = [group for group in self.groups if not self.is_complete(group)]
        self.groups = [group for group in self.groups if self.is_complete(group)]
        n_runs = len(units)
        units += [[int(j)] for j in np.flatnonzero(self.free & (self.counts > 0))]
        if not units:
            return
        order = np.concatenate(units)
        starts = np.cumsum([0] + [len(unit) for unit in units[:-1]])
        apart = np.logical_and.reduceat(self.apart[order], starts, axis=0)
        apart = np.logical_and.reduceat(apart[:, order], starts, axis=1)
        counts = np.add.reduceat(self.counts[order], starts)
        unused = np.ones(len(units), bool)
        for seed in np.argsort(-counts, kind="stable"):
            if not unused[seed]:
                continue
            chosen, group, candidates = [seed], list(units[seed]), apart[seed] & unused
            while candidates.any():
                unit = np.where(candidates, counts, -1).argmax()
                larger = group + units[unit]
                added = self.gain(larger) - self.gain(group) - self.gain(units[unit])
                # Each newcomer must avoid the others more than chance would have it.
                if added * self.n_rows < np.log(len(self.counts)) + 2:
                    break
                chosen, group, candidates = [*chosen, unit], larger, candidates & apart[unit]
            if len(chosen) > 1 and self.is_telling(group):
                unused[chosen] = False
                self.take(group)
        self.groups += [units[i] for i in range(n_runs) if unused[i]]


def _is_run(group: list[int]) -> bool:
    return max(group) - min(group) == len(group) - 1


def _x_log_x(x: np.ndarray) -> np.ndarray:
    return x * np.log(np.where(x > 0, x, 1))


def _verified(matrix: Any, groups: list[np.ndarray]) -> list[np.ndarray]:
    """Drop the columns that break their group somewhere in the whole matrix."""
    if not groups:
        return []
    members = np.concatenate(groups)
    sizes = np.array([len(group) for group in groups])
    starts = np.cumsum(sizes) - sizes
    kept = np.ones(len(members), bool)
    source, subset = (matrix[:, members], None) if sparse.issparse(matrix) else (matrix, members)
    for rows in chunks(*source.shape):
        block = cells(source, rows, subset)
        kept &= ~_is_grey(block).any(axis=0)
        on = (block == 1) & kept
        crowded = np.add.reduceat(on, starts, axis=1, dtype=np.int16) > 1
        for g in np.flatnonzero(crowded.any(axis=0)):
            span = slice(starts[g], starts[g] + sizes[g])
            rarest_first = np.argsort(on[:, span].sum(axis=0), kind="stable")
            clashes = on[crowded[:, g], span]
            for j in rarest_first:
                if (clashes[clashes[:, j]].sum(axis=1) > 1).any():
                    kept[starts[g] + j] = clashes[:, j] = False
    pruned = (group[keep] for group, keep in zip(groups, np.split(kept, starts[1:]), strict=True))
    return [group for group in pruned if len(group) > 1]
