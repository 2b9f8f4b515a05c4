"""Missing values are summed out."""

import numpy as np
import pandas as pd
import pytest
import truth
from scipy.special import comb, logsumexp, softmax

from partita import RBM
from partita.training.fills import Fills


def with_gaps(rows, share, seed=0):
    return np.where(np.random.default_rng(seed).random(rows.shape) < share, np.nan, rows)


def test_one_row_against_enumeration():
    parameters = truth.random_parameters(3, 2)
    rbm, row = RBM.from_weights(*parameters, random_state=0), np.array([[1, np.nan, 0]])
    off, on = np.exp(truth.log_probabilities(*parameters)[[0b100, 0b110]])
    assert rbm.score(row) == pytest.approx(np.log(off + on))
    assert rbm.score([[np.nan] * 3]) == pytest.approx(0, abs=1e-12)
    assert rbm.impute_proba(row).to_numpy()[0] == pytest.approx([1, on / (on + off), 0])
    draws = np.vstack(rbm.impute(row, n_draws=2000))
    assert draws.mean(axis=0) == pytest.approx(
        [1, on / (on + off), 0], abs=4 * np.sqrt(0.25 / 2000)
    )
    assert (draws[:, [0, 2]] == [1, 0]).all()


def test_many_gaps_are_annealed_repeatably_with_an_honest_error():
    blocks = [truth.random_parameters(6, 5, n) for n in range(10)]
    weights = np.zeros((60, 50))
    for n, block in enumerate(blocks):
        weights[6 * n : 6 * n + 6, 5 * n : 5 * n + 5] = block[0]
    rbm = RBM.from_weights(weights, *(np.concatenate([b[n] for b in blocks]) for n in (1, 2)))
    rows, states = with_gaps(truth.clustered_rows(20, 60), 0.7), truth.bits(6)
    masses, means = np.zeros(20), np.zeros((20, 60))
    for n, block in enumerate(blocks):
        cells = rows[:, None, 6 * n : 6 * n + 6]
        allowed = ((cells == states) | np.isnan(cells)).all(axis=2)
        p = allowed * np.exp(truth.log_probabilities(*block))
        masses += np.log(p.sum(axis=1)) + truth.log_z(*block)
        means[:, 6 * n : 6 * n + 6] = p @ states / p.sum(axis=1)[:, None]
    scores, stderr = rbm.score_samples(rows, return_stderr=True)
    assert 0 < stderr.min() <= stderr.max() <= 0.05
    assert abs((scores + rbm.log_partition().value - masses) / stderr).max() < 4
    assert rbm.score_samples(rows[7:8]) == scores[7]
    assert rbm.log_likelihood(rows).stderr > rbm.log_partition().stderr
    np.testing.assert_allclose(rbm.impute_proba(rows), means, atol=0.06)


def test_the_exact_gradient_is_that_of_the_marginal():
    start, rows = truth.random_parameters(5, 3), with_gaps(truth.clustered_rows(30, 5), 0.3)
    allowed = ((rows[:, None] == truth.bits(5)) | np.isnan(rows[:, None])).all(axis=2)

    def objective(point):
        log_p = truth.log_probabilities(point[:15].reshape(5, 3), point[15:20], point[20:])
        return logsumexp(np.where(allowed, log_p, -np.inf), axis=1).mean()

    point = np.concatenate([np.ravel(part) for part in start])
    params = {"learning_rate": 1.0, "method": "exact", "batch_size": 30, "centered": False}
    rbm = RBM.from_weights(*start, **params).partial_fit(rows)
    step = np.concatenate([np.ravel(part) for part in truth.parameters_of(rbm)]) - point
    np.testing.assert_allclose(step, truth.finite_differences(objective, point), atol=1e-5)


def test_training_does_not_read_gaps_as_zeros():
    rows = truth.clustered_rows(3000, 12, n_clusters=2)
    gappy = with_gaps(rows[:2000], 0.4)
    whole, summed, zeroed = (
        RBM(4, random_state=0).fit(X) for X in (rows[:2000], gappy, np.nan_to_num(gappy))
    )
    assert (
        summed.score(rows[2000:])
        > whole.score(rows[2000:]) - 0.05
        > zeroed.score(rows[2000:]) + 0.5
    )


