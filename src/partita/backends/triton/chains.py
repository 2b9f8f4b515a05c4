"""Device memory for a block of chains, and the programs that sweep them."""

from typing import NamedTuple

import numpy as np
import torch

from partita.backends.triton import sweeps
from partita.backends.triton.programs import TILE, Launch, Program
from partita.units.layer import Layer

MOST_STEPS = 4096
_BLOCKS = (32, 4, 1)  # The sweeps of each graph.
_MOST_BETAS, _PICKED = 1 << 22, 64


class Kind(NamedTuple):
    """What the sweeps do besides drawing."""

    anneals: bool = False
    own_betas: bool = False
    own_keys: bool = False
    clamped: bool = False


class Model(NamedTuple):
    """Padded float16 weights in both orientations, and each layer's base above its slope."""

    down: torch.Tensor
    up: torch.Tensor
    visible: torch.Tensor
    hidden: torch.Tensor


class Chains:
    """``states`` is padded, and in float16. Changing the model in place changes the sweeps."""

    def __init__(self, layer: Layer, model: Model, states: torch.Tensor, kind: Kind) -> None:
        self.model, self.states, self.kind, count = model, states, kind, len(states)
        bounds = np.c_[layer.bounds[:-1], layer.bounds[1:]][layer.one_hot[layer.bounds[:-1]]]
        self.n_sites, self.widest = len(bounds), int(-(-layer.widths.max() // 32) * 32)
        self.bounds = layer.engine.asarray(np.r_[bounds.ravel(), 0], torch.int32)
        self.one_hot = layer.engine.asarray(layer.one_hot, torch.uint8)
        self.most_steps = max(1, min(MOST_STEPS, _MOST_BETAS // (count if kind.own_betas else 1)))

        def room(is_used: object, dtype: torch.dtype, *shape: int) -> torch.Tensor:
            return states.new_zeros(shape if is_used else (1,), dtype=dtype)

        self.hidden = states.new_zeros((count, len(model.up)))
        self.clock, self.keys = room(True, torch.int64, 2), room(kind.own_keys, torch.int64, count)
        self.free = room(kind.clamped, torch.uint8, *states.shape)
        self.noisy = room(self.n_sites, torch.float32, *states.shape)
        n_columns, n_rows = (
            count if kind.own_betas else 1,
            max(max(model.up.shape) // TILE, self.n_sites),
        )
        self.betas = room(kind.anneals, torch.float32, self.most_steps + 2, n_columns)
        self.log_weights = room(kind.anneals, torch.float64, n_rows, count)
        self._programs: dict[int, Program] = {}

    def sweep(self, n_steps: int) -> None:
        """From the first of ``betas``, with the present ``keys``."""
        self.clock.zero_()
        for size in _BLOCKS:
            times, n_steps = divmod(n_steps, size)
            if times and size not in self._programs:
                self._programs[size] = Program(self.launches(size, 0), self.states.device)
            if times:
                self._programs[size].run(times)

    def launches(self, n_steps: int, n_updates: int) -> list[Launch]:
        """These sweeps, and then the clock's step."""
        launches = []
        for step in range(n_steps):
            launches.append(self._half(sweeps.HIDDEN.value, self.states, self.hidden, step))
            launches.append(self._half(sweeps.VISIBLE.value, self.hidden, self.states, step))
            if self.n_sites:
                launches.append(self._pick(step))
        return [*launches, Launch(sweeps.tick, (1,), (self.clock, n_steps, n_updates), 1)]

    def means(self, states: torch.Tensor, means: torch.Tensor, factors: torch.Tensor) -> Launch:
        """Of the hidden units, times the row of ``factors`` for the clock's update."""
        return self._half(sweeps.MEANS.value, states, means, 0, factors)

    def _half(
        self,
        mode: int,
        source: torch.Tensor,
        target: torch.Tensor,
        step: int,
        factors: torch.Tensor | None = None,
    ) -> Launch:
        is_visible, model, kind = mode == sweeps.VISIBLE.value, self.model, self.kind
        weights, table = (model.down, model.visible) if is_visible else (model.up, model.hidden)
        (n_out, n_in), count = weights.shape, len(source)
        chains, units, n_warps, n_stages = _tiling(count, n_out)
        arguments = (
            source, weights, table[0], table[-1], target, self.clock, step, self.keys,
            self.betas if factors is None else factors, self.log_weights, self.free, self.one_hot,
            self.noisy, count, table.shape[1], n_in, n_out, mode, *kind[:3],
            kind.clamped and is_visible, self.n_sites > 0 and is_visible, chains, units,
        )  # fmt: skip
        grid = (-(-count // chains) * (n_out // units),)
        return Launch(sweeps.half_sweep, grid, arguments, n_warps, n_stages)

    def _pick(self, step: int) -> Launch:
        count, width = self.states.shape
        arguments = (
            self.noisy, self.bounds, self.model.visible[-1], self.states, self.clock, step,
            self.betas, self.log_weights, count, self.n_sites, width, self.widest,
            *self.kind[:2], _PICKED,
        )  # fmt: skip
        return Launch(sweeps.pick, (-(-count // _PICKED) * self.n_sites,), arguments)


def _tiling(n_chains: int, n_out: int) -> tuple[int, int, int, int]:
    """The chains, units, warps and stages of a tile: small enough to fill the multiprocessors."""
    if n_chains * n_out >= 1 << 22:
        return (128, 64, 4, 3) if n_out % 128 else (128, 128, 8, 3)
    return (64, 64, 4, 4) if n_chains * n_out >= 1 << 19 else (16, 64, 4, 4)
