import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.special import expit, logsumexp
from truth import DEVICES, bits, finite_differences, fits_distribution, numbers

import partita
from partita import BoltzmannMachine
from partita.arrays.ascent import Rule
from partita.arrays.engine import Engine
from partita.arrays.rows import Batch
from partita.backends.array.lateral import Lateral
from partita.backends.numba import lateral
from partita.models.pairwise import Pairwise
from partita.training.optimiser import Optimiser
from partita.units.layer import Layer
from partita.units.site import Site

CRITICAL = np.log(1 + np.sqrt(2)) / 2


def random_terms(width, seed=0, spread=0.7):
    rng = np.random.default_rng(seed)
    upper = np.triu(spread * rng.normal(size=(width, width)), 1)
    return upper + upper.T, spread * rng.normal(size=width)


def log_masses(states, couplings, fields):
    return states @ fields + np.einsum("ni,ij,nj->n", states, np.triu(couplings), states)


def probabilities(states, couplings, fields):
    masses = log_masses(states, couplings, fields)
    return np.exp(masses - logsumexp(masses))


def draws(states, chances, count, seed=0):
    return states[np.random.default_rng(seed).choice(len(states), count, p=chances)]


def core(couplings, fields, fused=True, n_threads=1):
    model = Pairwise.of(
        Layer([Site("binary")] * len(fields), Engine(n_threads)), np.vstack([couplings, fields])
    )
    return model if fused else Pairwise(Lateral(model.visible, model.parameters))


def torus(side):
    ring = np.roll(np.eye(side), 1, axis=0) + np.roll(np.eye(side), -1, axis=0)
    return np.kron(ring, np.eye(side)) + np.kron(np.eye(side), ring)


def kaufman(side, coupling):
    """log Z of the periodic square lattice (Kaufman 1949)."""
    angles = np.pi * np.arange(2 * side) / side
    gamma = np.arccosh(np.cosh(2 * coupling) / np.tanh(2 * coupling) - np.cos(angles))
    gamma[0] = 2 * coupling + np.log(np.tanh(coupling))
    total = sum(
        np.prod(2 * function(side * gamma[parity::2] / 2))
        for function in (np.cosh, np.sinh)
        for parity in (0, 1)
    )
    return np.log(total / 2) + side**2 / 2 * np.log(2 * np.sinh(2 * coupling))


@pytest.mark.parametrize("coupling", [0.3, CRITICAL, 0.6])
def test_kaufman_and_the_exact_log_z_match_enumeration(coupling):
    truth = logsumexp(log_masses(2 * bits(16) - 1, coupling * torus(4), np.zeros(16)))
    assert kaufman(4, coupling) == pytest.approx(truth, abs=1e-9)
    model = BoltzmannMachine.from_couplings(coupling * torus(4), visible="spin")
    assert model.log_partition().value == pytest.approx(truth, abs=1e-9)


def test_enumeration_in_many_blocks_matches_kaufman():
    model = BoltzmannMachine.from_couplings(CRITICAL * torus(5), visible="spin")
    assert model.log_partition("exact").value == pytest.approx(kaufman(5, CRITICAL), abs=1e-9)


def test_the_critical_ising_model_matches_kaufman():
    couplings = scipy.sparse.csr_array(CRITICAL * torus(16))
    model = BoltzmannMachine.from_couplings(couplings, visible="spin", random_state=0)
    estimate = model.log_partition()
    assert (estimate.method, estimate.reliable) == ("ais", True)
    assert estimate.lower < kaufman(16, CRITICAL) < estimate.upper < estimate.lower + 0.25


def test_samples_too_wide_to_enumerate_have_kaufmans_mean_energy():
    model = BoltzmannMachine.from_couplings(CRITICAL * torus(6), visible="spin", random_state=0)
    spins = model.sample(2000)
    bonds = log_masses(spins, torus(6), np.zeros(36))
    slope = (kaufman(6, CRITICAL + 1e-5) - kaufman(6, CRITICAL - 1e-5)) / 2e-5
    assert abs(bonds.mean() - slope) < 5 * bonds.std() / np.sqrt(len(spins))


