"""The description of one variable of a layer."""

from typing import NamedTuple


class Site(NamedTuple):
    """One variable, and the columns of statistics that stand for it.

    A categorical site takes ``width`` one-hot columns; every other kind takes one column.
    ``min_variance`` is the floor of a Gaussian site's variance, in its encoded scale.
    """

    kind: str
    width: int = 1
    min_variance: float = 0.0
