"""Keep one statistic of each set of bits that copy or negate one another.

With probability ``1 - stray`` the others follow their leader. Otherwise they differ from it at a
rate that is itself uniform, so every row has a finite probability and the probabilities sum to 1.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln


class Ties(NamedTuple):
    """Each set starts with its leader, and ``~j`` stands for the negation of statistic j."""

    sets: tuple[tuple[int, ...], ...] = ()
    stray: float = 0.0

    @property
    def followers(self) -> list[int]:
        return [max(j, ~j) for members in self.sets for j in members[1:]]


NO_TIES = Ties()


class Tier:
    """Index arrays for disjoint sets."""

    def __init__(self, ties: Ties) -> None:
        signed, sizes = np.concatenate(ties.sets), np.array([len(each) for each in ties.sets])
        self.members, self.is_negated = np.maximum(signed, ~signed), signed < 0
        self.starts, self.stray = np.cumsum(sizes) - sizes, ties.stray
        self.set_of = np.repeat(np.arange(len(sizes)), sizes)
        self.leaders, self.negations = self.members[self.starts], self.members[self.is_negated]

    def states(self, bits: np.ndarray) -> np.ndarray:
        """Return each set's state from its members' columns: that of the first that is known."""
        bits, count = self._aligned(bits), len(self.members)
        places = np.where(np.isnan(bits), count, np.arange(count))
        first = np.minimum.reduceat(places, self.starts, axis=1)
        return np.take_along_axis(bits, np.where(first < count, first, self.starts), axis=1)

    def log_emission(self, bits: np.ndarray) -> np.ndarray:
        """Return log p(known bits | states) per row."""
        aligned, states = self._aligned(bits), self.states(bits)[:, self.set_of]
        same, other = (
            np.add.reduceat(flags, self.starts, axis=1, dtype=np.intp)
            for flags in (aligned == states, aligned == 1 - states)
        )
        astray = np.log(self.stray) + betaln(np.maximum(same, 1), other + 1)
        return np.where(other, astray, np.logaddexp(np.log1p(-self.stray), astray)).sum(axis=1)

    def _aligned(self, bits: np.ndarray) -> np.ndarray:
        return np.where(self.is_negated, 1 - bits, bits)
