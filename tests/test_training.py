"""Gradients, optimisers and negative phases."""

import numpy as np
import pytest
import scipy.sparse
import truth
from scipy.special import expit

from partita import RBM
from partita.arrays import ascent
from partita.backends.numba.bipartite import TiledBipartite
from partita.training.settings import Settings

TEXTBOOK = {"learning_rate": 0.1, "schedule": "constant", "centered": False}
X = truth.clustered_rows(600, 8, n_clusters=3)


def flat(rbm):
    return np.concatenate([np.ravel(part) for part in truth.parameters_of(rbm)])


def exact_step(rows, start, sample_weight=None, **params):
    params = TEXTBOOK | {"learning_rate": 1.0, "method": "exact", "batch_size": len(rows)} | params
    rbm = RBM.from_weights(*start, **params)
    before = flat(rbm)
    return flat(rbm.partial_fit(rows, sample_weight=sample_weight)) - before


@pytest.mark.parametrize("n_hidden", [3, 9])
def test_exact_gradient_with_penalties_and_weights(n_hidden):
    start, weights = truth.random_parameters(8, n_hidden), np.arange(40) / 3

    def objective(point):
        W, b, c = np.split(point, [8 * n_hidden, 8 * n_hidden + 8])
        log_p = truth.log_probabilities(W.reshape(8, -1), b, c)[truth.numbers(X[:40])]
        return np.average(log_p, weights=weights) - 0.02 * abs(W).sum() - 0.05 * W @ W / 2

    expected = truth.finite_differences(objective, np.concatenate([np.ravel(p) for p in start]))
    found = exact_step(X[:40], start, weights, l1=0.02, l2=0.05)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_stacking_the_data_changes_no_gradient():
    start = truth.random_parameters(8, 3)
    np.testing.assert_allclose(
        exact_step(X, start), exact_step(np.vstack([X, X]), start), atol=1e-5
    )


def test_a_centred_step_does_not_depend_on_which_state_is_called_1():
    W, b, c = truth.random_parameters(8, 3)
    flipped = -W, -b, c + W.sum(axis=0)
    for centered in (True, False):
        steps = [
            exact_step(*case, centered=centered) for case in ((X, (W, b, c)), (1 - X, flipped))
        ]
        assert np.allclose(steps[0][:32], -steps[1][:32], atol=1e-5) == centered


@pytest.mark.parametrize("k", [1, 3])
def test_textbook_cd_follows_a_literal_loop(k, monkeypatch):
    """Given the same draws, that is; the draws' law is tested with the model."""
    calls, ascend_through = [], TiledBipartite.ascend_through

    def spy(model, data, chains, n_steps, rules, *rest):
        for order, weights, rule in zip(data.order, data.weights, rules, strict=True):
            parameters = [
                np.array(part, float)
                for part in (model.weights, model.visible.bias, model.hidden.bias)
            ]
            batch = data._replace(order=order[None], weights=weights[None])
            moved = ascend_through(model, batch, chains, n_steps, [rule], *rest)
            calls.append((parameters, data.states[order], moved, n_steps))

    monkeypatch.setattr(TiledBipartite, "ascend_through", spy)
    rbm = RBM(4, method="cd", k=k, n_iter=3, batch_size=20, random_state=0, **TEXTBOOK).fit(X)
    W, b, c = calls[0][0]
    for _, v0, vk, n_steps in calls:
        assert n_steps == k
        h0, hk = expit(v0 @ W + c), expit(vk @ W + c)
        W = W + 0.1 * (v0.T @ h0 - vk.T @ hk) / 20
        b = b + 0.1 * (v0.mean(axis=0) - vk.mean(axis=0))
        c = c + 0.1 * (h0 - hk).mean(axis=0)
    np.testing.assert_allclose(flat(rbm), np.concatenate([W.ravel(), b, c]), atol=1e-5)
    epochs = truth.numbers(np.vstack([call[1] for call in calls])).reshape(3, 600)
    assert (np.sort(epochs) == np.sort(truth.numbers(X))).all()
    assert (epochs[0] != epochs[1]).any()


def steps_of(optimizer, gradients):
    settings = Settings("cd", 1, 1, 1, optimizer, 0.1, 0.9, 0, 0, False)
    moments, steps = (0.0, 0.0), []
    for count, gradient in enumerate(gradients, 1):
        change, *moments = ascent.step(np, settings.rule(count, 1, 1), gradient, *moments)
        steps.append(change)
    return steps


def test_momentum_and_adam():
    assert steps_of("sgd", [1, 1, 1]) == pytest.approx([0.1, 0.19, 0.271])
    mean, square = (0.09 * 2 - 0.1) / 0.19, (0.995 * 4 + 1) / 1.995
    assert steps_of("adam", [2, -1]) == pytest.approx([0.1, 0.1 * mean / square**0.5], rel=1e-4)


