"""Structures of weights: linear maps from free parameters to the matrix, with their penalties.

A model holds the plain matrix, and the optimiser steps in the free parameters.
"""

from typing import Any

from partita.arrays.ascent import Rule, penalised
from partita.arrays.functions import Array, namespace


class Dense:
    """Every weight is free, with the penalty l1 |w| + l2 w**2 / 2."""

    def free_gradient(self, xp: Any, gradient: Array, weights: Array, rule: Rule) -> Array:
        """The penalised gradient for the free parameters, from the matrix's own."""
        return penalised(xp, rule, gradient, weights)

    def matrix(self, free: Array) -> Array:
        return free

    def norms(self, weights: Array) -> tuple[float, float]:
        """The sums of |w| and of w**2 over the free parameters."""
        xp = namespace(weights)
        return float(xp.sum(xp.abs(weights))), float(xp.sum(weights * weights))


class Symmetric(Dense):
    """Couplings within one layer: each pair has one, held twice, and the diagonal is 0."""

    def free_gradient(self, xp: Any, gradient: Array, weights: Array, rule: Rule) -> Array:
        pairs = 0.5 * (gradient + gradient.T)  # Or rounding would break the symmetry.
        xp.reshape(pairs, (-1,))[:: pairs.shape[0] + 1] = 0
        return penalised(xp, rule, pairs, weights)

    def norms(self, weights: Array) -> tuple[float, float]:
        absolute, square = super().norms(weights)
        return absolute / 2, square / 2
