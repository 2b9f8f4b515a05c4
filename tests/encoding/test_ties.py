import json

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from truth import bits, clustered_rows

import partita
from partita import RBM
from partita.data import ties
from partita.encoding.encoding import Encoding


def with_copies(n_rows):
    X = clustered_rows(n_rows, 6)
    return np.c_[X, X[:, 1], 1 - X[:, 1], 1 - X[:, 4]]


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_copies_and_negations_are_found(form, monkeypatch):
    X = np.c_[with_copies(500), np.eye(500)[:, [3, 3]], np.zeros((500, 2)), np.full((500, 2), 0.5)]
    assert ties.find_ties(form(X)) == [[1, 6, ~7], [4, ~8]]
    monkeypatch.setattr(ties, "SAMPLE_ROWS", 100)
    for row in (0, 1):  # A break counts, whether or not the sample holds it.
        X[row, 8] = 1 - X[row, 8]
        assert ties.find_ties(form(X)) == [[1, 6, ~7]]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.permutations(range(8)), st.lists(st.booleans(), min_size=3, max_size=3))
def test_each_state_shares_out_all_its_mass(order, negated):
    first, second = sorted(order[:3]), sorted(order[3:5])
    first[1], first[2], second[1] = (
        ~j if flip else j for j, flip in zip([*first[1:], second[1]], negated, strict=True)
    )
    encoding = Encoding.uniform("binary", 8).with_groups([order[5:]], ([first, second], 0.1))
    assert Encoding.from_dict(json.loads(json.dumps(encoding.to_dict()))) == encoding
    states, which = np.unique(encoding.encode(bits(8)), axis=0, return_inverse=True)
    assert len(states) == 2 * 2 * 4
    assert_allclose(np.bincount(which.ravel(), np.exp(encoding.log_emission(bits(8)))), 1)
    assert_array_equal(encoding.encode(encoding.decode(states)), states)


def test_a_fit_ties_copies_and_still_sums_to_one(tmp_path):
    X = with_copies(1000)
    RBM(4, random_state=0).fit(X).save(tmp_path / "m.npz")
    rbm = partita.load(tmp_path / "m.npz")
    assert "3 tied to another" in rbm.encoding_.describe()
    assert np.exp(rbm.score_samples(bits(9))).sum() == pytest.approx(1, abs=1e-5)
    assert rbm.score(X) > RBM(4, visible="binary", random_state=0).fit(X).score(X)
    drawn = rbm.sample(200)
    assert_array_equal(drawn[:, [6, 7]], np.c_[drawn[:, 1], 1 - drawn[:, 1]])
    gappy = np.where(np.isin(range(9), [1, 6, 8]), np.nan, X[:50])
    assert_array_equal(rbm.impute(gappy), X[:50])
    assert_allclose(rbm.impute_proba(gappy), X[:50])
    assert rbm.components_.shape == (4, 9)
