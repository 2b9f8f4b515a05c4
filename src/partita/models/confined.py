"""A penalty that confines each hidden unit to a few columns."""

import numpy as np
import scipy.sparse

from partita.arrays.ascent import Rule
from partita.arrays.functions import Array, namespace
from partita.models.smooth import owners_of
from partita.models.weights import Dense, Wrapped
from partita.units.layer import Layer


class Confined(Wrapped):
    """Adds strength / 3 times the cube of each unit's L1 norm, over the number of sites.

    Each site's weights count by their length. Tubiana, Cocco and Monasson (2019) square the norm,
    for units of variance 1. Here a weak unit's gain is itself a square, which a square would beat
    and so silence the unit; a cube never does.
    """

    def __init__(self, inner: Dense, layer: Layer, strength: float) -> None:
        super().__init__(inner)
        self.strength = strength / len(layer.sites)
        owners = owners_of(layer, inner)
        sums = scipy.sparse.eye_array(len(layer.sites), dtype=np.float32, format="csr")[:, owners]
        self.owners = layer.engine.asarray(owners)
        self._sums = sums if layer.engine.xp is np else layer.engine.asarray(sums)

    def penalised(self, rule: Rule, gradient: Array, free: Array) -> Array:
        xp = namespace(free)
        lengths = xp.sqrt(self._sums @ (free * free))
        pulls = self.strength * xp.sum(lengths, axis=0) ** 2 / (lengths + 1e-4)
        return super().penalised(rule, gradient, free) - pulls[self.owners] * free
