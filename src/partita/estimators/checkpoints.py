"""Save a run as it goes, so that a killed fit resumes to the very same weights."""

import hashlib
import json
import os
import time
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import scipy.sparse

from partita import __version__
from partita.arrays.functions import chunks
from partita.data.atomic import remove_leftovers
from partita.encoding.encoding import Encoding
from partita.estimators.fitting import Job
from partita.sampling.leaps import Leaps
from partita.sampling.tempering import Replicas
from partita.storage import model_file, snapshot
from partita.training.phases import PHASES
from partita.training.state import Training

_SECONDS_BETWEEN = 5.0
_MOST_TIME_SHARE = 0.03
# These change how a fit is run or shown, and never its result.
_FREE_PARAMETERS = ("checkpoint", "n_jobs", "verbose")


def parameters_of(path: str | os.PathLike[str]) -> tuple[str, dict[str, Any]]:
    """The name and the parameters of the estimator that wrote a checkpoint."""
    header = _header(path, model_file.read_arrays(path))
    return header["estimator"], parameters_from_json(header["parameters"])


def parameters_to_json(parameters: dict[str, Any]) -> dict[str, Any]:
    """JSON would turn the column numbers of a ``visible`` dict into text."""
    if isinstance(parameters.get("visible"), dict):
        return parameters | {"visible": {"pairs": list(parameters["visible"].items())}}
    return parameters


def parameters_from_json(stored: dict[str, Any]) -> dict[str, Any]:
    if isinstance(stored.get("visible"), dict):
        return stored | {"visible": dict(map(tuple, stored["visible"]["pairs"]))}
    return stored


class Checkpoint:
    """One fit's file. ``saved`` is the header of the run inside it, if it exists."""

    def __init__(
        self, path: str | os.PathLike[str], estimator: str, parameters: dict[str, Any]
    ) -> None:
        self.path, self.due = path, 0.0
        remove_leftovers(path)
        kept = {name: value for name, value in parameters.items() if name not in _FREE_PARAMETERS}
        self.header = {"estimator": estimator, "parameters": json.loads(model_file.to_json(kept))}
        self.arrays = model_file.read_arrays(path) if os.path.exists(path) else {}
        self.saved = _header(path, self.arrays) if self.arrays else None

    def resumed_seed(self, seed: int, was_given: bool) -> int:
        """A run without a fixed seed goes on with the one that it drew."""
        if self.saved is not None and not was_given:
            seed = self.saved["parameters"]["random_state"]
        self.header["parameters"]["random_state"] = seed
        return seed

    def verify(self, job: Job, encoding: Encoding) -> None:
        """Refuse to resume on other data, or with other parameters."""
        self.header |= {"partita_version": __version__, "data": _fingerprint(job, encoding)}
        if self.saved is None:
            return
        ours, theirs = self.header["parameters"], self.saved["parameters"]
        changed = [
            name
            for name in ("estimator", "partita_version", "data")
            if self.header[name] != self.saved[name]
        ]
        changed += [
            f"{name} (it was {theirs.get(name)!r})"
            for name in ours
            if ours[name] != theirs.get(name)
        ]
        if changed:
            raise ValueError(
                f"Cannot resume from {self.path}: the {', '.join(changed)} changed since it was "
                "written. Undo that, or delete the checkpoint to start again."
            )

    def restored(self, fresh: Training) -> Training:
        if self.saved is None:
            return fresh
        arrays, self.arrays = self.arrays, {}
        return snapshot.unflatten(
            self.saved["training"], fresh.run.model, arrays, _dataclasses(fresh)
        )

    def save_if_due(self, training: Training, encoding: Encoding) -> None:
        if time.monotonic() < self.due and not training.is_finished:
            return
        started, arrays = time.monotonic(), dict[str, np.ndarray]()
        tree = snapshot.flatten(training, training.run.model, arrays)
        model_file.write(
            self.path, self.header | {"groups": encoding.groups, "training": tree}, arrays
        )
        took = time.monotonic() - started
        self.due = started + max(_SECONDS_BETWEEN, took / _MOST_TIME_SHARE)


def _header(path: str | os.PathLike[str], arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    header = model_file.header_of(path, arrays) if model_file.is_ours(arrays) else {}
    if "training" not in header:
        raise ValueError(f"{path} exists and is not a checkpoint, so it is left as it is.")
    return header


def _dataclasses(fresh: Training) -> set[type]:
    """The only classes that a checkpoint may ask for: a fresh run's, and the phases' own."""
    found, waiting = {*PHASES.values(), Replicas, Leaps}, [fresh]
    while waiting:
        value = waiting.pop()
        if is_dataclass(value):
            found.add(type(value))
            waiting += vars(value).values()
    return found


def _fingerprint(job: Job, encoding: Encoding) -> str:
    digest = hashlib.sha256(model_file.to_json(encoding.to_dict()).encode())
    for X in (job.X, job.X_val):
        matrix: Any = np.empty((0, 0)) if X is None else encoding.encode(X)
        digest.update(str(matrix.shape).encode())
        if scipy.sparse.issparse(matrix):
            parts: Any = (matrix.data, matrix.indices, matrix.indptr)
        else:
            parts = (matrix[chunk] for chunk in chunks(*matrix.shape))
        for part in parts:
            digest.update(np.ascontiguousarray(part).view(np.uint8).data)
    for extra in (job.sample_weight, job.families):
        digest.update(model_file.to_json(None if extra is None else np.asarray(extra)).encode())
    return digest.hexdigest()
