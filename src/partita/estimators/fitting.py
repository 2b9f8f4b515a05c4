"""From an estimator's parameters and the user's data to a run that is ready to start."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from partita.arrays import tasks
from partita.arrays.engine import Engine, Random
from partita.arrays.rows import Rows
from partita.data.groups import find_exclusive_groups
from partita.encoding.encoding import Encoding
from partita.estimators import parameters
from partita.estimators.fitted import Fitted, binary_columns
from partita.models.model import Model
from partita.partition import checked
from partita.training import loop
from partita.training.rules import Request
from partita.training.split import Split, hold_out
from partita.training.state import Training

_TRIAL_EFFORT, _TRIAL_TOL = 0.07, 0.3

Starter = Callable[[Encoding, Rows, Request, Random], Model]


@dataclass(frozen=True)
class Job:
    """One fit's data and wishes, under any encoding. ``fraction`` of None picks the hold-out."""

    X: Any
    X_val: Any
    sample_weight: Any
    families: Any
    fraction: float | None
    request: Request
    start_model: Starter
    engine: Engine
    seed: int

    def split(self, encoding: Encoding) -> Split:
        rows = rows_of(encoding, self.X, self.sample_weight)
        if self.X_val is not None:
            return Split(rows, rows_of(encoding, self.X_val), rows)
        families = self.families
        if families is not None:
            if np.shape(families) != rows.matrix.shape[:1]:
                raise ValueError(
                    f"families needs one label for each of {rows.matrix.shape[0]} rows."
                )
            families = np.asarray(families)[slice(None) if rows.numbers is None else rows.numbers]
        return hold_out(rows, self.fraction, families, np.random.default_rng([self.seed, 1]))

    def begin(self, encoding: Encoding, split: Split) -> Training:
        random = self.engine.random(self.seed)
        model = self.start_model(encoding, split.training, self.request, random)
        training = loop.begin(model, split, self.request, random)
        weight = self.request.hybrid.weight if self.request.hybrid else 1
        training.offset = weight * float(np.mean(encoding.log_emission(self.X)))
        return training

    def best_encoding(self, encoding: Encoding) -> Encoding:
        """Merge exclusive binary columns into categorical ones, if a short trial favours that."""
        split = self.split(encoding)
        if split.validation is None:
            return encoding
        grouped = encoding.with_groups(find_exclusive_groups(split.everything.matrix))
        if not grouped.groups:
            return encoding
        trial = replace(
            self, request=replace(self.request, effort=_TRIAL_EFFORT * self.request.effort)
        )
        plain, merged = tasks.run_all(trial.validation_score, [(encoding,), (grouped,)])
        return grouped if merged > plain else encoding

    def validation_score(self, encoding: Encoding) -> float:
        """The validation log-likelihood after a run in which those rows never rejoin."""
        training_rows, validation, _ = self.split(encoding)
        split = Split(training_rows, validation, training_rows)
        training = self.begin(encoding, split)
        for _ in loop.train(training, split):
            pass
        # The run's own quick log Z flatters a model that mixes badly, as unmerged groups do.
        model, random = training.best_model(), training.side_random()
        fitted = Fitted(model, encoding, self.seed, training.samples, training.data_bound)
        if fitted.is_cheap_to_enumerate:
            log_z = model.exact_log_partition()
        else:
            work = training.n_updates * training.update_cost
            log_z = checked.settle(fitted.survey, _TRIAL_TOL, work / 2, random).value
        monitor = loop.monitor_of(training, split)
        assert monitor.validation is not None
        return monitor.objective(model, monitor.validation, log_z, random) + training.offset


def rows_of(encoding: Encoding, X: Any, sample_weight: Any = None, binary: Any = None) -> Rows:
    """The encoded rows, less those of zero weight."""
    matrix = encoding.encode(X)
    weights = parameters.weights_of(sample_weight, matrix.shape[0])
    numbers = None if weights is None or weights.all() else np.flatnonzero(weights)
    return Rows(matrix, binary_columns(encoding) if binary is None else binary, numbers, weights)
