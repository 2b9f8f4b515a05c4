"""The RBM with discrete visible and binary hidden units, on the CPU kernels."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from partita.engine.arrays import Array, chunks
from partita.engine.ascent import Rule
from partita.engine.cpu import fields, gibbs, update
from partita.engine.cpu.layout import OFF, aligned, pack, padded, tiled, unpack, untile
from partita.engine.device import Random
from partita.engine.rows import Batch, has_grey
from partita.models.rbm import ascent
from partita.models.rbm.core import Bipartite
from partita.models.rbm.generic import GenericRBM
from partita.models.rbm.temperatures import Independent, Temperatures

# Ctrl-C waits for a kernel, so one call reads at most this many weights, were all units on.
_WEIGHTS_PER_CALL = 1 << 32


class FusedRBM(GenericRBM):
    """While it trains, the tiles hold the weights, and the plain matrix catches up on demand."""

    _tiles_are_ahead = False

    @property
    def parameters(self) -> np.ndarray:
        if self._tiles_are_ahead:
            untile(self.up, self._weights)
            self._tiles_are_ahead = False
        return self._parameters

    @property
    def weights(self) -> np.ndarray:
        return self.split(self.parameters).weights

    @cached_property
    def up(self) -> np.ndarray:
        return tiled(self.weights)

    @cached_property
    def down(self) -> np.ndarray:
        return tiled(self.weights.T)

    @cached_property
    def one_hot_sites(self) -> np.ndarray:
        bounds = self.visible.bounds
        return np.stack([bounds[:-1], bounds[1:]], axis=1)[self.visible.one_hot[bounds[:-1]]]

    @cached_property
    def all_free(self) -> np.ndarray:
        return pack(np.ones((1, self.width), np.uint8))

    @cached_property
    def _precise_up(self) -> np.ndarray:
        return self.up if self.dtype == np.float32 else tiled(self.weights, self.dtype)

    @property
    def sweep_cost(self) -> float:
        n_visible, n_hidden = self.visible.size, self.hidden.size
        one_hot = 1.2e-9 * np.count_nonzero(self.visible.one_hot)
        return 1.8e-7 + 4e-10 * (n_visible + n_hidden) + 1.2e-12 * n_visible * n_hidden + one_hot

    @property
    def update_cost(self) -> float:
        return 1.2e-4 + 6e-10 * self.visible.size * self.hidden.size

    def energy(self, states: Array) -> np.ndarray:
        hidden_bias, own_bias = self._padded_hidden_bias(), self.visible_bias
        n_threads = self.engine.n_threads
        energies = fields.free_energy(
            pack(states), self._precise_up, hidden_bias, own_bias, n_threads
        )
        return self._with_grey_rows(energies, Bipartite.energy, states)

    def hidden_means(self, states: Array) -> np.ndarray:
        bias, n_threads = self._padded_hidden_bias(), self.engine.n_threads
        means = fields.means(pack(states), self._precise_up, bias, n_threads)[:, : self.hidden.size]
        return self._with_grey_rows(means, Bipartite.hidden_means, states)

    def _with_grey_rows(
        self, results: np.ndarray, dense: Callable[..., Array], states: Array
    ) -> np.ndarray:
        """Redo with array code the rows that bits cannot hold."""
        if not has_grey(states, np.ones(1, bool)):
            return results
        grey = np.flatnonzero((states * states != states).sum(axis=1))
        results = results.astype(np.float64)
        results[grey] = dense(self.in_double(), states[grey])
        return results

    def for_scoring(self) -> "FusedRBM":
        return self

    def step(self, states: Array, random: Random, n_steps: int = 1, free: Array = None) -> Array:
        return self.ladder().anneal(states, np.broadcast_to(1.0, (n_steps + 1, 1)), random, free)[0]

    def _ladder(self, base: Independent) -> Temperatures:
        return FusedTemperatures(self, base)

    def _zero_weight_moments(self) -> np.ndarray:
        return aligned((2, *self.up.shape), np.float32)

    def ascend(self, data: Batch, fantasy: Batch | None, rule: Rule, memory: ascent.Memory) -> None:
        if fantasy is None:
            raise TypeError("The exact gradient runs on GenericRBM.")
        n_data, n_hidden, n_threads = len(data.weights), self.hidden.size, self.engine.n_threads
        states = np.concatenate([pack(data.states), pack(fantasy.states)])
        weights = np.concatenate([data.weights, -fantasy.weights], dtype=np.float32)
        means = fields.tiled_means(states, self.up, self._padded_hidden_bias(), n_threads)
        positive = update.weighted_sum(means, weights, 0, n_data)
        hidden = positive + update.weighted_sum(means, weights, n_data, len(states))
        memory.follow(positive[:n_hidden] / float(data.weights.sum()))
        tiles = self.up, self.down
        self._tiles_are_ahead = True
        visible, visible_shift, hidden_shift = update.ascend_weights(
            *tiles, memory.weight_moments, states, means, weights, hidden,
            memory.visible_centre, padded(memory.hidden_centre), rule, n_threads,
        )  # fmt: skip
        gradients, shifts = (visible, hidden[:n_hidden]), (visible_shift, hidden_shift[:n_hidden])
        ascent.ascend_others(self, gradients, shifts, rule, memory)

    def _padded_hidden_bias(self) -> np.ndarray:
        return padded(self.hidden_bias, OFF, self.dtype)


class FusedTemperatures(Temperatures):
    model: FusedRBM

    def log_ratio(self, states: Array, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return self._run(states, np.stack([before, after]), None, None)[1]

    def anneal(
        self, states: Array, betas: np.ndarray, random: Random, free: Array = None
    ) -> tuple[np.ndarray, np.ndarray]:
        words, log_weights = self._run(states, betas, random, free)
        return unpack(words, self.model.width), log_weights

    def _run(
        self, states: Array, betas: np.ndarray, random: Random | None, free: Array
    ) -> tuple[np.ndarray, np.ndarray]:
        model, base, slope = self.model, self.base, self.slope
        visible = gibbs.Side(model.down, padded(base.visible_field), padded(slope.visible_field))
        hidden = gibbs.Side(model.up, padded(base.hidden_field, OFF), padded(slope.hidden_field))
        words, log_weights = pack(states), np.zeros(states.shape[0])
        for rows in chunks(len(words), model.up.size, _WEIGHTS_PER_CALL):
            block = words[rows]
            mask = model.all_free if free is None else pack(free[rows])
            columns = betas if betas.shape[1] == 1 else betas[:, rows]
            for steps in chunks(len(betas) - 1, len(block) * model.up.size, _WEIGHTS_PER_CALL):
                log_weights[rows] += gibbs.sweep(
                    block, mask, model.one_hot_sites, visible, hidden,
                    np.array(columns[steps.start : steps.stop + 1], np.float32, order="C"),
                    random.key() if random else 0, model.engine.n_threads, random is not None,
                )  # fmt: skip
        return words, log_weights