@pytest.mark.parametrize("device", DEVICES)
def test_scores_are_in_the_users_terms(device):
    couplings, fields = random_terms(7)
    visible = ["spin", "binary"] * 3 + ["spin"]
    off = np.where(np.array(visible) == "spin", -1, 0)
    states = np.where(bits(7), 1, off)
    model = BoltzmannMachine.from_couplings(couplings, fields, visible=visible, device=device)
    chances = probabilities(states, couplings, fields)
    np.testing.assert_allclose(model.couplings_, couplings, atol=1e-12)
    np.testing.assert_allclose(model.fields_, fields, atol=1e-12)
    np.testing.assert_allclose(-model.free_energy(states), log_masses(states, couplings, fields))
    np.testing.assert_allclose(model.score_samples(states), np.log(chances))
    flipped = np.arange(128)[:, None] ^ (1 << np.arange(7))
    conditionals = chances[:, None] / (chances[:, None] + chances[flipped])
    np.testing.assert_allclose(model.pseudo_likelihood(states), np.log(conditionals).sum(axis=1))
    assert fits_distribution(numbers(model.sample(20_000, random_state=0) > 0), chances)


def test_exact_samples_and_products_in_many_blocks():
    couplings, fields = random_terms(18, spread=0.4)
    model, states = core(couplings, fields), bits(18)
    chances = probabilities(states, couplings, fields)
    np.testing.assert_allclose(model.exact_products(), states.T * chances @ states)
    columns, samples = [0, 5, 8, 9, 16, 17], model.exact_samples(20_000, model.engine.random(0))
    marginal = np.bincount(numbers(states[:, columns]), chances)
    assert fits_distribution(numbers(samples[:, columns]), marginal)


def test_gaps_are_summed_out_filled_and_drawn():
    couplings, fields = random_terms(6)
    model, states = BoltzmannMachine.from_couplings(couplings, fields), bits(6)
    row = np.array([[1, np.nan, 0, np.nan, np.nan, 1]])
    joint = probabilities(states, couplings, fields) * (states[:, [0, 2, 5]] == [1, 0, 1]).all(1)
    given = joint / joint.sum()
    assert model.score(row) == pytest.approx(np.log(joint.sum()))
    np.testing.assert_allclose(model.impute_proba(row).to_numpy()[0], given @ states, atol=1e-12)
    np.testing.assert_array_equal(model.impute(row)[0], given @ states > 0.5)
    assert fits_distribution(numbers(model.sample(5000, given=row, random_state=0)), given)
    with pytest.raises(ValueError, match="contains NaN"):
        model.pseudo_likelihood(row)


@pytest.mark.parametrize("fused", [True, False])
def test_a_sweep_has_the_law_of_single_site_gibbs(fused):
    """Five free sites, in three words, among clamped ones."""
    couplings, fields = random_terms(150, spread=0.2)
    sites, rng = [3, 63, 64, 100, 149], np.random.default_rng(1)
    couplings[np.ix_(sites, sites)] *= 6
    start, free = (rng.random(150) < 0.3).astype(np.uint8), np.isin(np.arange(150), sites)
    states = np.tile(start, (32, 1))
    states[:, sites] = bits(5)
    law, current = np.ones(32), np.tile(start, (32, 1))
    for site in sites:
        on = expit(current @ couplings[site] + fields[site])
        law *= np.where(states[:, site], on, 1 - on)
        current[:, site] = states[:, site]
    model, count = core(couplings, fields, fused=fused), 20_000 if fused else 4000
    starts, masks = np.tile(start, (count, 1)), np.tile(free, (count, 1))
    moved = model.step(starts, model.engine.random(0), 1, masks)
    assert (moved[:, ~free] == start[~free]).all()
    assert fits_distribution(numbers(moved[:, sites]), law)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(("beta", "stays"), [(0.6, True), (0.7, False)])
