"""Rectified units: a normal distribution truncated to x >= 0."""

from partita.arrays.engine import Random
from partita.arrays.functions import Array, exp_of_minus_abs, namespace, normal_hazard, special
from partita.units.gaussian import Gaussian

_FAR = 35.0


class ReLU(Gaussian):
    def log_normaliser(self, field: Array, precision: Array) -> Array:
        return super().log_normaliser(field, precision) + special(field).log_ndtr(
            field * precision**-0.5
        )

    def mean(self, field: Array, precision: Array) -> Array:
        spread = precision**-0.5
        centre = field * spread
        return spread * (centre + normal_hazard(centre))

    def draw(self, field: Array, precision: Array, random: Random) -> Array:
        xp, spread = namespace(field), precision**-0.5
        centre, share = (
            xp.astype(field * spread, xp.float64),
            1 - random.uniform(field.shape, xp.float64),
        )
        inverted = centre - special(field).ndtri(
            share * exp_of_minus_abs(special(field).log_ndtr(centre))
        )
        # Where the tail's mass underflows, it is exponential to a part in a thousand.
        far = xp.log(xp.astype(share, field.dtype)) / xp.clip(centre, None, -_FAR)
        drawn = xp.clip(xp.where(centre < -_FAR, far, inverted), 0, None)
        return spread * xp.astype(drawn, field.dtype)

    def field_for(self, mean: Array, precision: Array, smoothing: float) -> Array:
        # Within a fifth of the exact inverse, which is all that a starting point needs.
        mean = mean + smoothing
        return mean * precision - 0.8 / mean
