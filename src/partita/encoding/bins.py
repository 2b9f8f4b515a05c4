"""A numeric column's bins: which one a value is in, and how values are spread within each."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import exprel, ndtri

from partita.units.site import Levels

_RIM, _TRIMMED = 0.0025, 0.05


@dataclass(frozen=True)
class Bins:
    """Bin b draws from ``lows[b]`` to ``highs[b]``, with a log-density that rises by ``tilts[b]``.

    It also owns the nearer half of the empty space on either side, where it puts the share
    ``spills[b]`` in a heavy tail that is scored but never drawn. So the bins cover all numbers.

    With a ``step``, values are ``origin + step * n``, and the edges count in steps and lie half
    way between them. Without, a bin of no width is an exact value, and has a probability.
    """

    lows: tuple[float, ...]
    highs: tuple[float, ...]
    tilts: tuple[float, ...]
    spills: tuple[float, ...]
    shares: tuple[float, ...]
    step: float = 0.0
    origin: float = 0.0

    def __len__(self) -> int:
        return len(self.lows)

    def to_record(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Bins":
        values: Any = {name: tuple(v) if isinstance(v, list) else v for name, v in record.items()}
        bins = cls(**values)
        lows, highs, _, spills, shares = bins._table
        if not (
            np.isfinite([*bins._table.ravel(), bins.step, bins.origin]).all()
            and (np.diff(np.c_[lows, highs].ravel()) >= 0).all()
            and ((spills >= 0) & (spills < 1) & (shares > 0)).all()
            and len(bins) > 0 <= bins.step
        ):
            raise ValueError("the bins are inconsistent")
        return bins

    @cached_property
    def _table(self) -> np.ndarray:
        return np.array([self.lows, self.highs, self.tilts, self.spills, self.shares], float)

    @cached_property
    def borders(self) -> np.ndarray:
        """Where each bin's own stretch begins, and where the last one's ends."""
        lows, highs = self._table[:2]
        middles = highs[:-1] / 2 + lows[1:] / 2
        return np.r_[-np.inf, np.floor(middles) + 0.5 if self.step else middles, np.inf]

    @cached_property
    def is_exact(self) -> np.ndarray:
        """Which bins hold one value."""
        return self._table[1] - self._table[0] == bool(self.step)

    @cached_property
    def means(self) -> np.ndarray:
        lows, highs, tilts = self._table[:3]
        return self._values(lows + (highs - lows) * mean_place(tilts), snap=self.is_exact)

    @cached_property
    def levels(self) -> Levels:
        places = positions(self.means, self._table[4])
        return Levels(tuple(places), self.shares)

    @property
    def names(self) -> list[str]:
        half = 0.5 * bool(self.step)
        ends = zip(
            self._values(self._table[0] + half), self._values(self._table[1] - half), strict=True
        )
        return [f"{low:.12g}" if low == high else f"{low:.12g}..{high:.12g}" for low, high in ends]

    def places(self, values: np.ndarray) -> np.ndarray:
        """Values in the terms of the edges."""
        return np.floor((values - self.origin) / self.step + 0.5) if self.step else values

    def codes(self, values: np.ndarray) -> np.ndarray:
        """Each value's bin; NaN in a gap."""
        places = self.places(values)
        found = np.searchsorted(self.borders[1:-1], places, "right")
        below = np.maximum(found - 1, 0)  # An exact value can be the very border of the next bin.
        found = np.where(self.is_exact[below] & (self._table[0, below] == places), below, found)
        return np.where(np.isnan(values), np.nan, found)

    def log_densities(self, values: np.ndarray) -> np.ndarray:
        """Of each value, given its bin; 0 in a gap."""
        known, half = ~np.isnan(values), 0.5 * bool(self.step)
        which, places = self.codes(values[known]).astype(int), self.places(values[known])
        low, high, tilt, spill, _ = self._table[:, which]
        rooms = low - self.borders[which], self.borders[which + 1] - high
        n_sides, width = np.sum(np.array(rooms) > 0, axis=0), high - low
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            start, cell = (places - half - low) / width, 2 * half / width
            inside = tilt * start + np.log(exprel(tilt * cell) / exprel(tilt)) - np.log(width)
            inside = np.where(width > 0, inside, 0) + np.log1p(-spill * (n_sides > 0))
            scale = np.where(width > 0, width, (self.highs[-1] - self.lows[0]) / 100 or 1.0)
            beyond, room = np.maximum(low - places, places - high), np.where(places < low, *rooms)
            outside = np.log(spill / n_sides * scale) + np.log1p(scale / room)
            outside -= np.log(scale + beyond - half) + np.log(scale + beyond + half)
        terms = np.zeros(len(values))
        terms[known] = np.where(beyond > 0, outside, inside) - math.log(self.step or 1)
        return terms

    def draw(self, which: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """A new value from each of these bins."""
        low, high, tilt = self._table[:3, which]
        uniform, tilt = generator.uniform(1e-9, 1 - 1e-9, len(which)), np.where(tilt, tilt, 1e-9)
        return self._values(low + (high - low) * np.log1p(uniform * np.expm1(tilt)) / tilt)

    def best_guesses(self, chances: np.ndarray) -> np.ndarray:
        """An exact value that is likelier than not, or else the possible one nearest the mean.

        The mean leaves out the farthest 5% on each side, or a remote chance of a huge value
        would carry the guess to where the row is unlikely to be.
        """
        half, likeliest = 0.5 * bool(self.step), chances.argmax(axis=1)
        running = np.cumsum(chances, axis=1).clip(_TRIMMED, 1 - _TRIMMED)
        kept = np.diff(running, axis=1, prepend=_TRIMMED) / (1 - 2 * _TRIMMED)
        means = np.einsum("rb,b->r", kept, self.means)
        is_sure = self.is_exact[likeliest] & (chances.max(axis=1) > 0.5)
        low, high = self._table[:2, self.codes(means).astype(int)]
        nearest = self._values(np.clip(self.places(means), low + half, high - half))
        return np.where(is_sure, self.means[likeliest], nearest)

    def heated(self, beta: float) -> tuple["Bins", np.ndarray]:
        """With each bin's density raised to a power, and the log of what that leaves it."""
        low, high, tilt = self._table[:3]
        lifts = (1 - beta) * np.log(np.where(high > low, (high - low) * (self.step or 1), 1))
        tilts = np.clip(beta * tilt, -500, 500)
        lifts += np.log(exprel(tilts)) - beta * np.log(exprel(tilt))
        return replace(self, tilts=tuple(tilts.tolist())), lifts

    def _values(self, places: np.ndarray, snap: Any = True) -> np.ndarray:
        if not self.step:
            return places
        values = self.origin + self.step * np.where(snap, np.floor(places + 0.5), places)
        # So that three steps of 0.1 are 0.3.
        digits = next((n for n in range(15) if _fits(self.step, n) and _fits(self.origin, n)), None)
        return values if digits is None else np.where(snap, values.round(digits) + 0.0, values)


def positions(values: np.ndarray, shares: np.ndarray, rim: float = _RIM) -> np.ndarray:
    """Where sorted values lie from 0 to 1: by rank, with more room for the tails up to ``rim``."""
    ranks = (np.cumsum(shares) - shares / 2) / shares.sum()
    scores = ndtri(np.clip(ranks, rim, 1 - rim))
    sizes = np.clip(values, *np.interp([rim, 1 - rim], ranks, values))
    parts = [(part - part[0]) / (part[-1] - part[0] or 1) for part in (ranks, scores, sizes)]
    return np.average(parts, axis=0, weights=(2, 1, 1))


def _fits(number: float, digits: int) -> bool:
    return round(number, digits) == number


def mean_place(tilts: np.ndarray) -> np.ndarray:
    """The mean on [0, 1] of a density in proportion to exp(tilt * x)."""
    tilts = np.where(tilts, tilts, 1e-4)
    return -1 / np.expm1(-tilts) - 1 / tilts