def test_sweeps_keep_their_own_distribution_and_no_other(fused, beta, stays):
    couplings, fields = random_terms(6)
    model, states = core(couplings, fields, fused=fused), bits(6)
    ladder = model.ladder(states[40:])
    chances = probabilities(states, 0.6 * couplings, 0.6 * fields + 0.4 * ladder.base.bias)
    starts, betas = draws(states, chances, 40_000), np.full((6, 1), beta)
    moved, _ = ladder.anneal(starts, betas, model.engine.random(0))
    assert fits_distribution(numbers(moved), chances) == stays


def test_the_kernel_weighs_as_array_code_does():
    couplings, fields = random_terms(150, spread=0.2)
    rng, model = np.random.default_rng(0), core(couplings, fields)
    starts = (rng.random((20, 150)) < 0.4).astype(np.uint8)
    plain = core(couplings, fields, fused=False).ladder(starts)
    # Only the last step weighs, so the running sum has been through every flip before it.
    before, after = rng.random((2, 20))
    betas = np.vstack([np.tile(before, (201, 1)), after])
    last, _ = model.ladder(starts).anneal(starts, betas[:-1], model.engine.random(0))
    _, log_weights = model.ladder(starts).anneal(starts, betas, model.engine.random(0))
    np.testing.assert_allclose(log_weights, plain.log_ratio(last, before, after), atol=1e-3)


def test_threads_do_not_change_the_result():
    terms, starts, betas = random_terms(70), np.zeros((101, 70)), np.linspace(0, 1, 20)[:, None]
    one, three = (
        core(*terms, n_threads=n).ladder().anneal(starts, betas, Engine().random(0)) for n in (1, 3)
    )
    np.testing.assert_array_equal(one[0], three[0])
    np.testing.assert_array_equal(one[1], three[1])


def test_annealing_cut_into_short_calls_is_unbiased(monkeypatch):
    monkeypatch.setattr(lateral, "_COUPLINGS_PER_CALL", 300 * 64 * 64)
    model = BoltzmannMachine.from_couplings(*random_terms(10), random_state=0)
    estimate = model.log_partition(n_chains=1000, n_steps=64)
    truth = logsumexp(log_masses(bits(10), *random_terms(10)))
    assert abs(estimate.value - truth) < 4 * estimate.stderr < 0.1


def test_the_exact_gradient_with_gaps_matches_finite_differences():
    couplings, fields = random_terms(5)
    states, rows, weights = bits(5), bits(5)[[3, 12, 30]], np.array([0.2, 0.3, 0.5])
    free = np.array([[0, 0, 0, 0, 0], [1, 0, 0, 1, 0], [0, 0, 0, 0, 1]], bool)
    fits, upper = ((states == rows[:, None]) | free[:, None]).all(axis=2), np.triu_indices(5, 1)

    def likelihood(vector):
        matrix = np.zeros((5, 5))
        matrix[upper] = vector[:10]
        return weights @ np.log(fits @ probabilities(states, matrix, vector[10:]))

    model, before = core(couplings, fields), np.concatenate([couplings[upper], fields])
    optimiser = Optimiser.start(model, np.full(5, 0.5), False, 0.0, exact=True)
    optimiser.ascend(model, Batch(rows, weights, free), None, Rule(1.0))
    change = np.concatenate([model.couplings[upper], model.fields]) - before
    np.testing.assert_allclose(change, finite_differences(likelihood, before), atol=1e-8)


