import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import truth
from numpy.testing import assert_allclose

from partita import RBM, theory

PARAMETERS = truth.random_parameters(5, 3, spread=1.5)
X = truth.clustered_rows(40, 5)
DATA = np.bincount(truth.numbers(X), minlength=32) / len(X)


@pytest.fixture(scope="module")
def rbm():
    return RBM.from_weights(*PARAMETERS)


@pytest.mark.parametrize("shape", [(5, 3), (4, 1), (1, 4)])
@pytest.mark.parametrize("k", [0, 1, 4])
def test_distributions_and_divergences_match_the_transition_matrix(shape, k):
    parameters, rows = truth.random_parameters(*shape), X[:, : shape[0]]
    rbm, log_p = RBM.from_weights(*parameters), truth.log_probabilities(*parameters)
    data = np.bincount(truth.numbers(rows), minlength=len(log_p)) / len(rows)
    after = data @ np.linalg.matrix_power(truth.transition_matrix(*parameters), k)
    start, end = (p[p > 0] @ (np.log(p[p > 0]) - log_p[p > 0]) for p in (data, after))
    assert_allclose(theory.states(shape[0]), truth.bits(shape[0]))
    assert_allclose(theory.model_distribution(rbm), np.exp(log_p))
    assert_allclose(theory.gibbs_distribution(rbm, rows, k), after)
    assert theory.kl_divergence(rbm, rows) == pytest.approx(start)
    assert theory.kl_divergence(rbm, rows, k) == pytest.approx(end)
    assert theory.contrastive_divergence(rbm, rows, k) == pytest.approx(start - end)


def test_exact_gradient_matches_finite_differences_and_is_the_limit_of_cd(rbm):
    def likelihood(point):
        return DATA @ truth.log_probabilities(point[:15].reshape(5, 3), point[15:20], point[20:])

    slopes = truth.finite_differences(likelihood, theory.Gradient(*PARAMETERS).ravel())
    assert_allclose(theory.exact_gradient(rbm, X).ravel(), slopes, atol=1e-8)
    assert_allclose(theory.expected_cd_update(rbm, X, 500).ravel(), slopes, atol=1e-8)


@pytest.mark.parametrize("k", [1, 3])
def test_expected_update_is_the_mean_of_real_updates(k):
    weights = 2 * PARAMETERS[0]
    start = weights, -weights.sum(axis=1) / 2, -weights.sum(axis=0) / 2
    rows, rate = np.tile(X, (2500, 1)), 0.1
    textbook = {"method": "cd", "schedule": "constant", "centered": False, "learning_rate": rate}
    rbm = RBM.from_weights(*start, k=k, batch_size=len(rows), random_state=0, **textbook)
    expected, other = (theory.expected_cd_update(rbm, X, n).ravel() for n in (k, k + 2))
    moved = theory.Gradient(*truth.parameters_of(rbm.partial_fit(rows))).ravel()
    update = (moved - theory.Gradient(*start).ravel()) / rate
    tolerance = 4 * 0.5 / np.sqrt(len(rows))  # Each statistic lies in [0, 1].
    assert np.abs(update - expected).max() < tolerance < np.abs(update - other).max()


def test_wide_layers_need_no_square_matrix():
    rbm, rows = RBM.from_weights(*truth.random_parameters(16, 4)), truth.clustered_rows(9, 16)
    assert theory.gibbs_distribution(rbm, rows, 2).sum() == pytest.approx(1)
    assert theory.contrastive_divergence(rbm, rows, 2) > 0


def test_what_cannot_be_enumerated_is_refused(rbm):
    for shape in (17, 2), (15, 14):
        with pytest.raises(ValueError, match="too large"):
            theory.model_distribution(RBM.from_weights(*truth.random_parameters(*shape)))
    with pytest.raises(ValueError, match="only binary"):
        theory.model_distribution(RBM.from_weights(*PARAMETERS, visible="gaussian"))
    with pytest.raises(ValueError, match="grey levels"):
        theory.kl_divergence(rbm, X / 2)
    with pytest.raises(ValueError, match="k must be"):
        theory.gibbs_distribution(rbm, X, -1)


def test_example_plots_a_bias_that_falls(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["cd_bias.py", str(tmp_path / "bias.png")])
    bias = runpy.run_path(Path(__file__).parents[1] / "examples/cd_bias.py")["bias"]
    assert bias[-1] < bias[0] / 2
    assert (tmp_path / "bias.png").read_bytes().startswith(b"\x89PNG")


def test_textbook_cd_records_a_curve_that_does_not_change_it():
    X = truth.clustered_rows(200, 6)
    options = {"method": "cd", "k": 1, "learning_rate": 0.5, "schedule": "constant", "n_iter": 20}
    plain, read = (RBM(4, random_state=0, n_readings=n, **options).fit(X) for n in ("auto", 10))
    assert [entry["epoch"] for entry in read.history_] == pytest.approx(range(2, 21, 2))
    assert read.history_[-1]["training"] == pytest.approx(read.score(X), abs=1e-4)
    np.testing.assert_array_equal(read.components_, plain.components_)


def test_gibbs_returns_hidden_states_that_go_with_the_rows():
    parameters = truth.random_parameters(4, 3)
    rbm = RBM.from_weights(*parameters, random_state=0)
    v, h = rbm.gibbs(np.zeros((20_000, 4)), 30, return_hidden=True)
    joint = np.exp(-truth.joint_energies(*parameters) - truth.log_z(*parameters)).ravel()
    assert truth.fits_distribution(truth.numbers(np.c_[v, h]), joint)
    assert not truth.fits_distribution(truth.numbers(np.c_[v, h[::-1]]), joint)
    assert [part.shape for part in rbm.gibbs(np.zeros(4), return_hidden=True)] == [(4,), (3,)]
