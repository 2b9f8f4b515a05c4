"""The self-tuning run."""

import numpy as np
import pytest
import truth
from scipy.special import logsumexp

from partita import RBM, compare
from partita.training.monitor import Monitor
from partita.training.run import Run
from partita.training.trainer import Trainer

ROWS = truth.clustered_rows(3000, 30)
X, HELD_OUT = ROWS[:1000], ROWS[1000:]
# Four equal clusters, with a tenth of the bits flipped.
TRUE_SCORE = -np.log(4) + 30 * (0.1 * np.log(0.1) + 0.9 * np.log(0.9))


def events(rbm):
    return " ".join(entry["event"] for entry in rbm.history_)


def test_defaults_come_close_to_the_truth_and_show_their_choices(capsys):
    rbm = RBM(random_state=0, verbose=1).fit(X)
    assert rbm.score(HELD_OUT) == pytest.approx(TRUE_SCORE, abs=0.35)
    assert "rejoined" in events(rbm)
    shown = capsys.readouterr().err
    assert "validation" in shown
    assert f"n_components={rbm.n_components_}" in shown


def test_the_history_holds_true_likelihoods():
    rbm = RBM(40, n_iter=200, random_state=0).fit(X, X_val=HELD_OUT)
    last = rbm.history_[-1]
    assert last["training"] == pytest.approx(rbm.score(X), abs=4 * last["stderr"] + 0.1)
    assert last["validation"] == pytest.approx(rbm.score(HELD_OUT), abs=4 * last["stderr"] + 0.1)
    assert rbm.n_iter_ == 200


def test_the_penalty_rises_on_noise():
    coins = np.random.default_rng(0).random((1200, 16)) < 0.5
    tuned, free = (RBM(64, l2=l2, random_state=0).fit(coins[:200]) for l2 in ("auto", 0))
    assert tuned.score(coins[200:]) > -16 * np.log(2) - 0.25
    assert compare(tuned, free, coins[200:]).lower > 0
    assert (free.settings_["l1"], free.settings_["l2"]) == (0, 0)


def test_what_is_set_is_obeyed():
    given = {"k": 7, "n_chains": 33, "batch_size": 50, "learning_rate": 0.05, "l1": 1e-4}
    settings = RBM(5, random_state=0, **given).fit(X).settings_
    assert settings.items() >= (given | {"n_components": 5, "optimizer": "sgd"}).items()


@pytest.mark.parametrize("when", [0.4, 0.999])
def test_a_collapse_is_undone(monkeypatch, when):
    average_in, done = Run._average_in, []

    def sabotage(run):
        average_in(run)
        if not done and run.position >= when * run.n_updates:
            done.append(run.trainer.settings.learning_rate)
            run.trainer.model.hidden.bias += 60
            run.trainer.model.visible.bias += 10
            run.average, run.n_averaged = None, 0

    monkeypatch.setattr(Run, "_average_in", sabotage)
    rbm = RBM(random_state=0).fit(X)
    assert "collapsed" in events(rbm)
    assert rbm.settings_["learning_rate"] < done[0]
    assert rbm.score(HELD_OUT) == pytest.approx(TRUE_SCORE, abs=0.5)


@pytest.mark.parametrize("own_split", [True, False])
def test_only_rows_that_it_held_out_itself_rejoin(monkeypatch, own_split):
    sizes, update = [], Trainer.advance

    def spy(run, rows, *rest):
        sizes.append(len(rows))
        return update(run, rows, *rest)

    monkeypatch.setattr(Trainer, "advance", spy)
    RBM(4, random_state=0, effort="fast").fit(X, X_val=None if own_split else HELD_OUT)
    assert (sizes[0], sizes[-1]) == ((800, 1000) if own_split else (1000, 1000))


@pytest.mark.parametrize("n_rows", [1, 2, 9, 12])
def test_tiny_data(n_rows):
    rbm = RBM(random_state=0).fit(X[:n_rows, :6])
    np.testing.assert_allclose(truth.visible_means(rbm), X[:n_rows, :6].mean(axis=0), atol=0.1)


