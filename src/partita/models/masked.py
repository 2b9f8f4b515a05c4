"""Weights between neighbouring layers alone, in a deep model that is folded into two."""

import numpy as np

from partita.arrays.functions import Array
from partita.models.smooth import owners_of
from partita.models.weights import Dense, Wrapped
from partita.units.layer import Layer


class Masked(Wrapped):
    """``below`` and ``above`` give the depth of each visible site and each hidden unit."""

    def __init__(self, inner: Dense, layer: Layer, below: np.ndarray, above: np.ndarray) -> None:
        super().__init__(inner)
        self.mask = layer.engine.asarray(abs(below[owners_of(layer, inner), None] - above) == 1)

    def free(self, matrix: Array) -> Array:
        return super().free(matrix) * self.mask

    def free_gradient(self, gradient: Array, free: Array) -> Array:
        return super().free_gradient(gradient, free) * self.mask
