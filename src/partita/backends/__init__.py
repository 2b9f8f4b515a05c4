"""Back ends: each supplies the same primitives, says what it supports, and states its costs."""

from partita.arrays.functions import Array
from partita.backends import triton
from partita.backends.array.bipartite import Bipartite, suit_kernels
from partita.backends.array.lateral import Lateral
from partita.backends.numba.bipartite import TiledBipartite
from partita.backends.numba.lateral import PottsLateral, TiledLateral
from partita.units.layer import Layer

_LATERAL = TiledLateral, PottsLateral, Lateral  # The fastest first.


def bipartite(visible: Layer, hidden: Layer, parameters: Array) -> Bipartite:
    """Two layers with weights between them."""
    kind = Bipartite
    if TiledBipartite.supports(visible, hidden):
        kind = TiledBipartite
    elif suit_kernels(visible, hidden) and triton.runs_on(visible.engine.device):
        from partita.backends.triton.bipartite import TritonBipartite

        kind = TritonBipartite
    return kind(visible, hidden, parameters)


def lateral(layer: Layer, parameters: Array) -> Lateral:
    """One layer with couplings within it."""
    return next(kind for kind in _LATERAL if kind.supports(layer))(layer, parameters)
