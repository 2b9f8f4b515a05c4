"""Equilibrium draws from models too large to enumerate."""

import itertools

import numpy as np
import pytest
import truth
from scipy.special import comb, softmax

from partita import RBM, MixingWarning
from partita.arrays.engine import Engine
from partita.partition import population
from partita.sampling.diagnostics import autocorrelation_time, r_hat
from partita.sampling.leaps import flip_patterns, leap
from partita.sampling.modes import Modes
from partita.sampling.tempering import Replicas


def test_gibbs_is_enough_where_it_mixes():
    blocks = [truth.random_parameters(5, 5, n, 0.7) for n in range(8)]
    weights = np.zeros((40, 40))
    for n, block in enumerate(blocks):
        weights[5 * n : 5 * n + 5, 5 * n : 5 * n + 5] = block[0]
    rbm = RBM.from_weights(weights, *(np.concatenate([b[n] for b in blocks]) for n in (1, 2)))
    rows, diagnostics = rbm.sample(10_000, random_state=0, return_diagnostics=True)
    assert (diagnostics.method, diagnostics.mixed) == ("gibbs", True)
    p = np.exp(truth.log_probabilities(*blocks[0]))
    assert truth.fits_distribution(truth.numbers(rows[:, :5]), p)
    assert not truth.fits_distribution(truth.numbers(rows[:, 5:10]), p)


def test_annealing_gives_far_modes_their_shares():
    weights, b, c = truth.two_wells()
    on = np.arange(61)
    p = softmax(np.log(comb(60, on)) + b[0] * on + 40 * np.logaddexp(0, weights[0, 0] * on + c[0]))
    rbm = RBM.from_weights(weights, b, c, random_state=0)
    rows, diagnostics = rbm.sample(3000, return_diagnostics=True)
    share, tolerance = p[31:].sum(), 4 * np.sqrt(0.25 / 3000)
    assert np.mean(rows.sum(axis=1) > 30) == pytest.approx(share, abs=tolerance)
    assert (diagnostics.method, diagnostics.mixed, diagnostics.reliable) == (
        "annealing",
        False,
        True,
    )
    plain = rbm.gibbs(np.random.default_rng(0).random((3000, 60)) < 0.5, 200)
    assert abs(np.mean(plain.sum(axis=1) > 30) - share) > tolerance


def test_swaps_leave_the_target_unchanged():
    parameters, random = truth.random_parameters(6, 4, spread=1.5), Engine().random(0)
    model = RBM.from_weights(*parameters)._fitted.model
    ladder, start = model.ladder(), np.zeros((20_000, 6), np.uint8)
    replicas = Replicas.start(ladder, start, np.linspace(0, 1, 4), model.engine, random)
    for _ in range(60):
        replicas.advance(ladder, 1, random)
    p = np.exp(truth.log_probabilities(*parameters))
    assert truth.fits_distribution(truth.numbers(replicas.top), p)
    assert not truth.fits_distribution(truth.numbers(replicas.states[40_000:60_000]), p)


def test_diagnostics_on_an_autoregression():
    rng = np.random.default_rng(0)
    traces = rng.normal(size=(2000, 50, 1))
    for t in range(1, 2000):
        traces[t] = 0.8 * traces[t - 1] + 0.6 * traces[t]
    assert autocorrelation_time(traces) == pytest.approx(1.8 / 0.2, rel=0.1)
    assert r_hat(traces) < 1.01 < 1.3 < r_hat(traces + rng.normal(size=(50, 1)))


def test_a_seed_repeats_and_no_seed_goes_on():
    rbm = RBM.from_weights(*truth.random_parameters(40, 40, spread=0.2), random_state=0)
    np.testing.assert_array_equal(rbm.sample(5, random_state=1), rbm.sample(5, random_state=1))
    assert (rbm.sample(5) != rbm.sample(5)).any()


