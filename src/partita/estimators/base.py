"""The base class of the estimators: every verb that an energy model has."""

import os
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.exceptions import NotFittedError

from partita.arrays.engine import Random
from partita.arrays.functions import chunks
from partita.arrays.memory import require_memory
from partita.arrays.rows import Rows
from partita.encoding.encoding import Encoding
from partita.encoding.sequences import are_sequences, as_strings
from partita.estimators import filling, fitting, parameters, records, scoring, thermal
from partita.estimators.fitted import Fitted
from partita.estimators.parameters import COUNT, NATURAL, POSITIVE, Parameters, one_of, require
from partita.models.model import Trainable
from partita.partition.estimate import Estimate
from partita.partition.solver import DEFAULT_TOL, require_enumerable
from partita.partition.survey import distinct_energies_bound
from partita.sampling.modes import Modes
from partita.storage import model_file

STRUCTURE = (
    "n_components", "hidden", "visible", "scale", "binarize", "given", "graph", "fields",
    "sparsity", "energy", "domain", "n_features", "base_scale", "sampler", "n_leapfrog",
)  # fmt: skip


class Estimator(Parameters):
    """A subclass says how its model starts, and how it goes to and from arrays."""

    n_features_in_: int
    settings_: dict[str, Any]
    _stream: Any = None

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

    def _with_hidden_fixed(self, hidden: Any) -> Any:
        raise ValueError(f"A {type(self).__name__} has no hidden units to fix.")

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

    def partial_fit(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """One pass over ``X`` in minibatches, from the current weights.

        The rate falls as 1 / sqrt(1 + updates / 1000), unless ``schedule="constant"``.
        """
        fitting.partial_fit(self, X, sample_weight)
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
        model, single, rows = fitted.model, n_chains is not None or n_steps is not None, None
        seed = None if random_state is None else parameters.seed_of(random_state)
        if X is not None:
            rows, energies = scoring.witnesses(fitted, self._encode(X))
            if model.visible.is_discrete:
                fitted.bound = max(fitted.bound, distinct_energies_bound(energies))
            rows = model.engine.asarray(
                rows[np.random.default_rng(0).permutation(rows.shape[0])[:1024]]
            )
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

    def free_energy(self, X: Any) -> np.ndarray:
        """F(x) = -log p(x) - log Z for each row, with hidden units and missing cells summed out."""
        masses = scoring.log_masses(self._ready, self._encode(X), averages_grey=False)
        return self._energy_shift - masses.values - self.encoding_.log_emission(X)

    def sample(
        self,
        n_samples: int = 1,
        *,
        given: Any = None,
        temperature: float = 1.0,
        hidden: Any = None,
        random_state: Any = None,
        return_diagnostics: bool = False,
    ) -> Any:
        """Equilibrium draws, in the columns, labels and container of the training data.

        Parameters
        ----------
        n_samples : int
        given : dict or row, optional
            ``{column: value}``, or one row with NaN in the cells to draw. A conditional model
            needs all its inputs here.
        temperature : float
            Draw in proportion to p(x)^(1 / temperature). Below 1, likely rows become likelier.
        hidden : dict, optional
            ``{unit: value}``, for hidden units to hold fixed.
        random_state : int or generator, optional
            By default each call continues the model's own stream.
        return_diagnostics : bool
            Also return the ``Diagnostics`` of the chains.
        """
        random = self._random_for(random_state)
        model = None if hidden is None else self._with_hidden_fixed(hidden)
        states, diagnostics = thermal.drawn_states(
            self._ready, n_samples, random, given, temperature, model
        )
        samples = self.encoding_.heated(1 / temperature)[0].decode(states, random.host, given)
        return (samples, diagnostics) if return_diagnostics else samples

    def entropy(self, *, n_samples: int = 4096, random_state: Any = None) -> Estimate:
        """-E[log p(x)] in nats: exact for up to a million states, and otherwise from samples."""
        self._require_no_inputs("entropy")
        fitted, random = self._ready, self._random_for(random_state)
        return thermal.entropy(fitted, fitted.log_partition(), n_samples, random)

    def heat_capacity(
        self, temperatures: Any = 1.0, *, n_samples: int = 4096, random_state: Any = None
    ) -> Any:
        """Var[log p(x)] / T^2 under p(x)^(1/T): an ``Estimate`` for each temperature T."""
        self._require_no_inputs("heat_capacity")
        fitted, random = self._ready, self._random_for(random_state)
        found = [
            thermal.heat_capacity(fitted, t, n_samples, random)
            for t in np.ravel(temperatures).tolist()
        ]
        return found if np.ndim(temperatures) else found[0]

    def impute(self, X: Any, *, n_draws: int | None = None, random_state: Any = None) -> Any:
        """A copy of ``X`` with each missing cell's likeliest label, or a number near its mean.

        With ``n_draws``, a list of that many copies, each filled with a joint draw.
        """
        require("n_draws", n_draws, COUNT.or_none())
        fitted, matrix = self._ready, self._encode(X)
        if n_draws is None:
            return fitted.encoding.fill(X, filling.likeliest_rows(fitted, matrix, matrix.shape[1]))
        size = (matrix.nnz,) if scipy.sparse.issparse(matrix) else matrix.shape
        require_memory((n_draws, *size), 8, "The draws")
        random = self._random_for(random_state)
        draws = filling.drawn_rows(fitted, matrix, n_draws, random)
        return [fitted.encoding.fill(X, states, random.host) for states in draws]

    def impute_proba(self, X: Any) -> pd.DataFrame:
        """The probability of each state of each cell, given the row's known cells.

        Columns are named like "colour=red". A column of numbers holds its conditional mean.
        """
        means = filling.expected_rows(self._ready, self._encode(X), repeats=8)
        require_memory(means.shape, 8, "The probabilities")
        table = self._ready.encoding.probabilities(np.asarray(means), X)
        return table.set_axis(X.index) if isinstance(X, pd.DataFrame) else table

    def gibbs(self, v: Any, n_steps: int = 1) -> Any:
        """Raw MCMC sweeps from the rows of ``v``. Binary arrays come back as booleans.

        A missing cell starts from a draw given the rest of its row. Inputs stay as they are.
        """
        require("n_steps", n_steps, NATURAL)
        if getattr(v, "ndim", 2) == 1 and not are_sequences(v):
            return self.gibbs(np.asarray(v)[None], n_steps)[0]
        fitted, matrix = self._ready, self._encode(v)
        model, random, parts = fitted.model, self._random, []
        require_memory(matrix.shape, 1 if fitted.is_plain_bits else 8, "The chains")
        for chunk in chunks(matrix.shape[0], -(-matrix.shape[1] // model.engine.breadth**2)):
            starts, _, free = Rows(matrix, model.visible.binary).take(chunk, random.host)
            for row, cells in filling.drawn_cells(fitted, starts, free, 1, random):
                starts[row, np.asarray(free)[row]] = cells[0]
            outputs = np.broadcast_to(~fitted.encoding.is_input, starts.shape)
            moved = model.engine.to_numpy(
                model.step(starts, random, n_steps, outputs if fitted.encoding.inputs else None)
            )
            parts.append(moved.astype(np.uint8, copy=False) if fitted.is_plain_bits else moved)
        states = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if fitted.is_plain_bits and not isinstance(v, pd.DataFrame):
            return states.view(bool)
        rows = fitted.encoding.decode(
            states, random.host, v if fitted.encoding.inputs else None, only_inputs=True
        )
        return (
            as_strings(list(map(list, rows)) if isinstance(rows, list) else rows, v)
            if are_sequences(v)
            else rows
        )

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

    def _require_same_structure(self) -> None:
        for name, before in self._ready.structure.items():
            if getattr(self, name) is not before and not np.array_equal(
                getattr(self, name), before
            ):
                raise ValueError(
                    f"{name} was {before!r} when this model was made, and only fit can change it."
                )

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

    def _complete_rows(self, X: Any, verb: str) -> Any:
        matrix = self._encode(X)
        if Rows(matrix, self._ready.model.visible.binary).has_gaps:
            raise ValueError(
                f"{verb} needs complete rows, but the input contains NaN or unseen values."
            )
        return matrix

    def _encode(self, X: Any) -> Any:
        return self._ready.encoding.encode(X, type(self).__name__)

    def _random_for(self, random_state: Any) -> Random:
        engine = self._ready.model.engine
        return (
            self._random
            if random_state is None
            else engine.random(parameters.seed_of(random_state))
        )

    def _log_likelihoods(self, X: Any) -> tuple[scoring.Masses, Estimate]:
        fitted, matrix = self._ready, self._encode(X)
        emission = fitted.encoding.log_emission(X)
        if fitted.encoding.inputs:
            return scoring.conditional_log_likelihoods(fitted, matrix, emission)
        return scoring.log_likelihoods(fitted, matrix, emission, self._energy_shift)


def note_features(estimator: Any, encoding: Encoding) -> None:
    """Set the attributes by which scikit-learn knows an estimator's input."""
    estimator.n_features_in_ = encoding.n_features
    vars(estimator).pop("feature_names_in_", None)
    if encoding.feature_names is not None:
        estimator.feature_names_in_ = np.array(encoding.feature_names, dtype=object)
