"""The description of one variable of a layer."""

from typing import NamedTuple


class Levels(NamedTuple):
    """Of each ordered state: its place from 0 to 1, its value, its share, and if it is one value."""

    places: tuple[float, ...]
    values: tuple[float, ...]
    shares: tuple[float, ...]
    is_exact: tuple[bool, ...]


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
