"""Weights that change smoothly along a numeric column's bins."""

from functools import cached_property
from itertools import pairwise

import numpy as np
import scipy.sparse

from partita.arrays.functions import Array
from partita.backends.common import Basis
from partita.models.weights import Dense
from partita.units.layer import Layer
from partita.units.site import Site
import os
_E = lambda n, d: float(os.environ.get(n, d))


class Smooth(Dense):
    """A column's weights are a sum of curves, and those that turn more often are smaller."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer

    @cached_property
    def basis(self) -> Basis:
        """A block of curves for each ordered site; any other statistic is its own block."""
        blocks = []
        for site in self.layer.sites:
            blocks += [curves_of(site)] if site.levels else [np.full((1, 1), _E("CAT", 1.0))] * site.width
        return Basis.of(blocks)

    @cached_property
    def _maps(self) -> list[Array]:
        matrices = [self.basis.matrix(part) for part in (self.basis.curves, self.basis.inverses)]
        engine = self.layer.engine
        return matrices if engine.xp is np else [engine.asarray(m, engine.xp.float32) for m in matrices]

    def matrix(self, free: Array) -> Array:
        return self._times(self._maps[0].T, free)

    def free(self, matrix: Array) -> Array:
        return self._times(self._maps[1], matrix)

    def free_gradient(self, gradient: Array) -> Array:
        return self._times(self._maps[0], gradient)

    def _times(self, left: Array, right: Array) -> Array:
        return (left if scipy.sparse.issparse(left) else left.to(right.dtype)) @ right


def curves_of(site: Site) -> np.ndarray:
    """The principal curves of a prior over the site's weights, of shape (n_curves, width)."""
    assert site.levels
    places, values, shares, is_exact = map(np.array, site.levels)
    shares = shares / shares.sum()
    turns = np.arange(1, 49)[:, None]
    values = values - shares @ values
    spread = np.sqrt(shares @ values**2) or 1.0
    parts = [
        np.sqrt(2) * np.cos(np.pi * turns * places) * turns ** -_E("P", 1.25),
        _E("LIN", 0.5) * values[None] / spread,
        _E("ATOM", 0.3) * np.diag(is_exact * 1.0),
    ]
    prior = np.vstack(parts)
    prior -= (prior @ shares)[:, None]
    _, sizes, curves = np.linalg.svd(prior, full_matrices=False)
    count = max(1, min(int(_E("F", 16)), np.count_nonzero(sizes > 1e-3 * sizes[0])))
    return _E("GAIN", 1.0) * (sizes[:, None] * curves)[:count]
