"""The training loop: stages of updates, each ended by a reading that the controller acts on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.models.model import Trainable
from partita.training import rules
from partita.training.controller import Controller
from partita.training.monitor import SHARE, Monitor, Reading
from partita.training.schedule import Schedule
from partita.training.settings import Settings
from partita.training.split import Split
from partita.training.trainer import Trainer, modes_of

_MOST_STAGES, _FEWEST_TUNED_STAGES = 16, 6
_SECONDS_PER_YIELD, _WORTH_CLUSTERING = 0.05, 0.05
_ASKED_READING = 0.1  # Nominal seconds, however short the run.


@dataclass
class Run:
    """All that a fit has done and has yet to do, as plain data.

    ``offset`` turns the model's log-likelihoods into the user's, in the history.
    """

    trainer: Trainer
    schedule: Schedule
    controller: Controller
    seed: int
    offset: float = 0.0
    is_tracked: bool = True
    epochs: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)
    average: Array = None
    n_averaged: int = 0
    knots: np.ndarray | None = None

    @classmethod
    def begin(cls, model: Trainable, split: Split, asked: dict[str, Any], random: Random) -> "Run":
        """``asked`` holds the settings that the user gave, and the factor ``effort``."""
        settings, n_updates, cost = rules.plan(asked, split.training, model)
        trainer = Trainer.start(model, split.training, settings, random)
        schedule = Schedule(asked.get("schedule") == "constant", "n_iter" not in asked, n_updates)
        run = cls(trainer, schedule, Controller(asked, cost), random.key())
        # A very short run learns no modes, and would spend longer on clusters than on updates.
        most_rows = 2048 if schedule.is_tuned or n_updates * cost > _WORTH_CLUSTERING else 32
        trainer.modes = modes_of(model, split.training, run.side_random(), most_rows)
        affordable = SHARE * n_updates * cost / run.monitor(split).least_cost(model)
        fewest = _FEWEST_TUNED_STAGES if schedule.is_tuned else 1
        n_stages = asked.get("n_readings", int(np.clip(affordable, fewest, _MOST_STAGES)))
        schedule.n_stages, is_wanted = min(n_updates, n_stages), "n_readings" in asked
        run.is_tracked = any([schedule.is_tuned, is_wanted, affordable >= 1, split.validation])
        return run

    @property
    def position(self) -> int:
        return self.schedule.position

    @property
    def n_updates(self) -> int:
        return self.schedule.n_updates

    @property
    def share_done(self) -> float:
        return self.position / self.n_updates if self.n_updates else 1.0

    @property
    def templates(self) -> list[Trainable]:
        """A model of each shape that the run holds."""
        return [self.trainer.model]

    @property
    def last_settings(self) -> Settings:
        return self.trainer.settings

    @property
    def is_finished(self) -> bool:
        return self.schedule.stages_left <= 0

    def best_model(self) -> Trainable:
        return self.controller.best_of(self.trainer.model)

    def side_random(self) -> Random:
        """A stream for measurements, so that they leave the run's own untouched."""
        return self.trainer.model.engine.random(self.seed + self.position)

    def monitor(self, split: Split) -> Monitor:
        model, modes = self.trainer.model, self.trainer.modes
        assert modes is not None
        return Monitor.of(
            model, split, modes, self.trainer.settings, model.engine.random(self.seed)
        )

    def train(self, split: Split) -> Iterator["Run"]:
        """Advance to the end, yielding wherever the run could be saved and resumed."""
        trainer, schedule, controller = self.trainer, self.schedule, self.controller
        monitor, engine = self.monitor(split), trainer.model.engine
        every = max(1, math.floor(_SECONDS_PER_YIELD * engine.breadth / controller.update_cost))
        if schedule.is_tuned and self.position == 0:  # Somewhere to go back to.
            controller.keep(
                trainer.model, monitor.read(trainer.model, 0.0, None, self.side_random())
            )
        hold = lru_cache(1)(
            lambda is_all: engine.hold(split.everything if is_all else split.training)
        )
        while not self.is_finished:
            rows = hold(controller.has_rejoined)
            while self.position < schedule.stage_end:
                pause = (self.position // every + 1) * every
                averaged = schedule.next_averaged if schedule.is_tuned else math.inf
                looked_at = controller.next_look(trainer, schedule, split)
                stop = int(min(schedule.stage_end, pause, averaged, looked_at))
                factors = schedule.rate_factors(stop - self.position)
                self.epochs += trainer.advance(rows, factors) / len(rows)
                schedule.position = stop
                if stop == averaged:
                    self._average_in()
                if stop == looked_at:
                    controller.adapt_penalty(trainer, monitor, split, self.side_random())
                if stop == pause < schedule.stage_end:
                    yield self
            self._end_stage(monitor, split)
            yield self

    def _average_in(self) -> None:
        """Average the stage's last iterates, since single ones swing about a better model."""
        parameters = self.trainer.model.parameters
        self.n_averaged += 1
        if self.n_averaged == 1:
            self.average = 1 * parameters
        else:
            self.average += (parameters - self.average) * (1 / self.n_averaged)

    def _end_stage(self, monitor: Monitor, split: Split) -> None:
        trainer, schedule, controller, reading = self.trainer, self.schedule, self.controller, None
        trainer.check()
        model = trainer.model.with_parameters(self.average) if self.n_averaged else trainer.model
        if trainer.settings.is_deep:  # Only the model can say what its deep layers hold.
            monitor = monitor.completed_by(model, self.side_random())
            trainer.modes = monitor.modes
        if self.is_tracked:
            budget = SHARE * controller.update_cost * (self.position - schedule.stage_start)
            budget = max(budget, _ASKED_READING * ("n_readings" in controller.asked))
            reading = monitor.read(model, budget, self.knots, self.side_random())
            self.knots = reading.knots
        entry = self._entry(reading)
        if schedule.is_tuned and reading is not None:
            events = controller.review(
                trainer, schedule, model, reading, monitor, split, self.side_random()
            )
            entry["event"] = " ".join(events)
        self.history.append(entry)
        schedule.stage, schedule.stage_start = schedule.stage + 1, self.position
        self.average, self.n_averaged = None, 0

    def _entry(self, reading: Reading | None) -> dict[str, Any]:
        settings, training, validation = self.trainer.settings, None, None
        if reading is not None:
            training = reading.training + self.offset
            if reading.validation is not None and not self.controller.has_rejoined:
                validation = reading.validation + self.offset
        return {
            "update": self.position,
            "epoch": self.epochs,
            "training": training,
            "validation": validation,
            "stderr": reading and reading.stderr,
            "learning_rate": settings.learning_rate * self.schedule.rate_factors(1)[0],
            **{name: getattr(settings, name) for name in ("l1", "l2", "k", "method")},
            "event": "",
        }
