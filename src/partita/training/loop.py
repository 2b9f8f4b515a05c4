"""The training loop: stages of updates, each ended by a reading that the tuner acts on."""

import math
from collections.abc import Iterator

import numpy as np

from partita.arrays.engine import Random
from partita.models.model import Model
from partita.training import rules, tuner
from partita.training.monitor import SHARE, Monitor
from partita.training.rules import Request
from partita.training.run import Run
from partita.training.split import Split
from partita.training.state import Training

_MOST_STAGES, _FEWEST_TUNED_STAGES = 16, 6
_SECONDS_PER_YIELD = 0.05


def begin(model: Model, split: Split, request: Request, random: Random) -> Training:
    """The state of a run before its first update."""
    settings, n_updates = rules.plan(request, split.training, model)
    fixed, per_step = rules.update_costs(
        model, request, split.training, settings.batch_size, settings.n_chains
    )
    run = Run.start(model, split.training, settings, random)
    training = Training(
        run, request, settings, n_updates, fixed + settings.k * per_step, random.key()
    )
    if settings.method == "exact":
        training.update_cost = fixed + model.exact_gradient_cost
    affordable = (
        SHARE * n_updates * training.update_cost / monitor_of(training, split).least_cost(model)
    )
    fewest = _FEWEST_TUNED_STAGES if training.is_tuned else 1
    training.n_stages = min(n_updates, int(np.clip(affordable, fewest, _MOST_STAGES)))
    training.is_tracked = training.is_tuned or affordable >= 1 or split.validation is not None
    return training


def monitor_of(training: Training, split: Split) -> Monitor:
    model = training.run.model
    return Monitor.of(model, split, training.settings.hybrid, model.engine.random(training.seed))


def train(training: Training, split: Split) -> Iterator[Training]:
    """Advance ``training`` to its end, yielding it wherever it could be saved and resumed."""
    monitor = monitor_of(training, split)
    if training.is_tuned and training.position == 0:  # Somewhere to go back to.
        start = training.run.model
        tuner.keep(training, start, monitor.read(start, 0.0, None, training.side_random()))
    while not training.is_finished:
        rows = training.run.model.engine.hold(
            split.everything if training.has_rejoined else split.training
        )
        every = max(1, math.floor(_SECONDS_PER_YIELD / training.update_cost))
        while training.position < training.stage_end:
            pause = (training.position // every + 1) * every
            averaged = training.next_averaged if training.is_tuned else math.inf
            looked_at = tuner.next_look(training, split)
            stop = int(min(training.stage_end, pause, averaged, looked_at))
            factors = training.rate_factors(stop - training.position)
            training.epochs += training.run.advance(rows, training.settings, factors) / len(rows)
            training.position = stop
            if stop == averaged:
                training.average_in()
            if stop == looked_at:
                tuner.adapt_penalty(training, monitor, split)
            if stop == pause < training.stage_end:
                yield training
        _end_stage(training, monitor, split)
        yield training


def _end_stage(training: Training, monitor: Monitor, split: Split) -> None:
    training.run.check(training.settings)
    model, reading = training.stage_model(), None
    if training.is_tracked:
        budget = SHARE * training.update_cost * (training.position - training.stage_start)
        reading = monitor.read(model, budget, training.knots, training.side_random())
        training.knots = reading.knots
    training.record(reading)
    if training.is_tuned and reading is not None:
        tuner.review(training, model, reading, split)
        if training.stage < training.n_stages - 1:
            tuner.consider_leaps(training, monitor, split)
    else:
        training.samples = None if reading is None else reading.samples
    training.next_stage()
    if training.is_finished:
        if training.is_tuned:
            tuner.balance_modes(training, monitor)
        training.data_bound = monitor.data_bound(training.best_model())
