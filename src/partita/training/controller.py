"""Every decision within a run: the penalty, the length, the best model, and lost modes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.models.model import Trainable
from partita.training import balance, rules
from partita.training.monitor import Monitor, Reading
from partita.training.optimiser import free_weights
from partita.training.overfit import gap_and_luck
from partita.training.schedule import Schedule
from partita.training.split import Split
from partita.training.trainer import N_FLIPS, Trainer, chains_from_data

_PENALTY_CHECKS = 48
_GAP_GAIN, _L1_SHARE = 1.6, 0.4
_LEAST_L2_ROWS = 0.1
_REJOIN_AT = 0.6
_PATIENCE = 3
_SHORT_RUN = 3.0  # Nominal seconds, too few to be worth mistaking a plateau for the end.
_COLLAPSE_SHARE, _COLLAPSE_NATS = 0.15, 1.0
_MOST_EXTRA_STAGES = 2
_SETBACK, _ROW_SPREAD, _SLOW_MEMORY = 0.003, 0.4, 0.1  # The first two are shares of the score.
_SPARSE, _FEWEST_JUMPS = 0.1, 0.02


@dataclass
class Controller:
    """``asked`` is what the user has set, which no decision overrules."""

    asked: dict[str, Any]
    update_cost: float
    has_rejoined: bool = False
    controls: np.ndarray | None = None
    luck: float = 0.0
    n_collapses: int = 0
    stages_without_gain: int = 0
    collapses_in_a_row: int = 0
    first_parameters: Array = None
    best_parameters: Array = None
    best_score: float = -math.inf
    best_training: float = -math.inf

    def best_of(self, model: Trainable) -> Trainable:
        return (
            model if self.best_parameters is None else model.with_parameters(self.best_parameters)
        )

    def keep(self, model: Trainable, reading: Reading) -> None:
        """Make this the best model so far."""
        self.best_parameters = 1 * model.parameters
        if self.first_parameters is None:
            self.first_parameters = self.best_parameters
        self.best_score, self.best_training = self._score(reading), reading.training

    def next_look(self, trainer: Trainer, schedule: Schedule, split: Split) -> float:
        """The position at which ``adapt_penalty`` is next due."""
        if not rules.tunes_penalty(self.asked) or split.validation is None or self.has_rejoined:
            return math.inf
        if self.controls is None:
            two_epochs = 2 * math.ceil(len(split.training) / trainer.settings.batch_size)
            return max(schedule.position + 1, min(two_epochs, 300, schedule.n_updates // 20))
        every = max(20, schedule.n_updates // _PENALTY_CHECKS)
        return (schedule.position // every + 1) * every

    def adapt_penalty(
        self, trainer: Trainer, monitor: Monitor, split: Split, random: Random
    ) -> None:
        """Set the penalty from the gap between training and validation log-likelihood.

        MacKay's evidence rule is l2 = effective parameters / (rows * |W|**2), and the gap estimates
        effective parameters / rows. Part of the gap is the luck of the split, which shows in the
        rows' scores before the model could overfit. It also shows in those with no weights, without
        which a penalty that cannot close the gap would grow as the weights shrink, without end.
        """
        settings, n_rows = trainer.settings, split.training.effective_size
        scores, is_first = monitor.scores(trainer.model, random), self.controls is None
        if self.controls is None:
            plain = monitor.scores_without_weights(trainer.model.visible, split.training)
            self.controls = np.column_stack([plain, scores])
        gap, self.luck = gap_and_luck(scores, self.controls, *(b.weights for b in monitor.probes))
        if is_first:
            return
        gap = _GAP_GAIN * max(0.0, gap - self.luck)
        structure, free = trainer.model.structure, free_weights(trainer.model)
        scales = trainer.optimiser.penalty_scales = structure.penalty_scales(free)
        absolute, square = (
            norm + 1.0 for norm in structure.norms(free, 1.0 if scales is None else scales)
        )
        layer = trainer.model.visible  # On labels, L1 costs likelihood.
        l1_share = _L1_SHARE * float(np.mean(~layer.one_hot | layer.ordered))
        l1 = l1_share * gap / absolute
        l2 = max((1 - l1_share) * gap / square, _LEAST_L2_ROWS / n_rows)
        # With the averaging below it at most triples, so a passing gap cannot erase the weights.
        damping = min(1.0, 5 * max(settings.l2, 1 / n_rows) / l2)
        trainer.settings = replace(
            settings, l1=(settings.l1 + damping * l1) / 2, l2=(settings.l2 + damping * l2) / 2
        )

    def review(
        self,
        trainer: Trainer,
        schedule: Schedule,
        model: Trainable,
        reading: Reading,
        monitor: Monitor,
        split: Split,
        random: Random,
    ) -> Iterator[str]:
        """Act on the reading of a stage's ``model``, and name what was done."""
        validated = reading.validation is not None and not self.has_rejoined
        score, noise = self._score(reading), 2 * min(reading.stderr, 0.25)
        gained = score > self.best_score + max(noise / 2, 2e-4 * abs(score))
        self.stages_without_gain = 0 if gained else self.stages_without_gain + 1
        self.collapses_in_a_row = self._has_collapsed(reading) * (self.collapses_in_a_row + 1)
        if self._is_outrun(trainer, schedule, model, reading, monitor, split, random):
            self._slow_down(trainer, schedule, split)
            yield "slowed"
        elif self.collapses_in_a_row:
            self._go_back(trainer, schedule, split)
            yield "collapsed"
        elif score >= self.best_score - noise:
            self.keep(model, reading)
        work, stages_left = schedule.n_updates * self.update_cost, schedule.stages_left - 1
        stalled = (
            validated
            and work > _SHORT_RUN
            and not (self.n_collapses or schedule.origin)
            and self.stages_without_gain >= _PATIENCE
        )
        if stalled and stages_left > schedule.stage + 1:
            schedule.reschedule(2 * schedule.position, 2 * (schedule.stage + 1))
            yield "stalled"
        is_due = stalled or schedule.progress >= _REJOIN_AT
        if (
            is_due
            and stages_left
            and not self.has_rejoined
            and split.everything is not split.training
        ):
            self._rejoin(trainer, split)
            yield "rejoined"
        if trainer.settings.jumps and trainer.jump_acceptance(random) < _FEWEST_JUMPS:
            trainer.settings = replace(trainer.settings, jumps=False)  # Leaps change less at once.
        if "method" in self.asked or trainer.settings.jumps or not monitor.needs_log_z:
            return
        is_last = schedule.stages_left == 1
        if not is_last and self._starts_leaps(trainer, monitor, random):
            yield "leaps"
        if is_last and not trainer.settings.redraw_every:
            tilted = balance.balanced(self.best_of(model), monitor, balance.SHARE * work, random)
            if tilted is not None:
                self.best_parameters = tilted.parameters
                yield "balanced"

    def _is_outrun(
        self,
        trainer: Trainer,
        schedule: Schedule,
        model: Trainable,
        reading: Reading,
        monitor: Monitor,
        split: Split,
        random: Random,
    ) -> bool:
        """Whether the model has got worse, and its chains are slow enough to be the cause."""
        settings, is_set = trainer.settings, self.asked.keys() & {"k", "learning_rate", "method"}
        has_other_moves = settings.jumps or settings.redraw_every or settings.hybrid
        if is_set or has_other_moves or schedule.origin or self.asked["effort"] < 1:
            return False
        # A loss within the sampling error of so few rows is not worth a second, longer run.
        setback = max(_SETBACK, _ROW_SPREAD / math.sqrt(split.everything.effective_size))
        return (
            monitor.needs_log_z
            and reading.validation is not None
            and model.visible.is_discrete
            and self._fell(reading, max(2 * reading.stderr, setback * abs(self.best_training)))
            and monitor.memory(model, random) > _SLOW_MEMORY
        )

    def _slow_down(self, trainer: Trainer, schedule: Schedule, split: Split) -> None:
        """Begin again, since weights that grew while the chains were behind hide modes."""
        model, rows = trainer.model.with_parameters(1 * self.first_parameters), split.training
        plan = trainer.settings, schedule.n_updates, self.update_cost
        settings, n_updates, self.update_cost = rules.slowed(
            *plan, rows, model, self.asked["effort"]
        )
        schedule.begin_again(n_updates, schedule.n_stages)
        chains = chains_from_data(model, rows, settings.n_chains, trainer.random)
        trainer.restart(model, rows, settings, chains)
        self.n_collapses += bool(self.collapses_in_a_row)
        self.best_score = self.best_training = -math.inf
        self.collapses_in_a_row = self.stages_without_gain = 0
        self.has_rejoined, trainer.order = False, trainer.order[:0]

    def _starts_leaps(self, trainer: Trainer, monitor: Monitor, random: Random) -> bool:
        """Add leaps after a collapse, or once dense data's clusters stall the chains."""
        settings, layer, modes = trainer.settings, trainer.model.visible, monitor.modes
        flips = (
            layer.binary.mean() > 0.5
            and (modes.shares @ modes.means)[layer.binary].mean() < _SPARSE
        )
        if trainer.next_leap is not None or settings.hybrid or not (flips or len(modes) > 1):
            return False
        if not self.n_collapses and (
            flips
            or settings.redraw_every
            or len(balance.separate_groups(trainer.model, monitor, random)) < 2
        ):
            return False
        trainer.next_leap, trainer.flips = 0, bool(flips)
        if flips and "k" not in self.asked:  # The flips take the sweeps' work.
            trainer.settings = replace(settings, k=max(2, settings.k - N_FLIPS))
        return True

    def _score(self, reading: Reading) -> float:
        if reading.validation is None or self.has_rejoined:
            return reading.training
        return reading.validation

    def _has_collapsed(self, reading: Reading) -> bool:
        return self._fell(reading, max(_COLLAPSE_NATS, _COLLAPSE_SHARE * abs(self.best_training)))

    def _fell(self, reading: Reading, allowed: float) -> bool:
        """Whether both likelihoods fell: a stronger penalty lowers only the training one."""
        fell = self._score(reading) < self.best_score - allowed
        return fell and reading.training < self.best_training - allowed

    def _go_back(self, trainer: Trainer, schedule: Schedule, split: Split) -> None:
        """Return to the best model, with fresh chains and a lower rate."""
        settings, model, random = trainer.settings, self.best_of(trainer.model), trainer.random
        if self.collapses_in_a_row == 2:  # The best model may already hide that mode: start over.
            model = model.with_parameters(1 * self.first_parameters)
        self.n_collapses += 1
        if self.n_collapses <= _MOST_EXTRA_STAGES:
            schedule.n_updates += schedule.position - schedule.stage_start
            schedule.n_stages += 1
            if "learning_rate" not in self.asked:
                settings = replace(settings, learning_rate=settings.learning_rate / 2)
        schedule.warm_up_start = schedule.position
        chains = chains_from_data(model, split.training, settings.n_chains, random)
        trainer.restart(model, split.training, settings, chains)

    def _rejoin(self, trainer: Trainer, split: Split) -> None:
        self.has_rejoined, trainer.order = True, trainer.order[:0]
        # Models now compete on training rows, where the best one must not win by overfitting.
        overfit = max(0.0, self.best_training - self.best_score - self.luck)
        self.best_score = self.best_training - overfit - 0.01 * abs(self.best_training)
        if rules.tunes_penalty(self.asked):
            share, settings = len(split.training) / len(split.everything), trainer.settings
            trainer.settings = replace(settings, l1=share * settings.l1, l2=share * settings.l2)
