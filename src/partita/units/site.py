"""The description of one variable of a layer."""

from typing import NamedTuple


class Levels(NamedTuple):
    """Each ordered state's place from 0 to 1, and its share of the rows."""

    places: tuple[float, ...]
    shares: tuple[float, ...]


class Site(NamedTuple):
    """One variable, and the columns of statistics that stand for it.

    A categorical site takes ``width`` one-hot columns; every other kind takes one column.
    ``min_variance`` is the floor of a Gaussian site's variance, in its encoded scale.
    ``levels`` describe a categorical site whose states are a number's bins.
    """

    kind: str
    width: int = 1
    min_variance: float = 0.0
    levels: Levels | None = None
