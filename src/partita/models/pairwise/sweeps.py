"""Annealing of a pairwise model by single-site Gibbs sweeps, in array code and on the kernel."""

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array, chunks, sigmoid
from partita.backends.numba import pairwise
from partita.backends.numba.layout import pack, padded, unpack
from partita.models.geometric import Bits, Geometric

# Ctrl-C waits for a kernel, so one call reads at most this many couplings, were all units to flip.
_COUPLINGS_PER_CALL = 1 << 30


class Sweeps(Geometric):
    base: Bits

    def anneal(
        self, states: Array, betas: np.ndarray, random: Random, free: Array = None
    ) -> tuple[Array, Array]:
        model, field, xp = self.model, self.base.field, self.model.engine.xp
        states, slope = 1 * model.floats(states), model.fields - field
        free = None if free is None else model.engine.asarray(free)
        log_weights = xp.zeros_like(states[:, 0], dtype=xp.float64)
        for step, beta in enumerate(model.floats(betas[1:])):
            if (betas[step] != betas[step + 1]).any():
                log_weights += self.log_ratio(states, betas[step], betas[step + 1])
            draws = random.uniform(states.shape, model.dtype)
            for site in range(model.width):
                local = field[site] + beta * (slope[site] + states @ model.couplings[site])
                on = xp.astype(draws[:, site] < sigmoid(local), model.dtype)
                states[:, site] = (
                    on if free is None else xp.where(free[:, site], on, states[:, site])
                )
        return states, log_weights


class FusedSweeps(Sweeps):
    def anneal(
        self, states: Array, betas: np.ndarray, random: Random, free: Array = None
    ) -> tuple[np.ndarray, np.ndarray]:
        model, tiles, words = self.model, self.model.tiles, pack(states)
        base, slope = padded(self.base.field), padded(model.fields - self.base.field)
        masks = pack(np.ones((1, model.width), bool) if free is None else free)
        log_weights = np.zeros(len(words))
        for rows in chunks(len(words), tiles.size, _COUPLINGS_PER_CALL):
            mask = masks if free is None else masks[rows]
            columns = np.array(
                betas[:, rows] if betas.shape[1] > 1 else betas, np.float32, order="C"
            )
            for steps in chunks(len(betas) - 1, len(words[rows]) * tiles.size, _COUPLINGS_PER_CALL):
                log_weights[rows] += pairwise.sweep(
                    words[rows], mask, tiles, base, slope, columns[steps.start : steps.stop + 1],
                    random.key(), model.engine.n_threads,
                )  # fmt: skip
        return unpack(words, model.width), log_weights
