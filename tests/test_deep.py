"""Deep models against plain sums over every state of every layer."""

import itertools
import pickle
import shlex

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, log_expit, logsumexp
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from truth import DEVICES, bits, clustered_rows, finite_differences, fits_distribution, numbers
from typer.testing import CliRunner

import partita
from partita import DeepBeliefNetwork, DeepBoltzmannMachine
from partita.arrays.rows import Batch
from partita.cli import app
from partita.models.layered import belief
from partita.partition import gaps
from partita.report import write_report
from partita.storage import checkpoint
from partita.training import updown
from partita.training.trainer import Trainer

X, V = clustered_rows(600, 6), bits(6)
KINDS = [DeepBoltzmannMachine, DeepBeliefNetwork]
BRIEF = {"n_iter": 30, "learning_rate": 0.05, "optimizer": "adam", "random_state": 0}


def log_joint(model):
    """log p(v, h_0, h_1, ...), with an axis for each layer."""
    weights, biases = model.weights_, model.intercepts_
    states, total = [bits(len(bias)) for bias in biases], 0.0
    for depth, matrix in enumerate(weights):
        below, above = states[depth : depth + 2]
        pairs = below @ matrix @ above.T + (below @ biases[depth])[:, None]
        if depth == len(weights) - 1:
            pairs += above @ biases[-1]
        elif isinstance(model, DeepBeliefNetwork):
            pairs += log_expit(-(above @ matrix.T + biases[depth])).sum(axis=1)
        total = np.expand_dims(total, -1) + pairs
    return total - logsumexp(total)


def log_marginal(model):
    return logsumexp(log_joint(model).reshape(len(V), -1), axis=1)


@pytest.fixture(scope="module", params=[*itertools.product(KINDS, [(4, 3), (4, 3, 2)])], ids=str)
def model(request):
    kind, sizes = request.param
    return kind(sizes, **BRIEF).fit(X)


def test_scores_are_the_marginal_and_bounds_lie_below(model):
    scores = model.score_samples(V)
    assert_allclose(scores, log_marginal(model), atol=1e-4)
    assert np.exp(scores).sum() == pytest.approx(1, abs=1e-5)
    assert model.score(X) > -6 * np.log(2) + 0.5
    slack = model.score_samples(X) - model.lower_bound(X)
    assert slack.min() > -1e-5
    assert 1e-4 < slack.mean() < 1.5


def test_gaps_are_summed_out_and_filled(model):
    chances, row = np.exp(log_marginal(model)), np.r_[np.nan, np.nan, X[0, 2:]][None]
    own = chances[(V[:, 2:] == X[0, 2:]).all(axis=1)]
    assert model.score(row) == pytest.approx(np.log(own.sum()), abs=1e-4)
    assert_array_equal(model.impute(row)[0, :2], own @ bits(2) / own.sum() > 0.5)
    drawn = model.impute(np.repeat(row, 500, axis=0), n_draws=2, random_state=0)
    assert fits_distribution(numbers(np.vstack(drawn)[:, :2]), own / own.sum())


def test_samples_follow_the_marginal(model):
    drawn, expected = numbers(model.sample(20_000, random_state=0)), np.exp(log_marginal(model))
    assert fits_distribution(drawn, expected)
    assert not fits_distribution(drawn, expected**1.1 / (expected**1.1).sum())


def test_each_layer_transforms_both_ways(model):
    joint = np.exp(log_joint(model))
    for layer, size in enumerate(model.layer_sizes):
        own = np.moveaxis(joint, layer + 1, 1).reshape(64, 2**size, -1).sum(axis=2)
        expected, found = own @ bits(size) / own.sum(axis=1)[:, None], model.transform(X, layer)
        assert np.abs(found - expected[numbers(X)]).mean() < 0.12
        assert model.inverse_transform(found, layer).shape == X.shape
    first = model.transform(X, 0)
    expected = expit(first @ model.weights_[0].T + model.intercepts_[0])
    assert_allclose(model.inverse_transform(first, 0), expected, atol=1e-5)
    with pytest.raises(ValueError, match="layer must be"):
        model.transform(X, 3)


