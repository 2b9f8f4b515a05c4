"""One discrete layer with symmetric couplings: E(x) = -bias . x - x couplings x / 2."""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array, row_sums
from partita.backends.array.base import Backend
from partita.backends.common import Costs
from partita.units.layer import Layer


class Lateral(Backend):
    """``parameters`` is the couplings, which are 0 within a site, and the biases. It is copied."""

    def __init__(self, layer: Layer, parameters: Array) -> None:
        self.engine, self._parameters = layer.engine, 1 * layer.engine.asarray(parameters)
        table = self.engine.xp.reshape(self._parameters, (-1, layer.size))
        self._weights, self.visible, self.dtype = table[:-1], layer.holding(table[-1:]), table.dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.visible, self.parameters)

    @property
    def parameters(self) -> Array:
        return self._parameters

    @property
    def weights(self) -> Array:
        return self.parameters[: -self.visible.size].reshape(self._weights.shape)

    @staticmethod
    def supports(layer: Layer) -> bool:
        return True

    @cached_property
    def costs(self) -> Costs:
        size, sweep, bits = self.visible.size, self._sweep_cost, self.visible.log2_states
        exact = 1e-4 + 8e-9 * 2.0**bits if bits < 62 else np.inf
        update, search = (
            1.5e-4 + self._coupling_cost * size**2,
            5e-3 + 6000 * sweep + 2e-7 * size**2,
        )
        return Costs(sweep, update, search, 2 * size, exact, 1.5 * exact, 1.5 * exact)

    @property
    def _sweep_cost(self) -> float:
        return 3e-7 * len(self.visible.sites) + 1e-10 * self.visible.size**2

    @property
    def _coupling_cost(self) -> float:
        return 2e-8

    def local_fields(self, states: Array) -> Array:
        """Each site's field, given the other sites."""
        return self.floats(states) @ self.weights + self.visible.bias

    def energy(self, states: Array) -> Array:
        states = self.floats(states)
        return -row_sums(states * (0.5 * (states @ self.weights) + self.visible.bias))

    def anneal(
        self, field: Array, states: Array, betas: np.ndarray, random: Random, free: Array
    ) -> tuple[Array, Array]:
        """Single-site sweeps along the path from independent sites with this field."""
        asarray, xp, layer = self.engine.asarray, self.engine.xp, self.visible
        states, slope = 1 * self.floats(states), layer.bias - field
        free = xp.ones_like(states, dtype=xp.bool) if free is None else asarray(free)
        log_weights = xp.zeros_like(states[:, 0], dtype=xp.float64)
        for step, beta in enumerate(self.floats(betas[1:, :, None])):
            if (change := betas[step + 1] - betas[step]).any():
                log_weights -= asarray(change) * (row_sums(field * states) + self.energy(states))
            uniform = xp.clip(random.uniform(states.shape, self.dtype), 1e-30, None)
            logistic, gumbel = xp.log(uniform / (1 - uniform)), -xp.log(-xp.log(uniform))
            noisy = field + xp.where(asarray(layer.binary), logistic, gumbel)
            for start, stop in pairwise(layer.bounds.tolist()):
                own = slice(start, stop)
                local = noisy[:, own] + beta * (slope[own] + states @ self.weights[own].T)
                if layer.binary[start]:
                    on = local > 0
                else:
                    best = xp.argmax(xp.where(free[:, own], local, -np.inf), axis=1)
                    on = best[:, None] == asarray(np.arange(stop - start))
                states[:, own] = xp.where(free[:, own], xp.astype(on, self.dtype), states[:, own])
        return states, log_weights