def test_effort_is_a_count_of_work():
    fast, again, normal = (
        RBM(8, effort=e, random_state=0).fit(X) for e in ("fast", "fast", "normal")
    )
    np.testing.assert_array_equal(fast.components_, again.components_)
    assert fast.settings_["n_updates"] < normal.settings_["n_updates"]


def test_two_far_modes_keep_their_shares():
    rows = np.repeat([[0] * 12, [1] * 12], [700, 300], axis=0)
    ones = RBM(random_state=0).fit(rows).sample(20_000).sum(axis=1)
    assert np.mean(ones == 0) == pytest.approx(0.7, abs=0.03)
    assert np.mean(ones == 12) == pytest.approx(0.3, abs=0.03)


def test_exclusive_columns_become_categories_and_stay_normalised():
    rng = np.random.default_rng(0)
    rows = np.eye(4, dtype=np.uint8)[rng.integers(4, size=(1000, 3))].reshape(1000, 12)
    rbm = RBM(4, random_state=0).fit(rows)
    assert len(rbm.encoding_.groups) == 3
    assert rbm.score(rows) == pytest.approx(-3 * np.log(4), abs=0.03)
    scores = rbm.score_samples(truth.bits(12))
    assert np.isfinite(scores).all()
    assert logsumexp(scores) == pytest.approx(0, abs=1e-4)
    W, b, c = truth.parameters_of(rbm)
    np.testing.assert_allclose(
        -rbm.free_energy(rows), rows @ b + np.logaddexp(0, rows @ W + c).sum(1), atol=1e-4
    )
    assert not RBM(4, visible="binary", effort="fast").fit(rows).encoding_.groups


@pytest.mark.parametrize("n_hidden", [4, 40])
def test_a_flattering_quick_log_z_does_not_choose_the_encoding(monkeypatch, n_hidden):
    rows = np.eye(4, dtype=np.uint8)[np.random.default_rng(0).integers(4, size=(1000, 10))]
    read = Monitor.read

    def flatter_plain_columns(monitor, model, *rest):
        reading, gift = read(monitor, model, *rest), 20 * model.visible.is_binary
        return reading._replace(
            training=reading.training + gift, validation=reading.validation + gift
        )

    monkeypatch.setattr(Monitor, "read", flatter_plain_columns)
    rbm = RBM(n_hidden, random_state=0, effort="fast").fit(rows.reshape(1000, 40))
    assert len(rbm.encoding_.groups) == 10


@pytest.mark.full_effort
def test_nltcs(data_dir):
    data = np.load(data_dir / "density/nltcs.npz")
    assert RBM(effort="fast", random_state=0).fit(data["train"]).score(data["valid"]) > -6.0


@pytest.mark.parametrize("seed", range(3))
def test_far_clusters_get_the_shares_of_the_data(seed):
    rng = np.random.default_rng(0)
    centres, shares = rng.random((3, 150)) < 0.5, [0.6, 0.3, 0.1]
    rows = np.repeat(centres, [1200, 600, 200], axis=0) ^ (rng.random((2000, 150)) < 0.12)
    rbm = RBM(40, random_state=seed).fit(rows)
    assert "leaps" in events(rbm)
    nearest = (rbm.sample(1500)[:, None] != centres).sum(axis=2).argmin(axis=1)
    np.testing.assert_allclose(np.bincount(nearest) / 1500, shares, atol=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_a_gap_that_no_penalty_can_close_does_not_erase_the_model(seed):
    """The validation rows have a column of their own, which the weights have nothing to do with."""
    rng = np.random.default_rng(seed)
    bits = truth.clustered_rows(900, 6, seed, n_clusters=2, noise=0.2)
    rows = np.c_[bits, rng.normal(size=900) * np.where(np.arange(900) < 600, 1, 1.6)]
    rbm = RBM(random_state=seed).fit(rows[:600], X_val=rows[600:])
    drawn, real = (abs(np.corrcoef(x[:, :6].T)).mean() for x in (rbm.sample(3000), rows))
    assert drawn > 0.85 * real
