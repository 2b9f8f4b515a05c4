"""Save a run as it goes, so that a killed fit resumes to the very same weights."""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse

from partita.arrays.functions import chunks
from partita.data.atomic import exclusive
from partita.storage import model_file, snapshot

_SECONDS_BETWEEN = 5.0
_MOST_TIME_SHARE = 0.03
# These change how a fit is run or shown, and never its result.
_FREE_PARAMETERS = ("checkpoint", "n_jobs", "verbose")


class Checkpoint:
    """One run's file: what the run is of, its state once it has one, and its owner's ``notes``."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self._due, self._arrays = path, 0.0, {}
        self.header: dict[str, Any] = {"training": None}
        if os.path.exists(path):
            self._arrays = arrays = model_file.read_arrays(path)
            self.header = model_file.header_of(path, arrays) if model_file.is_ours(arrays) else {}
        if "training" not in self.header:
            raise ValueError(f"{path} exists and is not a checkpoint, so it is left as it is.")
        self.notes: dict[str, Any] = self.header.setdefault("notes", {})

    @classmethod
    @contextmanager
    def held(
        cls,
        path: str | os.PathLike[str],
        maker: dict[str, str],
        parameters: dict[str, Any],
        data: Iterable[Any],
        is_shared: bool = False,
    ) -> Iterator[Self]:
        """Lock and open a run's file, and refuse one of another maker, data or parameters.

        Runs that share a path each keep a file beside it, named after their digest.
        """
        kept = {name: value for name, value in parameters.items() if name not in _FREE_PARAMETERS}
        run = {**maker, "data": fingerprint(data)}
        run["parameters"] = json.loads(model_file.to_json(dict(sorted(kept.items()))))
        if is_shared:
            path = Path(path).with_stem(f"{Path(path).stem}.{fingerprint([run])[:16]}")
        with exclusive(path, wait=is_shared):
            self = cls(path)
            if self.has_state:
                self._require_same(run)
            self.header |= run
            yield self

    @property
    def has_state(self) -> bool:
        return self.header["training"] is not None

    def seed(self, seed: int, is_given: bool) -> int:
        """A run without a fixed seed goes on with the one that it drew."""
        if self.notes.setdefault("seed", seed) != seed and is_given:
            raise self._refusal([f"random_state (it was {self.notes['seed']})"])
        return self.notes["seed"]

    def restored(self, fresh: Any) -> Any:
        """The saved state, or else ``fresh``. Models take the shape of its ``templates``."""
        if not self.has_state:
            return fresh
        arrays, self._arrays = self._arrays, {}
        return snapshot.unflatten(self.header["training"], fresh.templates, arrays)

    def save(self, state: Any = None) -> None:
        """With no state, the file says only how the run was begun."""
        started, arrays = time.monotonic(), dict[str, np.ndarray]()
        self.header["training"] = snapshot.flatten(state, state and state.templates, arrays)
        model_file.write(self.path, self.header, arrays)
        self._due = started + max(_SECONDS_BETWEEN, (time.monotonic() - started) / _MOST_TIME_SHARE)

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def _require_same(self, run: dict[str, Any]) -> None:
        saved = self.header["parameters"]
        changed = [name for name in run if name != "parameters" and run[name] != self.header[name]]
        changed += [
            f"{name} (it was {saved.get(name)!r})"
            for name, value in run["parameters"].items()
            if value != saved.get(name) and name != "random_state"  # See `seed`.
        ]
        if changed:
            raise self._refusal(changed)

    def _refusal(self, changed: list[str]) -> ValueError:
        return ValueError(
            f"Cannot resume from {self.path}: the {', '.join(changed)} changed since it was "
            "written. Undo that, or delete the checkpoint to start again."
        )


def fingerprint(parts: Iterable[Any]) -> str:
    """A digest of data frames, numeric matrices of any kind, and whatever JSON can hold."""
    digest = hashlib.sha256()
    for part in parts:
        label: Any = part
        blocks: Iterable[Any] = ()
        if isinstance(part, pd.DataFrame):
            label = list(map(str, part.columns))
            # pandas cannot hash every object, such as a list in a Parquet cell.
            columns = (c.map(repr) if c.dtype == object else c for _, c in part.items())
            blocks = (pd.util.hash_pandas_object(column, index=False) for column in columns)
        elif scipy.sparse.issparse(part):
            label, blocks = part.shape, (part.data, part.indices, part.indptr)
        elif len(getattr(part, "shape", ())) == 2:
            label, blocks = part.shape, (part[rows] for rows in chunks(*part.shape))
        digest.update(model_file.to_json(label).encode())
        for block in blocks:
            digest.update(np.ascontiguousarray(block).view(np.uint8).data)
    return digest.hexdigest()
