"""What a kind of unit supplies. Energies, gradients, annealing and training derive from it."""

import math

from partita.arrays.engine import Random
from partita.arrays.functions import Array, namespace

_FARTHEST_FIELD, _BISECTIONS = 64.0, 16


class Unit:
    """The family p(x) ∝ exp(field . x + shape . statistics(x) - curvature * x**2 / 2).

    The field is the unit's bias plus its input, of shape (n_rows, n_sites * width). ``shape``
    stacks the unit's other parameters, if it has any, and each broadcasts against the field.
    """

    width = 1
    """Columns a site."""

    n_states = math.inf
    """States a site."""

    curvature = 0.0
    """Fixed, where the weights set the unit's scale."""

    first_shape: tuple[float, ...] = ()
    """The other parameters, before training."""

    is_traceable = False
    """Whether its methods of a field use only ``LaneFunctions``, so that they can be compiled."""

    def log_normaliser(self, field: Array, shape: Array) -> Array:
        """The log of each site's normaliser, of shape (n_rows, n_sites)."""
        raise NotImplementedError

    def mean(self, field: Array, shape: Array) -> Array:
        raise NotImplementedError

    def draw(self, field: Array, shape: Array, random: Random) -> Array:
        """One exact draw a row."""
        raise NotImplementedError

    def field_for(self, mean: Array, shape: Array, smoothing: float) -> Array:
        """A field with about this mean, kept ``smoothing`` away from what is impossible."""
        xp, field = namespace(mean), 0 * mean
        for halvings in range(1, _BISECTIONS):
            field = field + xp.sign(mean - self.mean(field, shape)) * _FARTHEST_FIELD / 2**halvings
        return field

    def spread(self, shape: Array) -> Array:
        """For a real unit, the standard deviation of a normal with its heavier tail."""
        return float(self.n_states == math.inf)

    # The rest concerns units that have a shape.

    def statistics(self, states: Array) -> list[Array]:
        """What each parameter of the shape multiplies."""
        return []

    def expected_statistics(self, field: Array, shape: Array) -> list[Array]:
        return []

    def shape_for(self, variance: Array, shape: Array) -> list[Array]:
        """This shape, made wide enough for this variance if that is how the unit widens."""
        return list(shape)

    def step_gradient(self, along_field: Array, gradient: Array, shape: Array) -> list[Array]:
        """The gradient for the steps of ``moved``; ``along_field`` is that for its log-factor."""
        return list(gradient)

    def moved(self, shape: Array, step: Array, min_variance: Array) -> list[Array]:
        """A factor by which to multiply the unit's field, and then the shape after a step."""
        return [1.0, *(shape + step)]
