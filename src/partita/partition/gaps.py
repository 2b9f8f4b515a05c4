"""Rows with gaps, solved together: by listing their completions, by chains, or one by one.

Randomness is seeded by each row's content, so its answer does not depend on its company.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from partita.arrays.engine import Random, RowRandom
from partita.arrays.functions import chunks
from partita.models.model import Ladder, Solvable
from partita.partition.clamped import N_CHAINS, N_DRAWS, Chains
from partita.partition.completions import Completions, count_completions, in_groups
from partita.partition.estimate import Estimate
from partita.partition.marginal import EXACT_COST, Clamp, seed_of_row
from partita.sampling.modes import Modes

_LISTING_COST = 2e-3  # Nominal seconds a row.
_MOST_ENUMERATED, _STRIDES = 17, (2, 8, 32)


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
        layer, is_left = self.model.visible, np.array([known is None for known in found])
        if self.model.costs.exact > EXACT_COST:  # A few bits are quicker to enumerate, row by row.
            is_left &= ~(layer.is_binary & (self.free.sum(axis=1) <= _MOST_ENUMERATED))
            for rows, chains, _ in self._mixed(np.flatnonzero(is_left), 0):
                for row, known in zip(rows, chains.log_masses(self._ladder), strict=True):
                    found[row] = known
        return [known or self.clamp(row).log_mass() for row, known in enumerate(found)]

    def means(self, hidden: bool = False, repeats: int = 1) -> np.ndarray:
        """The expected rows, or their hidden units. Chains run ``repeats`` times as long."""
        layer: Any = getattr(self.model, "hidden" if hidden else "visible")
        means, is_done = np.empty((len(self.states), layer.size)), np.zeros(len(self.states), bool)
        for rows, completions in self._listed():
            means[rows] = completions.hidden_means() if hidden else completions.means()
            is_done[rows] = True
        for rows, chains, total in self._mixed(np.flatnonzero(~is_done), 0):
            n_more = N_DRAWS * (repeats - (not hidden))
            total = sum(
                (chains.advance().sums(hidden) for _ in range(n_more)), 0 if hidden else total
            )
            means[rows], is_done[rows] = total / (N_CHAINS * N_DRAWS * repeats), True
        for row in np.flatnonzero(~is_done).tolist():
            means[row] = self.clamp(row).hidden_mean() if hidden else self.clamp(row).mean()
        return means if hidden else np.where(self.free, means, self.states)

    def draws(self, counts: np.ndarray, random: Random) -> list[np.ndarray]:
        """``counts[n]`` joint draws of row n's free cells."""
        found: list[Any] = [None] * len(self.states)
        for rows, completions in self._listed():
            for row, drawn in zip(rows, completions.draws(counts[rows], random), strict=True):
                found[row] = drawn[:, self.free[row]]
        left = np.flatnonzero([drawn is None for drawn in found] & (counts <= 16 * N_CHAINS))
        for rows, chains, _ in self._mixed(left, random.key()):
            rounds = [chains.advance(4).by_row() for _ in range(-(-counts[rows].max() // N_CHAINS))]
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

    def _mixed(self, rows: np.ndarray, salt: int) -> Iterator[tuple[np.ndarray, Chains, Any]]:
        """The rows whose chains come to agree, with those chains and the sum of their draws."""
        model, layer = self.model, self.model.visible
        if not len(rows) or not _suits_chains(model):
            return
        starts, mixture = self._starts(), None
        if layer.is_ordered and layer.is_discrete and len(self.modes):
            mixture = self.modes.mixture(layer)
        for part in chunks(len(rows), N_CHAINS * layer.size, 1 << 22):
            left = rows[part]
            seeds = np.array([seed_of_row(self.states[row], self.free[row]) ^ salt for row in left])
            free = np.repeat(self.free[left], N_CHAINS, axis=0)
            states = np.where(self.free[left, None], starts, self.states[left, None]).reshape(
                free.shape
            )
            chains = Chains(
                model, mixture, states, free, RowRandom.of(model.engine, seeds, N_CHAINS), 0
            )
            for stride in _STRIDES:
                chains.stride = stride
                totals, is_mixed = chains.probe()
                if is_mixed.any():
                    yield left[is_mixed], chains.of_rows(is_mixed), totals[is_mixed]
                if not len(left := left[~is_mixed]):
                    break
                chains = chains.of_rows(~is_mixed)

    @cached_property
    def _ladder(self) -> Ladder:
        model, random = self.model, self.model.engine.random(0)
        return model.ladder(
            self.modes.sample(model.visible, 512, random) if len(self.modes) else None
        )

    def _starts(self) -> np.ndarray:
        """States from the known modes, and scattered ones."""
        model, modes, random = self.model, self.modes, self.model.engine.random(0)
        if len(modes):
            which = np.linspace(0, len(modes), N_CHAINS // 2, endpoint=False).astype(int)
            known = modes.draw(model.visible, which, random)
        else:
            known = model.ladder().draw_base(N_CHAINS // 2, random)
        starts = model.engine.on_host(model.engine.joined([known, model.scatter(known, random)]))
        return starts.astype(self.states.dtype)


def _suits_chains(model: Any) -> bool:
    """Not if it is solved exactly, if its moves take no seed a chain, or if real layers crawl."""
    if model.costs.exact_mean <= EXACT_COST or not hasattr(model, "backend"):
        return False
    return model.visible.is_discrete or model.hidden.is_discrete
