"""What other tools' files have in common."""

from typing import NamedTuple

import numpy as np


class Weights(NamedTuple):
    """An RBM with binary hidden units. ``weights`` is visible x hidden.

    The visible units are binary, or with ``n_states`` each takes that many rows of ``weights``.
    """

    weights: np.ndarray
    visible_bias: np.ndarray
    hidden_bias: np.ndarray
    n_states: int | None = None
