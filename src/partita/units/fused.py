"""A unit's methods on NumPy arrays, each compiled from its own array code into one pass."""

from functools import cache
from typing import Any

import numpy as np

from partita.arrays.cpu.fusion import Fused
from partita.arrays.functions import Array
from partita.units.unit import Unit

_ELEMENTWISE = {"log_normaliser", "mean", "draw", "expected_statistics"}


def call(unit: Unit, name: str, *arguments: Any) -> Array:
    """``unit.name(*arguments)``."""
    field = arguments[0]
    if not (unit.is_traceable and name in _ELEMENTWISE and isinstance(field, np.ndarray)):
        return getattr(unit, name)(*arguments)
    width, has_many = field.shape[-1], name == "expected_statistics"
    results = np.empty((len(unit.first_shape) if has_many else 1, *field.shape), field.dtype)
    operands = [field, *arguments[1][: len(unit.first_shape)]]
    keys = {"keys": arguments[2].chain_keys(slice(None))} if name == "draw" else {}
    kind: type = type(unit)
    _fused(kind, name)(list(results.reshape(len(results), -1, width)), operands, (), **keys)
    return list(results) if has_many else results[0]


@cache
def _fused(kind: type, name: str) -> Fused:
    def traced(operands: list[Any], _: Any, random: Any) -> Any:
        results = getattr(kind(), name)(operands[0], operands[1:], *[random] * (name == "draw"))
        return results if isinstance(results, list) else [results]

    return Fused(f"{kind.__name__}.{name}", traced)
