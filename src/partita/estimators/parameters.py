"""Check an estimator's parameters, and turn them into what the core takes."""

import importlib.util
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import fields
from numbers import Integral, Real
from typing import Any, NamedTuple

import joblib
import numba
import numpy as np
from sklearn.utils import check_random_state

from partita.arrays.engine import Engine
from partita.training.phases import PHASES
from partita.training.rules import EFFORTS, Request


class Allowed(NamedTuple):
    words: str
    holds: Callable[[Any], bool]

    def or_auto(self) -> "Allowed":
        return Allowed(f'{self.words} or "auto"', lambda x: is_auto(x) or self.holds(x))

    def or_none(self) -> "Allowed":
        return Allowed(f"{self.words} or None", lambda x: x is None or self.holds(x))


def one_of(*options: str) -> Allowed:
    words = "one of " + ", ".join(f'"{option}"' for option in options)
    return Allowed(words, lambda x: isinstance(x, str) and x in options)


def number(words: str, holds: Callable[[Any], bool], kind: type = Real) -> Allowed:
    return Allowed(words, lambda x: isinstance(x, kind) and not isinstance(x, bool) and holds(x))


COUNT = number("a positive integer", lambda x: x >= 1, Integral)
NATURAL = number("an integer of 0 or more", lambda x: x >= 0, Integral)
POSITIVE = number("a positive number", lambda x: 0 < x < math.inf)
SHARE = number("a number from 0 up to, but not including, 1", lambda x: 0 <= x < 1)
_PENALTY = number("a number of 0 or more", lambda x: 0 <= x < math.inf)
_SEED = Allowed(
    "an integer of 0 or more, a NumPy generator",
    lambda x: NATURAL.holds(x) or isinstance(x, np.random.RandomState | np.random.Generator),
).or_none()

ALLOWED: dict[str, Allowed] = {
    "n_components": COUNT.or_auto(),
    "learning_rate": POSITIVE.or_auto(),
    "batch_size": COUNT.or_auto(),
    "n_iter": NATURAL.or_auto(),
    "verbose": Allowed("an integer or a boolean", lambda x: isinstance(x, Integral | np.bool_)),
    "random_state": _SEED,
    "hidden": one_of("binary", "spin", "gaussian", "relu").or_auto(),
    "method": one_of(*PHASES).or_auto(),
    "k": COUNT.or_auto(),
    "n_chains": COUNT.or_auto(),
    "optimizer": one_of("adam", "sgd").or_auto(),
    "momentum": SHARE.or_auto(),
    "schedule": one_of("linear", "constant").or_auto(),
    "validation_fraction": SHARE.or_none().or_auto(),
    "centered": Allowed("a boolean", lambda x: isinstance(x, bool | np.bool_)).or_auto(),
    "l1": _PENALTY.or_auto(),
    "l2": _PENALTY.or_auto(),
    "effort": one_of(*EFFORTS).or_auto(),
    "checkpoint": Allowed("a path", lambda x: isinstance(x, str | os.PathLike)).or_none(),
    "n_jobs": number("a non-zero integer", lambda x: x != 0, Integral).or_none(),
}


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def require(name: str, value: Any, allowed: Allowed) -> None:
    if not allowed.holds(value):
        raise ValueError(f"{name} must be {allowed.words}, not {value!r}.")


def check(parameters: Mapping[str, Any]) -> None:
    for name in parameters.keys() & ALLOWED.keys():
        require(name, parameters[name], ALLOWED[name])


def effort_of(estimator: Any) -> float:
    return EFFORTS.get(estimator.effort, 1.0)


def request_of(estimator: Any) -> Request:
    values = {field.name: getattr(estimator, field.name, "auto") for field in fields(Request)}
    given = {name: np.asarray(value).item() for name, value in values.items() if not is_auto(value)}
    given["effort"] = effort_of(estimator)
    return Request(**given)


def engine_of(estimator: Any) -> Engine:
    """All cores unless told otherwise; joblib's workers lower Numba's count to their share."""
    if estimator.device != "cpu":
        return torch_engine(str(estimator.device).removeprefix("torch:"))
    n_jobs, cores = estimator.n_jobs, min(numba.config.NUMBA_NUM_THREADS, joblib.cpu_count())  # type: ignore[attr-defined]
    n_jobs = -1 if n_jobs is None else int(n_jobs)
    return Engine(n_jobs if n_jobs > 0 else max(1, cores + 1 + n_jobs))


def torch_engine(device: str) -> Engine:
    if importlib.util.find_spec("torch") is None:
        raise ImportError(
            f"The device {device!r} needs PyTorch. Install it with `pip install torch`, or install "
            "Partita with its extra, partita[torch]."
        )
    from partita.arrays.torch import TorchEngine

    return TorchEngine(device=device)


def seed_of(random_state: Any) -> int:
    require("random_state", random_state, _SEED)
    if isinstance(random_state, Integral):
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**62))
    return int(check_random_state(random_state).randint(2**62, dtype=np.int64))


def weights_of(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.array(sample_weight, dtype=np.float64)
    if weights.shape not in ((n_rows,), ()):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {n_rows} rows.")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight must be finite, and never negative.")
    if not weights.any():
        raise ValueError(
            "sample_weight is zero for every row: give at least one a non-zero weight."
        )
    return np.broadcast_to(weights / weights.max(), (n_rows,))
