"""Open a saved model."""

import os
from typing import Any

from partita.estimators.rbm import RBM
from partita.storage import model_file

_ESTIMATORS = {"RBM": RBM}


def load(path: str | os.PathLike[str], **params: Any) -> Any:
    """Open a model file. ``params``, such as ``n_jobs``, replace the saved ones."""
    arrays = model_file.read_arrays(path)
    header = model_file.header_of(path, arrays)
    return _ESTIMATORS[header["estimator"]]._restored(header, arrays, **params)
