"""What the trainer, the samplers and the estimators of log Z ask of a model."""

from typing import Any, Protocol, Self

import numpy as np

from partita.arrays.engine import Engine, Random
from partita.arrays.functions import Array
from partita.arrays.rows import Batch
from partita.backends.common import Costs, Parts
from partita.models.weights import Dense
from partita.units.layer import Layer


class Ladder(Protocol):
    """Models indexed by beta, from a base with known Z at 0 to the target at 1.

    Wherever ``free`` is given, the other cells of the states are clamped.
    """

    def base_log_partition(self, states: Array = None, free: Array = None) -> Array:
        """log Z at beta = 0, for each clamped row if there are any."""

    def draw_base(
        self, count: int, random: Random, states: Array = None, free: Array = None
    ) -> Array:
        """Exact draws at beta = 0."""

    def log_ratio(self, states: Array, before: np.ndarray, after: np.ndarray) -> Array:
        """E_before(x) - E_after(x), with one pair of betas a row."""

    def anneal(
        self, states: Array, betas: np.ndarray, random: Random, free: Array = None
    ) -> tuple[Array, Array]:
        """Move once at each beta after the first; return the states and their log-weights.

        ``betas`` has shape (n_steps + 1, 1), or one column a row.
        """

    def rounding(self, states: Array) -> np.ndarray | float:
        """The log-weight from the top rung, whose weights may be rounded, to the model itself."""


class Model(Protocol):
    """p(x) = exp(-energy(x)) / Z, over the states of the ``visible`` layer."""

    engine: Engine
    visible: Layer
    climb_slack: float
    """The nats by which one mode's bound from ``climb`` must trail another's, to be negligible."""

    @property
    def costs(self) -> Costs: ...

    @property
    def parameters(self) -> Array:
        """All that training changes, step sizes included, as one vector. It may be a copy."""

    def with_parameters(self, parameters: Array) -> Self:
        """A model of the same shape, with a copy of these parameters."""

    def for_scoring(self) -> "Model":
        """This model in a form whose energy for a row does not depend on the other rows."""

    def energy(self, states: Array) -> Array:
        """In double precision, with whatever can be summed out summed out."""

    def step(self, states: Array, random: Random, n_steps: int = 1, free: Array = None) -> Array:
        """MCMC moves that leave the model, or its conditional given the clamp, unchanged."""

    def ladder(self, states: Array = None) -> Ladder:
        """Temperatures from a base that resembles these states, or else from a broad one."""

    def scatter(self, states: Array, random: Random) -> Array:
        """Starts for a search for modes: these states disturbed, from slightly to wholly."""

    def climb(self, states: Array, random: Random) -> tuple[Array, Array]:
        """A state in the mode above each row, and a certain lower bound on log Z from that mode."""


class Learnable(Model, Protocol):
    """What the optimiser needs as well."""

    updater: Any
    """The back end's own updates, if it has them for these layers."""

    @property
    def hidden(self) -> Layer | None:
        """The layer on the weights' other side: None if that is ``visible``, or there are none."""

    @property
    def structure(self) -> Dense: ...

    @property
    def parts(self) -> Parts:
        """Views of the parameters, to change in place before calling ``updated``."""

    def gradient(self, data: Batch, fantasy: Batch | None) -> tuple[Parts, Array]:
        """The sum of -dE/dparameters over the data less the fantasy, and the data's hidden mean.

        Without a fantasy it is the exact gradient, with the data's gaps summed out.
        """

    def updated(self, fantasy: Batch | None, count: int) -> None: ...

    def for_training(self) -> Self:
        """A copy in the precision that trains fastest."""


class Solvable(Model, Protocol):
    """What marginals need, and the exact answers that exist where ``costs.exact`` is finite."""

    def conditioned(self, state: np.ndarray, free: np.ndarray) -> tuple[Any, float]:
        """The model of one row's free cells, and what to add to its log Z for the row's mass."""

    def heated(self, beta: float) -> Any:
        """The model in proportion to p^beta, for a ``Solver``."""

    def exact_log_partition(self) -> float: ...

    def exact_samples(self, count: int, random: Random) -> Array: ...

    def exact_mean(self) -> Array: ...


class Trainable(Learnable, Solvable, Protocol):
    """What a self-tuning run takes. With ordered sites it has a ``backend`` that can ``jump``."""
