"""Any mix of sites as one unit, with their parameters."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from partita.arrays.engine import Engine, Random
from partita.arrays.functions import Array, row_sums
from partita.units import binary, categorical, drelu, fused, gaussian, relu
from partita.units.site import Site
from partita.units.unit import Unit

UNITS: dict[str, Unit] = {
    "binary": binary.Binary(),
    "gaussian": gaussian.Gaussian(),
    "linear": gaussian.Linear(),
    "relu": relu.ReLU(),
    "drelu": drelu.DoubleReLU(),
}
"""The units of one column."""

_EXCLUDED = -1e30


class Layer:
    """Sites side by side. ``free`` marks the cells left open; the others are clamped.

    ``table`` holds the biases above the units' shapes, with one column a statistic. A one-hot
    site with some columns free takes one of those states.
    """

    table: Array
    bias: Array

    def __init__(self, sites: Sequence[Site], engine: Engine) -> None:
        self.sites, self.engine = tuple(sites), engine
        self.widths = widths = np.array([site.width for site in sites], dtype=np.int64)
        self.bounds = np.concatenate([[0], np.cumsum(widths)])
        self.size = int(self.bounds[-1])
        kinds = np.repeat(np.array([site.kind for site in sites], dtype=str), widths)
        self.binary, self.one_hot = kinds == "binary", kinds == "categorical"
        self.real = ~(self.binary | self.one_hot)
        self.is_binary, self.is_discrete = bool(self.binary.all()), not self.real.any()
        self.ordered = np.repeat([bool(site.levels) for site in sites], widths)
        self.is_ordered = bool(self.ordered.any())
        self._parts: list[tuple[Unit, Array]] = []
        for kind, width in sorted({site[:2] for site in sites}):
            unit = categorical.Categorical(width) if kind == "categorical" else UNITS[kind]
            columns = np.flatnonzero((kinds == kind) & (np.repeat(widths, widths) == width))
            self._parts.append((unit, engine.asarray(columns)))
        self.log2_states = sum(len(c) // u.width * math.log2(u.n_states) for u, c in self._parts)
        self.n_shapes = max(len(unit.first_shape) for unit, _ in self._parts)

    def holding(self, table: Array) -> Self:
        """The same sites with these parameters, which are not copied."""
        layer = copy.copy(self)
        layer.table, layer.bias = table, table[0]
        return layer

    def first_table(self) -> np.ndarray:
        table = np.zeros((1 + self.n_shapes, self.size))
        for unit, columns in self._parts:
            for row, value in enumerate(unit.first_shape, start=1):
                table[row, self.engine.to_numpy(columns)] = value
        return table

    def resembling(self, mean: Array, variance: Array, smoothing: float) -> Self:
        """Independent units with these means, and no narrower than this layer's own."""
        xp, shape = self.engine.xp, self.table[1:]
        if self.n_shapes and variance is not None:
            shape = xp.stack(self._rows("shape_for", variance, shape))
        field = self._each("field_for", mean, shape, smoothing)
        return self.holding(xp.concat([field[None], shape]))

    def log_normaliser(self, field: Array, free: Array | None = None) -> Array:
        """The sum over the free sites, of shape (n_rows,)."""
        xp, total, field = self.engine.xp, 0.0, self._restricted(field, free)
        for unit, columns in self._parts:
            terms = fused.call(unit, "log_normaliser", *self._taken(columns, field, self.table[1:]))
            if free is not None:
                (cells,) = self._taken(columns, self.engine.asarray(free))
                is_open = xp.any(xp.reshape(cells, (free.shape[0], -1, unit.width)), axis=-1)
                terms = xp.where(is_open, terms, 0.0)
            total = total + row_sums(terms)
        return total

    def log_normalisers(self, field: Array) -> Array:
        """Each unit's own, in a layer of single columns."""
        return self._each("log_normaliser", field, self.table[1:])

    def log_mass(self, states: Array = None, free: Array = None) -> Array:
        """Of the layer on its own, or of each row's completions."""
        total = self.log_normaliser(self.bias[None], free)
        return total if free is None else total - self.energy(states * self.engine.asarray(~free))

    def mean(self, field: Array, free: Array | None = None) -> Array:
        return self._each("mean", self._restricted(field, free), self.table[1:])

    def draw(self, field: Array, random: Random, free: Array | None = None) -> Array:
        return self._each("draw", self._restricted(field, free), self.table[1:], random)

    def energy(self, states: Array, field: Array | None = None) -> Array:
        """-field . x - shape . statistics(x) for each row; by default the field is the bias."""
        terms = states * (self.bias if field is None else field)
        for parameter, statistic in zip(self.table[1:], self.statistics(states)[1:], strict=True):
            statistic *= parameter
            terms += statistic
        return -row_sums(terms)

    def fixed_energy(self, states: Array) -> Array:
        """The rest of each row's energy, which no parameter changes."""
        return sum(row_sums(states[:, own] ** 2) * unit.curvature / 2 for unit, own in self._parts)

    def statistics(self, states: Array) -> list[Array]:
        """What each row of the table multiplies."""
        return [states, *self._rows("statistics", states)]

    def expected_statistics(self, field: Array) -> list[Array]:
        shapes = self._rows("expected_statistics", field, self.table[1:])
        return [self.mean(field), *shapes]

    def spread(self) -> Array:
        """See ``Unit.spread``; 0 for a discrete unit."""
        spread = self.engine.xp.zeros_like(self.bias)
        for unit, columns in self._parts:
            spread[columns] = unit.spread(self.table[1:, columns])
        return spread

    def step_gradient(self, along_field: Array, gradient: Array) -> list[Array]:
        return self._rows("step_gradient", along_field, gradient, self.table[1:])

    def move_shapes(self, step: Array) -> Array:
        """Step the shapes in place; returns the factors for the units' fields."""
        factors = self.engine.xp.ones_like(self.bias)
        floors = self.engine.asarray(self.min_variances, self.table.dtype)
        for unit, columns in self._parts:
            if count := len(unit.first_shape):
                own = self.table[1 : 1 + count], step[:count], floors
                factors[columns], *shape = unit.moved(*self._taken(columns, *own))
                self.table[1 : 1 + count, columns] = self.engine.xp.stack(shape)
        return factors

    @cached_property
    def min_variances(self) -> np.ndarray:
        return np.repeat([site.min_variance for site in self.sites], self.widths)

    def restricted_to(self, free: np.ndarray) -> "Layer":
        """The layer of one row's free cells, with their parameters."""
        counts = np.add.reduceat(free, self.bounds[:-1], dtype=int)
        sites = [self.sites[n]._replace(width=int(counts[n])) for n in np.flatnonzero(counts)]
        layer, columns = Layer(sites, self.engine), self.engine.asarray(np.flatnonzero(free))
        return layer.holding(self.table[: 1 + layer.n_shapes, columns])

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

    def _taken(self, columns: Array, *arrays: Array) -> Sequence[Array]:
        return arrays if len(self._parts) == 1 else [values[..., columns] for values in arrays]

    def _each(self, name: str, values: Array, shape: Array, *extra: object) -> Array:
        """Each unit's method on its own columns, side by side."""
        if len(self._parts) == 1:
            return fused.call(self._parts[0][0], name, values, shape, *extra)
        joined = self.engine.xp.empty_like(values)
        for unit, columns in self._parts:
            own = self._taken(columns, values, shape)
            joined[..., columns] = fused.call(unit, name, *own, *extra)
        return joined

    def _rows(self, name: str, *arrays: Array) -> list[Array]:
        """The same for a method with one result a row of the shape; 0 where a unit has no such."""
        if len(self._parts) == 1 and self.n_shapes:
            return fused.call(self._parts[0][0], name, *arrays)
        rows = [self.engine.xp.zeros_like(arrays[0]) for _ in range(self.n_shapes)]
        for unit, columns in self._parts:
            if unit.first_shape:
                parts = fused.call(unit, name, *self._taken(columns, *arrays))
                for row, part in zip(rows, parts, strict=False):
                    row[..., columns] = part
        return rows