@pytest.mark.parametrize(
    ("method", "missing"), [("auto", 0), ("pcd", 0), ("replay", 0), ("pt", 0), ("pcd", 0.1)]
)
def test_planted_couplings_are_recovered(method, missing):
    couplings, fields = random_terms(8, spread=0.25)
    states, upper, count = 2 * bits(8) - 1, np.triu_indices(8, 1), 20_000
    chances = probabilities(states, couplings, fields)
    X = draws(states, chances, count)
    X[np.random.default_rng(1).random(X.shape) < missing] = np.nan
    model = BoltzmannMachine(method=method, n_iter=8, batch_size=256, random_state=0).fit(X)
    assert model.settings_["method"] == ("exact" if method == "auto" else method)
    statistics = np.hstack([states[:, upper[0]] * states[:, upper[1]], states])
    information = count * (1 - missing) ** 2 * np.cov(statistics.T, aweights=chances, ddof=0)
    errors = np.concatenate([(model.couplings_ - couplings)[upper], model.fields_ - fields])
    assert (np.abs(errors) < 5 * np.sqrt(np.linalg.inv(information).diagonal())).all()
    np.testing.assert_array_equal(model.couplings_, model.couplings_.T)
    assert not model.couplings_.diagonal().any()


def test_a_chain_of_spins_too_long_to_enumerate_is_learnt():
    width, count, coupling = 40, 4000, 0.5
    agree = np.random.default_rng(0).random((2 * count, width)) < expit(2 * coupling)
    agree[:, 0] = np.arange(2 * count) % 2
    X, X_test = np.split(np.cumprod(np.where(agree, 1, -1), axis=1), 2)
    model = BoltzmannMachine(random_state=0).fit(X)
    truth = -np.log(2) + np.log(expit(2 * coupling * X_test[:, 1:] * X_test[:, :-1])).sum(1).mean()
    # Maximum likelihood loses parameters / (2 rows) on average.
    loss, found = width * (width + 1) / 2 / (2 * count), model.log_likelihood(X_test)
    assert found.upper > truth - 2 * loss
    assert found.lower < truth


@pytest.mark.full_effort
def test_the_fit_matches_the_rates_and_correlations_of_spikes(data_dir):
    with h5py.File(data_dir / "files" / "example15.mat") as file:
        X = file["spikes15"][:]
    model, states = BoltzmannMachine(random_state=0).fit(X), bits(15)
    fitted = states.T * probabilities(states, model.couplings_, model.fields_) @ states
    observed = X.T.astype(float) @ X / len(X)
    stderr = np.sqrt(np.maximum(observed, 1 / len(X)) / len(X))
    assert (np.abs(fitted - observed) < stderr).all()
    independent = np.outer(X.mean(axis=0), X.mean(axis=0))
    assert (np.abs(independent - observed) > 3 * stderr).mean() > 0.3


@pytest.mark.parametrize("device", DEVICES)
def test_a_labelled_model_survives_saving_and_pickling(tmp_path, device):
    X = pd.DataFrame(np.where(bits(4), "yes", "no")[[0, 1, 3, 7, 15] * 8], columns=list("abcd"))
    model = BoltzmannMachine(n_iter=3, method="pcd", device=device, random_state=0).fit(X)
    model.partial_fit(X).save(tmp_path / "model.npz")
    for copy in partita.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy.couplings_, model.couplings_)
        np.testing.assert_allclose(copy.score_samples(X), model.score_samples(X))
        assert set(copy.sample(50)["a"]) <= {"yes", "no"}


@pytest.mark.parametrize(
    ("couplings", "fields", "message"),
    [
        (np.triu(np.ones((3, 3)), 1), 0, "symmetric"),
        (np.ones((3, 3)), 0, "zero diagonal"),
        (np.zeros((3, 2)), 0, "square"),
        (np.zeros((3, 3)), [0, 0], "one entry a column"),
        (np.zeros((2, 2)), [0, np.nan], "finite"),
    ],
)
def test_bad_parameters_are_refused(couplings, fields, message):
    with pytest.raises(ValueError, match=message):
        BoltzmannMachine.from_couplings(couplings, fields)


def test_gaussian_columns_are_refused():
    with pytest.raises(ValueError, match="no Gaussian column"):
        BoltzmannMachine(visible="gaussian").fit(np.random.default_rng(0).normal(size=(30, 3)))
