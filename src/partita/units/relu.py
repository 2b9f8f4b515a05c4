"""Rectified units: a normal distribution of variance 1, truncated to x >= 0."""

from partita.arrays.engine import Random
from partita.arrays.functions import Array, exp_of_minus_abs, namespace, normal_hazard, special
from partita.units.gaussian import Linear

_FAR = 35.0


class ReLU(Linear):
    def log_normaliser(self, field: Array, shape: Array) -> Array:
        return super().log_normaliser(field, shape) + special(field).log_ndtr(field)

    def mean(self, field: Array, shape: Array) -> Array:
        return field + normal_hazard(field)

    def draw(self, field: Array, shape: Array, random: Random) -> Array:
        xp, functions = namespace(field), special(field)
        centre, share = xp.astype(field, xp.float64), 1 - random.uniform(field.shape, xp.float64)
        inverted = centre - functions.ndtri(share * exp_of_minus_abs(functions.log_ndtr(centre)))
        # Where the tail's mass underflows, it is exponential to a part in a thousand.
        far = xp.log(xp.astype(share, field.dtype)) / xp.clip(centre, None, -_FAR)
        return xp.astype(xp.clip(xp.where(centre < -_FAR, far, inverted), 0, None), field.dtype)

    def field_for(self, mean: Array, shape: Array, smoothing: float) -> Array:
        # Within a fifth of the exact inverse, which is all that a starting point needs.
        return mean + smoothing - 0.8 / (mean + smoothing)
