"""What a kind of unit must supply. Energies, gradients and annealing derive from it."""

from typing import Protocol

from partita.arrays.engine import Random
from partita.arrays.functions import Array


class Unit(Protocol):
    """The family p(x) ∝ exp(field . x - precision * x**2 / 2); discrete units ignore precision.

    Fields have shape (n_rows, n_sites * width), and precisions broadcast against them.
    """

    width: int
    """Columns a site."""

    n_states: float
    """States a site; infinite for a real unit."""

    def log_normaliser(self, field: Array, precision: Array) -> Array:
        """The log of each site's normaliser, of shape (n_rows, n_sites)."""

    def mean(self, field: Array, precision: Array) -> Array:
        """E[x]."""

    def draw(self, field: Array, precision: Array, random: Random) -> Array:
        """One exact draw a row."""

    def field_for(self, mean: Array, precision: Array, smoothing: float) -> Array:
        """A field with about this mean, kept ``smoothing`` away from what is impossible."""
