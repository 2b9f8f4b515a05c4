"""What an estimator tells its checkpoint."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from partita import __version__
from partita.encoding.encoding import Encoding
from partita.storage.checkpoint import Checkpoint


class MarksClones(BaseEstimator):
    """The clones of a search or a cross-validation are many runs with one ``checkpoint``."""

    _is_clone = False

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        twin._is_clone = True
        return twin


def checkpoint_of(
    estimator: Any, seed: int, encoding: Encoding, tables: list[Any], per_row: list[Any]
) -> AbstractContextManager[Checkpoint | None]:
    """Hold the estimator's checkpoint, if it has one, for a fit to these tables and vectors."""
    if estimator.checkpoint is None:
        return nullcontext()
    data = [encoding.to_dict(), *(X if X is None else encoding.encode(X) for X in tables)]
    data += [np.asarray(values).tolist() for values in per_row]
    if estimator._is_clone:  # A search may try energies that differ in nothing but their code.
        data += [repr(value) for value in estimator.get_params(False).values() if callable(value)]
    maker = {"estimator": type(estimator).__name__, "partita_version": __version__}
    parameters = estimator._storable_parameters(seed)
    return Checkpoint.held(estimator.checkpoint, maker, parameters, data, estimator._is_clone)


def parameters_to_json(parameters: dict[str, Any]) -> dict[str, Any]:
    """JSON would turn the column numbers of a ``visible`` dict into text."""
    if isinstance(parameters.get("visible"), dict):
        return parameters | {"visible": {"pairs": list(parameters["visible"].items())}}
    return parameters


def parameters_from_json(stored: dict[str, Any]) -> dict[str, Any]:
    if isinstance(stored.get("visible"), dict):
        return stored | {"visible": dict(map(tuple, stored["visible"]["pairs"]))}
    return stored