def test_flips_alone_reach_the_distribution():
    parameters, random = truth.random_parameters(6, 4), Engine().random(0)
    model = RBM.from_weights(*parameters)._fitted.model
    start, p = np.zeros((20_000, 6), np.uint8), np.exp(truth.log_probabilities(*parameters))
    patterns = truth.bits(6)[[1, 2, 4, 8, 16, 32, 7, 44, 63]]
    assert truth.fits_distribution(
        truth.numbers(flip_patterns(model, start, patterns, 200, random)[0]), p
    )
    assert not truth.fits_distribution(
        truth.numbers(flip_patterns(model, start, patterns, 3, random)[0]), p
    )


def test_leaps_move_every_kind_of_column_and_keep_the_distribution():
    weights, b, c = truth.random_parameters(6, 3, spread=0.7)
    kinds = {"visible": ["binary", "categorical", "gaussian", "binary"], "n_states": 3}
    rbm, other = (RBM.from_weights(scale * weights, b, c, **kinds) for scale in (1, 1.3))
    start, fresh = (rbm.encoding_.encode(rbm.sample(30_000, random_state=n)) for n in (0, 1))
    random, layer = Engine().random(0), rbm._fitted.model.visible
    modes = Modes.of_rows(layer, start[:200], None, 0)

    def moments(x):
        return np.column_stack(
            [x[:, i] * x[:, j] for i, j in itertools.product(range(6), repeat=2)]
        )

    for target in (rbm, other):
        chains = start
        for _ in range(15):
            chains = leap(target._fitted.model, modes, chains, random)[0]
        assert ((chains != start).mean(axis=0) > 0.05).all()
        assert (chains[:, 1:4].sum(axis=1) == 1).all()
        error = np.sqrt(2 * moments(fresh).var(axis=0) / len(fresh)) + 1e-9
        largest = (abs(moments(chains).mean(axis=0) - moments(fresh).mean(axis=0)) / error).max()
        assert (largest < 4.5) == (target is rbm)


@pytest.mark.parametrize("count", [300, 12_000])
def test_frozen_pairs_get_their_shares_in_a_request_of_any_size(count):
    parameters, _, shares = truth.stiff_pairs(2)
    rbm, tolerance = RBM.from_weights(*parameters, random_state=0), 5 * np.sqrt(0.25 / count)
    rows, diagnostics = rbm.sample(count, return_diagnostics=True)
    assert (diagnostics.mixed, diagnostics.reliable) == (False, True)
    assert rows[:, [0, 8]].mean(axis=0) == pytest.approx(shares, abs=tolerance)
    assert rbm.gibbs(np.zeros((count, 160)), 20)[:, 0].mean() < shares[0] - tolerance


@pytest.fixture
def _few_starts(monkeypatch):
    monkeypatch.setattr(population, "_MAX_ROUNDS", 0)


@pytest.mark.usefixtures("_few_starts")
def test_tempering_serves_where_annealed_starts_fall_short():
    rbm = RBM.from_weights(*truth.two_wells(strength=0.4), random_state=0)
    rows, diagnostics = rbm.sample(4000, return_diagnostics=True)
    assert (diagnostics.method, diagnostics.mixed) == ("tempering", True)
    assert diagnostics.round_trips > 0
    assert diagnostics.swap_rates.min() > 0.05
    weights, b, c = truth.two_wells(strength=0.4)
    on = np.arange(61)
    p = softmax(np.log(comb(60, on)) + b[0] * on + 40 * np.logaddexp(0, weights[0, 0] * on + c[0]))
    share = np.mean(rows.sum(axis=1) > 30)
    assert share == pytest.approx(p[31:].sum(), abs=5 * np.sqrt(0.25 / 4000))


@pytest.mark.usefixtures("_few_starts")
def test_shares_that_cannot_be_vouched_for_are_a_warning(monkeypatch):
    monkeypatch.setattr("partita.partition.solver._SAMPLING_BUDGET", 0.1)
    rbm = RBM.from_weights(*truth.two_wells(), random_state=0)
    with pytest.warns(MixingWarning, match="did NOT mix"):
        assert not rbm.sample(20_000, return_diagnostics=True)[1].reliable
