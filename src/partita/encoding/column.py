"""The description of one of the user's columns."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from partita.encoding.bins import Bins
from partita.units.site import Site

KINDS = ("binary", "spin", "categorical", "numeric", "gaussian", "ignore")
SMALLEST_VARIANCE = 1e-6
FEW_VALUES = 24  # Enough for an integer-coded protein alphabet.
INEXACT = 2**53  # From here on, floats cannot tell neighbouring integers apart.
CATEGORY_DTYPES = ("category", "ordered category")

Label = str | int | float | bool


class Column(NamedTuple):
    """How one column's values map to codes.

    With ``labels`` the code is the value's position among them, and with ``bins`` its bin's.
    Otherwise the value is ``center + spread * code``, and ``rounded`` says that it is a whole
    number. ``stray`` is the probability of all values that training did not show. ``n_unnamed``
    counts the categories among those that were declared, whose names are not kept.
    """

    kind: str
    dtype: str = "float64"
    labels: tuple[Label, ...] = ()
    center: float = 0.0
    spread: float = 1.0
    min_variance: float = 0.0
    rounded: bool = False
    n_unnamed: int = 0
    stray: float = 0.0
    bins: Bins | None = None

    @property
    def site(self) -> Site:
        if self.kind in ("categorical", "numeric"):
            return Site(
                "categorical",
                len(self.bins or self.labels),
                levels=self.bins.levels if self.bins else None,
            )
        if self.kind == "gaussian":
            return Site("gaussian", 1, self.min_variance)
        return Site("binary")

    @property
    def states(self) -> list[Label]:
        """A name for each state: (off, on) if binary, and none if Gaussian."""
        if self.kind == "binary" and not self.labels:
            return [self.center, self.center + self.spread]
        return list(self.bins.names if self.bins else self.labels)

    def is_valid(self) -> bool:
        """Whether the fields agree with each other; for columns read from a file."""
        count = len(self.labels)
        fits_kind = {
            "binary": count in (0, 2),
            "spin": self.labels == (-1, 1),
            "categorical": count > 0,
            "numeric": count == 0,
            "gaussian": count == 0 and self.min_variance > 0,
            "ignore": count == 0,
        }
        return (
            fits_kind.get(self.kind, False)
            and all(map(math.isfinite, (self.center, self.spread, self.min_variance)))
            and self.spread > 0
            and self.n_unnamed >= 0
            and 0 <= self.stray < 1
            and (self.bins is not None) == (self.kind == "numeric")
            and all(isinstance(label, Label) for label in self.labels)
            and len(set(map(label_key, self.labels))) == count
        )


IGNORED = Column("ignore")


def plain_label(value: Any) -> Label:
    """Return the value as a type that JSON holds; intervals and dates become text."""
    if type(value) is str:
        return value
    if not isinstance(value, Hashable):
        raise TypeError(
            f"Each cell of the argument must be a string or a number, not {type(value).__name__}."
        )
    if isinstance(value, np.number | np.bool_ | np.character):
        value = value.item()
    elif isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    if isinstance(value, bytes):
        return value.decode()
    return value if isinstance(value, Label) else str(value)


def label_key(value: Any) -> str:
    """Return one key for 1, 1.0 and "1": gaps or a stray word change a column's dtype."""
    label = plain_label(value)
    if isinstance(label, bool) or (isinstance(label, float) and label.is_integer()):
        return str(int(label))
    return str(label)
