"""Models to and from other tools' weights."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from partita.encoding.encoding import Encoding
from partita.encoding.sequences import ALPHABETS
from partita.estimators.boltzmann import BoltzmannMachine
from partita.estimators.rbm import RBM
from partita.storage import foreign, foreign_dca
from partita.storage.foreign_weights import Weights

if TYPE_CHECKING:
    from sklearn.neural_network import BernoulliRBM


def export(model: Any, path: str | os.PathLike[str], layout: str | None = None) -> None:
    """Write a model in another tool's layout, which keeps no names, labels or scaling.

    Parameters
    ----------
    model : fitted estimator
    path : str or path
    layout : {"partita", "plain", "hinton", "deeplearntoolbox", "rbms", "adabmdca"}, optional
        By default "partita" for .npz, "hinton" for .mat, "rbms" for .h5 and "adabmdca" for .dat.
    """
    layout = foreign.layout_for(Path(path), layout)
    if layout == "partita":
        model.save(path)
    elif layout == "adabmdca":
        foreign_dca.write(Path(path), *_potts_parameters(model))
    else:
        weights = weights_of(model, f"The {layout} layout", potts=layout == "rbms")
        foreign.write(Path(path), weights, layout)


def to_sklearn(model: RBM) -> "BernoulliRBM":
    """A fitted ``BernoulliRBM`` with a copy of this binary model's weights."""
    from sklearn.neural_network import BernoulliRBM

    weights, visible_bias, hidden_bias, _ = weights_of(model, "BernoulliRBM")
    copy = BernoulliRBM(n_components=len(hidden_bias))
    copy.components_ = np.asfortranarray(weights.T)
    copy.intercept_visible_, copy.intercept_hidden_ = visible_bias, hidden_bias
    copy.n_features_in_, copy._n_features_out = weights.shape
    return copy


def from_sklearn(source: Any, **params: Any) -> RBM:
    """A model with the weights and column names of a fitted ``BernoulliRBM``."""
    from sklearn.neural_network import BernoulliRBM

    if not isinstance(source, BernoulliRBM):
        raise TypeError(f"Expected a path or a BernoulliRBM, not {type(source).__name__}.")
    check_is_fitted(source, "components_")
    biases = source.intercept_visible_, source.intercept_hidden_
    model = RBM.from_weights(source.components_.T, *biases, **params)
    if hasattr(source, "feature_names_in_"):
        _adopt_columns(model, pd.DataFrame({name: [0, 1] for name in source.feature_names_in_}))
    return model


def from_weights(given: Weights, alphabet: str | None, **params: Any) -> RBM:
    """A model of binary or Potts units, whose states ``alphabet`` may name."""
    visible = "categorical" if given.n_states else "binary"
    model = RBM.from_weights(*given[:3], n_states=given.n_states, **{"visible": visible, **params})
    if alphabet is not None:
        letters = list(ALPHABETS.get(alphabet, ""))
        if len(letters) != given.n_states:
            sizes = ", ".join(f"{name} has {len(each)}" for name, each in ALPHABETS.items())
            raise ValueError(
                f"alphabet={alphabet!r} does not fit {given.n_states or 2} states: {sizes}."
            )
        column = pd.Categorical(letters, categories=letters)
        positions = range(1, model.n_features_in_ + 1)
        _adopt_columns(model, pd.DataFrame({f"pos{i}": column for i in positions}))
    return model


def weights_of(model: Any, holder: str, potts: bool = False) -> Weights:
    """A copy of the weights, or an error that says what ``holder`` cannot hold."""
    if not isinstance(model, RBM):
        raise ValueError(f"{holder} holds only an RBM, not a {type(model).__name__}.")
    check_is_fitted(model)
    encoding, hidden = model.encoding_, model.settings_["hidden"]
    kinds, widths = set(encoding.kinds) - {"ignore"}, {site.width for site in encoding.sites}
    if encoding.is_merged:
        raise ValueError(
            f'{holder} cannot hold columns that were merged into groups: fit with visible="binary".'
        )
    if encoding.inputs:
        raise ValueError(f"{holder} cannot hold a model with inputs.")
    if hidden != "binary":
        raise ValueError(f"{holder} holds only binary hidden units, and these are {hidden}.")
    is_potts = potts and kinds == {"categorical"} and len(widths) == 1
    if kinds != {"binary"} and not is_potts:
        also = ", or categorical ones that all have the same number of states" if potts else ""
        raise ValueError(
            f"{holder} holds only binary columns{also}. This model has {encoding.describe()}."
        )
    weights = np.array(model.components_.T, order="C")
    biases = model.intercept_visible_, model.intercept_hidden_
    visible_bias, hidden_bias = (bias.astype(weights.dtype) for bias in biases)
    return Weights(weights, visible_bias, hidden_bias, widths.pop() if is_potts else None)


def _potts_parameters(model: Any) -> tuple[np.ndarray, np.ndarray, list[str]]:
    check_is_fitted(model)
    columns = [
        column
        for column in getattr(model, "joint_", model).encoding_.columns
        if column.kind != "ignore"
    ]
    letters = [str(label) for label in columns[0].labels]
    is_shared = all(
        column.kind == "categorical" and column.labels == columns[0].labels for column in columns
    )
    if not (isinstance(model, BoltzmannMachine) and is_shared and set(map(len, letters)) == {1}):
        raise ValueError(
            "The adabmdca layout holds only a BoltzmannMachine of sequences in one alphabet."
        )
    return model.couplings_, model.fields_, letters


def _adopt_columns(model: RBM, example: pd.DataFrame) -> None:
    encoding = Encoding.infer(example, model.visible, scale=model.scale, binarize=model.binarize)
    model._change_terms(encoding)
