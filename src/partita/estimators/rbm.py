"""The restricted Boltzmann machine as a scikit-learn estimator."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array

from partita.arrays.engine import Random
from partita.arrays.memory import require_memory
from partita.arrays.rows import Rows, split_gaps
from partita.backends.array.bipartite import Bipartite
from partita.encoding.encoding import Encoding
from partita.encoding.sequences import are_sequences
from partita.encoding.tables import LazyRows
from partita.estimators import interactions, parameters, scoring, terms, thermal
from partita.estimators.core import note_features
from partita.estimators.tabular import Inputs, TableEstimator
from partita.estimators.terms import Terms
from partita.models.confined import Confined
from partita.models.layered import exact
from partita.models.layered.model import Layered
from partita.models.layered.start import start_from_data, start_from_factors
from partita.training import rules
from partita.units.layer import Layer
from partita.units.site import Site

_SPARSITY = 0.025
_BYTES_PER_WEIGHT = 40  # Both layouts, the optimiser's moments, the average and the best so far.


@dataclass(repr=False, eq=False)
class RBMParameters(parameters.TableParameters):
    n_components: int | str = "auto"
    _: KW_ONLY
    hidden: str = "binary"
    sparsity: float | str = 0.0


@dataclass(repr=False, eq=False)
class _Parameters(Inputs, RBMParameters):
    pass


class RBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Parameters, TableEstimator):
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
        "auto", "binary", "spin", "categorical", "numeric" or "gaussian", for all or each column.
    hidden : {"binary", "spin", "gaussian", "relu", "drelu"}
    sparsity : float or "auto"
        The strength of a penalty that confines each hidden unit to a few columns.
    given : list of columns, optional
        Inputs. The model is then of the other columns given these, and so is its score.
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
    n_readings : int or "auto"
        How often ``fit`` measures the log-likelihood for ``history_``.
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
        W transposed. A column has one statistic a label, or a bin if it is numeric.
    intercept_visible_, intercept_hidden_ : ndarray
        b and c, in the plain, uncentred parametrisation.
    variance_ : ndarray of shape (n_statistics,)
        A Gaussian column's variance given the hidden units; NaN for the others.
    hidden_shape_ : ndarray of shape (3, n_components), or (0, n_components)
        Each dReLU unit's precision above 0, its precision below 0, and its kink.
    importance_ : ndarray of shape (n_components,)
        The nats a row that each unit adds to the log-likelihood. It is worked out from samples.
    encoding_ : Encoding
        The columns' types and labels.
    settings_ : dict
        The hyperparameters in force at the end.
    history_ : list of dict
        One entry a stage of ``fit``: log-likelihoods, hyperparameters and any event.
    """

    @classmethod
    def from_weights(
        cls,
        weights: Any,
        visible_bias: Any,
        hidden_bias: Any,
        *,
        variance: Any = 1.0,
        n_states: Any = None,
        hidden_shape: Any = None,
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
        hidden_shape : array like ``hidden_shape_``, optional
        **params
            The estimator's parameters. ``visible`` is "binary" unless it is given.
        """
        weights = check_array(weights, dtype=[np.float64, np.float32], input_name="weights")
        self = cls(**{"n_components": weights.shape[1], **params})
        self._check_parameters()
        encoding = Encoding.of_kinds(
            self.visible, len(weights), n_states, self.scale, self.binarize
        )
        given = Terms(weights, visible_bias, hidden_bias, variance, hidden_shape)
        encoding = encoding if self.given is None else encoding.with_inputs(self.given)
        self._adopt(self._model_in(given, encoding, self.hidden), encoding, None)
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
    def hidden_shape_(self) -> np.ndarray:
        return self._terms.hidden_shape

    @property
    def n_components_(self) -> int:
        return self._model.hidden.size

    @property
    def importance_(self) -> np.ndarray:
        return interactions.importances(self._ready)

    def transform(self, X: Any) -> np.ndarray:
        """E[h | v], of shape (n_samples, n_components). Missing cells are summed out."""
        features = self._features(X)
        require_memory(features.shape, features.dtype.itemsize, "The features")
        return np.asarray(features)

    def _features(self, X: Any) -> LazyRows:
        fitted, matrix, single = self._ready, self._encode(X), getattr(X, "dtype", 0) == np.float32
        backend, dtype = (
            (self._model.backend, np.float32) if single else (self._precise, np.float64)
        )

        def compute(rows: Any) -> np.ndarray:
            states, free = split_gaps(matrix[rows])
            means = backend.engine.to_numpy(backend.hidden_means(states)).astype(dtype, copy=False)
            if free is not None:
                places, which, gaps = fitted.gaps(states, free)
                means[places] = gaps.means(hidden=True, repeats=2)[which]
            return 2 * means - 1 if self._has_spins else means

        shape = matrix.shape[0], backend.hidden.size
        return LazyRows(shape, np.dtype(dtype), compute, backend.costs.row_size)

    def gibbs(self, v: Any, n_steps: int = 1, *, return_hidden: bool = False) -> Any:
        """Raw sweeps from the rows of ``v``. Binary arrays come back as booleans.

        With ``return_hidden``, also a draw of the hidden units given each row that is returned.
        """
        rows = super().gibbs(v, n_steps)
        if not return_hidden:
            return rows
        is_one = getattr(v, "ndim", 2) == 1 and not are_sequences(v)
        backend, states = self._model.backend, self._encode(rows[None] if is_one else rows)
        drawn = backend.hidden.draw(backend.hidden_field(states[:]), self._random)
        hidden = backend.engine.on_host(drawn, float)[0 if is_one else slice(None)]
        return rows, 2 * hidden - 1 if self._has_spins else hidden

    def inverse_transform(self, H: Any) -> Any:
        """E[v | h] in the user's scale; a labelled column gives its likeliest label."""
        means = self._precise.visible.mean(self._precise.visible_field(self._hidden_states(H)))
        return self.encoding_.decode_means(self._model.engine.to_numpy(means))

    def energy(self, V: Any, H: Any) -> np.ndarray:
        """E(v, h) for each pair of rows."""
        states, hidden = self._complete_rows(V, "energy"), self._hidden_states(H)
        if states.shape[0] != len(hidden):
            raise ValueError(f"V has {states.shape[0]} rows, but H has {len(hidden)}.")
        backend, energies = self._precise.in_double(), np.empty(len(hidden))
        for chunk, rows, _ in scoring.row_chunks(self._ready, states):
            own, field = backend.floats(hidden[chunk]), backend.hidden_field(rows)
            above = backend.hidden.energy(own, field) + backend.hidden.fixed_energy(own)
            energies[chunk] = backend.engine.to_numpy(
                backend.visible.energy(backend.floats(rows)) + above
            )
        return energies + self._energy_shift - self.encoding_.log_emission(V)

    def _log_gains(self, states: np.ndarray) -> np.ndarray:
        return self._precise.in_double().log_gains(states)

    def _pair_couplings(self) -> np.ndarray:
        return interactions.effective_couplings(self._ready)

    def _with_hidden_fixed(self, hidden: Any) -> Layered:
        return thermal.with_hidden_fixed(self._ready.precise, self.settings_["hidden"], hidden)

    @property
    def _model(self) -> Layered:
        return self._ready.model  # type: ignore[return-value]

    @property
    def _precise(self) -> Bipartite:
        return self._ready.precise.backend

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

    def _may_group_columns(self) -> bool:
        return parameters.is_auto(self.visible) and self.method != "exact" and self.given is None

    def _layers(self, encoding: Encoding, n_hidden: int, hidden: str) -> tuple[Layer, Layer]:
        engine, site = (
            parameters.engine_of(self),
            Site(parameters.HIDDEN_UNITS.get(hidden, "binary")),
        )
        return Layer(encoding.sites, engine), Layer([site] * n_hidden, engine)

    def _adjusted(self, asked: dict[str, Any], encoding: Encoding, rows: Rows) -> dict[str, Any]:
        if self.sparsity and rules.tunes_penalty(asked):  # That is penalty enough.
            asked = asked | {"l2": 0.5 / rows.effective_size}
        # A run that starts from factor analysis has only to polish it, unless there are gaps.
        is_solved = exact.is_normal(*self._layers(encoding, 1, self.hidden)) and not rows.has_gaps
        return asked | {"pace": 0.05} if is_solved and "n_iter" not in asked else asked

    def _start_model(
        self, encoding: Encoding, rows: Rows, asked: dict[str, Any], random: Random
    ) -> Layered:
        n_hidden = self.n_components
        if isinstance(n_hidden, str):
            visible, unit = self._layers(encoding, 1, self.hidden)
            n_hidden = rules.hidden_size(rows, asked, visible, unit.is_discrete)
        require_memory((rows.width, n_hidden), _BYTES_PER_WEIGHT, "Training this model")
        layers, is_long = self._layers(encoding, n_hidden, self.hidden), "n_iter" not in asked
        if is_long and exact.is_normal(*layers):
            return self._penalised(start_from_factors(*layers, rows, random))
        return self._penalised(
            start_from_data(*layers, rows.moments, rows.effective_size, is_long, random)
        )

    def _penalised(self, model: Layered) -> Layered:
        if not self.sparsity:
            return model
        if not (model.visible.is_discrete or model.hidden.is_discrete):
            raise ValueError(
                "sparsity needs binary hidden units, or columns that are not Gaussian."
            )
        strength = _SPARSITY if parameters.is_auto(self.sparsity) else float(self.sparsity)
        return Layered(model.backend, Confined(model.structure, model.visible, strength))

    def _model_arrays(self) -> dict[str, np.ndarray]:
        return terms.arrays_of(self._model)

    def _model_from(
        self, arrays: dict[str, np.ndarray], encoding: Encoding, settings: dict[str, Any]
    ) -> Layered:
        visible, hidden = self._layers(encoding, arrays["weights"].shape[1], settings["hidden"])
        model = terms.model_of(visible, hidden, arrays)
        if not np.isfinite(model.engine.to_numpy(model.hidden.spread())).all():
            raise ValueError("The precisions in hidden_shape must be positive.")
        if (
            not (visible.is_discrete or hidden.is_discrete)
            and exact.coupling(model.backend)[0][-1] >= 1
        ):
            raise ValueError(
                "Z is infinite, or may be: with real units on both sides, the largest singular "
                "value of the weights, each row times its column's spread, must be under 1."
            )
        return self._penalised(model)

    def _change_terms(self, encoding: Encoding | None = None, **changes: Any) -> None:
        encoding, fitted = encoding or self.encoding_, self._ready
        if encoding.is_merged:
            raise ValueError('Columns were merged into groups: fit with visible="binary".')
        model = self._model_in(self._terms._replace(**changes), encoding, self.settings_["hidden"])
        self._fitted, self._stream = replace(fitted.with_model(model), encoding=encoding), None
        self.encoding_ = encoding
        note_features(self, encoding)

    def _model_in(self, given: Terms, encoding: Encoding, hidden: str) -> Layered:
        arrays = terms.in_model_terms(terms.checked(given, encoding), encoding, hidden == "spin")
        return self._model_from(arrays, encoding, {"hidden": hidden})

    def _hidden_states(self, H: Any) -> np.ndarray:
        n_hidden = self.n_components_
        hidden = check_array(H, dtype=np.float64, input_name="H")
        if hidden.shape[1] != n_hidden:
            raise ValueError(
                f"H has {hidden.shape[1]} columns, but there are {n_hidden} hidden units."
            )
        return (hidden + 1) / 2 if self._has_spins else hidden

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
