"""Merge groups of exclusive binary statistics into categorical ones, and split them again.

A group of K bits has K + 1 states: the first bit that is on, or none. Given the state, the later
bits are all off with probability 1 - STRAY, and otherwise uniform over their other patterns, so
every row of bits has a finite probability and the probabilities sum to 1.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from partita.encoding.ties import Tier, Ties

STRAY = 1e-6


class Merger:
    """Index arrays for disjoint groups; each group's block sits at its leftmost member.

    A follower in one of the ``ties`` has no statistic of its own, and reads its leader's.
    """

    def __init__(self, groups: Sequence[Sequence[int]], ties: Ties, n_statistics: int) -> None:
        self.grouped = np.array([member for group in groups for member in group], np.intp)
        self.sizes = np.array([len(group) for group in groups], np.intp)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.group_of = np.repeat(np.arange(len(groups)), self.sizes)
        self.rank = np.arange(len(self.grouped)) - self.starts[self.group_of]
        leftmost = np.minimum.reduceat(self.grouped, self.starts)
        widths = np.ones(n_statistics, np.intp)
        widths[self.grouped] = widths[ties.followers] = 0
        widths[leftmost] = self.sizes + 1
        self.width = int(widths.sum())
        self.destination = np.cumsum(widths) - widths
        block_starts = self.destination[leftmost]
        self.destination[self.grouped] = block_starts[self.group_of] + self.rank
        self.none = block_starts + self.sizes
        self.kept = np.delete(np.arange(n_statistics), ties.followers)
        self.members, self.tier = self.grouped, Tier(ties) if ties.sets else None
        if tier := self.tier:
            self.destination[tier.members] = self.destination[tier.leaders][tier.set_of]
            self.members = np.concatenate([self.grouped, tier.members])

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
                "This model has merged some binary columns, so those columns take "
                "only 0, 1 or NaN, not values in between. Round them first."
            )

    def merge(self, statistics: np.ndarray) -> np.ndarray:
        """Return merged statistics, with NaN in the states that gaps leave possible."""
        if self.tier:
            statistics[:, self.tier.leaders] = self.tier.states(statistics[:, self.tier.members])
        bits = statistics[:, self.grouped]
        state = self._first_on(bits)
        merged = np.empty((len(statistics), self.width), statistics.dtype)
        merged[:, self.destination[self.kept]] = statistics[:, self.kept]
        on, none = state[:, self.group_of] == self.rank, state == self.sizes
        if (gaps := np.isnan(bits)).any():
            on = np.where(gaps & none[:, self.group_of], np.nan, on)
            none = np.where(none & (self._count(gaps) > 0), np.nan, none)
        merged[:, self.destination[self.grouped]] = on
        merged[:, self.none] = none
        return merged

    def split(self, merged: np.ndarray) -> np.ndarray:
        statistics = merged[:, self.destination]
        if self.tier:
            statistics[:, self.tier.negations] = 1 - statistics[:, self.tier.negations]
        return statistics

    def log_emission(self, bits: np.ndarray) -> np.ndarray:
        """Return log p(known bits | states) per row, from the members' columns."""
        self.check(bits)
        bits, tied = np.hsplit(bits, [len(self.grouped)])
        total = self.tier.log_emission(tied) if self.tier else 0.0
        state = self._first_on(bits)
        later = self.sizes - 1 - state
        unknown = self._count(np.isnan(bits) & (self.rank > state[:, self.group_of]))
        span = np.maximum(later, 1)
        # Of the 2^later - 1 stray patterns, 2^unknown agree with the known bits if one is on.
        log_share = (unknown - span) * np.log(2) - np.log1p(-(0.5**span))
        clean = np.log1p(STRAY * (np.exp(log_share) * (1 - 0.5**unknown) - 1))
        terms = np.where(self._count(bits == 1) > 1, np.log(STRAY) + log_share, clean)
        return total + np.where(later > 0, terms, 0.0).sum(axis=1)

    def affine(self) -> tuple[sparse.csr_array, np.ndarray]:
        """Return (A, shift) with merged = statistics @ A + shift for rows without strays."""
        signs = np.r_[np.ones(len(self.kept)), -np.ones(len(self.grouped))]
        rows, n = np.r_[self.kept, self.grouped], len(self.destination)
        columns = np.r_[self.destination[self.kept], self.none[self.group_of]]
        shift = np.zeros(self.width)
        shift[self.none] = 1
        return sparse.csr_array((signs, (rows, columns)), shape=(n, self.width)), shift


def checked_merges(
    is_bit: np.ndarray, groups: Sequence[Sequence[int]], ties: Ties
) -> tuple[tuple[tuple[int, ...], ...], Ties]:
    """Without what is not a bit. A follower is in no group, since its leader speaks for it."""
    for sets in (groups, ties.sets):
        members = [max(i, ~i) if sets is ties.sets else i for each in sets for i in each]
        if len(set(members)) < len(members) or not set(members) <= set(range(len(is_bit))):
            raise ValueError(f"Groups must be disjoint and index the {len(is_bit)} statistics.")
    if ties.sets and not (0 < ties.stray < 1 and all(each[0] >= 0 for each in ties.sets)):
        raise ValueError("Each tie needs a leader, and a chance of breaking between 0 and 1.")
    bits = ([int(i) for i in each if is_bit[max(i, ~i)]] for each in ties.sets)
    tied = tuple(tuple(~i if each[0] < 0 else i for i in each) for each in bits if len(each) > 1)
    ties, is_free = Ties(tied, ties.stray * bool(tied)), is_bit.copy()
    is_free[ties.followers] = False
    kept = (tuple(int(i) for i in group if is_free[i]) for group in groups)
    return tuple(group for group in kept if len(group) > 1), ties
