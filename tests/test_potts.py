"""The pairwise model on labels, against a plain list of every state."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from truth import DEVICES, bits, finite_differences, fits_distribution

import partita
from partita import BoltzmannMachine
from partita.arrays.ascent import Rule
from partita.arrays.rows import Batch
from partita.backends.array.lateral import Lateral
from partita.models.pairwise import Pairwise
from partita.training.optimiser import Optimiser

WIDTHS = [3, 2, 4, 3]
ROWS = np.array(list(itertools.product(*map(range, WIDTHS))))


def one_hot(rows, widths=WIDTHS):
    return np.hstack([np.eye(width)[column] for width, column in zip(widths, rows.T, strict=True)])


def potts(widths=WIDTHS, spread=0.7, **params):
    rng, owners = np.random.default_rng(0), np.repeat(range(len(widths)), widths)
    upper = spread * rng.normal(size=(len(owners),) * 2) * (owners[:, None] < owners)
    fields = spread * rng.normal(size=len(owners))
    given = {"n_states": widths, "visible": "categorical", "random_state": 0}
    return BoltzmannMachine.from_couplings(upper + upper.T, fields, **given, **params)


def log_masses(model):
    x = one_hot(ROWS)
    return x @ model.fields_ + np.einsum("ni,ij,nj->n", x, np.triu(model.couplings_), x)


def places(rows):
    return np.ravel_multi_index(np.asarray(rows, int).T, WIDTHS)


@pytest.mark.parametrize("device", DEVICES)
def test_scores_and_log_z(device):
    model = potts(device=device)
    masses = log_masses(model)
    assert_allclose(model.score_samples(ROWS), masses - logsumexp(masses), atol=1e-5)
    found = model.log_partition("ais", tol=0.05)
    assert found.lower < logsumexp(masses) < found.upper
    gappy = np.array([[1, np.nan, np.nan, 2]])
    matches = (ROWS[:, 0] == 1) & (ROWS[:, 3] == 2)
    assert model.score(gappy) == pytest.approx(np.log(softmax(masses)[matches].sum()), abs=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_sweeps_reach_the_model_and_no_other(device):
    model = potts(device=device)
    drawn = places(model.gibbs(np.zeros((20_000, 4), int), 30))
    assert fits_distribution(drawn, softmax(log_masses(model)))
    assert not fits_distribution(drawn, softmax(1.15 * log_masses(model)))


def test_mutation_effects_are_differences_of_scores():
    model, row = potts(), np.array([2, 0, 1, 1])
    masses, effects = log_masses(model), model.mutation_effects(row)
    for site, label in ((s, n) for s, width in enumerate(WIDTHS) for n in range(width)):
        mutant = np.where(np.arange(4) == site, label, row)
        expected = np.subtract(*masses[places([mutant, row])])
        assert effects.loc[site, label] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("widths", [WIDTHS, [21, 40, 2, 70]])
def test_the_kernel_updates_as_array_code_does(widths):
    rng, fused = np.random.default_rng(1), potts(widths)._ready.model.for_training()
    plain = Pairwise(Lateral(fused.visible, fused.parameters))
    data, fantasy = (
        Batch(one_hot(rng.integers(widths, size=(50, 4)), widths), np.full(50, 0.02))
        for _ in range(2)
    )
    assert fused.updater is not None
    assert plain.updater is None
    before = 1 * plain.parameters
    for model in (fused, plain):
        optimiser = Optimiser.start(model, data.states.mean(axis=0), True, 1e-3, False)
        for _ in range(3):
            optimiser.ascend(model, data, fantasy, Rule(0.1, 0.5, 0.9, 0.1, 1e-2, 0.01, 0.02))
    assert_allclose(fused.parameters, plain.parameters, atol=1e-4)
    assert np.abs(plain.parameters - before).max() > 0.1


def test_the_pseudo_gradient_matches_finite_differences():
    model, states = potts()._ready.precise, one_hot(ROWS[::5])
    weights, counted = np.linspace(1, 2, len(states)), np.ones(states.shape, bool)

    def objective(fields_and_pair):
        changed = model.with_parameters(model.parameters)
        changed.fields += fields_and_pair[:-1]
        changed.couplings[[0, 6], [6, 0]] += fields_and_pair[-1]
        return weights @ changed.pseudo_log_masses(states, counted)

    found = model.pseudo_gradient(Batch(states, weights), counted)
    expected = finite_differences(objective, np.zeros(13))
    assert_allclose([*found.visible[0], found.weights[0, 6]], expected, atol=1e-6)


@pytest.mark.full_effort
@pytest.mark.parametrize("method", ["auto", "pcd", "pseudo"])
def test_a_fit_recovers_the_distribution(method):
    true = potts()
    chances, rows = softmax(log_masses(true)), true.sample(20_000)
    model = BoltzmannMachine(visible="categorical", method=method, effort="fast", random_state=0)
    divergence = chances @ (np.log(chances) - model.fit(rows).score_samples(ROWS))
    assert divergence < 4 * 31 / (2 * len(rows))  # It has 31 free parameters.


@pytest.mark.parametrize("visible", ["categorical", "binary"])
@pytest.mark.parametrize("method", ["pcd", "pseudo", "exact"])
def test_only_the_graph_couples(visible, method, tmp_path):
    rows = pd.DataFrame(potts().sample(500), columns=list("abcd"))
    rows = rows if visible == "categorical" else rows > 0
    options = {"visible": visible, "method": method, "n_iter": 3, "random_state": 0}
    BoltzmannMachine(graph=[("a", "c"), (3, 1)], **options).fit(rows).save(tmp_path / "m.npz")
    model = partita.load(tmp_path / "m.npz").partial_fit(rows)
    starts = np.cumsum([0, *WIDTHS[:-1]]) if visible == "categorical" else np.arange(4)
    sizes = np.add.reduceat(np.add.reduceat(abs(model.couplings_), starts), starts, axis=1)
    assert np.argwhere(np.triu(sizes)).tolist() == [[0, 2], [1, 3]]


def test_without_fields_a_flip_of_all_spins_changes_nothing():
    spins = np.where(np.random.default_rng(0).random((400, 5)) < 0.8, 1, -1)
    states = 2 * bits(5) - 1
    for fields in (False, True):
        model = BoltzmannMachine(fields=fields, n_iter=20, random_state=0).fit(spins)
        gap = np.abs(model.score_samples(states) - model.score_samples(-states)).max()
        assert gap > 1 if fields else gap < 1e-4


def test_numeric_columns_couple():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    table = pd.DataFrame({"x": x, "y": x + 0.5 * rng.normal(size=1500), "z": rng.normal(size=1500)})
    model = BoltzmannMachine(random_state=0).fit(table)
    assert model.sample(2000).corr().loc["x", "y"] > 0.7
    assert model.interactions().stack().idxmax() == ("x", "y")


def test_threads_do_not_change_a_fit():
    rows = np.random.default_rng(0).integers(20, size=(300, 30))
    one, three = (
        BoltzmannMachine(visible="categorical", n_iter=2, n_jobs=n, random_state=0).fit(rows)
        for n in (1, 3)
    )
    assert_array_equal(one.couplings_, three.couplings_)
