"""The verbs that every fitted energy model shares."""

import math
import os
import warnings
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse

from partita import __version__
from partita.arrays.engine import Random
from partita.arrays.functions import chunks
from partita.arrays.memory import require_memory
from partita.arrays.rows import Rows, split_gaps
from partita.encoding.encoding import Encoding
from partita.encoding.tables import LazyRows
from partita.estimators import filling, parameters, scoring
from partita.estimators.checkpoints import parameters_from_json
from partita.estimators.fitted import DEFAULT_TOL, Fitted
from partita.estimators.parameters import COUNT, NATURAL, POSITIVE, one_of, require
from partita.estimators.trainable import Trainable
from partita.models.model import Model
from partita.partition import checked
from partita.partition.checked import Evidence
from partita.partition.estimate import SIGMAS, Estimate, UnreliableEstimateError
from partita.partition.survey import distinct_energies_bound
from partita.sampling.diagnostics import Diagnostics
from partita.storage import model_file

_GREY_NOTE = (
    "Values between 0 and 1 are read as probabilities: the score is the mean log-likelihood of "
    f"{scoring.N_BINARISATIONS} fixed binarisations, and not a density of the grey levels."
)


class GreyLevelsWarning(UserWarning):
    """A score is a mean over binarisations."""


class DensityEstimator(Trainable):
    """Subclasses also supply the model's arrays for its file."""

    def _model_arrays(self) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def _model_from(
        self, arrays: dict[str, np.ndarray], encoding: Encoding, settings: dict[str, Any]
    ) -> Model:
        raise NotImplementedError

    @property
    def _energy_shift(self) -> float:
        """The energy in the user's terms, less that of the encoded model."""
        return 0.0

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
        require("n_chains", n_chains, COUNT.or_none())
        require("n_steps", n_steps, COUNT.or_none())
        fitted, effort = self._ready, parameters.effort_of(self)
        model, single = fitted.model, n_chains is not None or n_steps is not None
        seed = fitted.seed if random_state is None else parameters.seed_of(random_state)
        extra = (
            Evidence()
            if X is None
            else scoring.evidence_from(model, self._encode(X), fitted.binary)
        )
        if method == "exact" or (method == "auto" and not single and fitted.is_cheap_to_enumerate):
            if fitted.tol > 0:
                fitted.offer(checked.exact(model), 0.0)
            estimate = fitted.log_partition(effort)
        elif single:
            require_memory((n_chains or 100, model.width), 4, "n_chains")
            evidence = fitted.evidence if X is None else extra
            random = model.engine.random(seed)
            estimate = checked.single_pass(
                model, evidence, n_chains or 100, n_steps or 10_000, random
            )
        elif method == "auto" and X is None and random_state is None:
            estimate = fitted.log_partition(effort, tol)
        else:
            estimate = fitted.annealed(extra, tol, effort, seed)
            if not fitted.is_cheap_to_enumerate:
                fitted.offer(estimate, tol)
        return estimate.plus(-self._energy_shift)

    def score_samples(self, X: Any, *, return_stderr: bool = False) -> Any:
        """log p(x) = -F(x) - log Z for each row, in nats. Missing cells are summed out.

        With ``return_stderr``, also each row's standard error from gaps that had to be annealed.

        Raises
        ------
        UnreliableEstimateError
            If log Z cannot be settled. It carries the bounds.
        """
        values, stderr, _ = self._log_likelihoods(X)
        return (values, stderr) if return_stderr else values

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood, in nats per row."""
        values = self._log_likelihoods(X)[0]
        return float(np.average(values, weights=parameters.weights_of(sample_weight, len(values))))

    def log_likelihood(self, X: Any) -> Estimate:
        """``score`` with bounds: those of log Z, widened by the error of any annealed gaps."""
        values, stderr, log_z = self._log_likelihoods(X)
        mean = log_z.negated().plus(log_z.value + values.mean())
        # Equal rows share their error, so it does not average out among them.
        shared = pd.Series(stderr).groupby(values).sum() if stderr.any() else stderr
        gaps = float(np.sqrt(np.square(shared).sum())) / len(values)
        lower, upper = mean.lower - SIGMAS * gaps, mean.upper + SIGMAS * gaps
        method = "ais" if gaps else mean.method
        return Estimate(mean.value, math.hypot(mean.stderr, gaps), lower, upper, method, True)

    def free_energy(self, X: Any) -> np.ndarray:
        """F(x) = -log p(x) - log Z for each row, with hidden units and missing cells summed out."""
        fitted, matrix = self._ready, self._encode(X)
        masses = scoring.log_masses(fitted.precise, matrix, np.zeros_like(fitted.binary))
        return self._energy_shift - masses.values - fitted.encoding.log_emission(X)

    def sample(
        self,
        n_samples: int = 1,
        *,
        given: Any = None,
        random_state: Any = None,
        return_diagnostics: bool = False,
    ) -> Any:
        """Equilibrium draws, in the columns, labels and container of the training data.

        Parameters
        ----------
        n_samples : int
        given : dict or row, optional
            ``{column: value}``, or one row with NaN in the cells to draw.
        random_state : int or generator, optional
            By default each call continues the model's own stream.
        return_diagnostics : bool
            Also return the ``Diagnostics`` of the chains.
        """
        require("n_samples", n_samples, COUNT)
        fitted, random = self._ready, self._random_for(random_state)
        effort = parameters.effort_of(self)
        require_memory((n_samples, fitted.model.width), 16, "The samples")
        if given is None:
            states, diagnostics = fitted.draw(n_samples, effort, random)
        else:
            state, free = split_gaps(fitted.encoding.encode_given(given))
            if len(state) != 1:
                raise ValueError(f"given must be one row, not {len(state)}; impute takes many.")
            states, diagnostics = np.repeat(state, n_samples, axis=0), Diagnostics("exact")
            if free is not None:
                rest = Fitted(
                    fitted.model.conditioned(state[0], free[0])[0], fitted.encoding, random.key()
                )
                states[:, free[0]], diagnostics = rest.draw(n_samples, effort, random)
        samples = fitted.encoding.decode(states)
        return (samples, diagnostics) if return_diagnostics else samples

    def impute(self, X: Any, *, n_draws: int | None = None, random_state: Any = None) -> Any:
        """A copy of ``X`` with each missing cell's likeliest value, or its mean if it is real.

        With ``n_draws``, a list of that many copies, each filled with a joint draw.
        """
        require("n_draws", n_draws, COUNT.or_none())
        fitted = self._ready
        if n_draws is None:
            return fitted.encoding.fill(X, self._likeliest_rows(X, fitted.model.width))
        random, matrix = self._random_for(random_state), self._encode(X)
        size = (matrix.nnz,) if scipy.sparse.issparse(matrix) else matrix.shape
        require_memory((n_draws, *size), 8, "The draws")
        draws = filling.drawn_rows(fitted.precise, matrix, n_draws, random)
        return [fitted.encoding.fill(X, states) for states in draws]

    def impute_proba(self, X: Any) -> pd.DataFrame:
        """The probability of each state of each cell, given the row's known cells.

        Columns are named like "colour=red". A real column holds its conditional mean.
        """
        means = filling.expected_rows(self._ready.precise, self._encode(X))
        require_memory(means.shape, 8, "The probabilities")
        table = self._ready.encoding.probabilities(np.asarray(means))
        return table.set_axis(X.index) if isinstance(X, pd.DataFrame) else table

    def gibbs(self, v: Any, n_steps: int = 1) -> Any:
        """Raw MCMC sweeps from the rows of ``v``. Binary arrays come back as booleans."""
        require("n_steps", n_steps, NATURAL)
        if getattr(v, "ndim", 2) == 1:
            return self.gibbs(np.asarray(v)[None], n_steps)[0]
        fitted, matrix = self._ready, self._encode(v)
        model, rows, parts = fitted.model, Rows(matrix, fitted.binary), []
        require_memory(matrix.shape, 1 if fitted.is_plain_bits else 8, "The chains")
        for chunk in chunks(len(rows), model.width):
            moved = model.step(rows.take(chunk, self._random.host).states, self._random, n_steps)
            moved = model.engine.to_numpy(moved)
            parts.append(moved.astype(np.uint8, copy=False) if fitted.is_plain_bits else moved)
        states = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if fitted.is_plain_bits and not isinstance(v, pd.DataFrame):
            return states.view(bool)
        return fitted.encoding.decode(states)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one .npz that ``partita.load`` opens, with any estimate of log Z made so far."""
        model_file.write(path, *self._record())

    def _record(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        fitted = self._ready
        header = {
            "partita_version": __version__,
            "estimator": type(self).__name__,
            "parameters": self._storable_parameters(fitted.seed) | {"device": "cpu"},
            "encoding": fitted.encoding.to_dict(),
            "settings": self.settings_,
            "history": self.history_,
            "n_iter": self.n_iter_,
            "seed": fitted.seed,
            "bound": fitted.bound,
            "estimate": fitted.estimate and asdict(fitted.estimate),
            "tol": fitted.tol,
        }
        arrays = self._model_arrays()
        if fitted.samples is not None:
            arrays["samples"] = fitted.model.engine.to_numpy(fitted.samples)
        return header, arrays

    @classmethod
    def _restored(cls, header: dict[str, Any], arrays: dict[str, np.ndarray], **given: Any) -> Self:
        if "training" in header:
            raise ValueError("This file is a checkpoint, and not a model: resume the fit from it.")
        stored = parameters_from_json(header["parameters"])
        self, encoding = cls(**stored | given), Encoding.from_dict(header["encoding"])
        parameters.check(self.get_params(deep=False))
        model, estimate = self._model_from(arrays, encoding, header["settings"]), header["estimate"]
        evidence = arrays.get("samples"), header["bound"], estimate and Estimate(**estimate)
        self._adopt(Fitted(model, encoding, header["seed"], *evidence, header["tol"]))
        self.settings_, self.history_, self.n_iter_ = (
            header["settings"],
            header["history"],
            header["n_iter"],
        )
        return self

    def _given_seed(self) -> int:
        """With no ``random_state``, the same parameters still give the same log Z."""
        return parameters.seed_of(0 if self.random_state is None else self.random_state)

    def _adopt_given(self, model: Model, encoding: Encoding, samples: Any = None) -> None:
        """Take a model that was not trained here."""
        self._adopt(Fitted(model, encoding, self._given_seed(), samples))
        if self.random_state is None:
            self._random = self._random_for(parameters.seed_of(None))

    def _complete_rows(self, X: Any, verb: str) -> Any:
        matrix = self._encode(X)
        if Rows(matrix, self._ready.binary).has_gaps:
            raise ValueError(f"{verb} needs complete rows, but the input contains NaN: use impute.")
        return matrix

    def _pseudo_likelihood(self, X: Any, of_states: Callable[[Any], Any]) -> np.ndarray:
        fitted, matrix = self._ready, self._complete_rows(X, "pseudo_likelihood")
        to_numpy = fitted.model.engine.to_numpy
        parts = [
            scoring.over_binarisations(
                lambda rows: to_numpy(of_states(rows)), states, fitted.binary
            )
            for _, states, _ in scoring.row_chunks(fitted.model, matrix)
        ]
        return np.concatenate(parts) + fitted.encoding.log_emission(X)

    def _encode(self, X: Any) -> Any:
        return self._ready.encoding.encode(X, type(self).__name__)

    def _random_for(self, random_state: Any) -> Random:
        engine = self._ready.model.engine
        return (
            self._random
            if random_state is None
            else engine.random(parameters.seed_of(random_state))
        )

    def _log_likelihoods(self, X: Any) -> tuple[np.ndarray, np.ndarray, Estimate]:
        fitted, matrix, effort = self._ready, self._encode(X), parameters.effort_of(self)
        masses = scoring.log_masses(fitted.precise, matrix, fitted.binary)
        if masses.has_grey:
            warnings.warn(_GREY_NOTE, GreyLevelsWarning, stacklevel=3)
        log_z = fitted.estimate or fitted.log_partition(effort)
        if log_z.method != "exact" and fitted.model.is_discrete:
            # These very rows may show that there is more mass than was found.
            bound = distinct_energies_bound(-masses.values[masses.complete])
            if bound > log_z.upper:
                extra = scoring.evidence_from(fitted.model, matrix, fitted.binary)._replace(
                    bound=bound
                )
                fitted.offer(fitted.annealed(extra, DEFAULT_TOL, effort, fitted.seed), DEFAULT_TOL)
                log_z = fitted.estimate or log_z
        values = masses.values + fitted.encoding.log_emission(X)
        if not log_z.reliable:
            mean, public = float(values.mean()), log_z.plus(-self._energy_shift)
            raise UnreliableEstimateError(public, mean - log_z.upper, mean - log_z.lower)
        return values - log_z.value, masses.stderr, log_z

    def _likeliest_rows(self, X: Any, width: int) -> LazyRows:
        """The first ``width`` statistics. Decoding picks a one-hot site's largest by itself."""
        fitted = self._ready
        return filling.expected_rows(fitted.precise, self._encode(X)).mapped(
            lambda means: np.where(fitted.binary, means > 0.5, means)[:, :width], width
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.input_tags.categorical = tags.input_tags.string = True
        return tags
