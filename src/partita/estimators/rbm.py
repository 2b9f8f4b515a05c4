"""The restricted Boltzmann machine as a scikit-learn estimator."""

import os
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array

from partita.arrays.engine import Engine, Random
from partita.arrays.memory import require_memory
from partita.arrays.rows import Rows, split_gaps
from partita.encoding.encoding import Encoding
from partita.encoding.tables import LazyRows
from partita.estimators import parameters, scoring, terms
from partita.estimators.density import DensityEstimator
from partita.estimators.fitted import Fitted
from partita.estimators.terms import Terms
from partita.models import layered as rbm
from partita.models.layered import ascent, neighbours
from partita.models.layered.generic import GenericRBM
from partita.partition.marginal import Gaps
from partita.training import rules
from partita.training.rules import Request
from partita.units.layer import Layer
from partita.units.site import Site

_BYTES_PER_WEIGHT = 40  # Both layouts, the optimiser's moments, the average and the best so far.


class RBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityEstimator):
    """A restricted Boltzmann machine, trained by maximum likelihood.

    p(v) = sum_h exp(b . v + c . h + v W h) / Z for discrete units. What is left at "auto" is
    chosen from the data and shown in ``settings_``; what is set is obeyed.

    Parameters
    ----------
    n_components : int or "auto"
        The number of hidden units.
    learning_rate : float or "auto"
        A rate given without an ``optimizer`` means SGD, with no penalty, as in scikit-learn.
    batch_size : int or "auto"
    n_iter : int or "auto"
        Epochs. "auto" is the self-tuning run, which returns its best model.
    verbose : int
        Show progress on stderr.
    random_state : int, generator or None
    visible : str, list or dict
        "auto", "binary", "spin", "categorical" or "gaussian", for all columns or for each.
    hidden : {"binary", "spin", "gaussian", "relu"}
    method : {"auto", "cd", "pcd", "replay", "pt", "ptt", "exact"}
        The negative phase: contrastive divergence, persistent chains, a replay buffer,
        parallel tempering, parallel trajectory tempering, or enumeration.
    k : int or "auto"
        Gibbs sweeps an update.
    n_chains : int or "auto"
        Persistent chains.
    optimizer : {"auto", "adam", "sgd"}
    momentum : float or "auto"
        For SGD, or Adam's first decay rate.
    schedule : {"auto", "linear", "constant"}
        The rate falls linearly to 0 unless it is "constant".
    validation_fraction : float or "auto"
        The share of rows to hold out. "auto" holds out none when ``n_iter`` is given.
    centered : bool or "auto"
        Take steps in the centred parametrisation.
    l1, l2 : float or "auto"
        The penalty l1 |W| + l2 W**2 / 2 on the mean log-likelihood. Setting one zeroes the other.
    effort : {"fast", "normal", "best"}
        About 1/8, 1 and 7 times the work.
    scale, binarize : float, optional
        Divide the data by ``scale``; then read values above ``binarize`` as 1.
    checkpoint : path, optional
        ``fit`` saves its run there as it goes, and resumes from that file if it exists.
    device : str
        "cpu" for the Numba kernels, or a PyTorch device such as "cuda" or "torch:cpu".
    n_jobs : int, optional
        Threads; by default all cores. Results do not depend on it.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_statistics)
        W transposed. A categorical column has one statistic a label.
    intercept_visible_, intercept_hidden_ : ndarray
        b and c, in the plain, uncentred parametrisation.
    variance_ : ndarray of shape (n_statistics,)
        A Gaussian column's variance given the hidden units; NaN for the others.
    encoding_ : Encoding
        The columns' types and labels.
    settings_ : dict
        The hyperparameters in force at the end.
    history_ : list of dict
        One entry a stage of ``fit``: log-likelihoods, hyperparameters and any event.
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        learning_rate: float | str = "auto",
        batch_size: int | str = "auto",
        n_iter: int | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        visible: Any = "auto",
        hidden: str = "binary",
        method: str = "auto",
        k: int | str = "auto",
        n_chains: int | str = "auto",
        optimizer: str = "auto",
        momentum: float | str = "auto",
        schedule: str = "auto",
        validation_fraction: float | str = "auto",
        centered: bool | str = "auto",
        l1: float | str = "auto",
        l2: float | str = "auto",
        effort: str = "normal",
        scale: float | None = None,
        binarize: float | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        device: str = "cpu",
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.n_iter = n_iter
        self.verbose = verbose
        self.random_state = random_state
        self.visible = visible
        self.hidden = hidden
        self.method = method
        self.k = k
        self.n_chains = n_chains
        self.optimizer = optimizer
        self.momentum = momentum
        self.schedule = schedule
        self.validation_fraction = validation_fraction
        self.centered = centered
        self.l1 = l1
        self.l2 = l2
        self.effort = effort
        self.scale = scale
        self.binarize = binarize
        self.checkpoint = checkpoint
        self.device = device
        self.n_jobs = n_jobs

    @classmethod
    def from_weights(
        cls,
        weights: Any,
        visible_bias: Any,
        hidden_bias: Any,
        *,
        variance: Any = 1.0,
        n_states: Any = None,
        **params: Any,
    ) -> Self:
        """A fitted model with these parameters, in the precision of ``weights``.

        Parameters
        ----------
        weights : array of shape (n_statistics, n_components)
        visible_bias, hidden_bias : arrays of shape (n_statistics,) and (n_components,)
        variance : float or array of shape (n_statistics,)
            For Gaussian columns, whose own energy is v**2 / (2 variance) - b v.
        n_states : int or list, optional
            For categorical columns, each of which takes that many rows of ``weights``.
        **params
            The estimator's parameters. ``visible`` is "binary" unless it is given.
        """
        weights = check_array(weights, dtype=[np.float64, np.float32], input_name="weights")
        self = cls(**{"n_components": weights.shape[1], **params})
        parameters.check(self.get_params(deep=False))
        encoding = Encoding.of_kinds(
            self.visible, len(weights), n_states, self.scale, self.binarize
        )
        given = Terms(weights, visible_bias, hidden_bias, variance, 0.0)
        self._adopt_given(self._model_in(given, encoding), encoding)
        return self

    @property
    def components_(self) -> np.ndarray:
        return self._terms.weights.T

    @components_.setter
    def components_(self, value: Any) -> None:
        self._change_terms(weights=np.asarray(value, self._terms.weights.dtype).T)

    @property
    def intercept_visible_(self) -> np.ndarray:
        return self._terms.visible_bias

    @intercept_visible_.setter
    def intercept_visible_(self, value: Any) -> None:
        self._change_terms(visible_bias=value)

    @property
    def intercept_hidden_(self) -> np.ndarray:
        return self._terms.hidden_bias

    @intercept_hidden_.setter
    def intercept_hidden_(self, value: Any) -> None:
        self._change_terms(hidden_bias=value)

    @property
    def variance_(self) -> np.ndarray:
        return self._terms.variance

    @property
    def n_components_(self) -> int:
        return self._model.hidden.size

    def transform(self, X: Any) -> np.ndarray:
        """E[h | v], of shape (n_samples, n_components). Missing cells are summed out."""
        features = self._features(X)
        require_memory(features.shape, features.dtype.itemsize, "The features")
        return np.asarray(features)

    def _features(self, X: Any) -> LazyRows:
        matrix, single = self._encode(X), getattr(X, "dtype", None) == np.float32
        model, dtype = (self._model, np.float32) if single else (self._precise, np.float64)

        def compute(rows: Any) -> np.ndarray:
            states, free = split_gaps(matrix[rows])
            means = model.engine.to_numpy(model.hidden_means(states)).astype(dtype, copy=False)
            for row in scoring.gappy_rows(free):
                assert free is not None
                means[row] = Gaps(self._precise, states[row], free[row]).hidden_mean()
            return 2 * means - 1 if self._has_spins else means

        shape = matrix.shape[0], model.hidden.size
        return LazyRows(shape, np.dtype(dtype), compute, model.row_footprint)

    def inverse_transform(self, H: Any) -> Any:
        """E[v | h] in the user's scale; a labelled column gives its likeliest label."""
        means = self._precise.visible_means(self._hidden_states(H))
        return self.encoding_.decode_means(self._model.engine.to_numpy(means))

    def energy(self, V: Any, H: Any) -> np.ndarray:
        """E(v, h) for each pair of rows."""
        states, hidden = self._complete_rows(V, "energy"), self._hidden_states(H)
        if states.shape[0] != len(hidden):
            raise ValueError(f"V has {states.shape[0]} rows, but H has {len(hidden)}.")
        model = self._model.in_double()
        parts = [
            model.joint_energy(rows, hidden[chunk])
            for chunk, rows, _ in scoring.row_chunks(model, states)
        ]
        energies = np.concatenate([model.engine.to_numpy(part) for part in parts])
        return energies + self._energy_shift - self.encoding_.log_emission(V)

    def pseudo_likelihood(self, X: Any) -> np.ndarray:
        """sum_i log p(v_i | all other columns) for each row, which needs no log Z."""
        model = self._discrete("pseudo_likelihood").in_double()
        return self._pseudo_likelihood(X, partial(neighbours.pseudo_likelihood, model))

    def mutation_effects(self, sequence: Any) -> pd.DataFrame:
        """log p(mutant) - log p(sequence) for every change of one column.

        Parameters
        ----------
        sequence : str, or one row of the data

        Returns
        -------
        DataFrame with a row for each column of the data and a column for each label.
        """
        model, encoding = self._discrete("mutation_effects"), self.encoding_
        if encoding.groups:
            raise ValueError('Columns were merged into groups: fit with visible="binary".')
        state = encoding.encode_given(list(sequence) if isinstance(sequence, str) else sequence)
        if len(state) != 1 or np.isnan(state).any():
            raise ValueError("mutation_effects takes one sequence, with no missing value.")
        gains, effects = neighbours.log_gains(model, state)[0], {}
        for column, kind in zip(
            encoding.names or range(encoding.n_features), encoding.kinds, strict=True
        ):
            if kind != "ignore":
                where = encoding.column_slice(column)
                values = gains[where]
                if kind != "categorical":
                    values = values * np.concatenate([state[0, where], 1 - state[0, where]])
                effects[column] = dict(zip(encoding.column_labels(column), values, strict=True))
        return pd.DataFrame.from_dict(effects, orient="index")

    @property
    def _model(self) -> GenericRBM:
        return self._ready.model  # type: ignore[return-value]

    @property
    def _precise(self) -> GenericRBM:
        return self._ready.precise  # type: ignore[return-value]

    @property
    def _has_spins(self) -> bool:
        return self.settings_["hidden"] == "spin"

    @property
    def _terms(self) -> Terms:
        cache = self._ready.cache
        if "terms" not in cache:
            cache["terms"] = terms.in_user_terms(self._model, self.encoding_, self._has_spins)
        return cache["terms"]

    @property
    def _energy_shift(self) -> float:
        is_plain = self.encoding_.is_identity and not self._has_spins
        return 0.0 if is_plain else self._terms.energy_shift

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _choices(self) -> dict[str, Any]:
        hidden = "binary" if parameters.is_auto(self.hidden) else self.hidden
        return {"n_components": self.n_components_, "hidden": hidden}

    def _infer_encoding(self, X: Any) -> Encoding:
        return Encoding.infer(X, self.visible, scale=self.scale, binarize=self.binarize)

    def _may_group_columns(self) -> bool:
        return parameters.is_auto(self.visible) and self.method != "exact"

    def _layers(
        self, encoding: Encoding, n_hidden: int, engine: Engine, hidden: str
    ) -> tuple[Layer, Layer]:
        site = Site(hidden) if hidden in ("gaussian", "relu") else Site("binary")  # type: ignore[arg-type]
        return Layer(encoding.sites, engine), Layer([site] * n_hidden, engine)

    def _start_model(
        self, encoding: Encoding, rows: Rows, request: Request, random: Random
    ) -> GenericRBM:
        n_hidden = self.n_components
        if isinstance(n_hidden, str):
            n_hidden = rules.hidden_size(
                rows,
                request,
                "gaussian" not in encoding.kinds,
                self.hidden not in ("gaussian", "relu"),
            )
        require_memory((rows.width, n_hidden), _BYTES_PER_WEIGHT, "Training this model")
        layers = self._layers(encoding, n_hidden, parameters.engine_of(self), self.hidden)
        return rbm.start_from_data(
            *layers, rows.moments, rows.effective_size, request.n_iter is None, random
        )

    def _model_arrays(self) -> dict[str, np.ndarray]:
        names = "weights", "visible_bias", "hidden_bias", "precision"
        return {name: self._model.engine.to_numpy(getattr(self._model, name)) for name in names}

    def _model_from(
        self, arrays: dict[str, np.ndarray], encoding: Encoding, settings: dict[str, Any]
    ) -> GenericRBM:
        weights, engine = arrays["weights"], parameters.engine_of(self)
        visible, hidden = self._layers(encoding, weights.shape[1], engine, settings["hidden"])
        biases = arrays["visible_bias"], arrays["hidden_bias"], arrays["precision"]
        model = rbm.assemble(visible, hidden, weights, *biases)
        if not (visible.is_discrete or hidden.is_discrete) and ascent.coupling(model)[0][-1] >= 1:
            raise ValueError(
                "Z is infinite, or may be: with real units on both sides, the largest singular "
                "value of the weights, each row times its column's spread, must be under 1."
            )
        return model

    def _change_terms(self, **changes: Any) -> None:
        if self.encoding_.groups:
            raise ValueError('Columns were merged into groups: fit with visible="binary".')
        self._set_terms(self._terms._replace(**changes), self.encoding_)

    def _set_terms(self, given: Terms, encoding: Encoding) -> None:
        self._adopt(Fitted(self._model_in(given, encoding), encoding, self._ready.seed))

    def _model_in(self, given: Terms, encoding: Encoding) -> GenericRBM:
        checked, spins = terms.checked(given, encoding), self.hidden == "spin"
        arrays = terms.in_model_terms(checked, encoding, spins)
        return self._model_from(arrays, encoding, {"hidden": self.hidden})

    def _hidden_states(self, H: Any) -> np.ndarray:
        n_hidden = self.n_components_
        hidden = check_array(H, dtype=np.float64, input_name="H")
        if hidden.shape[1] != n_hidden:
            raise ValueError(
                f"H has {hidden.shape[1]} columns, but there are {n_hidden} hidden units."
            )
        return (hidden + 1) / 2 if self._has_spins else hidden

    def _discrete(self, verb: str) -> GenericRBM:
        if not self._model.is_discrete:
            raise ValueError(f"{verb} needs discrete columns, and this model has Gaussian ones.")
        return self._precise

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
