"""An RBM's parameters in the user's terms: spins as +-1, and real columns in their own scale.

The model's statistics are ``user's @ matrix + shift``, and a hidden spin s is (s + 1) / 2.
"""

from typing import Any, NamedTuple

import numpy as np

from partita.encoding.encoding import Encoding
from partita.models.layered.model import Layered
from partita.units.layer import Layer


class Terms(NamedTuple):
    """``energy_shift`` is the energy in these terms, less the model's and the Jacobian."""

    weights: np.ndarray
    visible_bias: np.ndarray
    hidden_bias: np.ndarray
    variance: np.ndarray
    hidden_shape: Any
    energy_shift: float = 0.0


def arrays_of(model: Layered) -> dict[str, np.ndarray]:
    """The parameters over the encoded columns, as the model file holds them."""
    weights, below, above = map(model.engine.to_numpy, model.parts)
    precision = below[1] if len(below) > 1 else 0 * below[0]
    own = {"weights": weights, "visible_bias": below[0], "hidden_bias": above[0]}
    return own | {"precision": precision, "hidden_shape": above[1:]}


def model_of(
    visible: Layer, hidden: Layer, arrays: dict[str, np.ndarray], prefix: str = ""
) -> Layered:
    """The inverse of ``arrays_of``, whose names may have been given a ``prefix``."""
    own = {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}
    below = np.vstack([own["visible_bias"], own["precision"]])[: 1 + visible.n_shapes]
    above = np.vstack([own["hidden_bias"], own.get("hidden_shape", hidden.first_table()[1:])])
    if len(above) != 1 + hidden.n_shapes:
        raise ValueError(f"hidden_shape needs {hidden.n_shapes} rows for these hidden units.")
    return Layered.of(visible, hidden, own["weights"], below, above)


def in_user_terms(model: Layered, encoding: Encoding, spin_hidden: bool) -> Terms:
    weights, visible, hidden, precision, shape = arrays_of(model).values()
    matrix, shift = encoding.affine()
    slope, offset = (0.5, 0.5) if spin_hidden else (1.0, 0.0)
    visible = visible + offset * weights.sum(axis=1, dtype=np.float64)
    constant = shift @ (visible - 0.5 * precision * shift) + offset * hidden.sum(dtype=np.float64)
    log_jacobian = np.log(matrix.sum(axis=0)[model.visible.real]).sum()
    user_precision = matrix.power(2) @ precision
    arrays = (
        slope * (matrix @ weights),
        matrix @ (visible - precision * shift),
        slope * (hidden + shift @ weights),
        1 / np.where(user_precision > 0, user_precision, np.nan),
        shape.copy(),
    )
    for array in arrays:
        array.flags.writeable = False
    return Terms(*arrays, float(constant + log_jacobian))


def in_model_terms(terms: Terms, encoding: Encoding, spin_hidden: bool) -> dict[str, np.ndarray]:
    """The inverse, for an encoding without groups."""
    matrix, shift = encoding.affine()
    scale, dtype = matrix.diagonal(), terms.weights.dtype
    slope, offset = (0.5, 0.5) if spin_hidden else (1.0, 0.0)
    weights = terms.weights / (slope * scale[:, None])
    precision = np.nan_to_num(1 / (terms.variance * scale**2))
    visible = terms.visible_bias / scale + precision * shift - offset * weights.sum(axis=1)
    shape = {} if terms.hidden_shape is None else {"hidden_shape": terms.hidden_shape}
    return shape | {
        "weights": weights.astype(dtype),
        "visible_bias": visible,
        "hidden_bias": terms.hidden_bias / slope - shift @ weights,
        "precision": precision,
    }


def checked(given: Terms, encoding: Encoding) -> Terms:
    """The user's parameters as flat vectors, or an error that names what is wrong."""
    n_visible, n_hidden = given.weights.shape
    real = np.repeat(
        [site.kind == "gaussian" for site in encoding.sites],
        [site.width for site in encoding.sites],
    )
    sizes = {"visible_bias": len(real), "hidden_bias": n_hidden}
    vectors = {name: np.ravel(np.asarray(getattr(given, name), np.float64)) for name in sizes}
    for name, vector in vectors.items():
        if len(vector) != sizes[name] or n_visible != len(real):
            raise ValueError(
                f"weights has shape {given.weights.shape}, as visible x hidden, but {name} has "
                f"{len(vector)} entries and the columns make {len(real)} statistics."
            )
    shape = given.hidden_shape
    if shape is not None and np.shape(shape := np.asarray(shape, float))[1:] != (n_hidden,):
        raise ValueError(f"hidden_shape must have a column for each of {n_hidden} hidden units.")
    variance = np.where(real, given.variance, np.nan)
    if not all(np.isfinite(x).all() for x in (given.weights, *vectors.values())):
        raise ValueError("The weights and biases must be finite, with no NaN.")
    if not (np.isfinite(variance) & (variance > 0))[real].all():
        raise ValueError("variance must be positive and finite.")
    return Terms(given.weights, vectors["visible_bias"], vectors["hidden_bias"], variance, shape)
