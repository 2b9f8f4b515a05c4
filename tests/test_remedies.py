"""Each heuristic of a self-tuned run, beside what happens without it.

Going back, leaps, the penalty, rejoining and pseudo-counts are in test_tuning and test_training.
"""

import numpy as np
import pytest
import truth

from partita import RBM
from partita.arrays.rows import Rows
from partita.training import balance, controller, monitor, rules
from partita.training.controller import Controller
from partita.training.monitor import Monitor
from partita.training.run import Run
from partita.training.schedule import Schedule
from partita.training.split import Split
from partita.training.trainer import Trainer, modes_of


def monitor_of(model, X):
    rows, random = Rows(X, model.visible.binary), model.engine.random(0)
    settings, modes = rules.plan({"effort": 1}, rows, model)[0], modes_of(model, rows, random)
    return Monitor.of(model, Split(rows, None, rows), modes, settings, random)


def test_a_tuned_rate_warms_up():
    tuned, fixed = (
        np.array(Schedule(False, each, 1000).rate_factors(1000)) for each in (True, False)
    )
    assert tuned[0] < 0.02 < 0.9 < tuned[80] == fixed[80] < fixed[0] == 1


def test_a_stage_keeps_the_mean_of_its_last_iterates(monkeypatch):
    iterates, kept, average_in, keep = [], [], Run._average_in, Controller.keep

    def note_iterate(run):
        iterates.append(run.trainer.model.parameters.copy())
        average_in(run)

    def note_model(self, model, reading):
        kept.append((model.parameters, iterates.copy()))
        keep(self, model, reading)

    monkeypatch.setattr(Run, "_average_in", note_iterate)
    monkeypatch.setattr(Controller, "keep", note_model)
    RBM(4, random_state=0).fit(truth.clustered_rows(300, 10))
    parameters, first_stage = kept[1]
    np.testing.assert_allclose(parameters, np.mean(first_stage, axis=0), atol=1e-4)
    assert abs(parameters - first_stage[-1]).max() > 0.01


def test_a_reading_sees_mass_that_the_data_is_far_from(monkeypatch):
    weights, b, c = np.full((80, 40), 0.5), np.full(80, -1.0), np.full(40, -37.0)
    rbm, X = RBM.from_weights(weights, b, c), np.random.default_rng(0).random((200, 80)) < 0.27
    model, true_score = rbm._fitted.model, rbm.score(X)
    watcher = monitor_of(model, X.view(np.uint8))
    assert watcher.read(model, 0, None, model.engine.random(0)).training == pytest.approx(
        true_score, abs=0.5
    )
    monkeypatch.setattr(monitor, "search", lambda *_: None)
    assert watcher.read(model, 0, None, model.engine.random(0)).training > true_score + 10


def test_redraws_keep_the_shares_of_a_small_model(monkeypatch):
    rows = np.repeat([[0] * 14, [1] * 14], [700, 300], axis=0)

    def error():
        fits = (RBM(6, n_iter=80, random_state=seed).fit(rows) for seed in range(3))
        return np.mean([abs(truth.visible_means(rbm).mean() - 0.3) for rbm in fits])

    assert error() < 0.04
    monkeypatch.setattr(rules, "_MOST_UPDATES_A_REDRAW", 0)
    assert error() > 0.12


def test_balancing_gives_wells_the_shares_of_the_data():
    model = RBM.from_weights(*truth.two_wells(60, 20, share=0.1, strength=2))._fitted.model
    watcher = monitor_of(
        model, model.step(np.repeat([[0], [1]], 300, 0) * np.ones(60), model.engine.random(0), 5)
    )
    tilted = balance.balanced(model, watcher, 0.2, model.engine.random(0))
    before, after = (each.exact_mean().mean() for each in (model, tilted))
    assert before < 0.15
    assert after == pytest.approx(0.5, abs=0.05)
    assert balance.balanced(tilted, watcher, 0.2, model.engine.random(1)) is None


@pytest.mark.parametrize(("density", "flips"), [(0.03, True), (0.4, False)])
def test_after_a_collapse_sparse_data_gets_flips_and_dense_data_leaps(density, flips, monkeypatch):
    offers, advance = [], Trainer.advance

    def spy(trainer, *arguments):
        offers.append((trainer.next_leap is not None, trainer.flips))
        return advance(trainer, *arguments)

    monkeypatch.setattr(Trainer, "advance", spy)
    monkeypatch.setattr(Controller, "_has_collapsed", lambda self, _: not self.n_collapses)
    RBM(4, random_state=0, effort="fast").fit(np.random.default_rng(0).random((300, 40)) < density)
    assert (offers[0], offers[-1]) == ((False, False), (True, flips))


