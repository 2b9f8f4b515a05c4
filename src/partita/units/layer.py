"""Any mix of sites as one unit."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from partita.arrays.engine import Engine, Random
from partita.arrays.functions import Array, row_sums
from partita.units.binary import Binary
from partita.units.categorical import Categorical
from partita.units.gaussian import Gaussian
from partita.units.relu import ReLU
from partita.units.site import Site
from partita.units.unit import Unit

_ONE_COLUMN_UNITS: dict[str, Unit] = {"binary": Binary(), "gaussian": Gaussian(), "relu": ReLU()}
_EXCLUDED = -1e30


class Layer:
    """Sites side by side. ``free`` marks the cells left open; the others are clamped.

    A one-hot site with some columns free takes one of those states.
    """

    def __init__(self, sites: Sequence[Site], engine: Engine) -> None:
        self.sites, self.engine = tuple(sites), engine
        widths = np.array([site.width for site in sites], dtype=np.int64)
        self.bounds = np.concatenate([[0], np.cumsum(widths)])
        self.size = int(self.bounds[-1])
        kinds = np.repeat(np.array([site.kind for site in sites], dtype=str), widths)
        self.binary, self.one_hot = kinds == "binary", kinds == "categorical"
        self.real = ~(self.binary | self.one_hot)
        self.is_binary, self.is_discrete = bool(self.binary.all()), not self.real.any()
        self.is_gaussian = bool((kinds == "gaussian").all())
        self.min_variance = np.repeat([site.min_variance for site in sites], widths)
        self._parts: list[tuple[Unit, Array]] = []
        for kind, width in sorted({site[:2] for site in sites}):
            unit = Categorical(width) if kind == "categorical" else _ONE_COLUMN_UNITS[kind]
            columns = np.flatnonzero((kinds == kind) & (np.repeat(widths, widths) == width))
            self._parts.append((unit, engine.asarray(columns)))
        self.log2_states = sum(len(c) // u.width * math.log2(u.n_states) for u, c in self._parts)

    def log_normaliser(self, field: Array, precision: Array, free: Array | None = None) -> Array:
        """The sum over the free sites, of shape (n_rows,)."""
        xp, total = self.engine.xp, 0.0
        field, free = (
            self._restricted(field, free),
            None if free is None else self.engine.asarray(free),
        )
        for unit, columns in self._parts:
            terms = unit.log_normaliser(self._take(field, columns), self._take(precision, columns))
            if free is not None:
                open_cells = xp.reshape(self._take(free, columns), (free.shape[0], -1, unit.width))
                terms = xp.where(xp.any(open_cells, axis=-1), terms, 0.0)
            total = total + row_sums(terms)
        return total

    def mean(self, field: Array, precision: Array, free: Array | None = None) -> Array:
        return self._joined("mean", self._restricted(field, free), precision)

    def draw(
        self, field: Array, precision: Array, random: Random, free: Array | None = None
    ) -> Array:
        return self._joined("draw", self._restricted(field, free), precision, random)

    def field_for(self, mean: Array, precision: Array, smoothing: float) -> Array:
        return self._joined("field_for", mean, precision, smoothing)

    def own_energy(self, states: Array, field: Array, precision: Array) -> Array:
        """precision . x**2 / 2 - field . x for each row."""
        if self.is_discrete:
            return -row_sums(states * field)
        terms = 0.5 * precision * states
        terms -= field
        terms *= states
        return row_sums(terms)

    @property
    def n_states(self) -> int:
        return math.prod(2 if site.kind == "binary" else site.width for site in self.sites)

    def states(self, numbers: np.ndarray) -> np.ndarray:
        """The numbered states of a discrete layer; the first site is the lowest digit."""
        states = np.zeros((len(numbers), self.size), np.uint8)
        for site, (start, stop) in zip(self.sites, pairwise(self.bounds), strict=True):
            digits = np.array([1]) if site.kind == "binary" else np.arange(site.width)
            numbers, digit = np.divmod(numbers, digits[-1] + 1)
            states[:, start:stop] = digit[:, None] == digits
        return states

    def _restricted(self, field: Array, free: Array | None) -> Array:
        if free is None or not self.one_hot.any():
            return field
        excluded = self.engine.asarray(self.one_hot) & ~self.engine.asarray(free)
        return self.engine.xp.where(excluded, _EXCLUDED, field)

    def _take(self, values: Array, columns: Array) -> Array:
        if len(self._parts) == 1:
            return values
        return values[..., columns]

    def _joined(self, name: str, values: Array, precision: Array, *extra: object) -> Array:
        def part(unit: Unit, columns: Array) -> Array:
            method: Callable[..., Array] = getattr(unit, name)
            return method(self._take(values, columns), self._take(precision, columns), *extra)

        if len(self._parts) == 1:
            return part(*self._parts[0])
        joined = self.engine.xp.empty_like(values)
        for unit, columns in self._parts:
            joined[..., columns] = part(unit, columns)
        return joined
