"""Everything that training has done and has yet to do, as plain data."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.models.model import Model
from partita.training.monitor import Reading
from partita.training.rules import Request
from partita.training.run import Run
from partita.training.settings import Settings

_MOST_AVERAGED = 160  # Updates; over more, the hidden units drift and their average is a blur.
_AVERAGE_EVERY = 3  # Odd, as the swings often alternate.
_LANDING_SHARE = 0.15
_WARM_UP_SHARE, _MOST_WARM_UP = 0.08, 1000


@dataclass
class Training:
    """A run with its schedule and its tuner's memory.

    The rate falls linearly to 0 at ``n_updates``, from ``ramp_factor`` at ``ramp_start``.
    """

    run: Run
    request: Request
    settings: Settings
    n_updates: int
    update_cost: float
    seed: int
    offset: float = 0.0
    """What turns the model's log-likelihoods into the user's, in the history."""
    n_stages: int = 1
    is_tracked: bool = False
    position: int = 0
    epochs: float = 0.0
    stage: int = 0
    stage_start: int = 0
    ramp_start: int = 0
    ramp_factor: float = 1.0
    warm_up_start: int = 0
    has_rejoined: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)

    average: Array = None
    n_averaged: int = 0
    knots: np.ndarray | None = None
    gap_offset: float | None = None
    n_collapses: int = 0
    stages_without_gain: int = 0
    best_parameters: Array = None
    best_score: float = -math.inf
    best_training: float = -math.inf
    samples: Array = None
    """Equilibrium samples of the best model."""
    data_bound: float = -math.inf

    @property
    def is_tuned(self) -> bool:
        return self.request.n_iter is None

    @property
    def is_finished(self) -> bool:
        return self.stage >= self.n_stages

    @property
    def stage_end(self) -> int:
        return self.stage_start + (self.n_updates - self.stage_start) // (
            self.n_stages - self.stage
        )

    def rate_factors(self, count: int) -> list[float]:
        """For the next ``count`` updates."""
        if self.request.schedule == "constant":
            return [1.0] * count
        positions = np.arange(self.position, self.position + count)
        # Weights that move before the chains have settled can leave them behind for good.
        warm_up = min(_MOST_WARM_UP, _WARM_UP_SHARE * self.n_updates) if self.is_tuned else 1
        factors = self._falling(positions)
        factors *= np.minimum(1.0, (positions - self.warm_up_start + 1) / warm_up)
        if self.request.schedule is None:
            # A slower landing gives chains the time to settle the shares of the modes.
            factors *= np.minimum(1.0, (1 - positions / max(1, self.n_updates)) / _LANDING_SHARE)
        return factors.tolist()

    def _falling(self, position: Array) -> Array:
        left = (self.n_updates - position) / max(1, self.n_updates - self.ramp_start)
        return self.ramp_factor * left

    def reschedule(self, n_updates: int, n_stages: int) -> None:
        """Move the end of the run, without a jump in the rate."""
        self.ramp_factor, self.ramp_start = self._falling(self.position), self.position
        self.n_updates, self.n_stages = n_updates, n_stages

    def side_random(self) -> Random:
        """A stream for measurements, so that they leave the run's own untouched."""
        return self.run.model.engine.random(self.seed + self.position)

    @property
    def next_averaged(self) -> int:
        """The next position whose iterate joins the stage's average."""
        window = min(_MOST_AVERAGED, (self.stage_end - self.stage_start) / 2)
        first = max(self.position, math.floor(self.stage_end - window)) + 1
        return first + (self.stage_end - first) % _AVERAGE_EVERY

    def average_in(self) -> None:
        """Average the stage's last iterates, since single ones swing about a better model."""
        parameters = self.run.model.parameters
        self.n_averaged += 1
        if self.n_averaged == 1:
            self.average = 1 * parameters
        else:
            self.average += (parameters - self.average) * (1 / self.n_averaged)

    def stage_model(self) -> Model:
        model = self.run.model
        return model.with_parameters(self.average) if self.n_averaged else model

    def best_model(self) -> Model:
        model = self.run.model
        return (
            model if self.best_parameters is None else model.with_parameters(self.best_parameters)
        )

    def next_stage(self) -> None:
        self.stage, self.stage_start = self.stage + 1, self.position
        self.average, self.n_averaged = None, 0

    def record(self, reading: Reading | None) -> None:
        settings, training, validation = self.settings, None, None
        if reading is not None:
            training = reading.training + self.offset
            if reading.validation is not None and not self.has_rejoined:
                validation = reading.validation + self.offset
        self.history.append(
            {
                "update": self.position,
                "epoch": self.epochs,
                "training": training,
                "validation": validation,
                "stderr": reading and reading.stderr,
                "learning_rate": settings.learning_rate * self.rate_factors(1)[0],
                "l1": settings.l1,
                "l2": settings.l2,
                "k": settings.k,
                "method": settings.method,
                "event": "",
            }
        )
