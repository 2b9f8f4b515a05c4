"""Single-site sweeps of one layer on the CPU kernels: for bits, and for one-hot sites."""

from functools import cached_property
from typing import Any

import numpy as np

from partita.arrays import ascent
from partita.arrays.ascent import Memory, Rule
from partita.arrays.cpu.primitives import WINDOW
from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.arrays.rows import Batch, has_grey
from partita.backends.array.lateral import Lateral
from partita.backends.numba import pairwise, potts
from partita.backends.numba.layout import aligned, pack, padded, tiled, unpack
from partita.backends.numba.pieces import sweep_in_pieces
from partita.units.layer import Layer

_COUPLINGS_PER_CALL = 1 << 30


class TiledLateral(Lateral):
    @staticmethod
    def supports(layer: Layer) -> bool:
        return layer.engine.xp is np and layer.is_binary

    @property
    def _sweep_cost(self) -> float:
        return 1e-7 + 2e-9 * self.visible.size + 1e-11 * self.visible.size**2

    @cached_property
    def _tiles(self) -> np.ndarray:
        return tiled(self.weights)

    def refresh(self) -> None:
        vars(self).pop("_tiles", None)

    def anneal(
        self, field: Array, states: Array, betas: np.ndarray, random: Random, free: Array
    ) -> tuple[np.ndarray, np.ndarray]:
        tiles, path = self._tiles, (padded(field), padded(self.visible.bias - field))

        def kernel(
            words: np.ndarray, mask: np.ndarray, betas: np.ndarray, keys: np.ndarray
        ) -> np.ndarray:
            return pairwise.sweep(words, mask, tiles, *path, betas, keys, self.engine.n_threads)

        all_free, most = pack(np.ones((1, len(field)), bool)), _COUPLINGS_PER_CALL // tiles.size
        return sweep_in_pieces(kernel, states, free, all_free, betas, random, most)


class PottsLateral(Lateral):
    """While it trains, the slabs hold the couplings, and the plain matrix catches up on demand."""

    _slabs_are_ahead = False

    @staticmethod
    def supports(layer: Layer) -> bool:
        return layer.engine.xp is np

    @property
    def updater(self) -> Any:
        return self if self.dtype == np.float32 else None

    @property
    def parameters(self) -> np.ndarray:
        if self._slabs_are_ahead:
            potts.unfill(self._slabs, self._weights)
            self._slabs_are_ahead = False
        return self._parameters

    @property
    def _n_slabs(self) -> int:
        return int((-(-self.visible.widths // WINDOW)).sum())

    @property
    def _sweep_cost(self) -> float:
        return 1e-7 + self._n_slabs * (2e-8 + 6e-10 * len(self.visible.sites))

    @property
    def _coupling_cost(self) -> float:
        return (
            2e-8 if self.visible.is_ordered else 5e-10 * WINDOW * self._n_slabs / self.visible.size
        )

    @cached_property
    def _slabs(self) -> potts.Slabs:
        return potts.Slabs.of(self.visible, self.weights)

    def refresh(self) -> None:
        vars(self).pop("_slabs", None)

    def energy(self, states: Array) -> np.ndarray:
        states = self.engine.asarray(states)
        if has_grey(states, np.ones(1, bool)):
            return super().energy(states)
        return potts.energies(potts.listed(states, self.visible), self.weights, self.visible.bias)

    def anneal(
        self, field: Array, states: Array, betas: np.ndarray, random: Random, free: Array
    ) -> tuple[np.ndarray, np.ndarray]:
        slabs, layer = self._slabs, self.visible
        path = tuple(np.pad(v, (0, WINDOW)).astype(np.float32) for v in (field, layer.bias - field))

        def kernel(
            words: np.ndarray, mask: np.ndarray, betas: np.ndarray, keys: np.ndarray
        ) -> np.ndarray:
            rows, is_free = potts.listed(unpack(words, layer.size), layer), unpack(mask, layer.size)
            is_free = np.pad(is_free, ((0, 0), (0, WINDOW)))
            gains = potts.sweep(rows, is_free, slabs, path, betas, keys, self.engine.n_threads)
            words[:] = pack(potts.spread(rows, layer.size))
            return gains

        all_free, most = pack(np.ones((1, layer.size), bool)), int(1 / self._sweep_cost)
        return sweep_in_pieces(kernel, states, free, all_free, betas, random, most)

    def zero_moments(self) -> np.ndarray:
        return aligned((2, *self._slabs.couplings.shape), np.float32)

    def ascend(
        self, data: Batch, fantasy: Batch, rule: Rule, memory: Memory, links: np.ndarray
    ) -> None:
        """``links`` says which sites couple."""
        rows = potts.listed(self.engine.joined([data.states, fantasy.states]), self.visible)
        weights, slabs, self._slabs_are_ahead = (
            np.r_[data.weights, -fantasy.weights],
            self._slabs,
            True,
        )
        sums, shifts = potts.ascend(
            rows, weights, slabs, memory, links, rule, self.engine.n_threads
        )
        change, *memory.other_moments[:] = ascent.step(
            np, rule, sums + memory.prior, *memory.other_moments
        )
        self.visible.bias += change - shifts
