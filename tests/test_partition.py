"""log Z: annealing against enumeration, and the checks that it makes on itself."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.io
import truth
from scipy.special import comb, logsumexp

from partita import RBM, UnreliableEstimateError, compare
from partita.partition import solver
from partita.partition.annealing import Route
from partita.partition.survey import Survey
from partita.sampling.modes import Modes


def hidden_well(n_visible=80, n_hidden=40):
    """A broad well near all 0, and a narrow one near all 1 that holds nearly all the mass."""
    weights = np.full((n_visible, n_hidden), 0.5)
    b, c = np.full(n_visible, -1.0), np.full(n_hidden, -37.0)
    on = np.arange(n_visible + 1)
    masses = np.log(comb(n_visible, on)) - on + n_hidden * np.logaddexp(0, 0.5 * on - 37)
    return (weights, b, c), logsumexp(masses)


def test_the_mean_weight_is_unbiased_with_three_temperatures():
    parameters = truth.random_parameters(6, 4)
    estimate = RBM.from_weights(*parameters).log_partition("ais", n_chains=100_000, n_steps=2)
    assert abs(estimate.value - truth.log_z(*parameters)) < 4 * estimate.stderr < 0.03
    assert not estimate.reliable


def test_bounds_hold_the_truth():
    misses, errors = 0, []
    for seed in range(12):
        blocks = [truth.random_parameters(7, 5, 10 * seed + n, 1.5) for n in range(8)]
        rbm, log_z = truth.block_product(blocks, seed)
        estimate = rbm.log_partition()
        assert (estimate.method, estimate.reliable) == ("ais", True)
        assert estimate.upper - estimate.lower < 0.21
        misses += not estimate.lower <= log_z <= estimate.upper
        errors.append((estimate.value - log_z) / estimate.stderr)
    assert misses <= 1
    assert 0.4 < np.sqrt(np.mean(np.square(errors))) < 1.8


def test_a_smaller_tol_is_met_and_kept():
    rbm, log_z = truth.block_product([truth.random_parameters(7, 5, n) for n in range(8)])
    rbm.log_partition()
    tight = rbm.log_partition(tol=0.01)
    assert tight.upper - tight.lower < 0.021
    assert abs(tight.value - log_z) < 0.013
    assert rbm.log_partition() == tight


def test_a_hidden_mode_is_found_and_repairs_the_estimate():
    parameters, log_z = hidden_well()
    rbm = RBM.from_weights(*parameters)
    assert rbm.log_partition(n_chains=100, n_steps=1000).value < log_z - 10
    estimate = rbm.log_partition()
    assert estimate.reliable
    assert estimate.lower <= log_z <= estimate.upper


def test_scored_rows_can_refute_an_estimate(monkeypatch):
    monkeypatch.setattr(solver, "search", lambda *_: 0)
    monkeypatch.setattr(solver, "_LOG_Z_BUDGET", 0.3)
    parameters, log_z = hidden_well()
    rbm = RBM.from_weights(*parameters)
    assert rbm.log_partition().upper < log_z - 10
    rows = np.vstack([np.ones(80), np.random.default_rng(0).random((500, 80)) < 0.25])
    with pytest.raises(UnreliableEstimateError, match="could not be settled") as raised:
        rbm.score(rows)
    error = pickle.loads(pickle.dumps(raised.value))
    assert not error.estimate.reliable
    assert error.estimate.lower <= log_z <= error.estimate.upper
    assert error.lower <= -rbm.free_energy(rows).mean() - log_z <= error.upper


def test_too_small_a_budget_gives_honest_bounds(monkeypatch):
    monkeypatch.setattr(solver, "_LOG_Z_BUDGET", 0.01)
    monkeypatch.setattr(solver, "_PILOT_COST", 0.001)
    rbm, log_z = truth.block_product([truth.random_parameters(7, 5, n, 4) for n in range(200)])
    estimate = rbm.log_partition()
    assert not estimate.reliable
    assert estimate.lower <= log_z <= estimate.upper


def test_enumeration_is_refused_past_its_limit():
    rbm = RBM.from_weights(*truth.random_parameters(50, 40))
    with pytest.raises(ValueError, match="limit is about 30"):
        rbm.log_partition("exact")
    with pytest.raises(ValueError, match='method="exact"'):
        RBM(40, method="exact").fit(truth.clustered_rows(20, 50))


def test_compare():
    parameters = truth.random_parameters(6, 4)
    true, other = (
        RBM.from_weights(*parameters),
        RBM.from_weights(0.7 * parameters[0], *parameters[1:]),
    )
    log_p, log_q = (truth.log_probabilities(*truth.parameters_of(m)) for m in (true, other))
    rows = true.sample(4000, random_state=0)
    difference = compare(true, other, rows)
    assert 0 < difference.lower < np.exp(log_p) @ (log_p - log_q) < difference.upper
    assert compare(other, true, rows).upper < 0


def test_the_published_mnist_model(data_dir):
    file = scipy.io.loadmat(data_dir / "models/mnistvh_CD25.mat")
    rbm = RBM.from_weights(file["vishid"], file["visbiases"], file["hidbiases"])
    rows = np.load(data_dir / "density/binarized_mnist.npz")["test"]
    estimate = rbm.log_partition(tol=0.25, X=rows, random_state=0)
    assert estimate.reliable
    assert estimate.value == pytest.approx(451.28, abs=0.4)
    assert -rbm.free_energy(rows).mean() - estimate.value == pytest.approx(-86.34, abs=0.4)


@pytest.mark.parametrize("with_rows", [False, True])
def test_models_on_which_plain_annealing_fails(data_dir, with_rows):
    rows = np.load(data_dir / "density/pumsb_star.npz")["train"] if with_rows else None
    small, large = (
        RBM.from_weights(**np.load(data_dir / f"models/hidden_mode_{n}.npz")) for n in (18, 256)
    )
    assert small.log_partition("exact").value == pytest.approx(141.259, abs=1e-3)
    estimate = small.log_partition("ais", X=rows)
    assert estimate.lower <= 141.259 <= estimate.upper
    first, second = (large.log_partition("ais", X=rows, random_state=seed) for seed in (1, 2))
    assert first.reliable
    assert 403 < first.lower < second.upper
    assert second.lower < first.upper


def test_a_route_that_undercounts_its_cell_is_dropped():
    model = RBM.from_weights(*truth.two_wells(share=0.5))._fitted.model
    random, low, high = model.engine.random(0), np.zeros((8, 60)), np.ones((8, 60))
    ladders = model.ladder(np.vstack([low, high])), model.ladder(high)
    routes = [Route(ladder, model).forward(256, 500, random) for ladder in ladders]
    survey = Survey(
        model, routes, cells=Modes.around(model.visible, low) + Modes.around(model.visible, high)
    )
    survey.drop_outdone_routes()
    assert len(survey.routes) == 2
    routes[1].log_weights -= 1
    survey.drop_outdone_routes()
    assert len(survey.routes) == 1


@pytest.mark.parametrize("n_pairs", [1, 3])
@pytest.mark.parametrize("seed", range(2))
def test_stiff_pairs_that_the_data_never_shows_are_counted(n_pairs, seed, monkeypatch):
    parameters, log_z, _ = truth.stiff_pairs(n_pairs, seed)
    rows = (np.random.default_rng(0).random((300, 160)) < 0.5) & (np.arange(160) % 8 > 0)
    estimate = RBM.from_weights(*parameters, random_state=seed).log_partition(X=rows)
    assert estimate.reliable
    assert abs(estimate.value - log_z) < 4 * estimate.stderr + 1e-3
    monkeypatch.setattr(solver, "search", lambda *_: None)
    blind = RBM.from_weights(*parameters, random_state=seed).log_partition(X=rows, tol=0.2)
    assert not blind.reliable or blind.upper < log_z


def test_the_reported_pass_is_not_one_that_chose_the_routes():
    """A pilot with flattering weights would be reported at once, were it trusted."""
    rbm, log_z = truth.block_product([truth.random_parameters(7, 5, n) for n in range(8)])
    for route in rbm._fitted.survey.routes:
        route.log_weights[:] = log_z - 3
    estimate = rbm.log_partition()
    assert estimate.lower <= log_z <= estimate.upper


def needle(n_visible=100, n_hidden=40):
    """A broad mode, and one of equal mass that only states within a few bits of it lead to."""
    pattern = np.random.default_rng(0).random(n_visible) < 0.5
    weights = np.outer(np.where(pattern, 1.0, -1.0), np.ones(n_hidden)) * 0.5
    agreeing = np.arange(n_visible + 1)
    tops = 0.5 * (agreeing - (n_visible - pattern.sum()))
    bias = -tops[-1] + 1.55
    masses = np.log(comb(n_visible, agreeing)) + n_hidden * np.logaddexp(0, tops + bias)
    share = np.exp(logsumexp(masses[90:]) - logsumexp(masses))
    return (
        (weights, np.zeros(n_visible), np.full(n_hidden, bias)),
        pattern,
        logsumexp(masses),
        share,
    )


def test_a_mode_that_scored_rows_show_is_followed_up(monkeypatch):
    parameters, pattern, log_z, share = needle()
    rbm, rng = RBM.from_weights(*parameters, random_state=0), np.random.default_rng(0)
    with monkeypatch.context() as patch:
        patch.setattr(solver, "search", lambda *_: None)
        assert rbm.log_partition().upper < log_z - 0.1
    rows = np.vstack([rng.random((50, 100)) < 0.5, np.tile(pattern, (12, 1))])
    expected = -rbm.free_energy(rows).mean() - log_z
    found = rbm.log_likelihood(rows)
    assert abs(found.value - expected) < 4 * found.stderr + 1e-3
    samples = rbm.sample(4000, random_state=0)
    inside = np.mean((samples == pattern).sum(axis=1) >= 90)
    assert inside == pytest.approx(share, abs=5 * np.sqrt(share * (1 - share) / 4000))


def test_compare_refuses_models_of_other_columns_or_measures():
    rows = pd.DataFrame(np.random.default_rng(0).integers(3, size=(60, 3)), columns=list("abc"))
    plain, turned = (RBM(2, n_iter=1).fit(X) for X in (rows, rows[list("cab")]))
    assert np.isfinite(compare(plain, turned, rows).value)
    for params in ({"visible": {"b": "ignore"}}, {"visible": {"b": "gaussian"}}, {"binarize": 1}):
        with pytest.raises(ValueError, match=r"For column '[ab]'"):
            compare(plain, RBM(2, n_iter=1, **params).fit(rows), rows)


def test_the_error_over_rows_is_given_beside_that_of_log_z():
    rbm = RBM.from_weights(*truth.random_parameters(6, 4))
    rows, counts = rbm.sample(50, random_state=0), np.arange(50) % 4
    found, scores = rbm.log_likelihood(rows), rbm.score_samples(rows)
    assert (found.stderr, found.row_stderr) == (0, pytest.approx(scores.std(ddof=1) / 50**0.5))
    assert f"+- {found.row_stderr:.3f} over rows" in str(found)
    weighted, repeated = (
        rbm.log_likelihood(rows, counts),
        rbm.log_likelihood(rows.repeat(counts, 0)),
    )
    assert (weighted.value, weighted.row_stderr) == pytest.approx(
        (repeated.value, repeated.row_stderr)
    )
