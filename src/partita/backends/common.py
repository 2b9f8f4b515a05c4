"""What back ends and models tell the rest of the program."""

import math
from typing import NamedTuple

from partita.arrays.functions import Array


class Costs(NamedTuple):
    """Nominal seconds: counts of work from sizes alone, and never measurements."""

    sweep: float
    """One move of one chain."""
    update: float
    """The part of an update that does not grow with the batch."""
    search: float
    """Climbing to modes from a few hundred states."""
    row_size: int
    """Not a time: the numbers held for each row while its energy is computed."""
    exact: float = math.inf
    exact_gradient: float = math.inf
    exact_mean: float = math.inf


class Parts(NamedTuple):
    """Parameters, or their gradient: the weights, and the table of the layer on each side."""

    weights: Array
    visible: Array = None
    hidden: Array = None
