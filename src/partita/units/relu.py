"""Rectified units: a normal distribution of variance 1, truncated to x >= 0."""

from partita.arrays.engine import Random
from partita.arrays.functions import Array, exp_of_minus_abs, namespace, normal_hazard, special
from partita.units.gaussian import Linear

_FAR = 10.0  # Below minus this, a share of the tail's mass may underflow in single precision.
_ALMOST_ONE = 1 - 2.0**-24


class ReLU(Linear):
    def log_normaliser(self, field: Array, shape: Array) -> Array:
        return super().log_normaliser(field, shape) + special(field).log_ndtr(field)

    def mean(self, field: Array, shape: Array) -> Array:
        return field + normal_hazard(field)

    def draw(self, field: Array, shape: Array, random: Random) -> Array:
        xp, functions = namespace(field), special(field)
        share = 1 - random.uniform(field.shape, field.dtype)
        mass = xp.clip(share * exp_of_minus_abs(functions.log_ndtr(field)), None, _ALMOST_ONE)
        # Far out, the log-survival is -rate * x - x**2 / 2, to a part in field**4 / 2.
        centre, twice = xp.clip(field, None, -_FAR), -2 * xp.log(share)
        rate = -centre - 1 / centre
        far = twice / (rate + xp.sqrt(rate * rate + twice))
        return xp.clip(xp.where(field < -_FAR, far, field - functions.ndtri(mass)), 0, None)

    def field_for(self, mean: Array, shape: Array, smoothing: float) -> Array:
        # Within a fifth of the exact inverse, which is all that a starting point needs.
        return mean + smoothing - 0.8 / (mean + smoothing)
