"""An RBM's parameters in the user's terms: spins as +-1, and real columns in their own scale.

The model's statistics are ``user's @ matrix + shift``, and a hidden spin s is (s + 1) / 2.
"""

from typing import NamedTuple

import numpy as np

from partita.encoding.encoding import Encoding
from partita.models.layered.generic import GenericRBM


class Terms(NamedTuple):
    """``energy_shift`` is the energy in these terms, less the model's and the Jacobian."""

    weights: np.ndarray
    visible_bias: np.ndarray
    hidden_bias: np.ndarray
    variance: np.ndarray
    energy_shift: float


def in_user_terms(model: GenericRBM, encoding: Encoding, spin_hidden: bool) -> Terms:
    parts = model.weights, model.visible_bias, model.hidden_bias, model.precision
    weights, visible, hidden, precision = map(model.engine.to_numpy, parts)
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
    )
    for array in arrays:
        array.flags.writeable = False
    return Terms(arrays[0], arrays[1], arrays[2], arrays[3], float(constant + log_jacobian))


def in_model_terms(terms: Terms, encoding: Encoding, spin_hidden: bool) -> dict[str, np.ndarray]:
    """The inverse, for an encoding without groups."""
    matrix, shift = encoding.affine()
    scale, dtype = matrix.diagonal(), terms.weights.dtype
    slope, offset = (0.5, 0.5) if spin_hidden else (1.0, 0.0)
    weights = terms.weights / (slope * scale[:, None])
    precision = np.nan_to_num(1 / (terms.variance * scale**2))
    visible = terms.visible_bias / scale + precision * shift - offset * weights.sum(axis=1)
    return {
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
    variance = np.where(real, given.variance, np.nan)
    if not all(np.isfinite(x).all() for x in (given.weights, *vectors.values())):
        raise ValueError("The weights and biases must be finite, with no NaN.")
    if not (np.isfinite(variance) & (variance > 0))[real].all():
        raise ValueError("variance must be positive and finite.")
    return Terms(given.weights, vectors["visible_bias"], vectors["hidden_bias"], variance, 0.0)