def test_files_and_pickles_keep_everything(model, tmp_path):
    model.save(tmp_path / "m.npz")
    for twin in (partita.load(tmp_path / "m.npz"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(twin.score_samples(V), model.score_samples(V))
        assert_array_equal(twin.transform(V), model.transform(V))


@pytest.mark.parametrize("kind", KINDS)
def test_estimates_agree_with_the_sums(kind, monkeypatch):
    model = kind((8, 6), **BRIEF).fit(X)
    monkeypatch.setattr(belief, "_MOST_LISTED_BITS", 0)
    monkeypatch.setattr(gaps, "_LISTING_COST", 0)
    monkeypatch.setattr(gaps, "_MOST_ENUMERATED", 0)
    monkeypatch.setattr(gaps, "EXACT_COST", 0)
    found, errors = model.score_samples(V, return_stderr=True)
    sigmas = (found - log_marginal(model))[errors > 0] / errors[errors > 0]
    assert len(sigmas) > 50
    assert 0.5 < np.median(np.abs(sigmas)) / 0.675 < 1.6
    assert abs(np.median(sigmas)) < 4 * 1.25 / np.sqrt(64)


@pytest.mark.parametrize("sizes", [(3, 2), (3, 2, 2, 1)])
def test_the_expected_gradient_matches_finite_differences(sizes):
    dbm = DeepBoltzmannMachine(sizes, **BRIEF).fit(X)
    model = dbm._ready.model
    model = model.with_parameters(model.parameters.astype(float))
    even, shares = bits(model.visible.size), np.bincount(numbers(X), minlength=64) / len(X)

    def masses(parameters):
        return -model.with_parameters(parameters).energy(even).reshape(64, -1)

    def likelihood(parameters):
        return shares @ logsumexp(masses(parameters), axis=1) - logsumexp(masses(parameters))

    odds = np.exp(masses(model.parameters))
    posterior = shares[:, None] * odds / odds.sum(axis=1)[:, None]
    batches = Batch(even, posterior.ravel()), Batch(even, odds.ravel() / odds.sum())
    found = np.concatenate([part.ravel() for part in model.gradient(*batches)[0]])
    assert_allclose(found, finite_differences(likelihood, model.parameters), atol=1e-6)
    assert np.count_nonzero(model.parts.weights) == sum(w.size for w in dbm.weights_)


def test_up_down_improves_on_the_greedy_layers(monkeypatch):
    tuned = DeepBeliefNetwork((4, 6), **BRIEF).fit(X)
    monkeypatch.setattr(updown, "_PACE", 0)
    assert (
        tuned.lower_bound(X).mean()
        > DeepBeliefNetwork((4, 6), **BRIEF).fit(X).lower_bound(X).mean()
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fatal", [3, 25, 45])
def test_a_stopped_fit_resumes_to_the_same_weights(kind, fatal, tmp_path, monkeypatch):
    options = {"n_iter": 2, "batch_size": 50, "random_state": 0}
    expected, advance, calls = kind((5, 4), **options).fit(X), Trainer.advance, []

    def mortal(self, rows, factors):
        has_begun = bool(calls)
        calls.extend(factors)
        if has_begun and fatal * 1.5 < len(calls) < 1000:
            calls.extend([0] * 1000)
            raise KeyboardInterrupt
        return advance(self, rows, factors)

    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", True)
    monkeypatch.setattr(Trainer, "advance", mortal)
    model = kind((5, 4), checkpoint=tmp_path / "c", **options)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X)
    assert np.exp(model.score_samples(V)).sum() == pytest.approx(1, abs=1e-4)
    for ours, theirs in zip(model.fit(X).weights_, expected.weights_, strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("device", DEVICES)
def test_a_mixed_table_with_gaps(kind, device, tmp_path):
    rng = np.random.default_rng(0)
    y = rng.random(300) < 0.5
    table = pd.DataFrame({"size": rng.normal(4 * y, 1), "flag": y ^ (rng.random(300) < 0.1)})
    table["colour"] = np.where(y, "red", rng.choice(["blue", "green"], 300))
    table.loc[::9, "size"] = np.nan
    model = kind((14, 6, 4), device=device, **BRIEF).fit(table)
    assert LogisticRegression().fit(first := model.transform(table, 0), y).score(first, y) > 0.9
    filled = model.impute(table)["size"][::9]
    assert np.abs(filled - 4 * y[::9]).mean() < 1.3
    assert list(model.sample(3)) == list(table)
    assert write_report(model, table[:60], tmp_path / "r.html")[0].status == "good"


@pytest.mark.full_effort
@pytest.mark.parametrize("kind", KINDS)
def test_the_top_layer_tells_digits_apart_in_a_pipeline(kind):
    images, labels = load_digits(return_X_y=True)
    model = kind((48, 24), scale=16, binarize=0.45, effort="fast", random_state=0)
    pipeline = make_pipeline(model, LogisticRegression(max_iter=500)).fit(images[::2], labels[::2])
    assert pipeline.score(images[1::2], labels[1::2]) > 0.75


@pytest.mark.parametrize("name", ["dbm", "dbn"])
def test_the_command_line(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X[:100])
    for line in (
        f"fit x.npy -o m.npz --model {name} --layer-sizes 5,3 --effort fast",
        "score m.npz x.npy",
        "logz m.npz --data x.npy",
        "sample m.npz -o s.npy",
        "transform m.npz x.npy -o h.npy --layer 0",
        "impute m.npz x.npy -o i.npy",
        "info m.npz",
    ):
        result = CliRunner().invoke(app, shlex.split(line))
        assert result.exit_code == 0, result.output
    assert_array_equal(np.load("h.npy"), partita.load("m.npz").transform(X[:100], 0))


def test_what_is_refused():
    with pytest.raises(ValueError, match="two or more positive integers"):
        DeepBeliefNetwork([5]).fit(X)
    dbm = DeepBoltzmannMachine((2, 2), n_iter=1).fit(X)
    for call in (dbm.entropy, lambda: dbm.sample(temperature=2)):
        with pytest.raises(ValueError, match="a deep model lacks"):
            call()
