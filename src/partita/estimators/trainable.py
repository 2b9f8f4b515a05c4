"""``fit`` and ``partial_fit``, for every kind of model."""

import math
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from partita.arrays.engine import Random
from partita.arrays.rows import Rows
from partita.encoding.encoding import Encoding
from partita.estimators import parameters, progress
from partita.estimators.checkpoints import MarksClones, checkpoint_of, parameters_to_json
from partita.estimators.fitted import Fitted
from partita.estimators.fitting import Job, rows_of
from partita.models.model import Model
from partita.storage.checkpoint import Checkpoint
from partita.training import loop, rules
from partita.training.rules import Request
from partita.training.run import Run, chains_from_data
from partita.training.settings import Settings
from partita.training.state import Training

_STREAM_HALF_LIFE = 1000
_REQUEST_NAMES = [field.name for field in fields(Request)]
_SHOWN = set(_REQUEST_NAMES) - {"hybrid"}


@dataclass
class Stream:
    """What ``partial_fit`` keeps between calls, and the parameters that it was made for."""

    run: Run
    settings: Settings
    parameters: list[Any]


def note_features(estimator: Any, encoding: Encoding) -> None:
    """Set the attributes by which scikit-learn knows an estimator's input."""
    estimator.n_features_in_ = encoding.n_features
    vars(estimator).pop("feature_names_in_", None)
    if encoding.feature_names is not None:
        estimator.feature_names_in_ = np.array(encoding.feature_names, dtype=object)


