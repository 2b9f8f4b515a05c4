"""The HDF5 archives of the rbms package."""

import re
from pathlib import Path

import numpy as np

from partita.data.formats.arrays import loaded
from partita.storage.foreign_weights import Weights

_BINARY, _POTTS = "BBRBM", "PBRBM"
_NAMES = "weight_matrix", "vbias", "hbias"
_N_CHAINS = 100


def read(path: Path, key: str | None) -> Weights:
    """The checkpoint named ``key``, or the latest."""
    import h5py

    with h5py.File(path, "r") as archive:
        updates = [name for name in archive if re.fullmatch(r"update_\d+", name)]
        if not updates or "model_type" not in archive:
            raise ValueError("it is not an rbms archive: it lacks model_type or update_N.")
        if (kind := archive["model_type"][()].decode()) not in (_BINARY, _POTTS):
            raise ValueError(f"it holds a {kind}, and only {_BINARY} and {_POTTS} are read.")
        updates.sort(key=lambda name: int(name.removeprefix("update_")))
        if key is not None and key not in updates:
            raise ValueError(f"it has no checkpoint {key!r}. It has {', '.join(updates)}.")
        group = archive[key or updates[-1]]["params"]
        weights, visible_bias, hidden_bias = (loaded(group[name]) for name in _NAMES)
    n_states = weights.shape[1] if kind == _POTTS else None
    return Weights(weights.reshape(-1, weights.shape[-1]), visible_bias, hidden_bias, n_states)


def write(path: Path, given: Weights) -> None:
    """One checkpoint, which ``rbms.load_params`` and ``rbms.load_model`` open."""
    import h5py

    visible_bias = given.visible_bias
    if given.n_states:
        visible_bias = visible_bias.reshape(-1, given.n_states)
    arrays = given.weights.reshape(*visible_bias.shape, -1), visible_bias, given.hidden_bias
    with h5py.File(path, "w") as archive:
        archive["model_type"] = _POTTS if given.n_states else _BINARY
        # Uniform states, as rbms starts its own chains.
        chains = np.random.default_rng(0).integers(
            given.n_states or 2, size=(_N_CHAINS, len(visible_bias))
        )
        archive["parallel_chains"] = chains.astype(np.float32)
        update = archive.create_group("update_1")
        update["time"], update["flags/checkpoint"] = 0.0, True
        for name, array in zip(_NAMES, arrays, strict=True):
            update[f"params/{name}"] = array
            update[name] = update[f"params/{name}"]
