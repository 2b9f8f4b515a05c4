"""Open a saved model, or another tool's weights."""

import os
from importlib import import_module
from typing import Any

from partita.data.files import split_spec
from partita.estimators import exchange
from partita.storage import foreign, model_file

# Imported by name when needed, since EnergyModel brings in PyTorch.
_MODULES = {
    "RBM": "rbm",
    "RBMClassifier": "classifier",
    "BoltzmannMachine": "boltzmann",
    "DeepBeliefNetwork": "deep_belief",
    "DeepBoltzmannMachine": "deep_boltzmann",
    "EnergyModel": "energy_model",
}


def load(source: Any, *, alphabet: str | None = None, **params: Any) -> Any:
    """Open a model. Pickles are never loaded.

    Parameters
    ----------
    source : str, path or fitted BernoulliRBM
        A model file, plain .npz weights, MATLAB weights or an rbms archive. ``path:name`` picks
        one MATLAB struct or rbms checkpoint of several.
    alphabet : {"protein", "dna", "rna"}, optional
        Names the states of an rbms Potts model, which are otherwise 0, 1, ...
    **params
        Parameters that replace the saved ones, such as ``n_jobs``. ``device`` is the CPU unless
        it is given. An ``EnergyModel`` needs its module as ``energy``.
    """
    if not isinstance(source, str | os.PathLike):
        return exchange.from_sklearn(source, **params)
    path, key = split_spec(source)
    if (weights := foreign.read(path, key)) is not None:
        return exchange.from_weights(weights, alphabet, **params)
    if key is not None:
        raise ValueError(f"{path} holds one model, so ':{key}' selects nothing.")
    arrays = model_file.read_arrays(path)
    if not model_file.is_ours(arrays):
        return exchange.from_weights(foreign.from_arrays(path, arrays), alphabet, **params)
    if alphabet is not None:
        raise ValueError(f"{path} has its own labels: alphabet is for rbms's Potts models.")
    header = model_file.header_of(path, arrays)
    if "encoding" not in header or header.get("estimator") not in _MODULES:
        raise ValueError(f"{path} is not a finished model of a kind that this Partita knows.")
    return estimator_class(header["estimator"])._restored(header, arrays, **params)


def estimator_class(name: str) -> Any:
    """The class that a file names."""
    return getattr(import_module(f"partita.estimators.{_MODULES[name]}"), name)
