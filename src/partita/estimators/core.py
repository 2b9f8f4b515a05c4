"""The base class of the estimators: fitting, scoring and saving."""

import os
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from partita.arrays.engine import Random
from partita.arrays.memory import require_memory
from partita.arrays.rows import Rows
from partita.encoding.encoding import Encoding
from partita.estimators import fitting, parameters, records, scoring
from partita.estimators.fitted import Fitted
from partita.estimators.parameters import COUNT, NATURAL, POSITIVE, Parameters, one_of, require
from partita.models.model import Trainable
from partita.partition.estimate import Estimate
from partita.partition.solver import DEFAULT_TOL, require_enumerable
from partita.sampling.modes import Modes
from partita.storage import model_file
from partita.training.run import Run

STRUCTURE = (
    "n_components", "hidden", "visible", "scale", "binarize", "given", "graph", "fields",
    "sparsity", "layer_sizes", "energy", "domain", "n_features", "base_scale", "sampler",
    "n_leapfrog",
)  # fmt: skip


class Core(Parameters):
    """A subclass says how its model starts, and how it goes to and from arrays."""

    n_features_in_: int
    settings_: dict[str, Any]
    _stream: Any = None
    _run_class: Any = Run

    def _log_likelihoods(self, X: Any) -> tuple[scoring.Masses, Estimate]:
        raise NotImplementedError

    def _witnesses(self, X: Any) -> Any:
        """States of the model that these rows stand for, to search for modes from."""
        raise NotImplementedError

    def _start_model(
        self, encoding: Encoding, rows: Rows, asked: dict[str, Any], random: Random
    ) -> Trainable:
        raise NotImplementedError

    def _model_arrays(self) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def _model_from(
        self, arrays: dict[str, np.ndarray], encoding: Encoding, settings: dict[str, Any]
    ) -> Trainable:
        raise NotImplementedError

    def _infer_encoding(self: Any, X: Any, **options: Any) -> Encoding:
        return Encoding.infer(X, self.visible, scale=self.scale, binarize=self.binarize, **options)

    def _may_group_columns(self) -> bool:
        return False

    def _adjusted(self, asked: dict[str, Any], encoding: Encoding, rows: Rows) -> dict[str, Any]:
        """The user's settings, with any that this kind of model adds for ``fit``."""
        return asked

    def _choices(self) -> dict[str, Any]:
        """What the model adds to ``settings_``."""
        return {}

    @property
    def _energy_shift(self) -> float:
        """The energy in the user's terms, less that of the encoded model."""
        return 0.0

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
            Whole numbers count repeats of the rows. Other weights matter only in proportion.
        X_val : like X, optional
            Rows to tune on, which are never trained on. Without them a tuned run holds out
            some rows of ``X``, which rejoin the training for its last part.
        families : array of shape (n_samples,), optional
            Rows with the same label stay on one side of that split.
        """
        fitting.fit(self, X, sample_weight, X_val, families)
        return self

    def log_partition(
        self,
        method: str = "auto",
        *,
        X: Any = None,
        tol: float = DEFAULT_TOL,
        n_chains: int | None = None,
        n_steps: int | None = None,
        random_state: Any = None,
    ) -> Estimate:
        """log Z, with its bounds and whether they can be trusted.

        The best estimate so far is kept, used by ``score`` and saved with the model.

        Parameters
        ----------
        method : {"auto", "exact", "ais"}
            "auto" enumerates when that is quick, and otherwise anneals.
        X : array-like, optional
            Rows to check the estimate against, and to search for modes from.
        tol : float
            Annealing goes on until each bound is this close to the value.
        n_chains, n_steps : int, optional
            Run one forward pass of this size, with no checks; it is never ``reliable``.
        random_state : int or generator, optional
            By default the model's own seed, so that the result repeats.
        """
        require("method", method, one_of("auto", "exact", "ais"))
        require("tol", tol, POSITIVE)
        self._require_no_inputs("log_partition")
        require("n_chains", n_chains, COUNT.or_none())
        require("n_steps", n_steps, COUNT.or_none())
        fitted = self._ready
        model, single = fitted.model, n_chains is not None or n_steps is not None
        rows = None if X is None else self._witnesses(X)
        seed = None if random_state is None else parameters.seed_of(random_state)
        if method == "exact" or (method == "auto" and not single and fitted.is_cheap_to_enumerate):
            require_enumerable(model.costs.exact, "The exact log Z")
            estimate = fitted.exact()
        elif single:
            require_memory((n_chains or 100, model.visible.size), 4, "n_chains")
            random = model.engine.random(fitted.seed if seed is None else seed)
            estimate = fitted.single_pass(rows, n_chains or 100, n_steps or 10_000, random)
        elif method == "auto" and X is None and seed is None:
            estimate = fitted.log_partition(tol)
        else:
            estimate = fitted.annealed(tol, seed, rows)
        return estimate.plus(-self._energy_shift)

    def score_samples(self, X: Any, *, return_stderr: bool = False) -> Any:
        """log p(x) = -F(x) - log Z for each row, in nats. Missing cells are summed out.

        With ``return_stderr``, also each row's standard error from gaps that had to be annealed.

        Raises
        ------
        UnreliableEstimateError
            If log Z cannot be settled. It carries the bounds.
        """
        values, stderr = self._log_likelihoods(X)[0][:2]
        return (values, stderr) if return_stderr else values

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood, in nats per row."""
        values = self._log_likelihoods(X)[0].values
        return float(np.average(values, weights=parameters.weights_of(sample_weight, len(values))))

    def log_likelihood(self, X: Any, sample_weight: Any = None) -> Estimate:
        """``score`` with the bounds that log Z and annealed gaps give, and its error over rows."""
        return scoring.summary(*self._log_likelihoods(X), sample_weight)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one .npz that ``partita.load`` opens, with any estimate of log Z made so far."""
        model_file.write(path, *records.record_of(self))

    @classmethod
    def _restored(cls, header: dict[str, Any], arrays: dict[str, np.ndarray], **given: Any) -> Self:
        return records.restored(cls, header, arrays, **given)

    def _storable_parameters(self, seed: int, **changes: Any) -> dict[str, Any]:
        """The parameters as JSON can hold them."""
        given = self.get_params(deep=False) | changes | {"checkpoint": None}
        if not NATURAL.or_none().holds(given["random_state"]):
            given["random_state"] = seed
        return parameters.to_json(given)

    def _check_parameters(self) -> None:
        parameters.check(self.get_params(deep=False))

    def _adopt(self, model: Trainable, encoding: Encoding, seed: int | None, **known: Any) -> None:
        """Take a new model. Without a seed, the same parameters still give the same log Z."""
        stream = parameters.seed_of(self.random_state) if seed is None else seed
        seed = 0 if seed is None and self.random_state is None else stream
        structure = {name: getattr(self, name) for name in STRUCTURE if name in vars(self)}
        known = {"modes": Modes.none(model.visible)} | known
        self._fitted = Fitted(model, seed, encoding=encoding, structure=structure, **known)
        self._stream, self._random, self._device = (
            None,
            model.engine.random(stream + 1),
            self.device,
        )
        self.encoding_, self.n_iter_, self.settings_ = encoding, 0, self._choices()
        self.history_: list[dict[str, Any]] = []
        note_features(self, encoding)

    @property
    def _ready(self) -> Fitted:
        """The fitted model, with the device, threads and effort that the parameters now name."""
        if not hasattr(self, "_fitted"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        if self.device != self._device:
            engine, self._device = parameters.engine_of(self), self.device
            model = self._model_from(self._model_arrays(), self.encoding_, self.settings_)
            self._fitted, self._stream = replace(self._fitted, model=model, cache={}), None
            self._random = engine.random(self._random.key())
        self._fitted.model.engine.n_jobs = self.n_jobs or -1
        self._fitted.effort = parameters.effort_of(self)
        return self._fitted

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def _require_no_inputs(self, verb: str) -> None:
        if self._ready.encoding.inputs:
            raise ValueError(
                f"{verb} needs a model of whole rows, and this one has inputs (given=)."
            )

    def _encode(self, X: Any) -> Any:
        return self._ready.encoding.encode(X, type(self).__name__)

    def _random_for(self, random_state: Any) -> Random:
        engine = self._ready.model.engine
        return (
            self._random
            if random_state is None
            else engine.random(parameters.seed_of(random_state))
        )


def note_features(estimator: Any, encoding: Encoding) -> None:
    """Set the attributes by which scikit-learn knows an estimator's input."""
    estimator.n_features_in_ = encoding.n_features
    vars(estimator).pop("feature_names_in_", None)
    if encoding.feature_names is not None:
        estimator.feature_names_in_ = np.array(encoding.feature_names, dtype=object)
