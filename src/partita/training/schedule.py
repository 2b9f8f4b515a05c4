"""Where a run stands: its stages, and the factor on its learning rate."""

import math
from dataclasses import dataclass

import numpy as np

from partita.arrays.functions import Array

_MOST_AVERAGED = 160  # Updates; over more, the hidden units drift and their average is a blur.
_AVERAGE_EVERY = 3  # Odd, as the swings often alternate.
_WARM_UP_SHARE, _MOST_WARM_UP = 0.08, 1000


@dataclass
class Schedule:
    """The rate falls linearly to 0 at ``n_updates``, from ``ramp_factor`` at ``ramp_start``."""

    is_constant: bool
    is_tuned: bool
    n_updates: int
    n_stages: int = 1
    position: int = 0
    stage: int = 0
    stage_start: int = 0
    ramp_start: int = 0
    ramp_factor: float = 1.0
    warm_up_start: int = 0
    warms_up: bool = False
    """Whether the rate starts low even in a run that is not tuned."""
    origin: int = 0
    """Where the run last began from its first weights."""

    @property
    def stages_left(self) -> int:
        """This one included."""
        return self.n_stages - self.stage

    @property
    def progress(self) -> float:
        return (self.position - self.origin) / (self.n_updates - self.origin)

    @property
    def stage_end(self) -> int:
        return self.stage_start + (self.n_updates - self.stage_start) // self.stages_left

    @property
    def next_averaged(self) -> int:
        """The next position whose iterate joins the stage's average."""
        window = min(_MOST_AVERAGED, (self.stage_end - self.stage_start) / 2)
        first = max(self.position, math.floor(self.stage_end - window)) + 1
        return first + (self.stage_end - first) % _AVERAGE_EVERY

    def rate_factors(self, count: int) -> list[float]:
        """For the next ``count`` updates."""
        if self.is_constant:
            return [1.0] * count
        positions = np.arange(self.position, self.position + count)
        # Weights that move before the chains have settled can leave them behind for good.
        is_gentle = self.is_tuned or self.warms_up
        warm_up = min(_MOST_WARM_UP, _WARM_UP_SHARE * self.n_updates) if is_gentle else 1
        factors = self._falling(positions)
        factors *= np.minimum(1.0, (positions - self.warm_up_start + 1) / warm_up)
        return factors.tolist()

    def _falling(self, position: Array) -> Array:
        left = (self.n_updates - position) / max(1, self.n_updates - self.ramp_start)
        return self.ramp_factor * left

    def begin_again(self, n_updates: int, n_stages: int) -> None:
        """After this stage, a whole new run of this length."""
        self.origin = self.ramp_start = self.warm_up_start = self.position
        self.ramp_factor, self.n_updates = 1.0, self.position + n_updates
        self.n_stages = self.stage + 1 + n_stages

    def reschedule(self, n_updates: int, n_stages: int) -> None:
        """Move the end of the run, without a jump in the rate."""
        self.ramp_factor, self.ramp_start = self._falling(self.position), self.position
        self.n_updates, self.n_stages = n_updates, n_stages
