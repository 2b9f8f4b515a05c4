"""Weights that change smoothly along a numeric column's bins."""

from functools import cached_property

import numpy as np
import scipy.sparse

from partita.arrays.functions import Array
from partita.backends.common import Basis
from partita.models.weights import Dense
from partita.units.layer import Layer
from partita.units.site import Site

_MOST_CURVES = 16


class Smooth(Dense):
    """A column's weights are a sum of curves, and those that turn more often are smaller."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer

    @cached_property
    def basis(self) -> Basis:
        """A block of curves for each ordered site; any other statistic is its own block."""
        blocks: list[np.ndarray] = []
        for site in self.layer.sites:
            blocks += [curves_of(site)] if site.levels else [np.ones((1, 1))] * site.width
        return Basis.of(blocks)

    @cached_property
    def _maps(self) -> list[Array]:
        matrices = [self.basis.matrix(part) for part in (self.basis.curves, self.basis.inverses)]
        engine = self.layer.engine
        return (
            matrices
            if engine.xp is np
            else [engine.asarray(m, engine.xp.float32) for m in matrices]
        )

    def matrix(self, free: Array) -> Array:
        return self._times(self._maps[0].T, free)

    def free(self, matrix: Array) -> Array:
        return self._times(self._maps[1], matrix)

    def free_gradient(self, gradient: Array, free: Array) -> Array:
        return self._times(self._maps[0], gradient)

    def _times(self, left: Array, right: Array) -> Array:
        return (left if scipy.sparse.issparse(left) else left.to(right.dtype)) @ right


def owners_of(layer: Layer, structure: Dense) -> np.ndarray:
    """The site of each row of free parameters."""
    owners, basis = np.repeat(np.arange(len(layer.sites)), layer.widths), structure.basis
    return owners if basis is None else np.repeat(owners[basis.blocks[:, 0]], basis.blocks[:, 3])


def curves_of(site: Site) -> np.ndarray:
    """The principal curves of a prior over the site's weights, of shape (n_curves, width)."""
    assert site.levels
    places, shares = map(np.array, site.levels)
    shares = shares / shares.sum()
    turns = np.arange(1, 49)[:, None]
    prior = np.sqrt(2) * np.cos(np.pi * turns * places) / turns
    prior -= (prior @ shares)[:, None]
    _, sizes, curves = np.linalg.svd(prior, full_matrices=False)
    count = max(1, min(_MOST_CURVES, np.count_nonzero(sizes > 1e-3 * sizes[0])))
    return (sizes[:, None] * curves)[:count]
