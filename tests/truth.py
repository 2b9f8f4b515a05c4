"""Independent truth for small models: plain loops over every state, and quadrature."""

import itertools
import os
from importlib.util import find_spec

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import block_diag
from scipy.special import expit, logsumexp

from partita import RBM
from partita.arrays.rows import Batch

TORCH_DEVICE = os.environ.get("PARTITA_DEVICE", "torch:cpu:0")  # Planned and fed as a GPU is.
DEVICES = [
    "cpu",
    pytest.param(TORCH_DEVICE, marks=pytest.mark.skipif(not find_spec("torch"), reason="no torch")),
]


def bits(n):
    return np.array(list(itertools.product([0, 1], repeat=n)), dtype=float)


def numbers(rows):
    """Each row's position in ``bits``."""
    rows = np.asarray(rows, dtype=np.int64)
    return rows @ 2 ** np.arange(rows.shape[1])[::-1]


def random_parameters(n_visible, n_hidden, seed=0, spread=1.0):
    rng = np.random.default_rng(seed)
    shapes = (n_visible, n_hidden), n_visible, n_hidden
    return tuple(spread * rng.normal(size=shape) for shape in shapes)


def parameters_of(rbm):
    return rbm.components_.T, rbm.intercept_visible_, rbm.intercept_hidden_


def joint_energies(weights, b, c):
    """E(v, h) for every v and h."""
    v, h = bits(len(b)), bits(len(c))
    return -(v @ b)[:, None] - h @ c - v @ weights @ h.T


def log_z(weights, b, c):
    return logsumexp(-joint_energies(weights, b, c))


def log_probabilities(weights, b, c):
    v = bits(len(b))
    masses = v @ b + np.logaddexp(0, v @ weights + c).sum(axis=1)
    return masses - logsumexp(masses)


def visible_means(rbm):
    return np.exp(log_probabilities(*parameters_of(rbm))) @ bits(rbm.n_features_in_)


def transition_matrix(weights, b, c):
    """P(v' | v) for one block Gibbs sweep."""

    def conditional(on, states):
        return np.prod(np.where(states[None], on[:, None], 1 - on[:, None]), axis=2)

    v, h = bits(len(b)), bits(len(c))
    return conditional(expit(v @ weights + c), h) @ conditional(expit(h @ weights.T + b), v)


def fits_distribution(indices, probabilities):
    """A chi-squared test at the 1e-4 level, with rare states pooled."""
    counts = np.bincount(indices, minlength=len(probabilities))
    expected = probabilities * len(indices)
    rare = expected < 10
    if rare.any():
        counts = np.append(counts[~rare], counts[rare].sum())
        expected = np.append(expected[~rare], expected[rare].sum())
    statistic = ((counts - expected) ** 2 / np.maximum(expected, 1)).sum()
    return stats.chi2.sf(statistic, len(counts) - 1) > 1e-4


def finite_differences(function, point, step=1e-5):
    shifts = step * np.eye(len(point))
    return np.array([(function(point + s) - function(point - s)) / (2 * step) for s in shifts])


def flat(engine, parts):
    """A gradient, laid out like the parameters."""
    return np.concatenate([engine.to_numpy(part).ravel() for part in parts])


def gradient(model, data, fantasy=None):
    """Of the data's -energy, less the fantasy's if there is one."""
    fantasy = fantasy or Batch(data.states, 0 * data.weights)
    return flat(model.engine, model.gradient(data, fantasy)[0])


def block_product(blocks, seed=0):
    """The shuffled product of independent RBMs, and its exact log Z."""
    rng = np.random.default_rng(seed)
    weights = block_diag(*(block[0] for block in blocks))
    b, c = (np.concatenate([block[n] for block in blocks]) for n in (1, 2))
    rows, columns = rng.permutation(len(b)), rng.permutation(len(c))
    rbm = RBM.from_weights(weights[rows][:, columns], b[rows], c[columns], random_state=seed)
    return rbm, sum(log_z(*block) for block in blocks)


def clustered_rows(n_rows, n_columns, seed=0, n_clusters=4, noise=0.1):
    rng = np.random.default_rng(seed)
    centres = rng.random((n_clusters, n_columns)) < 0.5
    flips = rng.random((n_rows, n_columns)) < noise
    return (centres[rng.integers(n_clusters, size=n_rows)] ^ flips).astype(np.uint8)


def two_wells(n_visible=60, n_hidden=40, share=0.3, strength=1.0):
    """An RBM whose chains stay near all 0 or all 1, with about ``share`` in the second."""
    weights = np.full((n_visible, n_hidden), strength * 0.4)
    b, c = -weights.sum(axis=1) / 2, -weights.sum(axis=0) / 2
    return weights, b + np.log(share / (1 - share)) / n_visible, c


def stiff_pairs(n_pairs, seed=0, n_blocks=20):
    """Loose blocks, the first few with a pair that freezes on or off; log Z; each pair's share."""
    rng, v = np.random.default_rng(seed), bits(8)
    weights, (b, c) = 0.3 * rng.normal(size=(n_blocks, 8, 8)), np.zeros((2, n_blocks, 8))
    weights[:n_pairs, 0, 0], c[:n_pairs, 0] = 50, -25
    b[:n_pairs, 0] = rng.normal(-25, 0.7, n_pairs)
    blocks = list(zip(weights, b, c, strict=True))
    shares = [np.exp(log_probabilities(*block)) @ v[:, 0] for block in blocks[:n_pairs]]
    parameters = block_diag(*weights), b.ravel(), c.ravel()
    return parameters, sum(log_z(*block) for block in blocks), np.array(shares)


def expected_failures(estimator):
    """The scikit-learn checks that a stochastic trainer cannot pass, with the reason."""
    reason = "The check shuffles the weighted rows, and their order decides the random batches."
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }
