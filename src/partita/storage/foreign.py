"""Other tools' weights: tell the format from the content, and write each layout."""

from pathlib import Path

import numpy as np

from partita.data.atomic import replacing
from partita.storage import foreign_matlab, foreign_rbms
from partita.storage.foreign_weights import Weights

# The first layout with an extension is its default.
SUFFIXES = {
    "partita": (".npz",),
    "plain": (".npz",),
    "hinton": (".mat",),
    "deeplearntoolbox": (".mat",),
    "rbms": (".h5", ".hdf5"),
    "adabmdca": (".dat", ".txt"),
}
_PLAIN_NAMES = "weights", "visible_bias", "hidden_bias"


def read(path: Path, key: str | None) -> Weights | None:
    """The weights in a MATLAB or HDF5 file; None for any other kind of file."""
    with path.open("rb") as file:
        start = file.read(6)
    if not start.startswith((b"MATLAB", b"\x89HDF")):
        return None
    try:
        return (foreign_matlab if start == b"MATLAB" else foreign_rbms).read(path, key)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    except (EOFError, LookupError, OSError, RuntimeError, TypeError) as error:
        raise ValueError(f"{path} is truncated or damaged ({error}).") from error


def from_arrays(path: Path, arrays: dict[str, np.ndarray]) -> Weights:
    """The weights in a plain .npz."""
    if not arrays.keys() >= set(_PLAIN_NAMES):
        raise ValueError(
            f"{path} is not a model: it holds {', '.join(arrays) or 'nothing'}, and plain weights "
            f"are named {', '.join(_PLAIN_NAMES)}."
        )
    if arrays.keys() & {"precision", "samples"}:
        raise ValueError(f"{path} has been altered since it was saved: its header is missing.")
    weights, visible_bias, hidden_bias = (arrays[name] for name in _PLAIN_NAMES)
    return Weights(weights, visible_bias, hidden_bias)


def layout_for(path: Path, layout: str | None) -> str:
    """The layout asked for, or else the one that the extension implies."""
    if layout is not None and layout not in SUFFIXES:
        raise ValueError(f"The layout must be one of {', '.join(SUFFIXES)}, not {layout!r}.")
    options = SUFFIXES if layout is None else {layout: SUFFIXES[layout]}
    for name, suffixes in options.items():
        if path.suffix.lower() in suffixes:
            return name
    endings = dict.fromkeys(suffix for suffixes in options.values() for suffix in suffixes)
    raise ValueError(f"{path}: the name must end in {' or '.join(endings)}.")


def write(path: Path, weights: Weights, layout: str) -> None:
    """Replace ``path`` in one step."""
    with replacing(path) as temporary:
        if layout == "rbms":
            foreign_rbms.write(temporary, weights)
        elif layout == "plain":
            with temporary.open("wb") as file:
                np.savez(
                    file,
                    weights=weights.weights,
                    visible_bias=weights.visible_bias,
                    hidden_bias=weights.hidden_bias,
                )
        else:
            foreign_matlab.write(temporary, weights, layout)
