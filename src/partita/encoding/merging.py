"""Merge groups of exclusive binary statistics into categorical ones, and split them again.

A group of K bits has K + 1 states: the first bit that is on, or none. Given the state, the later
bits are all off with probability 1 - STRAY, and otherwise uniform over their other patterns, so
every row of bits has a finite probability and the probabilities sum to 1.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

STRAY = 1e-6


class Merger:
    """Index arrays for disjoint groups; each group's block sits at its leftmost member."""

    def __init__(self, groups: Sequence[Sequence[int]], n_statistics: int) -> None:
        self.members = np.concatenate(groups)
        self.sizes = np.array([len(group) for group in groups])
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.group_of = np.repeat(np.arange(len(groups)), self.sizes)
        self.rank = np.arange(len(self.members)) - self.starts[self.group_of]
        leftmost = np.minimum.reduceat(self.members, self.starts)
        widths = np.ones(n_statistics, np.intp)
        widths[self.members] = 0
        widths[leftmost] = self.sizes + 1
        self.width = int(widths.sum())
        self.destination = np.cumsum(widths) - widths
        block_starts = self.destination[leftmost]
        self.destination[self.members] = block_starts[self.group_of] + self.rank
        self.none = block_starts + self.sizes

    def _first_on(self, bits: np.ndarray) -> np.ndarray:
        """Return each group's state, counting gaps as off."""
        ranks = np.where(bits == 1, self.rank, self.sizes[self.group_of])
        return np.minimum.reduceat(ranks, self.starts, axis=1)

    def _count(self, flags: np.ndarray) -> np.ndarray:
        return np.add.reduceat(flags, self.starts, axis=1, dtype=np.intp)

    def check(self, bits: np.ndarray) -> None:
        """Refuse grey levels among the groups' members."""
        if ((bits > 0) & (bits < 1)).any():
            raise ValueError(
                "This model treats groups of binary columns as categories, so those columns take "
                "only 0, 1 or NaN, not values in between. Round them first."
            )

    def merge(self, statistics: np.ndarray) -> np.ndarray:
        """Return merged statistics, with NaN in the states that gaps leave possible."""
        bits = statistics[:, self.members]
        state = self._first_on(bits)
        merged = np.empty((len(statistics), self.width), statistics.dtype)
        merged[:, self.destination] = statistics
        on, none = state[:, self.group_of] == self.rank, state == self.sizes
        if (gaps := np.isnan(bits)).any():
            on = np.where(gaps & none[:, self.group_of], np.nan, on)
            none = np.where(none & (self._count(gaps) > 0), np.nan, none)
        merged[:, self.destination[self.members]] = on
        merged[:, self.none] = none
        return merged

    def log_emission(self, bits: np.ndarray) -> np.ndarray:
        """Return log p(known bits | states) per row, from the members' columns."""
        self.check(bits)
        state = self._first_on(bits)
        later = self.sizes - 1 - state
        unknown = self._count(np.isnan(bits) & (self.rank > state[:, self.group_of]))
        span = np.maximum(later, 1)
        # Of the 2^later - 1 stray patterns, 2^unknown agree with the known bits if one is on.
        log_share = (unknown - span) * np.log(2) - np.log1p(-(0.5**span))
        clean = np.log1p(STRAY * (np.exp(log_share) * (1 - 0.5**unknown) - 1))
        terms = np.where(self._count(bits == 1) > 1, np.log(STRAY) + log_share, clean)
        return np.where(later > 0, terms, 0.0).sum(axis=1)

    def affine(self) -> tuple[sparse.csr_array, np.ndarray]:
        """Return (A, shift) with merged = statistics @ A + shift for rows without strays."""
        n = len(self.destination)
        signs = np.r_[np.ones(n), -np.ones(len(self.members))]
        rows = np.r_[np.arange(n), self.members]
        columns = np.r_[self.destination, self.none[self.group_of]]
        shift = np.zeros(self.width)
        shift[self.none] = 1
        return sparse.csr_array((signs, (rows, columns)), shape=(n, self.width)), shift
