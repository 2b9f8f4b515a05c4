"""Couplings within one layer, between the pairs of sites that may have any."""

from functools import cached_property
from typing import Any

import numpy as np

from partita.arrays.functions import Array
from partita.models.smooth import Smooth, owners_of
from partita.models.weights import Dense
from partita.units.layer import Layer

_FLOOR = 0.5


class Symmetric(Dense):
    """Each pair's couplings are free once, above the diagonal, and smooth along any bins.

    ``links`` says which sites couple; by default all. With an ``origin``, the biases are no
    parameters: the model has no fields in terms of the states less that origin.
    """

    def __init__(self, layer: Layer, links: np.ndarray | None = None, origin: Any = None) -> None:
        self.layer, self.origin, self._links = layer, origin, links
        self.curves = Smooth(layer) if layer.is_ordered else Dense()

    @cached_property
    def links(self) -> np.ndarray:
        others = ~np.eye(len(self.layer.sites), dtype=bool)
        return others if self._links is None else others & self._links

    @property
    def layout(self) -> np.ndarray:
        return self.links

    def __reduce__(self) -> tuple[Any, ...]:
        return Symmetric, (self.layer, self._links, self.origin)

    @cached_property
    def _is_free(self) -> Array:
        owners = owners_of(self.layer, self.curves)
        return self.layer.engine.asarray(np.triu(self.links)[np.ix_(owners, owners)])

    def penalty_scales(self, free: Array) -> Array:
        """A Student prior on bits' couplings, so that a few strong ones are hardly shrunk."""
        if not self.layer.is_binary:
            return None
        usual = self.layer.engine.xp.sum(free * free) / max(1, self.links.sum() // 2) + 1e-30
        return (_FLOOR + 1) / (_FLOOR + free * free / usual)

    def matrix(self, free: Array) -> Array:
        half = self.curves.matrix(self.curves.matrix(free).T)
        return half + half.T

    def free(self, matrix: Array) -> Array:
        return self.curves.free(self.curves.free(matrix).T) * self._is_free

    def free_gradient(self, gradient: Array, free: Array) -> Array:
        along = self.curves.free_gradient
        return along(along(gradient, None).T, None) * self._is_free