def test_a_second_collapse_in_a_row_starts_over_and_keeps_the_best(monkeypatch):
    starts, restart = [], Trainer.restart

    def spy(trainer, model, *rest):
        starts.append(np.array(model.parameters))
        return restart(trainer, model, *rest)

    def once_it_has_learnt(controller, _):
        return controller.best_parameters is not controller.first_parameters

    monkeypatch.setattr(Trainer, "restart", spy)
    monkeypatch.setattr(Controller, "_has_collapsed", once_it_has_learnt)
    rbm = RBM(4, random_state=0, effort="fast").fit(truth.clustered_rows(300, 12))
    best, fresh, *later = starts
    assert not np.allclose(fresh, best)
    assert later
    assert all(np.array_equal(start, best) for start in later)
    assert np.isin(rbm.components_, best).all()


def test_a_run_ends_early_once_validation_stalls(monkeypatch):
    coins = np.random.default_rng(0).random((3000, 40)) < 0.5
    monkeypatch.setattr(controller, "_SHORT_RUN", 0)
    monkeypatch.setattr("partita.training.run._FEWEST_TUNED_STAGES", 16)
    early = RBM(4, random_state=0).fit(coins)
    monkeypatch.setattr(controller, "_PATIENCE", np.inf)
    whole = RBM(4, random_state=0).fit(coins)
    assert early.settings_["n_updates"] < 0.8 * whole.settings_["n_updates"]
    assert early.score(coins) == pytest.approx(whole.score(coins), abs=0.05)


@pytest.mark.full_effort
@pytest.mark.parametrize(
    ("memory", "fall", "is_slowed"), [(0.5, 1, True), (0.0, 1, False), (0.5, 0.2, False)]
)
def test_a_setback_with_slow_chains_begins_a_slower_run(memory, fall, is_slowed, monkeypatch):
    read, scores = Monitor.read, iter([-30, -20, -20 - fall])

    def with_a_setback(*arguments):
        reading, score = read(*arguments), next(scores, -19)
        return reading._replace(training=score, validation=score, stderr=0.01)

    monkeypatch.setattr(Monitor, "read", with_a_setback)
    monkeypatch.setattr(Monitor, "memory", lambda *_: memory)
    monkeypatch.setattr(rules, "work_for", lambda *_: 0.2)
    rbm = RBM(40, random_state=0).fit(truth.clustered_rows(400, 40))
    first, last = rbm.history_[0], rbm.history_[-1]
    assert ("slowed" in rbm.history_[1]["event"]) == is_slowed
    assert (last["k"] >= 2 * first["k"]) == is_slowed


@pytest.mark.full_effort
def test_a_setback_after_the_rows_rejoin_holds_them_out_again(monkeypatch):
    read, scores = Monitor.read, iter([*range(-30, -21), -40])

    def with_a_setback(*arguments):
        reading, score = read(*arguments), next(scores, -19)
        return reading._replace(training=score, validation=score, stderr=0.01)

    monkeypatch.setattr(Monitor, "read", with_a_setback)
    monkeypatch.setattr(Monitor, "memory", lambda *_: 0.5)
    monkeypatch.setattr(rules, "work_for", lambda *_: 0.2)
    history = RBM(40, n_readings=10, random_state=0).fit(truth.clustered_rows(400, 40)).history_
    assert "slowed" in history[8]["event"]
    assert history[8]["validation"] is None
    assert history[9]["validation"] is not None
    assert sum("rejoined" in entry["event"] for entry in history) == 2


def test_memory_tells_slow_chains_from_quick_ones():
    starts = np.uint8(np.arange(500)[:, None] % 2 * np.ones(60))
    for strength, is_slow in ((1.0, True), (0.1, False)):
        model = RBM.from_weights(*truth.two_wells(strength=strength))._ready.model
        memory = monitor_of(model, starts).memory(model, model.engine.random(0))
        assert memory > 0.9 if is_slow else abs(memory) < 0.1
