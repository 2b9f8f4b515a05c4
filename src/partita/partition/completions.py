"""Every way to fill a few discrete gaps, for many rows at once."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from partita.arrays.engine import Random
from partita.models.model import Model
from partita.units.layer import Layer

_MOST_CELLS = 1 << 22


def count_completions(layer: Layer, free: np.ndarray) -> np.ndarray:
    """For each row; infinite with a real gap."""
    n_free = np.add.reduceat(free, layer.bounds[:-1], axis=1, dtype=np.int32)
    is_bit = layer.binary[layer.bounds[:-1]]
    bits = np.log2(np.maximum(n_free + is_bit * n_free, 1)).sum(axis=1)
    return np.where(free[:, layer.real].any(axis=1), np.inf, np.exp2(np.minimum(bits, 99)).round())


def in_groups(counts: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """The positions of rows whose completions fit in memory together."""
    groups = np.cumsum(counts) * width // _MOST_CELLS
    yield from np.split(np.arange(len(counts)), np.flatnonzero(np.diff(groups)) + 1)


class Completions:
    """Row n's completions lie in ``states`` from ``starts[n]``, each with its ``chances``."""

    def __init__(self, model: Model, known: np.ndarray, free: np.ndarray) -> None:
        self.model, self.known = model, known
        self.owners, self.cells = _listed(model.visible, free)
        self.starts, self.states = (
            np.searchsorted(self.owners, range(len(known))),
            known[self.owners],
        )
        for cells in self.cells:
            which = np.flatnonzero(cells >= 0)
            self.states[which, cells[which]] = 1
        masses = -model.engine.to_numpy(model.energy(self.states))
        tops = np.maximum.reduceat(masses, self.starts)
        odds = np.exp(masses - tops[self.owners])
        totals = np.add.reduceat(odds, self.starts)
        self.log_masses, self.chances = tops + np.log(totals), odds / totals[self.owners]

    def means(self) -> np.ndarray:
        means = self.known.astype(np.float64)
        for cells in self.cells:
            places = self.owners * means.shape[1] + np.maximum(cells, 0)
            means += np.bincount(places, self.chances * (cells >= 0), means.size).reshape(
                means.shape
            )
        return means

    def hidden_means(self) -> np.ndarray:
        model: Any = self.model
        means = model.engine.to_numpy(model.backend.hidden_means(self.states))
        return np.add.reduceat(means * self.chances[:, None], self.starts)

    def draws(self, counts: np.ndarray, random: Random) -> list[np.ndarray]:
        """Whole rows, ``counts[n]`` for row n."""
        rows, ends = (
            np.repeat(np.arange(len(counts)), counts),
            np.r_[self.starts[1:], len(self.owners)],
        )
        chosen = np.searchsorted(np.cumsum(self.chances), rows + random.host.random(len(rows)))
        chosen = np.clip(chosen, self.starts[rows], ends[rows] - 1)
        return np.split(self.states[chosen], np.cumsum(counts)[:-1])


def _listed(layer: Layer, free: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each completion's row, and for its first gap, its second... the column that is on, or -1."""
    rows, columns = np.nonzero(free)
    sites = np.repeat(np.arange(len(layer.sites)), layer.widths)[columns]
    firsts = np.flatnonzero(np.diff(rows * len(layer.sites) + sites, prepend=-1))
    n_columns = np.diff(firsts, append=len(rows))
    n_options = n_columns + layer.binary[columns[firsts]]
    gaps_from = np.searchsorted(rows[firsts], range(len(free) + 1))
    owners, cells = np.arange(len(free)), list[np.ndarray]()
    for rank in range(np.diff(gaps_from).max()):
        gap = gaps_from[owners] + rank
        is_there = gap < gaps_from[owners + 1]
        gap = np.where(is_there, gap, 0)
        counts = np.where(is_there, n_options[gap], 1)
        source = np.repeat(np.arange(len(owners)), counts)
        option, gap = np.arange(len(source)) - (np.cumsum(counts) - counts)[source], gap[source]
        is_on = is_there[source] & (option < n_columns[gap])
        new = np.where(is_on, columns[(firsts[gap] + option) * is_on], -1)
        owners, cells = owners[source], [*(old[source] for old in cells), new]
    return owners, cells
