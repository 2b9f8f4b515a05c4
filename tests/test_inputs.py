"""Conditional models."""

import numpy as np
import pandas as pd
import pytest
import truth
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, log_softmax
from truth import bits, fits_distribution, numbers

import partita
from partita import RBM, BoltzmannMachine
from partita.report import write_report

PARAMETERS = truth.random_parameters(7, 4)
CONDITIONAL = log_softmax(truth.log_probabilities(*PARAMETERS).reshape(4, 32), axis=1)


@pytest.mark.parametrize("device", truth.DEVICES)
def test_the_score_is_the_normalised_conditional(device):
    rbm = RBM.from_weights(*PARAMETERS, given=[0, 1], device=device)
    assert_allclose(rbm.score_samples(bits(7)), CONDITIONAL.ravel(), atol=1e-5)
    gappy = np.r_[1, 0, np.nan, bits(4)[3]][None]
    assert rbm.score(gappy) == pytest.approx(np.logaddexp(*CONDITIONAL[2, [3, 19]]), abs=1e-5)


def test_many_outputs_are_annealed_together():
    blocks = [truth.random_parameters(7, 5, seed, 0.6) for seed in range(8)]
    weights = np.block([[b[0] * (i == j) for j in range(8)] for i, b in enumerate(blocks)])
    biases = (np.concatenate([block[n] for block in blocks]) for n in (1, 2))
    rbm = RBM.from_weights(weights, *biases, given=list(range(0, 56, 7)))
    codes = np.random.default_rng(0).integers(128, size=(40, 8))
    tables = [log_softmax(truth.log_probabilities(*b).reshape(2, 64), axis=1) for b in blocks]
    expected = sum(table.ravel()[codes[:, n]] for n, table in enumerate(tables))
    found, errors = rbm.score_samples(bits(7)[codes].reshape(40, 56), return_stderr=True)
    assert errors.all()
    assert (np.abs(found - expected) < 4.5 * errors).all()


def test_draws_keep_their_inputs():
    rbm = RBM.from_weights(*PARAMETERS, given=[0, 1], random_state=0)
    for drawn in (rbm.sample(5000, given={0: 1, 1: 0}), rbm.gibbs(bits(7)[[64] * 5000], 30)):
        assert fits_distribution(numbers(drawn) - 64, np.exp(CONDITIONAL[2]))
        assert not fits_distribution(numbers(drawn) - 64, np.exp(CONDITIONAL[0]))


@pytest.mark.parametrize("model", [RBM(8), BoltzmannMachine(), BoltzmannMachine(method="pseudo")])
def test_a_fit_learns_a_response(model, tmp_path):
    rng = np.random.default_rng(0)
    drive = rng.random((6000, 3)) < 0.5
    chances = expit(drive @ np.array([[3.0, 0], [0, -3], [0, 0]]) + [-1.5, 1.5])
    responses = rng.random(chances.shape) < chances
    table = pd.DataFrame(np.c_[drive, responses], columns=list("abcxy"))
    best = np.log(np.where(responses, chances, 1 - chances))[4000:].sum(axis=1).mean()
    model.set_params(given=list("abc"), random_state=0).fit(table[:4000]).save(tmp_path / "m.npz")
    assert model.score(table[4000:]) == pytest.approx(best, abs=0.03)
    assert best > 2 * np.log(0.5) + 0.3
    assert_array_equal(partita.load(tmp_path / "m.npz").score(table), model.score(table))


def test_what_a_conditional_model_cannot_do_is_named(tmp_path):
    rbm = RBM.from_weights(*PARAMETERS, given=[0, 1])
    for call in (
        rbm.log_partition,
        rbm.entropy,
        lambda: write_report(rbm, bits(7), tmp_path / "r"),
    ):
        with pytest.raises(ValueError, match="has inputs"):
            call()
    for call in (rbm.sample, lambda: rbm.score(np.r_[np.nan, np.ones(6)][None])):
        with pytest.raises(ValueError, match="The input 0 has a missing value"):
            call()
