"""MATLAB weights, as Hinton and Salakhutdinov's code and DeepLearnToolbox name them."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from partita.data.formats.arrays import loaded
from partita.storage.foreign_weights import Weights

# The weights, the visible biases and the hidden biases. Only W is hidden x visible.
_LAYOUTS = (
    ("vishid", "visbiases", "hidbiases"),
    ("vishid", "visbiases", "hidrecbiases"),
    ("W", "b", "c"),
)

Variables = Iterator[tuple[str, Any]]


def read(path: Path, key: str | None) -> Weights:
    """The file's one RBM, or the one in the struct named ``key``, such as "dbn.rbm{2}"."""
    import h5py
    import scipy.io

    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            return _chosen(dict(_hdf5_variables(file, "")), key, reversed_axes=True)
    try:
        content = scipy.io.loadmat(path, appendmat=False, struct_as_record=False)
    except (scipy.io.matlab.MatReadError, ValueError, zlib.error) as error:
        raise OSError(error) from error
    variables = (pair for name in content for pair in _v5_variables(content[name], f".{name}"))
    return _chosen(dict(variables), key, reversed_axes=False)


def write(path: Path, given: Weights, layout: str) -> None:
    """A v5 file of doubles, with each bias a row or a column as the layout's code expects."""
    import scipy.io

    weights, b, c = (np.atleast_2d(np.asarray(array, np.float64)) for array in given[:3])
    variables = {"W": weights.T, "b": b.T, "c": c.T}
    if layout == "hinton":
        variables = {"vishid": weights, "visbiases": b, "hidbiases": c, "hidrecbiases": c}
    scipy.io.savemat(path, variables, appendmat=False)


def _v5_variables(value: Any, name: str) -> Variables:
    if hasattr(value, "_fieldnames"):
        for field in value._fieldnames:
            yield from _v5_variables(getattr(value, field), f"{name}.{field}")
    elif isinstance(value, np.ndarray) and value.dtype == object:
        for number, item in enumerate(value.ravel("F"), 1):
            is_lone_struct = value.size == 1 and hasattr(item, "_fieldnames")
            yield from _v5_variables(item, name if is_lone_struct else f"{name}{{{number}}}")
    elif isinstance(value, np.ndarray) and value.dtype.kind in "iuf":
        yield name, value


def _hdf5_variables(node: Any, name: str) -> Variables:
    if hasattr(node, "keys"):
        for field in node:
            if not field.startswith("#"):
                yield from _hdf5_variables(node[field], f"{name}.{field}")
    elif node.dtype == object:
        # A struct array stores each field as references; unlike a cell, it has no class.
        owner, dot, field = (name, "", "") if "MATLAB_class" in node.attrs else name.rpartition(".")
        for number, reference in enumerate(loaded(node).ravel(), 1):
            yield from _hdf5_variables(node.file[reference], f"{owner}{{{number}}}{dot}{field}")
    elif node.dtype.kind in "iuf":
        yield name, node


def _chosen(variables: dict[str, Any], key: str | None, reversed_axes: bool) -> Weights:
    found: dict[str, list[str]] = {}
    for owner in dict.fromkeys(name.rpartition(".")[0] for name in variables):
        for layout in _LAYOUTS:
            names = [f"{owner}.{field}" for field in layout]
            if variables.keys() >= set(names):
                found.setdefault(owner[1:] or layout[0], names)
    if not found:
        expected = "; ".join(", ".join(layout) for layout in _LAYOUTS)
        present = ", ".join(name[1:] for name in list(variables)[:20]) or "none"
        raise ValueError(f"it holds no RBM ({expected}). Its arrays: {present}.")
    if key not in found and (key is not None or len(found) > 1):
        problem = "it holds several RBMs" if key is None else f"it has no RBM {key!r}"
        raise ValueError(f"{problem}. Choose one with FILE:NAME: {', '.join(found)}.")
    names = found[key or next(iter(found))]
    weights, visible_bias, hidden_bias = (loaded(variables[name]) for name in names)
    stored = weights.T if reversed_axes else weights
    is_transposed = names[0].endswith(".W")
    weights = stored.T if is_transposed else stored
    if weights.shape != (visible_bias.size, hidden_bias.size):
        order = "hidden x visible" if is_transposed else "visible x hidden"
        raise ValueError(
            f"{names[0][1:]} has shape {stored.shape} and should be {order}, but {names[1][1:]} "
            f"has {visible_bias.size} visible biases and {names[2][1:]} {hidden_bias.size} hidden."
        )
    return Weights(weights, visible_bias, hidden_bias)
