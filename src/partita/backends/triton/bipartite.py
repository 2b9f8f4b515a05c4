"""Discrete visible and binary hidden units on the Triton kernels."""

from functools import cached_property
from typing import Any

import numpy as np
import torch

from partita.arrays.ascent import Memory, Rule
from partita.arrays.engine import Random
from partita.arrays.functions import Array, chunks
from partita.arrays.rows import Batch, Batches
from partita.backends.array.bipartite import Base, Bipartite
from partita.backends.triton.chains import Chains, Kind, Model
from partita.backends.triton.programs import Recent, capacity_for, padded
from partita.backends.triton.updates import Updates

_MOST_CELLS = 1 << 27  # Of a block of chains.
_CHAINS = Recent()  # Shared by all models of one shape, as a graph is slow to capture.


class TritonBipartite(Bipartite):
    """Energies and means stay in array code, on the weights as they are."""

    updates_in_runs = True

    @property
    def updater(self) -> Any:
        return self if self.dtype == torch.float32 else None

    def refresh(self) -> None:
        for name in ("_rounded", "_updates"):
            vars(self).pop(name, None)

    @cached_property
    def _rounded(self) -> Model:
        shape = padded(self.visible.size), padded(self.hidden.size)
        down = self.weights.new_zeros(shape, dtype=torch.float16)
        down[: self.visible.size, : self.hidden.size] = self.weights.clamp(-6e4, 6e4)
        return Model(down, down.T.contiguous(), self.visible.table, self.hidden.table)

    @cached_property
    def _updates(self) -> Recent:
        return Recent()

    def as_states(self, drawn: Array) -> Array:
        return drawn.to(torch.uint8)

    def step(self, states: Array, random: Random, n_steps: int, free: Array) -> Array:
        return self._sweep(None, states, np.broadcast_to(1.0, (n_steps + 1, 1)), random, free)[0]

    def anneal(
        self, base: Base, states: Array, betas: np.ndarray, random: Random | None, free: Array
    ) -> tuple[Array, Array]:
        if random is None:
            return super().anneal(base, states, betas, None, free)
        return self._sweep(base, states, betas, random, free)

    def rounding(self, base: Base, states: Array) -> np.ndarray:
        true = self.in_double()
        rounded = Bipartite.copy_of(true.visible, true.hidden, true.parameters)
        rounded.weights[...] = self._rounded.down[: self.visible.size, : self.hidden.size]
        parts = chunks(len(states), self.costs.row_size, _MOST_CELLS // 8)
        gains = [rounded.energy(states[part]) - true.energy(states[part]) for part in parts]
        return self.engine.to_numpy(torch.cat(gains))

    def _sweep(
        self, base: Base | None, states: Array, betas: np.ndarray, random: Random, free: Array
    ) -> tuple[Array, Array]:
        ends, size = self.engine.asarray(states).to(torch.uint8, copy=True), self.visible.size
        log_weights = ends.new_zeros(len(ends), dtype=torch.float64)
        for rows in chunks(len(ends), self.costs.row_size, _MOST_CELLS):
            keys, count = random.chain_keys(rows), rows.stop - rows.start
            own_betas = base is not None and betas.shape[1] > 1
            chains = self._chains(
                count, base, Kind(base is not None, own_betas, len(keys) > 1, free is not None)
            )
            chains.states[:count, :size] = ends[rows]
            if free is not None:
                chains.free[:count, :size] = self.engine.asarray(free[rows])
            for steps in chunks(len(betas) - 1, 1, chains.most_steps):
                keys = random.chain_keys(rows) if steps.start else keys
                chains.keys[: len(keys)] = self.engine.asarray(keys)
                if base is None:
                    chains.sweep(steps.stop - steps.start)
                else:
                    piece = betas[steps.start : steps.stop + 1, rows if own_betas else slice(None)]
                    log_weights[rows] += self._anneal(chains, count, piece)
            ends[rows] = chains.states[:count, :size]
        return ends, log_weights

    def _anneal(self, chains: Chains, count: int, betas: np.ndarray) -> Array:
        # The last beta repeats, since each sweep also weighs its visible units for the next step.
        table = self.engine.asarray(np.vstack([betas, betas[-1:]]), torch.float32)
        chains.betas[: len(table), : table.shape[1]] = table
        states, slope = chains.states[:count, : self.visible.size], chains.model.visible[1]
        first = (table[1] - table[0]) * (states * slope).sum(dim=1, dtype=torch.float64)
        chains.log_weights.zero_()
        chains.sweep(len(betas) - 1)
        return first + chains.log_weights.sum(dim=0)[:count]

    def _chains(self, count: int, base: Base | None, kind: Kind) -> Chains:
        """Room for these chains, loaded with this model."""
        (down, up, *_), layers, count = (
            self._rounded,
            (self.visible, self.hidden),
            capacity_for(count),
        )

        def build() -> Chains:
            tables = (down.new_zeros((2, layer.size), dtype=torch.float32) for layer in layers)
            model = Model(torch.empty_like(down), torch.empty_like(up), *tables)
            return Chains(self.visible, model, down.new_zeros((count, len(down))), kind)

        sites = self.visible.widths.tobytes(), self.visible.one_hot.tobytes(), self.hidden.size
        chains = _CHAINS.get((down.device, sites, count, kind), build)
        chains.model.down.copy_(down)
        chains.model.up.copy_(up)
        for table, layer, start in zip(chains.model[2:], layers, base or layers, strict=True):
            table[0] = start.bias
            if base:
                table[1] = layer.bias - start.bias
        return chains

    def zero_moments(self) -> Array:
        return self.weights.new_zeros((2, *self.weights.shape))

    def ascend(self, data: Batch, fantasy: Batch, rule: Rule, memory: Memory, basis: None) -> None:
        # A classifier's rows vary in number, and each size is compiled.
        sizes = (padded(capacity_for(len(batch.weights))) for batch in (data, fantasy))
        updates = self._updates_for(memory, *sizes, k=0, restarts=False)
        updates.chains.states[: len(fantasy.weights), : self.visible.size] = self.engine.asarray(
            fantasy.states
        )
        batches = self.engine.asarray(data.states)[None]
        updates.run(batches, data.weights[None], fantasy.weights[None], [rule], 0)

    def ascend_through(
        self,
        data: Batches,
        chains: Array,
        k: int,
        rules: list[Rule],
        memory: Memory,
        random: Random,
        basis: None = None,
        mixture: None = None,
    ) -> Array:
        rows, order = self.engine.asarray(data.states), self.engine.asarray(data.order)
        count, weights = (order.shape[1], data.weights) if chains is None else (len(chains), None)
        if weights is None:
            weights = np.repeat(data.weights.sum(axis=1, keepdims=True) / count, count, axis=1)
        updates = self._updates_for(
            memory, padded(order.shape[1]), padded(count), k=k, restarts=chains is None
        )
        states = updates.chains.states[:count, : self.visible.size]
        if chains is not None:
            states[...] = self.engine.asarray(chains)
        for part in chunks(len(rules), 1, updates.most):
            updates.run(
                rows[order[part]], data.weights[part], weights[part], rules[part], random.key()
            )
        return self.as_states(states)

    def _updates_for(self, memory: Memory, *sizes: int, k: int, restarts: bool) -> Updates:
        def build() -> Updates:
            n_data, n_chains = sizes
            return Updates(
                self.visible, self.weights, self._rounded, memory, n_data, n_chains, k, restarts
            )

        # The kept updates hold the memory, so no other can take its id.
        return self._updates.get((id(memory), sizes, k, restarts), build)