class Trainable(MarksClones):
    """Subclasses store their parameters, and supply ``_start_model``."""

    random_state: Any
    verbose: int
    checkpoint: Any
    n_features_in_: int
    settings_: dict[str, Any]
    validation_fraction: Any
    schedule: str
    batch_size: Any
    _stream: Stream | None

    def _start_model(
        self, encoding: Encoding, rows: Rows, request: Request, random: Random
    ) -> Model:
        raise NotImplementedError

    def _infer_encoding(self, X: Any) -> Encoding:
        raise NotImplementedError

    def _may_group_columns(self) -> bool:
        return False

    def _choices(self) -> dict[str, Any]:
        """What the model adds to ``settings_``."""
        return {}

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        X_val: Any = None,
        families: Any = None,
    ) -> Self:
        """Maximise the likelihood of the rows of ``X``.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame of shape (n_samples, n_features)
            NaN is a missing value, and is summed out.
        y : ignored
        sample_weight : array of shape (n_samples,), optional
        X_val : like X, optional
            Rows to tune on, which are never trained on. Without them a tuned run holds out
            some rows of ``X``, which rejoin the training for its last part.
        families : array of shape (n_samples,), optional
            Rows with the same label stay on one side of that split.
        """
        parameters.check(self.get_params(deep=False))
        request, fraction = parameters.request_of(self), self.validation_fraction or 0.0
        if parameters.is_auto(fraction):
            fraction = None if request.n_iter is None else 0.0
        engine, seed = parameters.engine_of(self), parameters.seed_of(self.random_state)
        encoding = self._infer_encoding(X)
        per_row = [sample_weight, families]
        with checkpoint_of(self, seed, encoding, [X, X_val], per_row) as checkpoint:
            if checkpoint:
                seed = checkpoint.seed(seed, parameters.NATURAL.holds(self.random_state))
            start = self._start_model
            job = Job(X, X_val, sample_weight, families, fraction, request, start, engine, seed)
            if checkpoint and checkpoint.has_state:
                encoding = encoding.with_groups(checkpoint.notes["groups"])
            elif request.n_iter is None and self._may_group_columns():
                encoding = job.best_encoding(encoding)
            self._train(job, encoding, checkpoint)
        return self

    def _train(self, job: Job, encoding: Encoding, checkpoint: Checkpoint | None) -> None:
        split = job.split(encoding)
        training = job.begin(encoding, split)
        if checkpoint:
            checkpoint.notes["groups"] = encoding.groups
            training = checkpoint.restored(training, training.run.model)
        states = loop.train(training, split)
        if self.verbose:
            progress.say(encoding.describe())
            states = progress.shown(states)
        try:
            for _ in states:
                if checkpoint and (checkpoint.is_due or training.is_finished):
                    checkpoint.save(training, training.run.model)
        except KeyboardInterrupt:
            # The run may be in the middle of an update, so the last checkpoint stays as it is.
            self._keep_best(training, encoding, job.seed)
            raise
        self._keep_best(training, encoding, job.seed)
        if self.verbose:
            progress.say(progress.describe(self.settings_))

    def _keep_best(self, training: Training, encoding: Encoding, seed: int) -> None:
        model = training.best_model().fastest_copy()
        self._adopt(Fitted(model, encoding, seed, training.samples, training.data_bound))
        self.history_, self.n_iter_ = training.history, round(training.epochs)
        self._note_settings(training.settings, training.position)

    def _storable_parameters(self, seed: int) -> dict[str, Any]:
        """The parameters as JSON can hold them."""
        given = self.get_params(deep=False)
        if not parameters.NATURAL.or_none().holds(given["random_state"]):
            given["random_state"] = seed
        return self._storable(given | {"checkpoint": None})

    def _storable(self, given: dict[str, Any]) -> dict[str, Any]:
        return parameters_to_json(given)

    def partial_fit(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """One pass over ``X`` in minibatches, from the current weights.

        The rate falls as 1 / sqrt(1 + updates / 1000), unless ``schedule="constant"``.
        """
        fitted, stream = getattr(self, "_fitted", None), getattr(self, "_stream", None)
        current = [getattr(self, name, None) for name in _REQUEST_NAMES]
        if stream is None or stream.parameters != current:
            parameters.check(self.get_params(deep=False))
            stream = None
        encoding = fitted.encoding if fitted else self._infer_encoding(X)
        rows = rows_of(encoding, X, sample_weight, fitted and fitted.binary)
        seed = fitted.seed if fitted else parameters.seed_of(self.random_state)
        n_updates = self.settings_.get("n_updates", 0) if fitted else 0
        if stream is None:
            stream = Stream(*self._open_stream(encoding, rows, fitted, seed + n_updates), current)
        elif fitted:  # The weights are about to change in place, even if this call fails.
            self._fitted = fitted.forgotten()
        run, settings = stream.run, stream.settings
        numbers = range(n_updates, n_updates + math.ceil(len(rows) / settings.batch_size))
        pace = 0 if self.schedule == "constant" else 1 / _STREAM_HALF_LIFE
        run.advance(rows, settings, [(1 + pace * number) ** -0.5 for number in numbers])
        n_updates = numbers.stop
        if fitted is None or run.model is not fitted.model:
            run.check(settings)
            self._adopt(Fitted(run.model, encoding, seed), keep_history=fitted is not None)
            self._note_settings(settings, n_updates)
        self._stream, self.settings_["n_updates"] = stream, n_updates
        return self

    def _open_stream(
        self, encoding: Encoding, rows: Rows, fitted: Fitted | None, seed: int
    ) -> tuple[Run, Settings]:
        request = replace(parameters.request_of(self), n_iter=1)
        request = replace(request, batch_size=request.batch_size or 64)
        random = parameters.engine_of(self).random(seed)
        model = (
            fitted.model.fastest_copy()
            if fitted
            else self._start_model(encoding, rows, request, random)
        )
        settings = rules.plan(request, rows, model)[0]
        if request.tunes_penalty:  # A chunk says nothing of how many rows there are in all.
            known = self.settings_ if fitted else {}
            settings = replace(
                settings, l1=known.get("l1", 0.0), l2=known.get("l2", min(settings.l2, 1e-4))
            )
        settings = replace(settings, batch_size=request.batch_size or settings.batch_size)
        chains = fitted and chains_from_data(model, rows, settings.n_chains, random)
        return Run.start(model, rows, settings, random, chains), settings

    def _adopt(self, fitted: Fitted, keep_history: bool = False) -> None:
        self._fitted, self._stream = fitted, None
        self._random = fitted.model.engine.random(fitted.seed + 1)
        self.encoding_ = fitted.encoding
        note_features(self, fitted.encoding)
        if not keep_history:
            self.history_, self.n_iter_, self.settings_ = [], 0, self._choices()

    def _note_settings(self, settings: Settings, n_updates: int) -> None:
        chosen = {name: value for name, value in asdict(settings).items() if name in _SHOWN}
        self.settings_ = {**self._choices(), **chosen, "n_updates": n_updates}

    @property
    def _ready(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        return self._fitted

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")
