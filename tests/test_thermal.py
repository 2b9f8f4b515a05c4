"""Temperature, fixed hidden units, entropy, heat capacity and importance, by enumeration."""

import numpy as np
import pytest
import truth
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from truth import DEVICES, bits, fits_distribution, numbers

from partita import RBM, BoltzmannMachine
from partita.estimators import thermal
from partita.partition import solver

PARAMETERS = truth.random_parameters(6, 4)
LOG_P = truth.log_probabilities(*PARAMETERS)


@pytest.fixture(params=["listed", "chains"])
def route(request, monkeypatch):
    if request.param == "chains":
        monkeypatch.setattr(solver, "CHEAP_EXACT_COST", 0)
        monkeypatch.setattr(thermal, "_MOST_LISTED_BITS", 0)
    return request.param


@pytest.mark.parametrize("temperature", [0.5, 0.7, 1.8])
def test_temperature_is_a_power_of_the_marginal(route, temperature):
    rbm = RBM.from_weights(*PARAMETERS, random_state=0)
    drawn = numbers(rbm.sample(25_000, temperature=temperature))
    assert fits_distribution(drawn, softmax(LOG_P / temperature))
    scaled = truth.log_probabilities(*(part / temperature for part in PARAMETERS))
    assert not fits_distribution(drawn, np.exp(scaled))


def test_temperature_with_given_columns():
    rbm = RBM.from_weights(*PARAMETERS, random_state=0)
    drawn = numbers(rbm.sample(5000, given={0: 1}, temperature=2))
    assert fits_distribution(drawn - 32, softmax(LOG_P[32:] / 2))


def test_a_pairwise_model_at_a_temperature(route):
    upper = np.triu(np.random.default_rng(0).normal(size=(6, 6)), 1)
    model = BoltzmannMachine.from_couplings(upper + upper.T, 0.3, random_state=0)
    masses = np.einsum("ni,ij,nj->n", bits(6), upper, bits(6)) + 0.3 * bits(6).sum(axis=1)
    drawn = numbers(model.sample(6000, temperature=2))
    assert fits_distribution(drawn, softmax(masses / 2))
    assert not fits_distribution(drawn, softmax(masses))


@pytest.mark.parametrize("device", DEVICES)
def test_fixed_hidden_units(device):
    rbm = RBM.from_weights(*PARAMETERS, random_state=0, device=device)
    drawn, h = numbers(rbm.sample(6000, hidden={0: 1, 2: 0})), bits(4)
    joint = np.exp(-truth.joint_energies(*PARAMETERS))[:, (h[:, 0] == 1) & (h[:, 2] == 0)]
    assert fits_distribution(drawn, joint.sum(axis=1) / joint.sum())
    assert not fits_distribution(drawn, np.exp(LOG_P))
    with pytest.raises(ValueError, match="cannot be fixed at 2"):
        rbm.sample(hidden={0: 2})


def test_entropy_and_heat_capacity(route):
    rbm, temperatures = RBM.from_weights(*PARAMETERS, random_state=0), [0.6, 1.0, 2.0]
    expected = [-np.exp(LOG_P) @ LOG_P]
    for temperature in temperatures:
        chances = softmax(LOG_P / temperature)
        expected.append(chances @ (LOG_P - chances @ LOG_P) ** 2 / temperature**2)
    found = [rbm.entropy(), *rbm.heat_capacity(temperatures)]
    for estimate, value in zip(found, expected, strict=True):
        assert estimate.lower - 1e-6 < value < estimate.upper + 1e-6
        assert estimate.upper - estimate.lower < (0.4 * value if route == "chains" else 1e-9)


def test_importance_is_what_a_unit_adds_beyond_the_biases():
    (weights, b, c), v, chances = PARAMETERS, bits(6), np.exp(LOG_P)
    expected = []
    for unit in range(4):
        resting, others = chances @ expit(v @ weights[:, unit] + c[unit]), np.arange(4) != unit
        without = truth.log_probabilities(
            weights[:, others], b + resting * weights[:, unit], c[others]
        )
        expected.append(chances @ (LOG_P - without))
    found = RBM.from_weights(*PARAMETERS, random_state=0).importance_
    assert_allclose(found, expected, rtol=0.3)
