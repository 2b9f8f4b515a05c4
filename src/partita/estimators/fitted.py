"""A finished model with what is known of its mass. New weights get a new one, so none is stale."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from partita.encoding.encoding import Encoding
from partita.models.model import Solvable
from partita.partition.marginal import Clamp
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

    def clamps(self, states: Any, free: np.ndarray | None) -> Iterator[tuple[list[int], Clamp]]:
        """For each distinct row with gaps, where it stands among these rows, and its clamp."""
        if free is None:
            return
        places: dict[bytes, list[int]] = {}
        for row in np.flatnonzero(free.any(axis=1)).tolist():
            places.setdefault(states[row].tobytes() + free[row].tobytes(), []).append(row)
        for rows in places.values():
            yield rows, Clamp(self.precise, self.modes, states[rows[0]], free[rows[0]], self.effort)

    def __getstate__(self) -> dict[str, Any]:
        return vars(replace(self, cache={}))


def binary_columns(encoding: Encoding) -> np.ndarray:
    sites = encoding.sites
    return np.repeat([site.kind == "binary" for site in sites], [site.width for site in sites])
