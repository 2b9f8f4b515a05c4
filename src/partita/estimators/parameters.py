"""The estimators' parameters: their checks, and what the core takes from them."""

import importlib.util
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from partita.arrays.engine import Engine
from partita.training.phases import PHASES
from partita.training.rules import EFFORTS
from partita.units.layer import UNITS

SETTINGS = (
    "method", "k", "n_chains", "batch_size", "optimizer", "learning_rate", "momentum", "l1", "l2",
    "centered", "schedule", "n_iter", "n_readings", "effort",
)  # fmt: skip
"""The parameters that steer training."""

HIDDEN_UNITS = {name: name for name in UNITS if name != "linear"} | {
    "spin": "binary",
    "gaussian": "linear",
}
"""The unit behind each value of ``hidden``."""


@dataclass(repr=False, eq=False)
class Parameters(BaseEstimator):
    """What every estimator takes. ``RBM`` describes them."""

    _: KW_ONLY
    learning_rate: float | str = "auto"
    batch_size: int | str = "auto"
    n_iter: int | str = "auto"
    verbose: int = 0
    random_state: Any = None
    method: str = "auto"
    k: int | str = "auto"
    n_chains: int | str = "auto"
    optimizer: str = "auto"
    momentum: float | str = "auto"
    schedule: str = "auto"
    validation_fraction: float | str = "auto"
    l1: float | str = "auto"
    l2: float | str = "auto"
    n_readings: int | str = "auto"
    effort: str = "normal"
    checkpoint: str | os.PathLike[str] | None = None
    device: str = "cpu"
    n_jobs: int | None = None

    _is_clone = False

    def __sklearn_clone__(self) -> Self:
        """The clones of a search or a cross-validation are many runs with one ``checkpoint``."""
        twin = super().__sklearn_clone__()
        twin._is_clone = True
        return twin

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.input_tags.categorical = tags.input_tags.string = hasattr(self, "visible")
        return tags


@dataclass(repr=False, eq=False, kw_only=True)
class TableParameters(Parameters):
    """And what those take whose columns have types."""

    visible: Any = "auto"
    centered: bool | str = "auto"
    scale: float | None = None
    binarize: float | None = None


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
    "layer_sizes": Allowed(
        "a list of two or more positive integers",
        lambda x: (
            isinstance(x, list | tuple | np.ndarray) and len(x) > 1 and all(map(COUNT.holds, x))
        ),
    ),
    "learning_rate": POSITIVE.or_auto(),
    "batch_size": COUNT.or_auto(),
    "n_iter": NATURAL.or_auto(),
    "verbose": Allowed("an integer or a boolean", lambda x: isinstance(x, Integral | np.bool_)),
    "random_state": _SEED,
    "hidden": one_of(*HIDDEN_UNITS).or_auto(),
    "method": one_of(*PHASES).or_auto(),
    "k": COUNT.or_auto(),
    "n_readings": COUNT.or_auto(),
    "n_chains": COUNT.or_auto(),
    "optimizer": one_of("adam", "sgd").or_auto(),
    "momentum": SHARE.or_auto(),
    "schedule": one_of("linear", "constant").or_auto(),
    "validation_fraction": SHARE.or_none().or_auto(),
    "centered": Allowed("a boolean", lambda x: isinstance(x, bool | np.bool_)).or_auto(),
    "l1": _PENALTY.or_auto(),
    "l2": _PENALTY.or_auto(),
    "sparsity": _PENALTY.or_auto(),
    "fields": Allowed("a boolean", lambda x: isinstance(x, bool | np.bool_)),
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


def asked_of(estimator: Any) -> dict[str, Any]:
    """The settings that the user gave, with ``effort`` as a factor on the work."""
    values = {name: getattr(estimator, name, "auto") for name in SETTINGS}
    given = {name: np.asarray(value).item() for name, value in values.items() if not is_auto(value)}
    return given | {"effort": effort_of(estimator)}


def engine_of(estimator: Any) -> Engine:
    if estimator.device != "cpu":
        return torch_engine(str(estimator.device).removeprefix("torch:"))
    return Engine(int(estimator.n_jobs or -1))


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
    return np.broadcast_to(weights / (1 if weights.max() < 2**53 else 2 * weights.max()), (n_rows,))


def counts_in(weights: np.ndarray | None) -> np.ndarray | None:
    """The weights, if they are whole numbers and so stand for repeated rows."""
    return weights if weights is not None and (weights == np.floor(weights)).all() else None


def edges_of(graph: Any) -> list[list[Any]]:
    """The pairs of columns in a list of pairs, a NetworkX graph or a square matrix."""
    if isinstance(graph, pd.DataFrame) and graph.index.equals(graph.columns):
        return graph.columns.to_numpy()[np.argwhere(graph.to_numpy())].tolist()
    if scipy.sparse.issparse(graph) or (
        isinstance(graph, np.ndarray)
        and graph.shape == graph.shape[:1] * 2
        and (len(graph) > 2 or graph.dtype == bool)
    ):
        return np.transpose(graph.nonzero()).tolist()
    edges = (
        graph.edges()
        if hasattr(graph, "edges")
        else graph.to_numpy()
        if isinstance(graph, pd.DataFrame)
        else graph
    )
    if not np.iterable(edges) or any(
        isinstance(edge, str) or np.shape(edge) != (2,) for edge in edges
    ):
        raise ValueError(
            "graph must list pairs of columns, or be a square array that is not 0 where two couple."
        )
    return [[np.asarray(end).item() for end in edge] for edge in edges]


def to_json(parameters: dict[str, Any]) -> dict[str, Any]:
    """JSON would turn the column numbers of a ``visible`` dict into text."""
    if np.iterable(given := parameters.get("given")) and not isinstance(given, str):
        parameters = parameters | {"given": list(given)}
    if (graph := parameters.get("graph")) is not None:
        parameters = parameters | {"graph": edges_of(graph)}
    if isinstance(parameters.get("visible"), dict):
        return parameters | {"visible": {"pairs": list(parameters["visible"].items())}}
    return parameters


def from_json(stored: dict[str, Any]) -> dict[str, Any]:
    if isinstance(stored.get("visible"), dict):
        return stored | {"visible": dict(map(tuple, stored["visible"]["pairs"]))}
    return stored
