"""The fully visible Boltzmann machine as a scikit-learn estimator."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import check_array

from partita.arrays.engine import Engine, Random
from partita.arrays.memory import require_memory
from partita.arrays.rows import Rows
from partita.encoding.encoding import Encoding
from partita.encoding.inference import position_of
from partita.estimators import parameters
from partita.estimators.tabular import Inputs, TableEstimator
from partita.models.couplings import Symmetric
from partita.models.pairwise import Pairwise
from partita.training.rules import tunes_penalty
from partita.units.layer import Layer

_BYTES_PER_COUPLING = 60  # The tiles, the optimiser's moments and temporaries, average and best.
_MOST_EXACT_BITS = 18
_EXACT_EFFORT = 0.25  # The problem is convex, and no chains need time to mix.
_EXACT_BATCH = 1024
# With this many rows a coupling, overfitting is too slight to measure, so the penalty is fixed.
_AMPLE_ROWS, _PRIOR_PRECISION = 50, 0.1


@dataclass(repr=False, eq=False, kw_only=True)
class BoltzmannMachine(Inputs, parameters.TableParameters, TableEstimator):
    """The fully visible pairwise model (Ising, or Potts on labels), trained by maximum likelihood.

    p(x) = exp(h . x + sum_{i<j} J_ij x_i x_j) / Z, where each x_i is 0/1, -1/+1, or one of the
    one-hot statistics of a categorical or numeric column.

    Parameters
    ----------
    visible : str, list or dict
        "auto", "binary", "spin", "categorical" or "numeric", for all columns or for each.
    graph : list of pairs of columns, NetworkX graph or square array, optional
        The only pairs that couple.
    fields : bool
        False keeps h at 0, which makes a model of spins symmetric under flipping them all.
    given : list of columns, optional
        Inputs. The model is then of the other columns given these, and so is its score.
    method : {"auto", "cd", "pcd", "replay", "pt", "ptt", "exact", "pseudo"}
        The negative phase. In ``fit``, "auto" is the exact gradient for up to 2^18 states without
        gaps, unless ``k`` or ``n_chains`` is set, and otherwise persistent chains. "pseudo"
        maximises the pseudo-likelihood, as plmDCA does.
    k : int or "auto"
        Single-site Gibbs sweeps an update.
    l1, l2 : float or "auto"
        The penalty l1 |J| + l2 J**2 / 2 on the couplings between 0/1 states, which are four
        times those between spins. Setting one zeroes the other.
    learning_rate, batch_size, n_iter, n_chains, optimizer, momentum, schedule, centered
        As for ``RBM``.
    validation_fraction, effort, scale, binarize, checkpoint, device, n_jobs, verbose, random_state
        As for ``RBM``.

    Attributes
    ----------
    couplings_ : ndarray of shape (n_statistics, n_statistics)
        J: symmetric, and 0 within a column. Spin columns count as -1/+1, and others as 0/1.
    fields_ : ndarray of shape (n_statistics,)
        h, in the same terms.
    encoding_, settings_, history_
        As for ``RBM``.
    """

    graph: Any = None
    fields: bool = True

    @classmethod
    def from_couplings(
        cls, couplings: Any, fields: Any = 0.0, *, n_states: Any = None, **params: Any
    ) -> Self:
        """A fitted model with these parameters.

        Parameters
        ----------
        couplings : array or sparse matrix of shape (n_statistics, n_statistics)
            Symmetric, and 0 within a column. Each pair counts once in the energy.
        fields : float or array of shape (n_statistics,)
        n_states : int or list, optional
            For categorical columns, each of which takes that many rows of ``couplings``.
        **params
            The estimator's parameters. ``visible`` is "binary" unless it is given.
        """
        self = cls(**params)
        self._check_parameters()
        table = _checked_table(couplings, fields)
        encoding = Encoding.of_kinds(
            self.visible, table.shape[1], n_states, self.scale, self.binarize
        )
        encoding = _discrete(encoding if self.given is None else encoding.with_inputs(self.given))
        widths = [site.width for site in encoding.sites]
        if sum(widths) != table.shape[1]:
            raise ValueError(f"visible lists {len(widths)} types for {table.shape[1]} columns.")
        owners = np.repeat(np.arange(len(widths)), widths)
        if table[:-1][owners[:, None] == owners].any():
            raise ValueError("couplings must be 0 between the states of one column.")
        slope, shift = _slope_and_shift(encoding)
        self._adopt(
            self._model_of(_substituted(table, 1 / slope, -shift / slope), encoding), encoding, None
        )
        return self

    @property
    def couplings_(self) -> np.ndarray:
        return self._user_table[:-1]

    @property
    def fields_(self) -> np.ndarray:
        return self._user_table[-1]

    def _log_gains(self, states: np.ndarray) -> np.ndarray:
        return self._precise.log_gains(states)

    def _pair_couplings(self) -> np.ndarray:
        return self._precise.engine.to_numpy(self._precise.couplings)

    @property
    def _precise(self) -> Pairwise:
        return self._ready.precise

    @property
    def _user_table(self) -> np.ndarray:
        cache, model = self._ready.cache, self._precise
        if "table" not in cache:
            table = model.engine.to_numpy(model.parameters).reshape(-1, model.visible.size)
            cache["table"] = _substituted(table, *_slope_and_shift(self.encoding_))
            cache["table"].flags.writeable = False
        return cache["table"]

    @property
    def _energy_shift(self) -> float:
        # The energy in the user's terms is 0 where the user's values are.
        shift = self.encoding_.affine()[1]
        return -float(self._precise.energy(shift[None])[0]) if shift.any() else 0.0

    def _infer_encoding(self, X: Any, **options: Any) -> Encoding:
        return _discrete(super()._infer_encoding(X, **options))

    def _adjusted(self, asked: dict[str, Any], encoding: Encoding, rows: Rows) -> dict[str, Any]:
        is_unset = not asked.keys() & {"method", "k", "n_chains", "inputs"}
        layer = Layer(encoding.sites, Engine())
        if is_unset and layer.log2_states <= _MOST_EXACT_BITS and not rows.has_gaps:
            batch = {} if "n_iter" in asked else {"batch_size": _EXACT_BATCH}
            asked = batch | asked | {"method": "exact", "effort": _EXACT_EFFORT * asked["effort"]}
        links = self._structure(layer, encoding).links
        n_couplings = layer.widths @ links @ layer.widths / 2
        if tunes_penalty(asked) and rows.effective_size > _AMPLE_ROWS * n_couplings:
            asked = asked | {"l2": _PRIOR_PRECISION / rows.effective_size}
        return asked

    def _start_model(
        self, encoding: Encoding, rows: Rows, asked: dict[str, Any], random: Random
    ) -> Pairwise:
        require_memory((rows.width, rows.width), _BYTES_PER_COUPLING, "Training this model")
        table = np.zeros((rows.width + 1, rows.width), np.float32)
        if self.fields:
            layer = Layer(encoding.sites, Engine()).holding(table[-1:])
            table[-1] = layer.resembling(
                rows.moments[0], None, 0.5 / max(rows.effective_size, 20)
            ).bias
        return self._model_of(table, encoding)

    def _model_of(self, table: np.ndarray, encoding: Encoding) -> Pairwise:
        layer = Layer(encoding.sites, parameters.engine_of(self))
        return Pairwise.of(layer, table, self._structure(layer, encoding))

    def _structure(self, layer: Layer, encoding: Encoding) -> Symmetric:
        links, is_modelled = None, np.array(encoding.kinds) != "ignore"
        if self.graph is not None:
            if 2 < getattr(self.graph, "shape", [0])[-1] != encoding.n_features:
                raise ValueError(
                    f"graph has shape {self.graph.shape}, for {encoding.n_features} columns."
                )
            links = np.zeros((encoding.n_features,) * 2, bool)
            for edge in parameters.edges_of(self.graph):
                i, j = (position_of(end, encoding.names, encoding.n_features) for end in edge)
                links[i, j] = links[j, i] = True
            links = links[np.ix_(is_modelled, is_modelled)]
        if encoding.inputs:
            is_output = ~encoding.is_input[layer.bounds[:-1]]
            links = (is_output | is_output[:, None]) & (True if links is None else links)
        return Symmetric(layer, links, None if self.fields else encoding.affine()[1])

    def _model_arrays(self) -> dict[str, np.ndarray]:
        model = self._ready.model
        table = model.engine.to_numpy(model.parameters).reshape(-1, model.visible.size)
        return {"couplings": table[:-1], "fields": table[-1]}

    def _model_from(
        self, arrays: dict[str, np.ndarray], encoding: Encoding, settings: dict[str, Any]
    ) -> Pairwise:
        table = np.vstack([arrays["couplings"], arrays["fields"]])
        return self._model_of(table, encoding)


def _discrete(encoding: Encoding) -> Encoding:
    for title, column, _ in encoding.modelled_columns() if "gaussian" in encoding.kinds else ():
        if column.kind == "gaussian":
            raise ValueError(
                f"BoltzmannMachine takes no Gaussian column, such as {title!r}. Set its type to "
                "'numeric', or use RBM."
            )
    return encoding


def _checked_table(couplings: Any, fields: Any) -> np.ndarray:
    couplings = couplings.toarray() if hasattr(couplings, "toarray") else couplings
    couplings = check_array(couplings, dtype=np.float64, input_name="couplings")
    width, fields = len(couplings), np.asarray(fields, np.float64)
    if couplings.shape != (width, width) or fields.shape not in ((width,), ()):
        raise ValueError(
            "couplings must be square, and fields have one entry a column, but their shapes are "
            f"{couplings.shape} and {fields.shape}."
        )
    if not np.allclose(couplings, couplings.T) or couplings.diagonal().any():
        raise ValueError(
            "couplings must be symmetric, with a zero diagonal. From one triangle U, give U + U.T."
        )
    if not np.isfinite(fields).all():
        raise ValueError("fields must be finite, with no NaN.")
    return np.vstack([(couplings + couplings.T) / 2, np.broadcast_to(fields, width)])


def _slope_and_shift(encoding: Encoding) -> tuple[np.ndarray, np.ndarray]:
    matrix, shift = encoding.affine()
    return matrix.diagonal(), shift


def _substituted(table: np.ndarray, slope: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """The couplings and fields for y, from those for x = slope * y + shift."""
    return slope * np.vstack([slope[:, None] * table[:-1], table[-1] + shift @ table[:-1]])
