"""Real units, normal given their input."""

import math

from partita.arrays.engine import Random
from partita.arrays.functions import Array, namespace
from partita.units.unit import Unit


class Linear(Unit):
    """Of variance 1: in a hidden layer the weights set the scale."""

    curvature, is_traceable = 1.0, True

    def log_normaliser(self, field: Array, shape: Array) -> Array:
        terms = field * field
        terms += math.log(math.tau)
        terms *= 0.5
        return terms

    def mean(self, field: Array, shape: Array) -> Array:
        return 1 * field

    def draw(self, field: Array, shape: Array, random: Random) -> Array:
        return field + random.normal(field.shape, field.dtype)

    def field_for(self, mean: Array, shape: Array, smoothing: float) -> Array:
        return mean


class Gaussian(Unit):
    """The shape is the precision."""

    first_shape, is_traceable = (1.0,), True

    def log_normaliser(self, field: Array, shape: Array) -> Array:
        terms = field * field
        terms *= 0.5 / shape[0]
        terms -= 0.5 * namespace(field).log(shape[0] / math.tau)
        return terms

    def mean(self, field: Array, shape: Array) -> Array:
        return field / shape[0]

    def draw(self, field: Array, shape: Array, random: Random) -> Array:
        return field / shape[0] + random.normal(field.shape, field.dtype) * self.spread(shape)

    def field_for(self, mean: Array, shape: Array, smoothing: float) -> Array:
        return mean * shape[0]

    def spread(self, shape: Array) -> Array:
        return shape[0] ** -0.5

    def statistics(self, states: Array) -> list[Array]:
        return [-0.5 * states * states]

    def expected_statistics(self, field: Array, shape: Array) -> list[Array]:
        return [-0.5 * (self.mean(field, shape) ** 2 + 1 / shape[0])]

    def shape_for(self, variance: Array, shape: Array) -> list[Array]:
        return [shape[0] / namespace(variance).clip(shape[0] * variance, 1, None)]

    def step_gradient(self, along_field: Array, gradient: Array, shape: Array) -> list[Array]:
        return [shape[0] * gradient[0] + along_field]

    def moved(self, shape: Array, step: Array, min_variance: Array) -> list[Array]:
        """The log-precision moves with the conditional means held, which is well conditioned."""
        xp = namespace(step)
        factor = 1 / xp.maximum(xp.exp(-step[0]), shape[0] * min_variance)
        return [factor, shape[0] * factor]
