"""The joint model of features and label."""

import numpy as np
import pandas as pd
import pytest
import truth
from scipy.special import logsumexp
from sklearn.datasets import load_digits
from sklearn.utils.estimator_checks import parametrize_with_checks

import partita
from partita import RBMClassifier
from partita.arrays.rows import Batch
from partita.training.discriminative import Hybrid

X = truth.clustered_rows(300, 5)
Y = np.array(["a", "b", "c"])[X[:, 0] + X[:, 1]]


@parametrize_with_checks(
    [RBMClassifier(6, n_iter=25)], expected_failed_checks=truth.expected_failures
)
@pytest.mark.filterwarnings("ignore:Values between 0 and 1")
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def joint_table(W, b, c):
    """log p(x, y) by enumeration, of shape (32, 3)."""
    v = np.hstack([np.repeat(truth.bits(5), 3, axis=0), np.tile(np.eye(3), (32, 1))])
    masses = v @ b + np.logaddexp(0, v @ W + c).sum(axis=1)
    return (masses - logsumexp(masses)).reshape(32, 3)


@pytest.fixture(scope="module")
def fitted():
    return RBMClassifier(4, n_iter=50, generative_weight=0.5, random_state=0).fit(X, Y)


def test_probabilities_against_enumeration(fitted):
    table, rows = joint_table(*truth.parameters_of(fitted.joint_)), truth.bits(5)
    marginal = logsumexp(table, axis=1)
    np.testing.assert_allclose(fitted.predict_log_proba(rows), table - marginal[:, None], atol=1e-5)
    np.testing.assert_allclose(fitted.score_samples(rows), marginal, atol=1e-5)
    np.testing.assert_allclose(fitted.score_samples(rows, ["b"] * 32), table[:, 1], atol=1e-5)
    summed = np.exp(table[[0b01000, 0b11000]]).sum(axis=0)
    assert fitted.predict_proba([[np.nan, 1, 0, 0, 0]])[0] == pytest.approx(
        summed / summed.sum(), abs=1e-5
    )
    drawn, labels = fitted.sample(5000, label="c", random_state=0)
    assert set(labels) == {"c"}
    assert truth.fits_distribution(
        truth.numbers(drawn), np.exp(table[:, 2] - logsumexp(table[:, 2]))
    )
    assert not truth.fits_distribution(truth.numbers(drawn), np.exp(marginal))


def test_the_hybrid_gradient():
    W, b, c = truth.random_parameters(8, 3, spread=0.5)
    model = partita.RBM.from_weights(
        W, b, c, visible=["binary"] * 5 + ["categorical"], n_states=[None] * 5 + [3]
    )._fitted.model
    rows, labels = truth.numbers(X[:20]), np.arange(20) % 3

    def objective(point):
        table = joint_table(point[:24].reshape(8, 3), point[24:32], point[32:])
        return np.mean(table[rows, labels] - 0.7 * logsumexp(table, axis=1)[rows])

    everything = np.hstack([np.repeat(truth.bits(5), 3, axis=0), np.tile(np.eye(3), (32, 1))])
    data = Batch(np.hstack([X[:20], np.eye(3)[labels]]), np.full(20, 1 / 20))
    positive, negative = Hybrid(3, 0.3).batches(
        model, data, Batch(everything, np.exp(joint_table(W, b, c)).ravel())
    )
    expected = truth.finite_differences(objective, model.parameters)
    np.testing.assert_allclose(truth.gradient(model, positive, negative), expected, atol=1e-7)


def test_unlabelled_rows_help():
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=1500)
    rows = (rng.random((4, 60)) < 0.5)[y] ^ (rng.random((1500, 60)) < 0.3)
    few = np.concatenate([np.flatnonzero(y == label)[:3] for label in range(4)])
    partial = np.where(np.isin(np.arange(1000), few), y[:1000], -1)
    classifier = RBMClassifier(6, generative_weight=1, n_iter=300, l2=0.01, random_state=0)
    alone = classifier.fit(rows[few], y[few]).score(rows[1000:], y[1000:])
    assert classifier.fit(rows[:1000], partial).score(rows[1000:], y[1000:]) > alone + 0.05
    assert classifier.classes_.tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="unlabelled=-1"):
        classifier.fit(rows, y % 3 - 1)


def test_digits_with_defaults():
    images, y = load_digits(return_X_y=True)
    classifier = RBMClassifier(scale=16, random_state=0).fit(images[::2], y[::2])
    assert classifier.score(images[1::2], y[1::2]) > 0.93


def test_a_table_with_gaps_and_its_file(tmp_path):
    table = pd.DataFrame({"vote": np.where(X[:, 0], "y", "n"), "kind": np.where(X[:, 1], "p", "q")})
    gappy = table.mask(np.arange(600).reshape(300, 2) % 7 == 0)
    classifier = RBMClassifier(random_state=0).fit(gappy, np.where(np.arange(300) % 5, Y, None))
    classifier.save(tmp_path / "model.npz")
    loaded = partita.load(tmp_path / "model.npz")
    assert loaded.score(table[["kind", "vote"]], Y) == 1
    np.testing.assert_array_equal(loaded.predict_proba(gappy), classifier.predict_proba(gappy))
    pd.testing.assert_frame_equal(loaded.impute(gappy, Y), table)
