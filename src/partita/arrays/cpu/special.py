"""Special functions of NumPy arrays in one vectorised pass, where SciPy's are scalar loops."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.special
from numpy.polynomial import Chebyshev, Polynomial, chebyshev

from partita.arrays.cpu import lanes
from partita.arrays.cpu.compiler import kernel
from partita.arrays.cpu.lanes import F32, LANES, Lanes, Memory, lanewise, loop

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


_FUNCTIONS = (
    lanes.sigmoid,
    lanes.softplus,
    lanes.exp_of_minus_abs,
    _log_ndtr,
    _normal_hazard,
    _ndtri,
)


def _mapped(function: Callable[[Lanes], Lanes], values: np.ndarray) -> np.ndarray:
    flat = np.require(values.reshape(-1), np.result_type(values, np.float32), ["C", "W"])
    out = np.empty(len(flat) + LANES, flat.dtype)
    _map(_FUNCTIONS.index(function), flat, out)
    return out[:-LANES].reshape(values.shape)


expit, softplus, exp_of_minus_abs, log_ndtr, normal_hazard, ndtri = (
    partial(_mapped, each) for each in _FUNCTIONS
)


@lanewise()
def _apply(which: Lanes, values: Memory, out: Memory, start: Lanes, stop: Lanes) -> None:
    for number, function in enumerate(_FUNCTIONS):
        with loop(start, (which - number).is_nonzero().select(start, stop), LANES) as at:
            out.store(at, function(values.load(at)))


@kernel
def _map(which: int, values: np.ndarray, out: np.ndarray) -> None:
    whole = len(values) // LANES * LANES
    for at in range(LANES):  # The last, short vector is worked on in place.
        out[whole + at] = values[whole + at] if whole + at < len(values) else 0
    for source, start, stop in ((values, 0, whole), (out, whole, len(values))):
        _apply(which, source, out, start, stop)