@pytest.mark.full_effort
def test_a_table_comes_back_in_its_own_terms():
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=600)
    table = pd.DataFrame(
        {
            "name": [f"person {n}" for n in range(600)],
            "colour": np.array(["red", "green", "blue"])[kind],
            "ripe": np.where(kind == 0, "yes", "no"),
            "mass": 1000 + 300 * kind + rng.normal(0, 30, 600),
        },
        index=range(100, 700),
    )
    rbm = RBM(random_state=0).fit(table)
    gappy = table.head(60).copy()
    gappy.iloc[:30, 1], gappy.iloc[30:, 3] = None, np.nan
    filled = rbm.impute(gappy)
    pd.testing.assert_frame_equal(filled.drop(columns="mass"), table.head(60).drop(columns="mass"))
    np.testing.assert_allclose(filled["mass"], table.head(60)["mass"], atol=120)
    blue = rbm.sample(300, given={"colour": "blue"})
    assert set(blue["colour"]) == {"blue"}
    assert blue["mass"].mean() == pytest.approx(1600, abs=40)


@pytest.mark.parametrize("n_known", [0, 1, 3])
def test_a_marginal_covers_wells_that_no_sweep_leaves(n_known):
    weights, b, c = truth.two_wells()
    rbm, on = RBM.from_weights(weights, b, c, random_state=0), np.arange(61 - n_known)
    row = np.where(np.arange(60) < n_known, np.arange(60) % 2, np.nan)[None]
    total = on + np.nansum(row)
    masses = np.log(comb(on[-1], on)) + b[0] * total + 40 * np.logaddexp(0, 0.4 * total + c[0])
    value, stderr = rbm.score_samples(row, return_stderr=True)
    assert abs(value + rbm.log_partition().value - logsumexp(masses)) < 4 * stderr + 1e-3
    mean, tolerance = softmax(masses) @ on / on[-1], 4 * np.sqrt(0.25 / 500)
    assert rbm.impute_proba(row).to_numpy()[0, -1] == pytest.approx(mean, abs=tolerance)
    assert np.vstack(rbm.impute(row, n_draws=500))[:, -1].mean() == pytest.approx(
        mean, abs=tolerance
    )
    if n_known < 3:  # The negative control: one well alone would give nearly 0 or 1.
        assert 2 * tolerance < mean < 1 - 2 * tolerance or mean < 1e-3


def test_a_stiff_pair_among_the_gaps_is_summed_out():
    parameters, log_z, shares = truth.stiff_pairs(1)
    rbm, row = RBM.from_weights(*parameters), np.full((1, 160), np.nan)
    assert -rbm.free_energy(row) == pytest.approx(log_z, abs=0.2)
    assert rbm.impute_proba(row).iloc[0, 0] == pytest.approx(shares[0], abs=4 * np.sqrt(0.25 / 500))


def test_rows_keep_their_fills_so_that_many_gaps_cost_little(monkeypatch):
    rows = truth.clustered_rows(800, 80, n_clusters=2)
    rbm = RBM(4, n_iter=100, random_state=0)
    whole, gappy = (rbm.fit(X).score(rows) for X in (rows, with_gaps(rows, 0.75)))
    assert gappy > whole - 0.6

    def from_zero(fills, model, modes, numbers, batch, random):
        return model.step(batch.states, random, 10, batch.free)

    monkeypatch.setattr(Fills, "completed", from_zero)
    assert rbm.fit(with_gaps(rows, 0.75)).score(rows) < whole - 1.2


def test_gibbs_starts_a_gap_from_its_conditional():
    rbm = RBM.from_weights(*truth.two_wells(6, 4, strength=20), random_state=0)
    rows = np.tile([1, *[np.nan] * 5], (200, 1))
    assert rbm.gibbs(rows).mean() > 0.95 > 0.05 > rbm.gibbs(np.nan_to_num(rows)).mean()
