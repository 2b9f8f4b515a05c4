"""Real units, normal given their input."""

import math

from partita.arrays.engine import Random
from partita.arrays.functions import Array, namespace


class Gaussian:
    width = 1
    n_states = math.inf

    def log_normaliser(self, field: Array, precision: Array) -> Array:
        terms = field * field
        terms *= 0.5 / precision
        terms -= 0.5 * namespace(field).log(precision / math.tau)
        return terms

    def mean(self, field: Array, precision: Array) -> Array:
        return field / precision

    def draw(self, field: Array, precision: Array, random: Random) -> Array:
        return field / precision + random.normal(field.shape, field.dtype) * precision**-0.5

    def field_for(self, mean: Array, precision: Array, smoothing: float) -> Array:
        return mean * precision
