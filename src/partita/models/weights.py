"""Structures of weights: maps from free parameters to the matrix, with their penalties.

A model holds the plain matrix, and the optimiser steps in the free parameters.
"""

from typing import Any

from partita.arrays.ascent import Rule, less_penalty
from partita.arrays.functions import Array, namespace


class Dense:
    """Every weight is free. Other structures replace the map, the penalty or both."""

    basis: Any = None
    """The map's curves, if it has any."""

    origin: Any = None
    """The states at which the model has no fields, if its biases are tied to its weights."""

    @property
    def layout(self) -> Any:
        """What a back end's own updates need to know of this structure."""
        return self.basis

    def matrix(self, free: Array) -> Array:
        return free

    def free(self, matrix: Array) -> Array:
        """The inverse of ``matrix``."""
        return matrix

    def free_gradient(self, gradient: Array, free: Array) -> Array:
        """From the gradient for the matrix, at these parameters."""
        return gradient

    def change(self, step: Array, free: Array, matrix: Array) -> Array:
        """What a step from these parameters adds to their matrix."""
        return self.matrix(step)

    def rescaled(self, matrix: Array, factors: Array) -> Array:
        """The matrix once each real column's free parameters are multiplied by its factor."""
        return matrix * factors[:, None]

    def penalised(self, rule: Rule, gradient: Array, free: Array) -> Array:
        """The gradient less that of l1 |w| + l2 w**2 / 2."""
        return less_penalty(rule, gradient, free)

    def penalty_scales(self, free: Array) -> Array:
        """How much of the tuned penalty each free parameter should get, if not all the same."""
        return None

    def norms(self, free: Array, scales: Array = 1.0) -> tuple[float, float]:
        """The sums that l1 and l2 multiply."""
        xp = namespace(free)
        return float(xp.sum(scales * xp.abs(free))), float(xp.sum(scales * free * free))


class Wrapped(Dense):
    """The map of another structure, which a subclass adds to."""

    def __init__(self, inner: Dense) -> None:
        self.inner, self.basis = inner, inner.basis

    def matrix(self, free: Array) -> Array:
        return self.inner.matrix(free)

    def free(self, matrix: Array) -> Array:
        return self.inner.free(matrix)

    def free_gradient(self, gradient: Array, free: Array) -> Array:
        return self.inner.free_gradient(gradient, free)