@pytest.mark.parametrize("method", ["cd", "pcd", "pt", "ptt", "exact"])
def test_every_negative_phase_learns(method):
    rbm = RBM(6, method=method, k=4, n_iter=120, batch_size=50, random_state=0).fit(X)
    shares = np.bincount(truth.numbers(X)) / len(X)
    best, independent = np.log(shares[truth.numbers(X)]).mean(), RBM(6, n_iter=0).fit(X).score(X)
    assert independent + 0.75 * (best - independent) < rbm.score(X) < best


def test_tempering_keeps_the_shares_of_far_modes_where_plain_chains_lose_them():
    rows = np.repeat([[0] * 16, [1] * 16], [700, 300], axis=0)
    params = {"k": 2, "n_iter": 150, "batch_size": 100, "n_chains": 200, "learning_rate": 0.05}
    fits = (
        [RBM(8, method=method, random_state=seed, **params).fit(rows) for seed in range(5)]
        for method in ("ptt", "pt", "pcd")
    )
    trajectory, temperatures, plain = (
        np.mean([abs(truth.visible_means(rbm).mean() - 0.3) for rbm in models]) for models in fits
    )
    assert trajectory < 0.04
    # Temperatures cross so sharp a transition too rarely to remove the whole error.
    assert temperatures < plain / 2
    assert plain > 0.2


@pytest.mark.parametrize(
    ("n_rows", "batch_size", "n_chains"), [(13, 10, 10), (1, 10, 10), (20, 64, 7)]
)
def test_every_row_counts_equally(n_rows, batch_size, n_chains):
    rbm = RBM(3, batch_size=batch_size, n_chains=n_chains, n_iter=2500, random_state=0).fit(
        X[:n_rows]
    )
    np.testing.assert_allclose(truth.visible_means(rbm), X[:n_rows].mean(axis=0), atol=0.04)


@pytest.mark.parametrize("rate", ["auto", 0.1])
def test_partial_fit_on_fair_coins(rate):
    coins = np.random.default_rng(0).random((1000, 8)) < 0.5
    rbm = RBM(8, batch_size=10, learning_rate=rate, random_state=0)
    for _ in range(200):
        rbm.partial_fit(coins)
    np.testing.assert_allclose(truth.visible_means(rbm), 0.5, atol=0.08)


def test_sparse_data_gives_features_that_vary():
    rows = np.random.default_rng(0).random((200, 2000)) < 0.005
    features = RBM(16, n_iter=20, random_state=0).fit_transform(rows)
    assert features.std(axis=0).min() > 1e-3
    assert features.mean() < 0.9


@pytest.mark.parametrize("n_iter", ["auto", 300])
def test_constant_columns(n_iter):
    rows = X.copy()
    rows[:, 0], rows[:, 1] = 0, 1
    rbm = RBM(4, n_iter=n_iter, random_state=0).fit(rows)
    assert -60 < rbm.score(1 - rows[:1]) < rbm.score(rows) - 8


def test_rows_of_zero_weight_are_not_learned():
    rows = np.array([[1, 0], [1, 0], [0, 1], [0, 1]])
    rbm = RBM(2, batch_size=2, n_iter=500, random_state=0).fit(rows, sample_weight=[0, 0, 1, 1])
    np.testing.assert_allclose(truth.visible_means(rbm), [0, 1], atol=0.05)


def test_grey_levels_are_drawn_afresh():
    rbm = RBM(4, visible="binary", n_iter=1500, random_state=0).fit(np.full((20, 4), 0.25))
    p = np.exp(truth.log_probabilities(*truth.parameters_of(rbm)))
    np.testing.assert_allclose(p, np.prod(np.where(truth.bits(4), 0.25, 0.75), axis=1), atol=0.02)


def test_a_wide_sparse_matrix_is_never_made_dense(monkeypatch):
    rows = scipy.sparse.random_array((1000, 100_000), density=1e-4, rng=0, format="csr") > 0
    toarray = scipy.sparse.csr_array.toarray

    def guarded(matrix, *args, **kwargs):
        assert matrix.shape[0] <= 128
        return toarray(matrix, *args, **kwargs)

    monkeypatch.setattr(scipy.sparse.csr_array, "toarray", guarded)
    quiet, loud = (RBM(8, n_iter=1, verbose=v, random_state=0).fit(rows) for v in (0, 1))
    np.testing.assert_array_equal(quiet.components_, loud.components_)
    assert np.isfinite(quiet.score(rows))
    assert quiet.transform(rows).shape == (1000, 8)
