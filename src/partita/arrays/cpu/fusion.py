"""Elementwise array code as one vectorised pass. It is traced on ``Lanes``, and written once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from partita.arrays.cpu import lanes
from partita.arrays.cpu.compiler import kernel
from partita.arrays.cpu.lanes import F32, F64, Lanes, Memory, lanewise
from partita.arrays.cpu.primitives import hashed, split_mix

_WIDTH = 32
_NO_KEYS = np.zeros(1, np.int64)
_FUNCTIONS: dict[str, Callable[..., Any]] = {}


class LaneFunctions:
    """The part of the array API that traced code may use."""

    float32, float64, sqrt, sign, log = F32, F64, Lanes.sqrt, Lanes.sign, staticmethod(lanes.log)
    where = staticmethod(Lanes.select)

    @staticmethod
    def abs(x: Lanes) -> Lanes:
        return x.call("fabs")

    @staticmethod
    def astype(x: Lanes, dtype: Any) -> Lanes:
        return x.to(dtype) if x.is_float else x.select(x.wrap(dtype(1)).spread(x.count), 0)

    @staticmethod
    def clip(x: Lanes, low: float | None, high: float | None) -> Lanes:
        x = x if low is None else x.at_least(low)
        return x if high is None else (x > high).select(x.like(high), x)


@dataclass
class LaneRandom:
    """What traced code has for a ``Random``."""

    key: Lanes

    def uniform(self, shape: Any, dtype: Any) -> Lanes:
        self.key = (self.key ^ (self.key >> 29)) * 0x3F58476D1CE4E5B9 + 1
        return (lanes.uniform(self.key, _WIDTH) * (1 - 2.0**-24)).to(dtype)

    def normal(self, shape: Any, dtype: Any) -> Lanes:
        """Box and Muller's transform, with the cosine of half a turn as a polynomial."""
        radius, angle = (lanes.log(self.uniform(shape, F32)) * -2).sqrt(), self.uniform(shape, F32)
        angle = (angle - 0.5) * math.pi
        sine = [(-1) ** n / math.factorial(2 * n + 1) for n in range(6)]
        return (radius * angle * lanes.polynomial(angle * angle, sine)).to(dtype)


class Fused:
    """``function(operands, constants, random)``, which returns its results as a list."""

    def __init__(self, name: str, function: Callable[..., Sequence[Lanes]]) -> None:
        self.name, _FUNCTIONS[name] = name, function

    def __call__(
        self,
        results: Sequence[np.ndarray],
        operands: Sequence[np.ndarray],
        constants: Sequence[float] = (),
        keys: np.ndarray = _NO_KEYS,
    ) -> None:
        """Fill contiguous matrices, from operands with their shape or that of one of their rows.

        ``keys`` has one seed for all rows, or one for each.
        """
        (n_rows, width), dtype = results[0].shape, results[0].dtype
        flat = tuple([_flat(operand, dtype) for operand in operands])
        strides = tuple([width * (len(operand) > width) for operand in flat])
        if keys is _NO_KEYS and all(strides):
            n_rows, width = 1, n_rows * width
        outputs, numbers = tuple([out.reshape(-1) for out in results]), np.array(constants, dtype)
        _kernel_for(self.name)(n_rows, width, outputs, flat, strides, numbers, keys)


def _flat(values: np.ndarray, dtype: Any) -> np.ndarray:
    flat = np.ascontiguousarray(values, dtype).reshape(-1)
    return flat if flat.flags.writeable else flat.copy()


@cache
def _kernel_for(name: str) -> Any:
    def run(
        n_rows: int,
        width: int,
        outputs: Any,
        operands: Any,
        strides: Any,
        constants: np.ndarray,
        keys: np.ndarray,
    ) -> None:
        for row in range(n_rows):
            key = hashed(keys[0], row) if len(keys) == 1 else keys[row]
            for at in range(0, width, _WIDTH):
                _vector(name, outputs, operands, strides, constants, row, at, width, key)

    run.__qualname__ = name
    return kernel(run)


@lanewise()
def _vector(
    name: str,
    outputs: list[Memory],
    operands: list[Memory],
    strides: list[Lanes],
    constants: Memory,
    row: Lanes,
    at: Lanes,
    width: Lanes,
    key: Lanes,
) -> None:
    inside = ((at.like(1) << (width - at).at_most(at.like(_WIDTH))) - 1).unpacked(_WIDTH)
    values = [
        operand.load_where(row * stride + at, inside)
        for operand, stride in zip(operands, strides, strict=True)
    ]
    results = _FUNCTIONS[name](values, constants, LaneRandom(split_mix(key, at)))
    for out, result in zip(outputs, results, strict=True):
        out.store_where(row * width + at, result, inside)
