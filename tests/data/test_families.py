import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import connected_components

from partita.data.families import find_families


def test_weights_and_families_match_all_pairs():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 20, (30, 10))[rng.integers(0, 30, 300)]
    X = np.where(rng.random(X.shape) < 0.15, rng.integers(0, 20, X.shape), X)
    close = (X[:, None] == X).sum(axis=2) >= 8
    weights, families = find_families(X)
    assert_allclose(weights, 1 / close.sum(axis=1))
    assert_array_equal(families, connected_components(close)[1])


def test_a_chain_of_neighbours_does_not_become_one_family():
    chain = ["A" * i + "C" * (300 - i) for i in range(300)]
    families = find_families(chain + chain[:5], identity=0.99).families
    assert np.bincount(families).max() <= 305 / 3
    assert len(set(families)) < 10
    assert_array_equal(families[300:], families[:5])
