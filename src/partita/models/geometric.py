"""The geometric path from independent columns to a model with nothing hidden."""

import math
from typing import Any, NamedTuple

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array, namespace, row_sums, softplus
from partita.units.binary import Binary


class Bits(NamedTuple):
    """Independent binary columns."""

    field: Array

    @classmethod
    def resembling(cls, states: Array) -> "Bits":
        mean = namespace(states).mean(states, axis=0)
        return cls(Binary().field_for(mean, None, 0.25 / states.shape[0]))

    def energies(self, states: Array) -> Array:
        return -self.field * states

    def gradient(self, states: Array) -> Array:
        return -self.field

    def log_masses(self) -> Array:
        return softplus(self.field)

    def draw(self, count: int, random: Random) -> Array:
        field = namespace(self.field).broadcast_to(self.field, (count, self.field.shape[0]))
        return Binary().draw(field, None, random)


class Normal(NamedTuple):
    """Independent Gaussian columns, centred so that single precision survives a large mean."""

    centre: Array
    spread: Array

    def energies(self, states: Array) -> Array:
        return 0.5 * ((states - self.centre) / self.spread) ** 2

    def gradient(self, states: Array) -> Array:
        return (states - self.centre) / self.spread**2

    def log_masses(self) -> Array:
        return namespace(self.spread).log(self.spread * math.sqrt(math.tau))

    def draw(self, count: int, random: Random) -> Array:
        noise = random.normal((count, self.centre.shape[0]), self.centre.dtype)
        return self.centre + self.spread * noise


class Geometric:
    """E_beta = (1 - beta) E_base + beta E_model. A subclass's ``anneal`` makes it a ``Ladder``."""

    def __init__(self, model: Any, base: Bits | Normal) -> None:
        self.model, self.base = model, base

    def base_log_partition(self, states: Array = None, free: Array = None) -> Array:
        terms, engine = self.base.log_masses()[None], self.model.engine
        if free is not None:
            clamped = -self.base.energies(self.model.floats(states))
            terms = engine.xp.where(engine.asarray(free), terms, clamped)
        return row_sums(terms)

    def base_energy(self, states: Array) -> Array:
        return row_sums(self.base.energies(self.model.floats(states)))

    def draw_base(
        self, count: int, random: Random, states: Array = None, free: Array = None
    ) -> Array:
        drawn, engine = self.base.draw(count, random), self.model.engine
        if free is None:
            return drawn
        return engine.xp.where(engine.asarray(free), drawn, self.model.floats(states))

    def log_ratio(self, states: Array, before: np.ndarray, after: np.ndarray) -> Array:
        excess = self.base_energy(states) - self.model.energy(states)
        return self.model.engine.asarray(after - before) * excess

    def rounding(self, states: Array) -> float:
        return 0.0
