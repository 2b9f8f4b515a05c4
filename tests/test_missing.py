"""Missing values are summed out."""

import numpy as np
import pandas as pd
import pytest
import truth
from scipy.special import logsumexp

from partita import RBM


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
