"""A penalty that confines each hidden unit to a few columns."""

import os

import numpy as np

from partita.arrays.ascent import Rule
from partita.arrays.functions import Array, namespace
from partita.models.smooth import owners_of
from partita.models.weights import Dense
from partita.units.layer import Layer

_E = lambda n, d: float(os.environ.get(n, d))


class Confined(Dense):
    """Adds strength / 2 times the square of each unit's L1 norm, over the number of sites.

    This is the penalty of Tubiana, Cocco and Monasson (2019), with each site's weights counted by
    their length. Its pull fades with a unit's weights, so unlike plain L1 it silences no unit.
    """

    def __init__(self, inner: Dense, layer: Layer, strength: float) -> None:
        self.inner, self.strength, self.basis = inner, strength / len(layer.sites), inner.basis
        owners = owners_of(layer, inner)
        ends = np.flatnonzero(np.diff(owners, append=-1))
        self.owners, self.ends = layer.engine.asarray(owners), layer.engine.asarray(ends)

    def matrix(self, free: Array) -> Array:
        return self.inner.matrix(free)

    def free(self, matrix: Array) -> Array:
        return self.inner.free(matrix)

    def free_gradient(self, gradient: Array, free: Array) -> Array:
        return self.inner.free_gradient(gradient, free)

    def penalised(self, rule: Rule, gradient: Array, free: Array) -> Array:
        xp = namespace(free)
        if _E("PLAIN", 0):
            return super().penalised(rule, gradient, free) - self.strength * xp.sign(free) * xp.sum(
                xp.abs(free), axis=0
            )
        running = xp.cumulative_sum(free * free, axis=0, dtype=xp.float64)[self.ends]
        squares = running - xp.concat([0 * running[:1], running[:-1]])
        lengths = xp.astype(xp.sqrt(xp.abs(squares)), free.dtype)
        pulls = self.strength * xp.sum(lengths, axis=0) / (lengths + 1e-4)
        return super().penalised(rule, gradient, free) - pulls[self.owners] * free
