"""A fitted estimator as the header and the arrays of a model file, and back."""

from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np

from partita import __version__
from partita.encoding.encoding import Encoding
from partita.estimators import parameters
from partita.partition.estimate import Estimate
from partita.sampling.modes import Modes


def record_of(estimator: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    fitted = estimator._ready
    estimator._check_parameters()
    header = {
        "partita_version": __version__,
        "estimator": type(estimator).__name__,
        "parameters": estimator._storable_parameters(fitted.seed, **fitted.structure)
        | {"device": "cpu"},
        "encoding": fitted.encoding.to_dict(),
        "settings": estimator.settings_,
        "history": estimator.history_,
        "n_iter": estimator.n_iter_,
        "seed": fitted.seed,
        "bound": fitted.bound,
        "n_rows": fitted.n_rows,
        "estimate": fitted.estimate and asdict(fitted.estimate),
        "tol": fitted.tol,
    }
    modes = {f"mode_{name}": part for name, part in fitted.modes.shareable.parts.items()}
    return header, estimator._model_arrays() | modes


def restored(cls: type, header: dict[str, Any], arrays: dict[str, np.ndarray], **given: Any) -> Any:
    if "training" in header:
        raise ValueError("This file is a checkpoint, and not a model: resume the fit from it.")
    estimator = cls(**parameters.from_json(header["parameters"]) | given)
    estimator._check_parameters()
    encoding, settings = Encoding.from_dict(header["encoding"]), header["settings"]
    model = estimator._model_from(arrays, encoding, settings)
    known = {"bound": header["bound"], "tol": header["tol"], "n_rows": header.get("n_rows", 0)}
    if "mode_means" in arrays:
        known["modes"] = Modes(*(arrays[f"mode_{field.name}"] for field in fields(Modes)))
    elif "samples" in arrays:  # Format 1 held chains, which may copy rows and are not kept.
        modes = Modes.of_rows(model.visible, arrays["samples"], None, 0)
        known["modes"] = replace(modes, n_rows=0 * modes.n_rows)
    estimate = header["estimate"] and Estimate(**header["estimate"])
    estimator._adopt(model, encoding, header["seed"], estimate=estimate, **known)
    estimator.settings_, estimator.history_, estimator.n_iter_ = (
        settings,
        header["history"],
        header["n_iter"],
    )
    return estimator
