"""One layer of bits with symmetric couplings: E(x) = -bias . x - x couplings x / 2."""

from functools import cached_property
from typing import Any

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array, row_sums, sigmoid
from partita.backends.common import Costs
from partita.units.layer import Layer


class Lateral:
    """``parameters`` is the couplings, whose diagonal is 0, and then the biases. It is copied."""

    def __init__(self, layer: Layer, parameters: Array) -> None:
        self.engine, self.parameters = layer.engine, 1 * layer.engine.asarray(parameters)
        table = self.engine.xp.reshape(self.parameters, (-1, layer.size))
        self.weights, self.visible, self.dtype = table[:-1], layer.holding(table[-1:]), table.dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.visible, self.parameters)

    @staticmethod
    def supports(layer: Layer) -> bool:
        return True

    @cached_property
    def costs(self) -> Costs:
        size, sweep = self.visible.size, self._sweep_cost
        exact = 1e-4 + 8e-9 * 2.0**size if size < 62 else np.inf
        update, search = 1.5e-4 + 2e-8 * size**2, 5e-3 + 6000 * sweep
        return Costs(sweep, update, search, 2 * size, exact, 1.5 * exact, 1.5 * exact)

    @property
    def _sweep_cost(self) -> float:
        return 3e-7 * self.visible.size + 1e-10 * self.visible.size**2

    def refresh(self) -> None:
        """Take note that the parameters have been changed in place."""

    def energy(self, states: Array) -> Array:
        states = self.engine.asarray(states, self.dtype)
        return -row_sums(states * (0.5 * (states @ self.weights) + self.visible.bias))

    def anneal(
        self, field: Array, states: Array, betas: np.ndarray, random: Random, free: Array
    ) -> tuple[Array, Array]:
        """Single-site sweeps along the path from independent bits with this field."""
        asarray, xp = self.engine.asarray, self.engine.xp
        states, slope = 1 * asarray(states, self.dtype), self.visible.bias - field
        free = None if free is None else asarray(free)
        log_weights = xp.zeros_like(states[:, 0], dtype=xp.float64)
        for step, beta in enumerate(asarray(betas[1:], self.dtype)):
            if (change := betas[step + 1] - betas[step]).any():
                log_weights -= asarray(change) * (row_sums(field * states) + self.energy(states))
            draws = random.uniform(states.shape, self.dtype)
            for site in range(self.visible.size):
                local = field[site] + beta * (slope[site] + states @ self.weights[site])
                on = xp.astype(draws[:, site] < sigmoid(local), self.dtype)
                states[:, site] = (
                    on if free is None else xp.where(free[:, site], on, states[:, site])
                )
        return states, log_weights
