"""A finished model with what is known of its mass. New weights get a new one, so none is stale."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from partita.arrays.rows import has_grey
from partita.encoding.encoding import Encoding
from partita.models.model import Solvable
from partita.partition.gaps import Gaps
from partita.partition.solver import Solver


@dataclass(kw_only=True)
class Fitted(Solver):
    """``structure`` holds the estimator's parameters that shaped the model and its encoding."""

    encoding: Encoding
    structure: dict[str, Any]
    cache: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def is_plain_bits(self) -> bool:
        return self.encoding.is_identity and self.model.visible.is_binary

    @cached_property
    def precise(self) -> Any:
        return self.model.for_scoring()

    def with_model(self, model: Solvable) -> "Fitted":
        """For other weights, of which little is known."""
        known = Fitted(
            model, self.seed, self.modes.shareable, encoding=self.encoding, structure=self.structure
        )
        known.n_rows = self.n_rows
        return known

    def gaps(self, states: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray, Gaps]:
        """The positions of the rows with gaps, which distinct row each is, and those rows."""
        rows, numbers = np.flatnonzero(free.any(axis=1)), dict[bytes, int]()
        if self.model.visible.is_discrete and not has_grey(states, self.model.visible.binary):
            states = states.astype(np.uint8)
        contents = (states[row].tobytes() + free[row].tobytes() for row in rows)
        which = np.array([numbers.setdefault(content, len(numbers)) for content in contents])
        first = rows[np.unique(which, return_index=True)[1]]
        return rows, which, Gaps(self.precise, self.modes, states[first], free[first], self.effort)

    def __getstate__(self) -> dict[str, Any]:
        return vars(replace(self, cache={}))


def binary_columns(encoding: Encoding) -> np.ndarray:
    sites = encoding.sites
    return np.repeat([site.kind == "binary" for site in sites], [site.width for site in sites])
