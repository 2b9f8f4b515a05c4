"""Chains in the free cells of many rows at once: whether they agree, and each row's mass."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from partita.arrays.engine import RowRandom
from partita.arrays.functions import Array
from partita.models.model import Ladder
from partita.partition.annealing import log_mean
from partita.partition.bridge import bridged
from partita.partition.estimate import SIGMAS, Estimate

N_CHAINS, N_DRAWS, _WARM_UP = 24, 12, 6
_STUCK = 0.3  # The share of a column's variance that may lie between chains.
_RARE_VARIANCE = 0.02
_LENGTHS, _PASSES, _DOUBLINGS = (8, 32, 128, 512, 2048), 3, 5
_EVEN_VARIANCE, _LARGEST_STDERR = 0.12, 0.08  # Of a row's log-weights, and of its mass.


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
        which = np.flatnonzero(np.repeat(chosen, N_CHAINS))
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
        is_free = np.logical_and.reduceat(self.free[::N_CHAINS], layer.bounds[:-1], axis=1)
        return is_free.repeat(layer.widths, axis=1).repeat(N_CHAINS, axis=0)

    def by_row(self) -> np.ndarray:
        return self.model.engine.to_numpy(self.states).reshape(-1, N_CHAINS, self.free.shape[1])

    def sums(self, hidden: bool) -> np.ndarray:
        if not hidden:
            return self.by_row().sum(axis=1, dtype=np.float64)
        means = self.model.engine.to_numpy(self.model.backend.hidden_means(self.states))
        return means.reshape(-1, N_CHAINS, means.shape[1]).sum(axis=1, dtype=np.float64)

    def probe(self) -> tuple[np.ndarray, np.ndarray]:
        """The sum of each row's draws, and whether its chains agree on every free cell."""
        layer, (rows, columns) = self.model.visible, np.nonzero(self.free[::N_CHAINS])
        totals = self.advance(_WARM_UP).by_row() * np.uint8(0)
        squares = np.zeros((len(totals), layer.real.sum()))
        for _ in range(N_DRAWS):
            totals += (states := self.advance().by_row())
            squares += np.square(states[..., layer.real]).mean(axis=1) / N_DRAWS
        means = totals[rows, :, columns] / N_DRAWS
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

    def log_masses(self, ladder: Ladder) -> list[Estimate | None]:
        """By a bridge, or by annealing for as long as a pilot shows; None where both fail."""
        found: list[Estimate | None] = [None] * (len(self.free) // N_CHAINS)
        chains, rows = self, np.arange(len(found))
        if self.model.hidden is not None and self.model.visible.is_discrete:
            values, errors = self._bridged()
            for row in np.flatnonzero(is_sure := errors < _LARGEST_STDERR):
                found[row] = _estimate(values[row], errors[row])
            chains, rows = self.of_rows(~is_sure), rows[~is_sure]
        for n_steps in _LENGTHS:
            if not len(rows):
                break
            is_even = chains._log_weights(ladder, n_steps).var(axis=1) < _EVEN_VARIANCE
            if is_even.any():  # The pilot chose the length, so its weights would flatter it.
                even = chains.of_rows(is_even)
                passes = np.hstack([even._log_weights(ladder, n_steps) for _ in range(_PASSES)])
                for row, (value, error) in zip(rows[is_even], map(log_mean, passes), strict=True):
                    if error < _LARGEST_STDERR:
                        found[row] = _estimate(value, error)
            chains, rows = chains.of_rows(~is_even), rows[~is_even]
        return found

    def _bridged(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's draws double until its error is small, for as long as that is in reach."""
        means: Any = sum(self.advance().sums(hidden=True) for _ in range(2)) / (2 * N_CHAINS)
        guesses, chains = self.model.backend.visible_field(means), self
        rows, ratios = np.arange(len(means)), np.empty((2, len(means), N_CHAINS, 0))
        values, errors = np.empty((2, len(rows)))
        for left in range(_DOUBLINGS, -1, -1):
            more = chains._log_ratios(guesses[rows], max(N_DRAWS, ratios.shape[-1]))
            ratios = np.concatenate([ratios, more], axis=-1)
            values[rows], errors[rows] = bridged(*ratios)
            excess = (errors[rows] / _LARGEST_STDERR) ** 2
            if not (goes_on := (excess >= 1) & (excess < 2**left)).any():
                break
            rows, ratios, chains = rows[goes_on], ratios[:, goes_on], chains.of_rows(goes_on)
        return values, errors

    def _log_ratios(self, guesses: Array, count: int) -> np.ndarray:
        """log p* - log q, at draws from p and from q: independent cells with these fields."""
        backend, layer, engine = self.model.backend, self.model.visible, self.model.engine
        free, fields = self.free[::N_CHAINS], engine.xp.repeat(guesses, N_CHAINS, axis=0)
        normalisers = engine.to_numpy(layer.log_normaliser(guesses, free))[:, None]
        slopes = (engine.to_numpy(guesses) * free).astype(np.float32)[..., None]

        def log_ratios(states: Array) -> np.ndarray:
            cells = engine.to_numpy(states).reshape(len(free), N_CHAINS, -1)
            energies = engine.to_numpy(self.model.energy(states)).reshape(cells.shape[:2])
            return normalisers - energies - (cells @ slopes)[..., 0]

        def drawn() -> Array:
            values = backend.as_states(layer.draw(fields, self.random, self.free))
            return engine.xp.where(engine.asarray(self.free), values, self.states)

        pairs = [(log_ratios(self.advance().states), log_ratios(drawn())) for _ in range(count)]
        return np.transpose(pairs, (1, 2, 3, 0))

    def _log_weights(self, ladder: Ladder, n_steps: int) -> np.ndarray:
        betas = np.r_[0, np.linspace(0, 1, n_steps + 1)][:, None]  # A sweep at 0 draws the base.
        to_numpy, firsts = self.model.engine.to_numpy, slice(None, None, N_CHAINS)
        ends, gains = ladder.anneal(self.states, betas, self.random, self.free)
        base = to_numpy(ladder.base_log_partition(ends[firsts], self.free[firsts]))
        return (to_numpy(gains) + ladder.rounding(ends)).reshape(-1, N_CHAINS) + base[:, None]


def _estimate(value: float, error: float) -> Estimate:
    value, error = float(value), float(error) + 1e-5  # Single-precision fields leave that much.
    return Estimate(value, error, value - SIGMAS * error, value + SIGMAS * error, "ais", True)
