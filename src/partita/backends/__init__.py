"""Back ends: each supplies the same primitives, says what it supports, and states its costs."""

from partita.arrays.functions import Array
from partita.backends.array.bipartite import Bipartite
from partita.backends.array.lateral import Lateral
from partita.backends.numba.bipartite import TiledBipartite
from partita.backends.numba.lateral import TiledLateral
from partita.units.layer import Layer

# The fastest first.
_BIPARTITE = TiledBipartite, Bipartite
_LATERAL = TiledLateral, Lateral


def bipartite(visible: Layer, hidden: Layer, parameters: Array) -> Bipartite:
    """Two layers with weights between them."""
    kind = next(kind for kind in _BIPARTITE if kind.supports(visible, hidden))
    return kind(visible, hidden, parameters)


def lateral(layer: Layer, parameters: Array) -> Lateral:
    """One layer with couplings within it."""
    return next(kind for kind in _LATERAL if kind.supports(layer))(layer, parameters)
