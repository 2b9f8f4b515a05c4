"""Device memory for a run of updates, and the program of one."""

import numpy as np
import torch

from partita.arrays.ascent import Memory, Rule
from partita.backends.triton import gradient
from partita.backends.triton.chains import Chains, Kind, Model
from partita.backends.triton.programs import TILE, Launch, Program
from partita.units.layer import Layer

_MOST_UPDATES, _MOST_CELLS = 256, 1 << 25


class Updates:
    """On ``n_data`` rows and ``n_chains`` chains, which are both whole tiles.

    The program changes ``weights``, the ``model`` and the optimiser's ``memory`` in place.
    """

    def __init__(
        self,
        layer: Layer,
        weights: torch.Tensor,
        model: Model,
        memory: Memory,
        n_data: int,
        n_chains: int,
        k: int,
        restarts: bool,
    ) -> None:
        (n_in, n_out), (n_visible, n_hidden), n_rows = (
            model.down.shape,
            weights.shape,
            n_data + n_chains,
        )
        self.engine, self.memory, self.n_data = layer.engine, memory, n_data
        self.most = max(1, min(_MOST_UPDATES if k else 1, _MOST_CELLS // (n_data * n_in)))
        self.data = weights.new_zeros((self.most, n_data, n_in), dtype=torch.uint8)
        self.signs = weights.new_zeros((self.most, n_rows))
        self.rules = rules = weights.new_zeros((self.most, gradient.RULE_SIZE.value))
        states, means = model.up.new_zeros((n_rows, n_in)), model.up.new_zeros((n_rows, n_out))
        self.chains = Chains(layer, model, states[n_data:], Kind())
        sums, clock, sizes = (
            weights.new_zeros(n_in + n_out),
            self.chains.clock,
            (n_rows, n_in, n_out),
        )
        below, above = (
            weights.new_zeros((a // TILE, b)) for a, b in ((n_out, n_in), (n_in, n_out))
        )

        def biases(
            table: torch.Tensor, prior: torch.Tensor, shifts: torch.Tensor, at: int, moments_at: int
        ) -> Launch:
            first, second = memory.other_moments[:, moments_at:]
            own = table[0], sums[at:], prior, first, second, shifts, rules, clock, table.shape[1]
            return Launch(
                gradient.ascend_biases, (shifts.shape[1] // TILE,), (*own, *shifts.shape[::-1]), 2
            )

        *sweeps, tick = self.chains.launches(k, 1)
        summed = (
            states,
            means,
            self.signs,
            rules,
            clock,
            sums,
            memory.hidden_centre,
            float(memory.centre_rate),
            n_data,
            n_hidden,
        )
        stepped = (
            states, means, rules, clock, sums, memory.visible_centre, memory.hidden_centre, weights,
            *memory.weight_moments, model.down, model.up, below, above, n_visible, n_hidden,
        )  # fmt: skip
        launches = [
            Launch(
                gradient.load_batch,
                (n_data * n_in // 1024,),
                (self.data, states, clock, n_data, n_in, restarts),
            ),
            *sweeps,
            self.chains.means(states, means, self.signs),
            Launch(gradient.sum_columns, ((n_in + n_out) // 16,), (*summed, *sizes)),
            Launch(gradient.ascend_weights, (n_in * n_out // TILE**2,), (*stepped, *sizes)),
            biases(model.visible, memory.prior, below, 0, 0),
            biases(model.hidden, 0 * memory.hidden_centre, above, n_in, n_visible),
            tick,
        ]
        self.program = Program(launches, weights.device)

    def run(
        self,
        batches: torch.Tensor,
        weights: np.ndarray,
        chain_weights: np.ndarray,
        rules: list[Rule],
        key: int,
    ) -> None:
        """Up to ``most`` updates. Each has a batch, and a row of each kind of weights."""
        count, size, width = batches.shape
        signs = np.zeros((count, self.signs.shape[1]))
        signs[:, :size] = weights
        signs[:, self.n_data : self.n_data + chain_weights.shape[1]] = -chain_weights
        units = np.abs(signs).max(axis=1, initial=1e-30)
        self.data[:count, :size, :width] = batches
        self.signs[:count] = self.engine.asarray(signs / units[:, None], torch.float32)
        self.rules[:count] = self.engine.asarray(
            np.c_[rules, units, weights.sum(axis=1)], torch.float32
        )
        self.chains.clock.zero_()
        self.chains.keys.fill_(key)
        self.program.run(count)
