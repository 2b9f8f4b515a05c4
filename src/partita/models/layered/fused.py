"""The RBM with discrete visible and binary hidden units, on the CPU kernels."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from partita.arrays.ascent import Rule
from partita.arrays.engine import Random
from partita.arrays.functions import Array, chunks
from partita.arrays.rows import Batch, Batches, has_grey
from partita.backends.numba import fields, gibbs, update
from partita.backends.numba.couplings import Couplings, couplings_of
from partita.backends.numba.gradient import Learner
from partita.backends.numba.layout import OFF, aligned, pack, padded, tiled, unpack, untile
from partita.models.layered import ascent
from partita.models.layered.core import Bipartite
from partita.models.layered.generic import LARGEST_SANE_WEIGHT, GenericRBM
from partita.models.layered.temperatures import Independent, Temperatures

# Ctrl-C waits for a kernel, so one call reads at most this many weights, were all units on.
_WEIGHTS_PER_CALL = 1 << 32
_ONE = np.ones((1, 1), np.float32)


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
    def couplings(self) -> Couplings:
        return couplings_of(self.up)

    @cached_property
    def sites(self) -> gibbs.Sites:
        bounds, one_hot = self.visible.bounds, self.visible.one_hot
        pairs = np.stack([bounds[:-1], bounds[1:]], axis=1)[one_hot[bounds[:-1]]]
        return gibbs.Sites(pairs, pack(one_hot[None])[0])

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
        hidden_bias, own_bias = self._padded_hidden_bias(), padded(self.visible_bias, 0, self.dtype)
        n_threads = self.engine.n_threads
        energies = fields.free_energy(
            pack(states), self._precise_up, hidden_bias, self.hidden.size, own_bias, n_threads
        )
        return self._with_grey_rows(energies, Bipartite.energy, states)

    def hidden_means(self, states: Array) -> np.ndarray:
        bias, n_threads = self._padded_hidden_bias(), self.engine.n_threads
        means = fields.means(pack(states), self._precise_up, bias, self.hidden.size, n_threads)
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

    def draw_visible(self, hidden: Array, random: Random, free: Array = None) -> np.ndarray:
        return super().draw_visible(hidden, random, free).astype(np.uint8)

    def for_scoring(self) -> "FusedRBM":
        return self

    def step(self, states: Array, random: Random, n_steps: int = 1, free: Array = None) -> Array:
        path = gibbs.Path.at_top(padded(self.visible_bias), padded(self.hidden_bias, OFF))
        words = self.sweep(states, path, np.broadcast_to(_ONE, (n_steps + 1, 1)), random, free)[0]
        return unpack(words, self.width)

    def sweep(
        self, states: Array, path: gibbs.Path, betas: np.ndarray, random: Random | None, free: Array
    ) -> tuple[np.ndarray, np.ndarray]:
        """The packed states and their log-weights. Without ``random``, the states stay."""
        words, log_weights, size = pack(states), np.zeros(states.shape[0]), self.couplings.up.size
        for rows in chunks(len(words), size, _WEIGHTS_PER_CALL):
            block, mask = words[rows], self.all_free if free is None else pack(free[rows])
            columns = betas if betas.shape[1] == 1 else betas[:, rows]
            for steps in chunks(len(betas) - 1, len(block) * size, _WEIGHTS_PER_CALL):
                log_weights[rows] += gibbs.sweep(
                    block, mask, self.sites, self.couplings, path,
                    np.array(columns[steps.start : steps.stop + 1], np.float32, order="C"),
                    random.key() if random else 0, self.engine.n_threads, random is not None,
                )  # fmt: skip
        return words, log_weights

    def _ladder(self, base: Independent) -> Temperatures:
        return FusedTemperatures(self, base)

    def _zero_weight_moments(self) -> np.ndarray:
        return aligned((2, *self.up.shape), np.float32)

    def ascend(self, data: Batch, fantasy: Batch | None, rule: Rule, memory: ascent.Memory) -> None:
        if fantasy is None:
            raise TypeError("The exact gradient runs on GenericRBM.")
        order = np.arange(len(data.weights))[None]
        updates = update.Updates(
            pack(data.states), order, data.weights[None], np.ones(1), fantasy.weights, False, _ONE,
            np.array([rule], np.float32), np.zeros(1, np.int64),
        )  # fmt: skip
        self._update(updates, pack(fantasy.states), memory)

    def ascend_through(
        self,
        data: Batches,
        chains: Array,
        k: int,
        rules: list[Rule],
        memory: ascent.Memory,
        random: Random,
    ) -> Array:
        rows, restart = pack(data.states), chains is None
        words = rows[data.order[0]] if restart else pack(chains)
        updates = update.Updates(
            rows, data.order, data.weights, data.weights.sum(axis=1),
            np.full(len(words), 1 / len(words)), restart, np.ones((k + 1, 1), np.float32),
            np.array(rules, np.float32), random.keys(len(rules)),
        )  # fmt: skip
        return unpack(self._update(updates, words, memory), self.width)

    def _update(
        self, updates: update.Updates, chains: np.ndarray, memory: ascent.Memory
    ) -> np.ndarray:
        learner = Learner(
            self.up, padded(self.visible_bias), padded(self.hidden_bias, OFF),
            memory.weight_moments, memory.other_moments, memory.visible_centre,
            padded(memory.hidden_centre), memory.centre_rate, memory.prior,
        )  # fmt: skip
        self._tiles_are_ahead = True
        try:
            return update.run(
                learner, self.couplings, self.sites, self.all_free, updates, chains,
                self.engine.n_threads,
            )  # fmt: skip
        finally:  # After Ctrl-C too, the biases must match the weights.
            self.visible_bias[:] = learner.visible_bias[: self.width]
            self.hidden_bias[:] = learner.hidden_bias[: self.hidden.size]
            memory.hidden_centre[:] = learner.hidden_centre[: self.hidden.size]
            if not self.couplings.is_current:
                del self.couplings

    def has_diverged(self) -> bool:
        # A weight that is not a number spreads to its biases.
        biases = self.visible_bias.sum() + self.hidden_bias.sum()
        return not (np.isfinite(biases) and self.couplings.largest.max() < LARGEST_SANE_WEIGHT)

    def _padded_hidden_bias(self) -> np.ndarray:
        return padded(self.hidden_bias, OFF, self.dtype)


class FusedTemperatures(Temperatures):
    model: FusedRBM

    def log_ratio(self, states: Array, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return self.model.sweep(states, self._path, np.stack([before, after]), None, None)[1]

    def anneal(
        self, states: Array, betas: np.ndarray, random: Random, free: Array = None
    ) -> tuple[np.ndarray, np.ndarray]:
        words, log_weights = self.model.sweep(states, self._path, betas, random, free)
        return unpack(words, self.model.width), log_weights

    def rounding(self, states: Array) -> np.ndarray | float:
        if not self.model.couplings.is_rounded:
            return 0.0
        count = states.shape[0]
        at_base = self.base_log_density(states) + self.base_log_partition()
        at_top = at_base + self.log_ratio(states, np.zeros(count), np.ones(count))
        return -self.model.energy(states) - at_top

    def _own_energy(self, states: Array, of: Independent) -> np.ndarray:
        return fields.own_energy(pack(states), padded(of.visible_field))

    @cached_property
    def _path(self) -> gibbs.Path:
        base, slope = self.base, self.slope
        visible = padded(base.visible_field), padded(slope.visible_field)
        return gibbs.Path(*visible, padded(base.hidden_field, OFF), padded(slope.hidden_field))
