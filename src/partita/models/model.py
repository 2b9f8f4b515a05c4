"""What the trainer, the samplers and the estimators of log Z ask of a model."""

from collections.abc import Iterator
from typing import Any, Protocol, Self

import numpy as np

from partita.arrays.ascent import Rule
from partita.arrays.engine import Engine, Random
from partita.arrays.functions import Array
from partita.arrays.rows import Batch, Batches


class Ladder(Protocol):
    """Models indexed by beta, from a base with known Z at 0 to the target at 1.

    Wherever ``free`` is given, the other cells of the states are clamped.
    """

    def base_log_partition(self, states: Array = None, free: Array = None) -> Array:
        """log Z at beta = 0, for each clamped row if there are any."""

    def base_log_density(self, states: Array) -> Array: ...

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
    """p(x) = exp(-energy(x)) / Z."""

    engine: Engine

    @property
    def parameters(self) -> Array:
        """All that training changes, step sizes included, as one vector. It may be a copy."""

    @property
    def width(self) -> int:
        """The number of columns of a state."""

    @property
    def row_footprint(self) -> int:
        """The numbers held for each row while its energy is computed."""

    @property
    def is_discrete(self) -> bool: ...

    @property
    def sweep_cost(self) -> float:
        """Nominal seconds for one move of one chain: a count of work, and never a measurement."""

    @property
    def update_cost(self) -> float:
        """Nominal seconds for the part of ``ascend`` that does not grow with the batch."""

    @property
    def search_cost(self) -> float:
        """Nominal seconds to ``climb`` from all of ``search_starts``."""

    @property
    def exact_cost(self) -> float:
        """Nominal seconds for ``exact_log_partition``; infinite if there is no such thing."""

    @property
    def exact_gradient_cost(self) -> float:
        """The same for the exact gradient."""

    @property
    def exact_mean_cost(self) -> float: ...

    def with_parameters(self, parameters: Array) -> Self:
        """A model of the same shape, with a copy of these parameters."""

    def energy(self, states: Array) -> Array:
        """In double precision, with whatever can be summed out summed out."""

    def step(self, states: Array, random: Random, n_steps: int = 1, free: Array = None) -> Array:
        """MCMC moves that leave the model, or its conditional given the clamp, unchanged."""

    def ladder(self, states: Array = None) -> Ladder:
        """Temperatures from a base that resembles these states."""

    def search_starts(self, random: Random) -> Iterator[Array]:
        """Batches of states from which to look for modes that data may not show."""

    def climb(self, states: Array, random: Random) -> tuple[Array, Array]:
        """A state in the mode above each row, and a certain lower bound on log Z from that mode."""

    def conditioned(self, state: np.ndarray, free: np.ndarray) -> tuple["Model", float]:
        """The model of one row's free cells, and what to add to its log Z for the row's mass."""

    def hidden_means(self, states: Array) -> Array:
        """E[h | x], with no columns if nothing is hidden."""

    def exact_mean(self) -> Array:
        """E[x]."""

    def exact_log_partition(self) -> float: ...

    def exact_samples(self, count: int, random: Random) -> Array: ...

    def start_ascent(self, mean: np.ndarray, centred: bool, smoothing: float) -> Any:
        """The optimiser's memory. ``smoothing`` is each discrete state's pseudo-count a row."""

    def ascend(self, data: Batch, fantasy: Batch | None, rule: Rule, memory: Any) -> None:
        """One step in place, along data less fantasy; without a fantasy, the exact gradient."""

    def for_scoring(self) -> "Model":
        """This model in a form whose energy for a row does not depend on the other rows."""

    def fastest_copy(self) -> "Model":
        """A copy in single precision, on the kernels if it can be."""

    def for_exact_gradient(self) -> "Model":
        """This model in a form whose ``ascend`` needs no fantasy."""

    def weight_norms(self) -> tuple[float, float]:
        """The sums of |w| and of w**2 over the penalised parameters."""

    def has_diverged(self) -> bool: ...


class Unattended(Protocol):
    """A model that can make many updates by CD or persistent CD in one call."""

    def ascend_through(
        self, data: Batches, chains: Array, k: int, rules: list[Rule], memory: Any, random: Random
    ) -> Array:
        """For each batch, k steps of the chains and ``ascend``; return the chains.

        Without ``chains``, they start at each batch.
        """
