"""Rectified units: a normal distribution truncated to x >= 0."""

import math

from scipy.special import erfcx, log_ndtr, ndtri_exp

from partita.engine.arrays import Array, namespace
from partita.engine.device import Random
from partita.units.gaussian import Gaussian


class ReLU(Gaussian):
    def log_normaliser(self, field: Array, precision: Array) -> Array:
        return super().log_normaliser(field, precision) + log_ndtr(field * precision**-0.5)

    def mean(self, field: Array, precision: Array) -> Array:
        spread = precision**-0.5
        centre = field * spread
        return spread * (centre + math.sqrt(2 / math.pi) / erfcx(-centre / math.sqrt(2)))

    def draw(self, field: Array, precision: Array, random: Random) -> Array:
        xp, spread = namespace(field), precision**-0.5
        centre = field * spread
        # The inverse of the tail function, in logarithms so that a far tail keeps its digits.
        log_tail = log_ndtr(centre) + xp.log1p(-random.uniform(field.shape, field.dtype))
        return spread * xp.clip(centre - ndtri_exp(log_tail), 0, None)

    def field_for(self, mean: Array, precision: Array, smoothing: float) -> Array:
        # Within a fifth of the exact inverse, which is all that a starting point needs.
        mean = mean + smoothing
        return mean * precision - 0.8 / mean
