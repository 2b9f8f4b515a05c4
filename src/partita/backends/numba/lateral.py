"""Single-site sweeps of one layer of bits on the CPU kernel."""

from functools import cached_property

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.backends.array.lateral import Lateral
from partita.backends.numba import pairwise
from partita.backends.numba.layout import pack, padded, tiled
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
