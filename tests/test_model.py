"""The binary model against brute force."""

import numpy as np
import pytest
import truth
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logsumexp

from partita import RBM

PARAMETERS = truth.random_parameters(6, 4)
V, H = truth.bits(6), truth.bits(4)


@pytest.fixture
def rbm():
    return RBM.from_weights(*PARAMETERS, random_state=0)


def test_energies(rbm):
    energies = truth.joint_energies(*PARAMETERS)
    pairs = np.repeat(V, 16, axis=0), np.tile(H, (64, 1))
    np.testing.assert_allclose(rbm.energy(*pairs), energies.ravel(), atol=1e-12)
    np.testing.assert_allclose(rbm.free_energy(V), -logsumexp(-energies, axis=1), atol=1e-12)


def test_conditionals(rbm):
    joint = np.exp(-truth.joint_energies(*PARAMETERS))
    np.testing.assert_allclose(rbm.transform(V), joint @ H / joint.sum(1)[:, None], atol=1e-12)
    expected = joint.T @ V / joint.sum(0)[:, None]
    np.testing.assert_allclose(rbm.inverse_transform(H), expected, atol=1e-12)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([0.1, 1, 30, 400]), st.integers(0, 99))
def test_scores_are_normalised(n_visible, n_hidden, spread, seed):
    parameters = truth.random_parameters(n_visible, n_hidden, seed, spread)
    rbm = RBM.from_weights(*parameters)
    assert rbm.log_partition().value == pytest.approx(truth.log_z(*parameters), rel=1e-11)
    scores = rbm.score_samples(truth.bits(n_visible))
    np.testing.assert_allclose(scores, truth.log_probabilities(*parameters), atol=1e-9)


@pytest.mark.parametrize("spread", [1, 500])
def test_pseudo_likelihood(spread):
    parameters = truth.random_parameters(6, 4, spread=spread)
    log_p, number = truth.log_probabilities(*parameters), np.arange(64)
    expected = sum(log_p - np.logaddexp(log_p, log_p[number ^ (1 << i)]) for i in range(6))
    found = RBM.from_weights(*parameters).pseudo_likelihood(V)
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_one_sweep_has_the_exact_transition_law(rbm):
    moved = truth.numbers(rbm.gibbs(np.tile(V[37], (100_000, 1))))
    transitions = truth.transition_matrix(*PARAMETERS)
    assert truth.fits_distribution(moved, transitions[37])
    assert not truth.fits_distribution(moved, (transitions @ transitions)[37])


@pytest.mark.parametrize("n_steps", [1, 150])
def test_gibbs_leaves_the_distribution_unchanged(rbm, n_steps):
    p = np.exp(truth.log_probabilities(*PARAMETERS))
    start = V[np.random.default_rng(0).choice(64, 40_000, p=p)]
    assert truth.fits_distribution(truth.numbers(rbm.gibbs(start, n_steps)), p)
    wrong = RBM.from_weights(1.1 * PARAMETERS[0], *PARAMETERS[1:], random_state=0)
    assert not truth.fits_distribution(truth.numbers(wrong.gibbs(start, n_steps)), p)


@pytest.mark.parametrize("shape", [(6, 4), (4, 6)])
def test_exact_samples(shape):
    parameters = truth.random_parameters(*shape)
    drawn = truth.numbers(RBM.from_weights(*parameters).sample(50_000, random_state=0))
    assert truth.fits_distribution(drawn, np.exp(truth.log_probabilities(*parameters)))
    other = truth.log_probabilities(1.1 * parameters[0], *parameters[1:])
    assert not truth.fits_distribution(drawn, np.exp(other))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_row_scores_the_same_in_any_company(dtype):
    weights, b, c = truth.random_parameters(150, 12, spread=0.3)
    rbm, X = RBM.from_weights(weights.astype(dtype), b, c), truth.clustered_rows(300, 150)
    X[::15] = X[0]
    for verb in (rbm.score_samples, rbm.pseudo_likelihood, rbm.free_energy):
        assert set(verb(X)[::15]) == set(verb(X[:1]))


@pytest.mark.parametrize("bias", [100, 1000, -1000])
def test_large_biases_are_not_clamped(bias):
    rbm = RBM.from_weights(np.zeros((3, 1), np.float32), np.zeros(3), [bias])
    assert rbm.free_energy(np.ones((1, 3), np.float32)) == pytest.approx(-np.logaddexp(0, bias))
    assert rbm.score(np.ones((1, 3))) == pytest.approx(-3 * np.log(2))


def test_grey_levels_are_scored_over_fixed_binarisations(rbm):
    grey = np.array([[0.5, 1, 0, 1, 0, 0], V[9]])
    with pytest.warns(UserWarning, match="binarisations"):
        scores = rbm.score_samples(grey)
    assert scores[0] == pytest.approx(rbm.score([[0, 1, 0, 1, 0, 0], [1, 1, 0, 1, 0, 0]]))
    assert scores[1] == rbm.score(V[9:10])
    np.testing.assert_allclose(rbm.transform(grey), expit(grey @ PARAMETERS[0] + PARAMETERS[2]))


def test_new_weights_get_a_new_log_z(rbm):
    rbm.score(V)
    rbm.components_ = 2 * rbm.components_
    assert rbm.log_partition().value == pytest.approx(truth.log_z(*truth.parameters_of(rbm)))
    for _ in range(3):
        rbm.partial_fit(V[:20])
        assert logsumexp(rbm.score_samples(V)) == pytest.approx(0, abs=1e-5)
    with pytest.raises(ValueError, match="read-only"):
        rbm.components_[0] = 0
