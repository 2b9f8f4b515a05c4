"""From an estimator's parameters and the user's data to a fitted model."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn import clone

from partita import __version__
from partita.arrays import tasks
from partita.arrays.rows import Rows
from partita.data.groups import find_exclusive_groups
from partita.data.ties import find_ties
from partita.encoding.containers import container_of
from partita.encoding.encoding import Encoding
from partita.encoding.tables import LazyRows, as_table, take_rows
from partita.estimators import parameters, progress
from partita.estimators.fitted import binary_columns
from partita.partition import checked
from partita.storage.checkpoint import Checkpoint
from partita.training import rules
from partita.training.run import Run
from partita.training.settings import Settings
from partita.training.split import Split, hold_out
from partita.training.trainer import Trainer, chains_from_data, modes_of

_TRIAL_EFFORT, _TRIAL_TOL = 0.07, 0.3
_STREAM_HALF_LIFE = 1000


def weighted(X: Any, sample_weight: Any, *others: Any) -> tuple[Any, ...]:
    """The table, its weights and any other values a row, without the rows of zero weight."""
    table = as_table(X)
    weights = parameters.weights_of(sample_weight, table.shape[0])
    if weights is None or weights.all():
        return table, weights, *others
    kept = np.flatnonzero(weights)
    rest = (None if values is None else np.asarray(values)[kept] for values in (weights, *others))
    return take_rows(table, kept), *rest


def fit(
    estimator: Any,
    X: Any,
    sample_weight: Any = None,
    X_val: Any = None,
    families: Any = None,
    encoding: Encoding | None = None,
    **more: Any,
) -> None:
    """Train from the start. A given ``encoding`` is used as it is, and ``more`` adds settings."""
    estimator._check_parameters()
    asked, seed = parameters.asked_of(estimator) | more, parameters.seed_of(estimator.random_state)
    if families is not None and np.shape(families) != (n_rows := as_table(X).shape[0],):
        raise ValueError(f"families needs one label for each of {n_rows} rows.")
    families = None if families is None else pd.factorize(np.asarray(families), sort=True)[0]
    container = container_of(X)
    X, weights, families = weighted(X, sample_weight, families)
    X_val = None if X_val is None else as_table(X_val)
    may_group = encoding is None and "n_iter" not in asked and estimator._may_group_columns()
    encoding = encoding or _inferred(estimator, X, weights, container)
    fraction = estimator.validation_fraction or 0.0
    if parameters.is_auto(fraction):
        fraction = 0.0 if "n_iter" in asked else None
    with _checkpoint(estimator, seed, more, encoding, [X, X_val], [weights, families]) as saved:
        if saved:
            seed = saved.seed(seed, parameters.NATURAL.holds(estimator.random_state))
        split_by = partial(_split, X, weights, X_val, families, fraction, seed)
        if saved and saved.has_state:
            encoding = encoding.with_groups(*saved.notes["merges"])
        elif may_group:
            encoding = _best_encoding(estimator, asked, seed, X, split_by, encoding)
        split = split_by(encoding)
        asked = estimator._adjusted(asked | _inputs_of(encoding), encoding, split.everything)
        run = _begin(estimator, asked, seed, X, encoding, split)
        if saved:
            saved.notes["merges"] = encoding.groups, encoding.ties
            run = saved.restored(run)
        states = run.train(split)
        if estimator.verbose:
            progress.say(encoding.describe())
            states = progress.shown(states)
        try:
            for _ in states:
                if saved and (saved.is_due or run.is_finished):
                    saved.save(run)
        except KeyboardInterrupt:
            # The run may be in the middle of an update, so the last checkpoint stays as it is.
            if run.position:
                _keep_best(estimator, run, split, encoding, seed)
            raise
    _keep_best(estimator, run, split, encoding, seed)
    if estimator.verbose:
        progress.say(progress.describe(estimator.settings_))


def partial_fit(
    estimator: Any, X: Any, sample_weight: Any = None, encoding: Encoding | None = None, **more: Any
) -> None:
    """One pass from the current weights, with the optimiser and the chains of the last call."""
    fitted = estimator._ready if hasattr(estimator, "_fitted") else None
    trainer, wishes = estimator._stream or (None, None)
    if wishes != (current := [*map(vars(estimator).get, parameters.SETTINGS), more]):
        estimator._check_parameters()
        trainer = None
    container, (X, weights) = container_of(X), weighted(X, sample_weight)
    if fitted is None:
        encoding = encoding or _inferred(estimator, X, weights, container, name_unused=True)
        seed, done = parameters.seed_of(estimator.random_state), 0
        rows = _rows(encoding, X, weights)
    else:
        estimator._require_same_structure()
        encoding, seed, done = fitted.encoding, fitted.seed, estimator.settings_.get("n_updates", 0)
        rows = _rows(encoding, X, weights, fitted.model.visible.binary)
    if trainer is None:
        asked = (
            {"batch_size": 64}
            | parameters.asked_of(estimator)
            | more
            | {"n_iter": 1}
            | _inputs_of(encoding)
        )
        trainer = _open_stream(estimator, asked, seed + done, encoding, rows, fitted)
    elif fitted:  # The weights are about to change in place, even if this call fails.
        estimator._fitted = fitted.with_model(fitted.model)
    numbers = range(done, done + math.ceil(len(rows) / trainer.settings.batch_size))
    pace = 0 if estimator.schedule == "constant" else 1 / _STREAM_HALF_LIFE
    trainer.modes = trainer.fills = trainer.responses = None  # They belong to the last call's rows.
    trainer.advance(rows, [(1 + pace * number) ** -0.5 for number in numbers])
    if fitted is None or trainer.model is not fitted.model:
        trainer.check()
        if fitted is None:
            modes = modes_of(trainer.model, rows, trainer.model.engine.random(seed), 32)
            estimator._adopt(trainer.model, encoding, seed, n_rows=modes.total_rows)
        else:
            estimator._fitted = fitted.with_model(trainer.model)
        _note_settings(estimator, trainer.settings)
    estimator._stream, estimator.settings_["n_updates"] = (trainer, current), numbers.stop


def _open_stream(
    estimator: Any, asked: dict[str, Any], seed: int, encoding: Encoding, rows: Rows, fitted: Any
) -> Trainer:
    random = parameters.engine_of(estimator).random(seed)
    model = (
        fitted.model.for_training()
        if fitted
        else estimator._start_model(encoding, rows, asked, random)
    )
    settings = replace(rules.plan(asked, rows, model)[0], batch_size=asked["batch_size"])
    if rules.tunes_penalty(asked):  # A chunk says nothing of how many rows there are in all.
        known = estimator.settings_ if fitted else {}
        settings = replace(
            settings, l1=known.get("l1", 0.0), l2=known.get("l2", min(settings.l2, 1e-4))
        )
    chains = chains_from_data(model, rows, settings.n_chains, random) if fitted else None
    return Trainer.start(model, rows, settings, random, chains)


def _inferred(estimator: Any, X: Any, weights: Any, container: str, **options: Any) -> Encoding:
    """``container`` is that of the data before it became a table."""
    encoding = estimator._infer_encoding(X, counts=parameters.counts_in(weights), **options)
    return replace(encoding, container=container) if container == "strings" else encoding


def _inputs_of(encoding: Encoding) -> dict[str, Any]:
    return {"inputs": encoding.is_input} if encoding.inputs else {}


def _rows(encoding: Encoding, X: Any, weights: Any = None, binary: Any = None) -> Rows:
    binary = binary_columns(encoding) if binary is None else binary
    shares = None if weights is None else weights / weights.max()
    rows, counts = Rows(encoding.encode(X), binary, None, shares), parameters.counts_in(weights)
    return rows if counts is None else rows.counted(counts)


def _split(
    X: Any, weights: Any, X_val: Any, families: Any, fraction: Any, seed: int, encoding: Encoding
) -> Split:
    rows = _rows(encoding, X, weights)
    if X_val is not None:
        return Split(rows, _rows(encoding, X_val), rows)
    families = None if families is None else families[rows.numbers_of(slice(None))]
    return hold_out(rows, fraction, families, np.random.default_rng([seed, 1]))


def _begin(
    estimator: Any, asked: dict[str, Any], seed: int, X: Any, encoding: Encoding, split: Split
) -> Run:
    random = parameters.engine_of(estimator).random(seed)
    model = estimator._start_model(encoding, split.training, asked, random)
    run, emission = (
        estimator._run_class.begin(model, split, asked, random),
        encoding.log_emission(X),
    )
    if np.ndim(emission):
        rows = split.everything
        emission = np.average(
            np.asarray(emission)[rows.numbers_of(slice(None))], weights=rows.weights_of()
        )
    run.offset = float(emission) * (asked["hybrid"].weight if asked.get("hybrid") else 1)
    return run


def _best_encoding(
    estimator: Any, asked: dict[str, Any], seed: int, X: Any, split_by: Any, encoding: Encoding
) -> Encoding:
    """Merge binary columns that exclude or copy one another, if a short trial favours that."""
    split = split_by(encoding)
    if split.validation is None:
        return encoding
    matrix = _as_matrix(split.everything)
    ties = find_ties(matrix), 0.5 / matrix.shape[0]  # As if half a row had broken each.
    merged = [encoding.with_groups(groups, ties) for groups in ([], find_exclusive_groups(matrix))]
    if len(rivals := list(dict.fromkeys([encoding, *merged]))) == 1:
        return encoding
    brief = asked | {"effort": _TRIAL_EFFORT * asked["effort"]}
    trial = partial(_trial, clone(estimator), brief, seed, X, split_by)
    return rivals[int(np.argmax(tasks.run_all(trial, [(rival,) for rival in rivals])))]


def _as_matrix(rows: Rows) -> Any:
    if rows.numbers is None:
        return rows.matrix
    return (
        take_rows(rows.matrix, rows.numbers)
        if scipy.sparse.issparse(rows.matrix)
        else LazyRows((len(rows), rows.width), rows.matrix.dtype, rows.values)
    )


def _trial(
    estimator: Any, asked: dict[str, Any], seed: int, X: Any, split_by: Any, encoding: Encoding
) -> float:
    """The validation log-likelihood after a run in which those rows never rejoin."""
    estimator, (training, validation, _) = clone(estimator), split_by(encoding)
    split = Split(training, validation, training)
    run = _begin(estimator, asked, seed, X, encoding, split)
    for _ in run.train(split):
        pass
    # The run's own quick log Z flatters a model that mixes badly, as unmerged groups do.
    _keep_best(estimator, run, split, encoding, seed)
    fitted, random, monitor = estimator._ready, run.side_random(), run.monitor(split)
    if fitted.is_cheap_to_enumerate:
        log_z = fitted.model.exact_log_partition()
    else:
        work = run.n_updates * run.controller.update_cost
        log_z = checked.settle(
            fitted.survey, _TRIAL_TOL, work / 2, random, fitted.searcher(random)
        ).value
    assert monitor.validation is not None
    return monitor.objective(fitted.model, monitor.validation, log_z, random) + run.offset


def _keep_best(estimator: Any, run: Run, split: Split, encoding: Encoding, seed: int) -> None:
    model, monitor = run.best_model().for_training(), run.monitor(split)
    if encoding.n_latent:
        monitor = monitor.completed_by(model, run.side_random())
    modes, n_rows = monitor.modes.shareable, monitor.modes.total_rows
    estimator._adopt(
        model, encoding, seed, modes=modes, n_rows=n_rows, bound=monitor.data_bound(model)
    )
    estimator.history_, estimator.n_iter_ = run.history, round(run.epochs)
    _note_settings(estimator, run.last_settings)
    estimator.settings_["n_updates"] = run.position


def _note_settings(estimator: Any, settings: Settings) -> None:
    chosen = {
        name: value for name, value in asdict(settings).items() if name in parameters.SETTINGS
    }
    estimator.settings_ = estimator.settings_ | chosen


def _checkpoint(
    estimator: Any,
    seed: int,
    more: dict[str, Any],
    encoding: Encoding,
    tables: list[Any],
    per_row: list[Any],
) -> AbstractContextManager[Checkpoint | None]:
    """Hold the estimator's checkpoint, if it has one, for a fit to these tables and vectors."""
    if estimator.checkpoint is None:
        return nullcontext()
    data = [encoding.to_dict(), *(X if X is None else encoding.encode(X) for X in tables)]
    data += [np.asarray(values).tolist() for values in per_row]
    given = estimator._storable_parameters(seed) | {
        name: repr(value) for name, value in more.items()
    }
    if estimator._is_clone:  # A search may try energies that differ in nothing but their code.
        data += [repr(value) for value in estimator.get_params(False).values() if callable(value)]
    maker = {"estimator": type(estimator).__name__, "partita_version": __version__}
    return Checkpoint.held(estimator.checkpoint, maker, given, data, estimator._is_clone)
