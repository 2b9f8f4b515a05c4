"""Decisions within one run: the penalty, the length, and what to do about a collapse."""

import math
from dataclasses import replace

from partita.models.model import Model
from partita.sampling.leaps import N_FLIPS, Leaps
from partita.training import balance
from partita.training.monitor import Monitor, Reading
from partita.training.run import Run, chains_from_data
from partita.training.split import Split
from partita.training.state import Training

_PENALTY_CHECKS = 48
_GAP_GAIN, _L1_SHARE = 1.6, 0.4
_LEAST_L2_ROWS = 0.1
_REJOIN_AT = 0.6
_PATIENCE = 3
_SHORT_RUN = 3.0  # Nominal seconds, too few to be worth mistaking a plateau for the end.
_COLLAPSE_SHARE, _COLLAPSE_NATS = 0.15, 1.0
_CAUTION = 2.0
_MOST_EXTRA_STAGES = 2


def next_look(training: Training, split: Split) -> float:
    """The position at which ``adapt_penalty`` is next due."""
    if not training.request.tunes_penalty or split.validation is None or training.has_rejoined:
        return math.inf
    if training.gap_offset is None:
        two_epochs = 2 * math.ceil(len(split.training) / training.settings.batch_size)
        return max(training.position + 1, min(two_epochs, 300, training.n_updates // 20))
    every = max(20, training.n_updates // _PENALTY_CHECKS)
    return (training.position // every + 1) * every


def adapt_penalty(training: Training, monitor: Monitor, split: Split) -> None:
    """Set the penalty from the gap between training and validation log-likelihood.

    MacKay's evidence rule is l2 = effective parameters / (rows * |W|**2), and the gap estimates
    effective parameters / rows. What the gap was before the model could overfit is the luck of
    the split, and is subtracted.
    """
    settings, model = training.settings, training.run.model
    if training.gap_offset is None:
        training.gap_offset = monitor.gap(model, training.side_random())
    else:
        gap = _GAP_GAIN * max(0.0, monitor.gap(model, training.side_random()) - training.gap_offset)
        absolute, square = (norm + 1.0 for norm in model.weight_norms())
        l2 = max((1 - _L1_SHARE) * gap / square, _LEAST_L2_ROWS / split.training.effective_size)
        l1 = _L1_SHARE * gap / absolute
        # Rising at most threefold a step, so that a passing gap cannot wipe out the weights.
        damping = min(1.0, 5 * max(settings.l2, 1 / split.training.effective_size) / l2)
        training.settings = replace(
            settings, l1=(settings.l1 + damping * l1) / 2, l2=(settings.l2 + damping * l2) / 2
        )


def review(training: Training, model: Model, reading: Reading, split: Split) -> None:
    """Keep the best model, go back after a collapse, and finish once validation stalls."""
    validated = reading.validation is not None and not training.has_rejoined
    score = _score(training, reading)
    noise = 2 * min(reading.stderr, 0.25)
    gained = score > training.best_score + max(noise / 2, 2e-4 * abs(score))
    training.stages_without_gain = 0 if gained else training.stages_without_gain + 1
    if _has_collapsed(training, reading):
        _go_back(training, split)
    elif score >= training.best_score - noise:
        keep(training, model, reading)
    stages_left = training.n_stages - training.stage - 1
    worth_ending = (
        training.n_updates * training.update_cost > _SHORT_RUN and not training.n_collapses
    )
    stalled = validated and worth_ending and training.stages_without_gain >= _PATIENCE
    if stalled and stages_left > training.stage + 1:
        training.reschedule(2 * training.position, 2 * (training.stage + 1))
        _note(training, "stalled")
    due = stalled or training.position >= _REJOIN_AT * training.n_updates
    if due and stages_left and not training.has_rejoined and split.everything is not split.training:
        _rejoin(training, split)


def consider_leaps(training: Training, monitor: Monitor, split: Split) -> None:
    """Add leaps between modes after a collapse, or once dense data's clusters stall the chains."""
    run, settings, random = training.run, training.settings, training.side_random()
    if run.leaps is not None or training.request.method is not None or settings.hybrid:
        return
    if settings.redraw_every and not training.n_collapses:
        return
    engine = run.model.engine
    leaps = Leaps.suiting(
        engine.to_numpy(engine.asarray(monitor.typical)), split.training.binary, random
    )
    if leaps is None:
        return
    if not training.n_collapses and (
        leaps.means is None or len(balance.separate_groups(run.model, monitor.typical, random)) < 2
    ):
        return
    run.leaps = leaps
    if leaps.means is None and training.request.k is None:  # The flips take the sweeps' work.
        training.settings = replace(settings, k=max(2, settings.k - N_FLIPS))
    _note(training, "leaps")


def balance_modes(training: Training, monitor: Monitor) -> None:
    """The last touch to the best model, where chains cannot pass between the data's clusters."""
    model, budget = training.best_model(), balance.SHARE * training.n_updates * training.update_cost
    if training.settings.redraw_every or training.settings.method == "exact":
        return
    found = balance.balanced(
        model, monitor.training, monitor.typical, budget, training.side_random()
    )
    if found is not None:
        training.best_parameters = found[0].parameters
        training.samples = model.engine.joined([found[1], training.samples[-64:]])
        _note(training, "balanced")


def keep(training: Training, model: Model, reading: Reading) -> None:
    """Make this the best model so far."""
    training.best_parameters, training.samples = 1 * model.parameters, reading.samples
    training.best_score, training.best_training = _score(training, reading), reading.training


def _score(training: Training, reading: Reading) -> float:
    """A model whose log Z is hard to pin down counts as that much worse."""
    held_out = None if training.has_rejoined else reading.validation
    return (reading.training if held_out is None else held_out) - _CAUTION * reading.stderr


def _has_collapsed(training: Training, reading: Reading) -> bool:
    """Whether both likelihoods fell: a stronger penalty lowers only the training one."""
    allowed = max(_COLLAPSE_NATS, _COLLAPSE_SHARE * abs(training.best_training))
    fell = _score(training, reading) < training.best_score - allowed
    return fell and reading.training < training.best_training - allowed


def _go_back(training: Training, split: Split) -> None:
    """Return to the best model, with fresh chains and a lower rate."""
    request, settings, run = training.request, training.settings, training.run
    training.n_collapses += 1
    if request.learning_rate is None and training.n_collapses <= _MOST_EXTRA_STAGES:
        settings = replace(settings, learning_rate=settings.learning_rate / 2)
    training.settings, training.warm_up_start = settings, training.position
    model = training.best_model()
    chains = chains_from_data(model, split.training, settings.n_chains, run.random)
    training.run = Run.start(model, split.training, settings, run.random, chains)
    training.run.leaps = run.leaps
    if training.n_collapses <= _MOST_EXTRA_STAGES:
        stage_length = training.position - training.stage_start
        training.n_updates += stage_length
        training.n_stages += 1
    _note(training, "collapsed")


def _rejoin(training: Training, split: Split) -> None:
    training.has_rejoined, training.run.order = True, training.run.order[:0]
    # From here on models compete on training rows, where the best one must not win by overfitting.
    overfit = max(0.0, training.best_training - training.best_score - (training.gap_offset or 0))
    training.best_score = training.best_training - overfit - 0.01 * abs(training.best_training)
    if training.request.tunes_penalty:
        share, settings = len(split.training) / len(split.everything), training.settings
        training.settings = replace(settings, l1=share * settings.l1, l2=share * settings.l2)
    _note(training, "rejoined")


def _note(training: Training, event: str) -> None:
    entry = training.history[-1]
    entry["event"] = f"{entry['event']} {event}".strip()
