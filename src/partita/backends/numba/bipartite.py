"""Discrete visible and binary hidden units on the CPU kernels."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from partita.arrays.ascent import Memory, Rule
from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.arrays.rows import Batch, Batches, has_grey
from partita.backends.array.bipartite import Base, Bipartite, suit_kernels
from partita.backends.common import Basis, Costs, Mixture
from partita.backends.numba import enumeration, fields, gibbs, jumps, update
from partita.backends.numba.couplings import Couplings, couplings_of
from partita.backends.numba.gradient import Learner
from partita.backends.numba.layout import OFF, aligned, pack, padded, tiled, unpack, untile
from partita.backends.numba.pieces import sweep_in_pieces
from partita.backends.numba.structured import Structure
from partita.units.layer import Layer

_WEIGHTS_PER_CALL = 1 << 32
_ONE = np.ones((1, 1), np.float32)


class TiledBipartite(Bipartite):
    """While it trains, the tiles hold the weights, and the plain matrix catches up on demand."""

    updates_bases = updates_in_runs = True
    _tiles_are_ahead = False

    @staticmethod
    def supports(visible: Layer, hidden: Layer) -> bool:
        return visible.engine.xp is np and suit_kernels(visible, hidden)

    @cached_property
    def costs(self) -> Costs:
        costs = super().costs
        exact = self._n_enumerated * (max(self.visible.size, self.hidden.size) + 150) * 4e-11
        return costs._replace(exact=exact) if self.visible.is_binary else costs

    @property
    def updater(self) -> Any:
        return self

    @property
    def parameters(self) -> np.ndarray:
        if self._tiles_are_ahead:
            untile(self.up, self._weights)
            self._tiles_are_ahead = False
        return self._parameters

    @property
    def weights(self) -> np.ndarray:
        return self.parameters[: self._weights.size].reshape(self._weights.shape)

    def refresh(self) -> None:
        for name in ("up", "couplings", "_precise_up"):
            vars(self).pop(name, None)

    @cached_property
    def up(self) -> np.ndarray:
        return tiled(self.weights)

    @cached_property
    def couplings(self) -> Couplings:
        return couplings_of(self.up)

    @cached_property
    def _sites(self) -> gibbs.Sites:
        bounds, one_hot = self.visible.bounds, self.visible.one_hot
        pairs = np.stack([bounds[:-1], bounds[1:]], axis=1)[one_hot[bounds[:-1]]]
        return gibbs.Sites(pairs, pack(one_hot[None])[0])

    @cached_property
    def _all_free(self) -> np.ndarray:
        return pack(np.ones((1, self.visible.size), np.uint8))

    @cached_property
    def _precise_up(self) -> np.ndarray:
        return self.up if self.dtype == np.float32 else tiled(self.weights, self.dtype)

    def for_scoring(self) -> Bipartite:
        return self

    def as_states(self, drawn: Array) -> np.ndarray:
        return drawn.astype(np.uint8)

    def energy(self, states: Array) -> np.ndarray:
        hidden, own = (
            padded(self.hidden.bias, OFF, self.dtype),
            padded(self.visible.bias, 0, self.dtype),
        )
        energies = fields.free_energy(
            pack(states), self._precise_up, hidden, self.hidden.size, own, self.engine.n_threads
        )
        return self._with_grey_rows(energies, Bipartite.energy, states)

    def hidden_means(self, states: Array) -> np.ndarray:
        bias, n_threads = padded(self.hidden.bias, OFF, self.dtype), self.engine.n_threads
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

    def step(self, states: Array, random: Random, n_steps: int, free: Array) -> Array:
        path = gibbs.Path.at_top(padded(self.visible.bias), padded(self.hidden.bias, OFF))
        return self._sweep(path, states, np.broadcast_to(_ONE, (n_steps + 1, 1)), random, free)[0]

    def anneal(
        self, base: Base, states: Array, betas: np.ndarray, random: Random | None, free: Array
    ) -> tuple[np.ndarray, np.ndarray]:
        path = gibbs.Path(
            padded(base.visible.bias), padded(self.visible.bias - base.visible.bias),
            padded(base.hidden.bias, OFF), padded(self.hidden.bias - base.hidden.bias),
        )  # fmt: skip
        return self._sweep(path, states, betas, random, free)

    def _sweep(
        self, path: gibbs.Path, states: Array, betas: np.ndarray, random: Random | None, free: Array
    ) -> tuple[np.ndarray, np.ndarray]:
        def kernel(
            words: np.ndarray, mask: np.ndarray, betas: np.ndarray, keys: np.ndarray
        ) -> np.ndarray:
            return gibbs.sweep(
                words, mask, self._sites, self.couplings, path, betas,
                keys, self.engine.n_threads, random is not None,
            )  # fmt: skip

        most = _WEIGHTS_PER_CALL // self.up.size
        return sweep_in_pieces(kernel, states, free, self._all_free, betas, random, most)

    def jump(self, mixture: Mixture, states: Array, random: Random, free: Array) -> Array:
        words, mask = pack(states), self._all_free if free is None else pack(free)
        parameters = self.up, padded(self.visible.bias), padded(self.hidden.bias, OFF)
        keys, components = random.chain_keys(slice(None)), _components(mixture)
        jumps.jump(words, mask, keys, self._sites, parameters, components, self.engine.n_threads)
        return unpack(words, self.visible.size)

    def rounding(self, base: Base, states: Array) -> np.ndarray | float:
        if not self.couplings.is_rounded:
            return 0.0
        own = fields.own_energy(pack(states), padded(base.visible.bias))
        at_base = base.hidden.log_normaliser(base.hidden.bias[None]) - own
        gain = self.anneal(base, states, np.array([[0.0], [1.0]]), None, None)[1]
        return -self.energy(states) - at_base - gain

    def log_masses(self, over_visible: bool) -> Iterator[np.ndarray]:
        weights, biases = self.weights, (self.visible.bias, self.hidden.bias)
        if not over_visible:
            weights, biases = weights.T, biases[::-1]
        if self.visible.is_binary and enumeration.in_range(weights, biases[1]):
            return enumeration.log_masses(weights, *biases, self.engine.n_threads)
        return super().log_masses(over_visible)

    def log_gains(self, states: np.ndarray) -> np.ndarray:
        if self.visible.is_binary:
            on, weights, bias = states > 0, self.weights, self.visible.bias
            # Unlike BLAS, a sparse product adds in the same order whatever the other rows.
            inputs = scipy.sparse.csr_array(on) @ weights + self.hidden.bias
            gains = enumeration.flip_gains(weights, inputs, on, self.engine.n_threads)
            if gains is not None:
                return gains + np.where(on, -bias, bias)
        return super().log_gains(states)

    def zero_moments(self) -> np.ndarray:
        return aligned((2, *self.up.shape), np.float32)

    def ascend(
        self, data: Batch, fantasy: Batch, rule: Rule, memory: Memory, basis: Basis | None
    ) -> None:
        order = np.arange(len(data.weights))[None]
        updates = update.Updates(
            pack(data.states), order, data.weights[None], np.ones(1), fantasy.weights, False, _ONE,
            np.array([rule], np.float32), np.zeros(1, np.int64),
        )  # fmt: skip
        self._update(updates, pack(fantasy.states), memory, basis, None)

    def ascend_through(
        self,
        data: Batches,
        chains: Array,
        k: int,
        rules: list[Rule],
        memory: Memory,
        random: Random,
        basis: Basis | None = None,
        mixture: Mixture | None = None,
    ) -> Array:
        rows, restart = pack(data.states), chains is None
        words = rows[data.order[0]] if restart else pack(chains)
        updates = update.Updates(
            rows, data.order, data.weights, data.weights.sum(axis=1),
            np.full(len(words), 1 / len(words)), restart, np.ones((k + 1, 1), np.float32),
            np.array(rules, np.float32), random.keys(len(rules)),
        )  # fmt: skip
        return unpack(self._update(updates, words, memory, basis, mixture), self.visible.size)

    def _update(
        self,
        updates: update.Updates,
        chains: np.ndarray,
        memory: Memory,
        basis: Basis | None,
        mixture: Mixture | None,
    ) -> np.ndarray:
        visible, hidden = self.visible, self.hidden
        learner = Learner(
            self.up, padded(visible.bias), padded(hidden.bias, OFF), memory.weight_moments,
            memory.other_moments, memory.visible_centre, padded(memory.hidden_centre),
            memory.centre_rate, memory.prior,
        )  # fmt: skip
        self._tiles_are_ahead = True
        try:
            return update.run(
                learner, self.couplings, self._sites, self._all_free, updates, chains,
                basis and Structure.of(basis, self.up), mixture and _components(mixture),
                self.engine.n_threads,
            )  # fmt: skip
        finally:  # After Ctrl-C too, the biases must match the weights.
            visible.bias[:] = learner.visible_bias[: visible.size]
            hidden.bias[:] = learner.hidden_bias[: hidden.size]
            memory.hidden_centre[:] = learner.hidden_centre[: hidden.size]
            if not self.couplings.is_current:
                del self.couplings


def _components(mixture: Mixture) -> jumps.Components:
    if "tiles" not in mixture.layouts:
        mixture.layouts["tiles"] = jumps.Components.of(mixture)
    return mixture.layouts["tiles"]
