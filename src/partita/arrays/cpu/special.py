"""Special functions of NumPy arrays in one vectorised pass, where SciPy's are scalar loops."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special
from numpy.polynomial import Chebyshev, Polynomial, chebyshev

from partita.arrays.cpu import lanes
from partita.arrays.cpu.fusion import Fused
from partita.arrays.cpu.lanes import F32, Lanes

_KNEE = 4.0  # (x - knee) / (x + knee) takes the half line to [-1, 1).


def _scaled_tail(x: Lanes) -> Lanes:
    """The normal distribution's mass beyond |x|, times exp(x**2 / 2)."""

    def smooth(t: np.ndarray) -> np.ndarray:
        size = _KNEE * (1 + t) / (1 - t)
        return scipy.special.erfcx(size / math.sqrt(2)) / 2 * (size + _KNEE)

    fit = Chebyshev.interpolate(smooth, 10 if x.element == F32 else 24).convert(kind=Polynomial)
    inverse = x.like(1) / (x.call("fabs") + _KNEE)
    return lanes.polynomial(inverse * (-2 * _KNEE) + 1, list(fit.coef.real)) * inverse


def _log_ndtr(x: Lanes) -> Lanes:
    scaled, half_square = _scaled_tail(x), x * x * 0.5
    tail = scaled * lanes.exp_of_minus_abs(half_square)
    return (x < 0).select(lanes.log(scaled) - half_square, -lanes.log1p(tail / (-tail + 1)))


def _normal_hazard(x: Lanes) -> Lanes:
    scaled, height = _scaled_tail(x), lanes.exp_of_minus_abs(x * x * 0.5)
    ratio = (x < 0).select(x.like(1), height) / (x < 0).select(scaled, -scaled * height + 1)
    return ratio * math.tau**-0.5


def _ndtri(p: Lanes) -> Lanes:
    """The normal quantile, which over t = sqrt(-2 log(tail)) is smooth in 1 / sqrt(t)."""

    def smooth(u: np.ndarray) -> np.ndarray:
        return -scipy.special.ndtri_exp(-0.5 / u**4) * u**2

    domain = 0.16, math.log(4) ** -0.25
    fit = Chebyshev.interpolate(smooth, 10 if p.element == F32 else 26, domain)
    (shift, scale), powers = fit.mapparms(), chebyshev.cheb2poly(fit.coef)
    t = (lanes.log((p < 0.5).select(p, -p + 1)) * -2).sqrt()
    size = lanes.polynomial(p.like(scale) / t.sqrt() + shift, list(powers)) * t
    return (p < 0.5).select(-size, size)


def _mapped(function: Callable[[Lanes], Lanes]) -> Callable[[Any], Any]:
    """The function for arrays, and for the vectors of other fused code."""
    fused = Fused(function.__name__, lambda operands, *_: [function(*operands)])

    def mapped(values: Any) -> Any:
        if isinstance(values, Lanes):
            return function(values)
        out = np.empty(values.shape, np.result_type(values, np.float32))
        fused([out.reshape(1, -1)], [values])
        return out

    return mapped


expit, softplus, exp_of_minus_abs = map(
    _mapped, (lanes.sigmoid, lanes.softplus, lanes.exp_of_minus_abs)
)
log_ndtr, normal_hazard, ndtri = map(_mapped, (_log_ndtr, _normal_hazard, _ndtri))
