"""The hyperparameters of one stretch of training, and the optimiser's rule that they give."""

import math
from dataclasses import dataclass

import numpy as np

from partita.arrays.ascent import Rule
from partita.training.discriminative import Hybrid

_ADAM_DECAY = 0.995
_ADAM_EPSILON = 1e-5


@dataclass(frozen=True)
class Settings:
    method: str
    k: int
    n_chains: int
    batch_size: int
    optimizer: str
    learning_rate: float
    momentum: float
    l1: float
    l2: float
    centered: bool
    smoothing: float = 0.0
    """Each discrete state's pseudo-count a row, which keeps an unseen state possible."""
    redraw_every: int = 0
    """Updates between exact redraws of the chains, where the model is small enough for them."""
    jumps: bool = False
    """Whether each update offers the chains fresh draws from the mixture of the data."""

    hybrid: Hybrid | None = None
    inputs: np.ndarray | None = None
    """Marks the statistics that a conditional model takes as given."""
    is_deep: bool = False
    """Whether some columns are deep layers, and so are never known."""

    def rule(self, count: int, rate_factor: float, mass: float) -> Rule:
        """The rule for update number ``count``, from 1, on ``mass`` times a full batch."""
        rate, l1, l2 = self.learning_rate * rate_factor, self.l1 * mass, self.l2 * mass
        if self.optimizer == "sgd":
            return Rule(rate, self.momentum, l1=l1, l2=l2)
        # Adam, with its two corrections for the zero start folded into the coefficients.
        root = math.sqrt(1 - _ADAM_DECAY**count)
        rate *= root * (1 - self.momentum) / (1 - self.momentum**count)
        return Rule(rate, self.momentum, _ADAM_DECAY, 1 - _ADAM_DECAY, _ADAM_EPSILON * root, l1, l2)
