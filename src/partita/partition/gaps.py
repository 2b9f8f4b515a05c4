"""Rows with gaps, solved together: by listing their completions, by chains, or one by one.

Randomness is seeded by each row's content, so its answer does not depend on its company.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from partita.arrays.engine import Random, RowRandom
from partita.arrays.functions import Array, chunks
from partita.models.model import Solvable
from partita.partition.completions import Completions, count_completions, in_groups
from partita.partition.estimate import Estimate
from partita.partition.marginal import EXACT_COST, Clamp, seed_of_row
from partita.sampling.modes import Modes

_LISTING_COST = 2e-3  # Nominal seconds a row.
_CHAINS, _WARM_UP, _DRAWS, _STRIDES = 24, 6, 12, (2, 8, 32)
_STUCK = 0.3  # The share of a column's variance that may lie between chains.
_RARE_VARIANCE = 0.02


@dataclass
class Gaps:
    """Distinct rows, each with some cells ``free``, which hold 0."""

    model: Solvable
    modes: Modes
    states: np.ndarray
    free: np.ndarray
    effort: float

    def log_masses(self) -> list[Estimate]:
        found: list[Any] = [None] * len(self.states)
        for rows, completions in self._listed():
            for row, value in zip(rows, completions.log_masses.tolist(), strict=True):
                found[row] = Estimate.exact(value)
        return [known or self.clamp(row).log_mass() for row, known in enumerate(found)]

    def means(self, hidden: bool = False, repeats: int = 1) -> np.ndarray:
        """The expected rows, or their hidden units. Chains run ``repeats`` times as long."""
        layer: Any = getattr(self.model, "hidden" if hidden else "visible")
        means, is_done = np.empty((len(self.states), layer.size)), np.zeros(len(self.states), bool)
        for rows, completions in self._listed():
            means[rows] = completions.hidden_means() if hidden else completions.means()
            is_done[rows] = True
        for rows, chains, total in self._mixed(np.flatnonzero(~is_done), 0):
            n_more = _DRAWS * (repeats - (not hidden))
            total = sum(
                (chains.advance().sums(hidden) for _ in range(n_more)), 0 if hidden else total
            )
            means[rows], is_done[rows] = total / (_CHAINS * _DRAWS * repeats), True
        for row in np.flatnonzero(~is_done).tolist():
            means[row] = self.clamp(row).hidden_mean() if hidden else self.clamp(row).mean()
        return means if hidden else np.where(self.free, means, self.states)

    def draws(self, counts: np.ndarray, random: Random) -> list[np.ndarray]:
        """``counts[n]`` joint draws of row n's free cells."""
        found: list[Any] = [None] * len(self.states)
        for rows, completions in self._listed():
            for row, drawn in zip(rows, completions.draws(counts[rows], random), strict=True):
                found[row] = drawn[:, self.free[row]]
        left = np.flatnonzero([drawn is None for drawn in found] & (counts <= 16 * _CHAINS))
        for rows, chains, _ in self._mixed(left, random.key()):
            rounds = [chains.advance(4).by_row() for _ in range(-(-counts[rows].max() // _CHAINS))]
            for place, row in enumerate(rows):
                drawn = np.concatenate([states[place][:, self.free[row]] for states in rounds])
                found[row] = drawn[: counts[row]]
        return [
            self.clamp(row).draws(counts[row], random) if drawn is None else drawn
            for row, drawn in enumerate(found)
        ]

    def clamp(self, row: int) -> Clamp:
        return Clamp(self.model, self.modes, self.states[row], self.free[row], self.effort)

    def _listed(self) -> Iterator[tuple[np.ndarray, Completions]]:
        counts = count_completions(self.model.visible, self.free)
        few = np.flatnonzero(counts * self.model.costs.sweep <= _LISTING_COST)
        for group in in_groups(counts[few], self.model.costs.row_size) if len(few) else ():
            yield (
                few[group],
                Completions(self.model, self.states[few[group]], self.free[few[group]]),
            )

    def _mixed(self, rows: np.ndarray, salt: int) -> Iterator[tuple[np.ndarray, "Chains", Any]]:
        """The rows whose chains come to agree, with those chains and the sum of their draws."""
        model, layer = self.model, self.model.visible
        if not len(rows) or not _suits_chains(model):
            return
        starts, mixture = self._starts(), None
        if layer.is_ordered and layer.is_discrete and len(self.modes):
            mixture = self.modes.mixture(layer)
        for part in chunks(len(rows), _CHAINS * layer.size, 1 << 22):
            left = rows[part]
            seeds = np.array([seed_of_row(self.states[row], self.free[row]) ^ salt for row in left])
            free = np.repeat(self.free[left], _CHAINS, axis=0)
            states = np.where(self.free[left, None], starts, self.states[left, None]).reshape(
                free.shape
            )
            chains = Chains(
                model, mixture, states, free, RowRandom.of(model.engine, seeds, _CHAINS), 0
            )
            for stride in _STRIDES:
                chains.stride = stride
                totals, is_mixed = chains.probe()
                if is_mixed.any():
                    yield left[is_mixed], chains.of_rows(is_mixed), totals[is_mixed]
                if not len(left := left[~is_mixed]):
                    break
                chains = chains.of_rows(~is_mixed)

    def _starts(self) -> np.ndarray:
        """States from the known modes, and scattered ones."""
        model, modes, random = self.model, self.modes, self.model.engine.random(0)
        if len(modes):
            which = np.linspace(0, len(modes), _CHAINS // 2, endpoint=False).astype(int)
            known = modes.draw(model.visible, which, random)
        else:
            known = model.ladder().draw_base(_CHAINS // 2, random)
        starts = model.engine.on_host(model.engine.joined([known, model.scatter(known, random)]))
        return starts.astype(self.states.dtype)


def _suits_chains(model: Any) -> bool:
    """Not if it is solved exactly, if its moves take no seed a chain, or if real layers crawl."""
    if model.costs.exact_mean <= EXACT_COST or not hasattr(model, "backend"):
        return False
    return model.visible.is_discrete or model.hidden.is_discrete


@dataclass
class Chains:
    """The same number for each of some rows, side by side."""

    model: Any
    mixture: Any
    states: Array
    free: np.ndarray
    random: RowRandom
    stride: int

    def of_rows(self, chosen: np.ndarray) -> "Chains":
        which = np.flatnonzero(np.repeat(chosen, _CHAINS))
        own = self.states[which], self.free[which], self.random.of_chains(which)
        return Chains(self.model, self.mixture, *own, self.stride)

    def advance(self, n_strides: int = 1) -> "Chains":
        n_steps = n_strides * self.stride
        for _ in range(n_steps // 2 if self.mixture else 1):
            if self.mixture:
                self.states = self.model.backend.jump(
                    self.mixture, self.states, self.random, self._whole
                )
            self.states = self.model.step(
                self.states, self.random, 2 if self.mixture else n_steps, self.free
            )
        return self

    @cached_property
    def _whole(self) -> np.ndarray:
        """The sites that are free in all their states."""
        layer = self.model.visible
        is_free = np.logical_and.reduceat(self.free[::_CHAINS], layer.bounds[:-1], axis=1)
        return is_free.repeat(layer.widths, axis=1).repeat(_CHAINS, axis=0)

    def by_row(self) -> np.ndarray:
        return self.model.engine.to_numpy(self.states).reshape(-1, _CHAINS, self.free.shape[1])

    def sums(self, hidden: bool) -> np.ndarray:
        if not hidden:
            return self.by_row().sum(axis=1, dtype=np.float64)
        means = self.model.engine.to_numpy(self.model.backend.hidden_means(self.states))
        return means.reshape(-1, _CHAINS, means.shape[1]).sum(axis=1, dtype=np.float64)

    def probe(self) -> tuple[np.ndarray, np.ndarray]:
        """The sum of each row's draws, and whether its chains agree on every free cell."""
        layer, (rows, columns) = self.model.visible, np.nonzero(self.free[::_CHAINS])
        totals = self.advance(_WARM_UP).by_row() * np.uint8(0)
        squares = np.zeros((len(totals), layer.real.sum()))
        for _ in range(_DRAWS):
            totals += (states := self.advance().by_row())
            squares += np.square(states[..., layer.real]).mean(axis=1) / _DRAWS
        means = totals[rows, :, columns] / _DRAWS
        if layer.is_ordered:  # A mode spans many bins, and shows in the chance of "at most this".
            sites = np.repeat(np.arange(len(layer.sites)), layer.widths)[columns]
            is_first = (np.diff(rows * layer.size + sites, prepend=-1) != 0) | ~layer.ordered[
                columns
            ]
            running = np.cumsum(means, axis=0)
            means = running - (running - means)[is_first][np.cumsum(is_first) - 1]
        centres, is_real = means.mean(axis=1), layer.real[columns]
        variances = centres * (1 - centres) + _RARE_VARIANCE
        real_places = np.cumsum(layer.real)[columns[is_real]] - 1
        variances[is_real] = squares[rows[is_real], real_places] - centres[is_real] ** 2
        is_stuck = means.var(axis=1) > _STUCK * variances
        return totals.sum(axis=1, dtype=np.float64), np.bincount(rows, is_stuck, len(totals)) == 0
