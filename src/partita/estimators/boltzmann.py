"""The fully visible Boltzmann machine as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from sklearn.utils import check_array

from partita.arrays.engine import Random
from partita.arrays.memory import require_memory
from partita.arrays.rows import Rows
from partita.encoding.encoding import Encoding
from partita.estimators import parameters
from partita.estimators.base import Estimator
from partita.models.pairwise import Pairwise
from partita.training.rules import tunes_penalty
from partita.units.binary import Binary

_BYTES_PER_COUPLING = 60  # The tiles, the optimiser's moments and temporaries, average and best.
_MOST_EXACT_COLUMNS = 18
_EXACT_EFFORT = 0.25  # The problem is convex, and no chains need time to mix.
_EXACT_BATCH = 1024
# With this many rows a coupling, overfitting is too slight to measure, so the penalty is fixed.
_AMPLE_ROWS, _PRIOR_PRECISION = 50, 0.1


class BoltzmannMachine(parameters.TableParameters, Estimator):
    """The fully visible pairwise (Ising) model, trained by maximum likelihood.

    p(x) = exp(h . x + sum_{i<j} J_ij x_i x_j) / Z, where each x_i is 0/1 or -1/+1.

    Parameters
    ----------
    visible : str, list or dict
        "auto", "binary" or "spin", for all columns or for each.
    method : {"auto", "cd", "pcd", "replay", "pt", "ptt", "exact"}
        The negative phase. In ``fit``, "auto" is the exact gradient for up to 18 columns without
        gaps, unless ``k`` or ``n_chains`` is set, and otherwise persistent chains.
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
    couplings_ : ndarray of shape (n_columns, n_columns)
        J: symmetric, with a zero diagonal. Spin columns count as -1/+1, and others as 0/1.
    fields_ : ndarray of shape (n_columns,)
        h, in the same terms.
    encoding_, settings_, history_
        As for ``RBM``.
    """

    @classmethod
    def from_couplings(cls, couplings: Any, fields: Any = 0.0, **params: Any) -> Self:
        """A fitted model with these parameters.

        Parameters
        ----------
        couplings : array or sparse matrix of shape (n_columns, n_columns)
            Symmetric, with a zero diagonal. Each pair counts once in the energy.
        fields : float or array of shape (n_columns,)
        **params
            The estimator's parameters. ``visible`` is "binary" unless it is given.
        """
        self = cls(**params)
        self._check_parameters()
        table = _checked_table(couplings, fields)
        width = table.shape[1]
        encoding = Encoding.of_kinds(self.visible, width, None, self.scale, self.binarize)
        if _two_valued(encoding).n_features != width:
            raise ValueError(f"visible lists {encoding.n_features} types for {width} columns.")
        slope, shift = _slope_and_shift(encoding)
        table = _substituted(table, 1 / slope, -shift / slope)
        self._adopt(Pairwise.of(parameters.engine_of(self), table), encoding, None)
        return self

    @property
    def couplings_(self) -> np.ndarray:
        return self._user_table[:-1]

    @property
    def fields_(self) -> np.ndarray:
        return self._user_table[-1]

    def pseudo_likelihood(self, X: Any) -> np.ndarray:
        """sum_i log p(x_i | all other columns) for each row, which needs no log Z."""
        return self._pseudo_likelihood(X, self._precise.pseudo_likelihood)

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
        return -float(self._precise.energy(self.encoding_.affine()[1][None])[0])

    def _infer_encoding(self, X: Any, **options: Any) -> Encoding:
        return _two_valued(super()._infer_encoding(X, **options))

    def _adjusted(self, asked: dict[str, Any], encoding: Encoding, rows: Rows) -> dict[str, Any]:
        is_unset = not asked.keys() & {"method", "k", "n_chains"}
        if is_unset and rows.width <= _MOST_EXACT_COLUMNS and not rows.has_gaps:
            batch = {} if "n_iter" in asked else {"batch_size": _EXACT_BATCH}
            asked = batch | asked | {"method": "exact", "effort": _EXACT_EFFORT * asked["effort"]}
        if tunes_penalty(asked) and rows.effective_size > _AMPLE_ROWS * rows.width**2 / 2:
            asked = asked | {"l2": _PRIOR_PRECISION / rows.effective_size}
        return asked

    def _start_model(
        self, encoding: Encoding, rows: Rows, asked: dict[str, Any], random: Random
    ) -> Pairwise:
        require_memory((rows.width, rows.width), _BYTES_PER_COUPLING, "Training this model")
        table = np.zeros((rows.width + 1, rows.width), np.float32)
        table[-1] = Binary().field_for(rows.moments[0], None, 0.5 / max(rows.effective_size, 20))
        return Pairwise.of(parameters.engine_of(self), table)

    def _model_arrays(self) -> dict[str, np.ndarray]:
        model = self._ready.model
        table = model.engine.to_numpy(model.parameters).reshape(-1, model.visible.size)
        return {"couplings": table[:-1], "fields": table[-1]}

    def _model_from(
        self, arrays: dict[str, np.ndarray], encoding: Encoding, settings: dict[str, Any]
    ) -> Pairwise:
        table = np.vstack([arrays["couplings"], arrays["fields"]])
        return Pairwise.of(parameters.engine_of(self), table)


def _two_valued(encoding: Encoding) -> Encoding:
    for title, kind in zip(
        encoding.names or range(encoding.n_features), encoding.kinds, strict=True
    ):
        if kind not in ("binary", "spin", "ignore"):
            raise ValueError(
                f"BoltzmannMachine takes binary or spin columns, but column {title!r} is {kind}. "
                "Threshold it with binarize=, set its type to 'ignore', or use RBM."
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
