"""Sample weights: whole ones are repeated rows, and zero ones are absent rows."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import truth
from hypothesis import given, settings
from hypothesis import strategies as st

from partita import RBM, BoltzmannMachine, RBMClassifier
from partita.arrays import rows as rows_module

X = truth.clustered_rows(80, 10)
COUNTS = np.random.default_rng(0).integers(0, 6, 80)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("params", [{"effort": "fast"}, {"n_iter": 3}])
def test_counts_give_the_very_model_of_repeated_rows(container, params):
    weighted = RBM(random_state=0, **params).fit(container(X), sample_weight=COUNTS)
    repeated = RBM(random_state=0, **params).fit(container(X.repeat(COUNTS, axis=0)))
    assert weighted.settings_ == repeated.settings_
    np.testing.assert_array_equal(weighted.components_, repeated.components_)


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.lists(st.integers(0, 9), min_size=12, max_size=12).filter(any))
def test_so_they_do_for_a_pairwise_model(counts):
    model = BoltzmannMachine(n_iter=2, random_state=0)
    weighted = model.fit(X[:12, :4], sample_weight=counts).couplings_
    np.testing.assert_array_equal(weighted, model.fit(X[:12, :4].repeat(counts, 0)).couplings_)


def test_so_they_do_in_a_stream():
    weighted, repeated = RBM(3, random_state=0), RBM(3, random_state=0)
    for _ in range(2):
        weighted.partial_fit(X, sample_weight=COUNTS)
        repeated.partial_fit(X.repeat(COUNTS, axis=0))
    np.testing.assert_array_equal(weighted.components_, repeated.components_)


def test_counts_on_disk(tmp_path):
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        rbm = RBM(3, n_iter=2, random_state=0)
        on_disk = rbm.fit(file.create_dataset("X", data=X), sample_weight=COUNTS).components_
    np.testing.assert_array_equal(on_disk, rbm.fit(X, sample_weight=COUNTS).components_)


def test_huge_counts_become_fewer_and_heavier_copies(monkeypatch):
    monkeypatch.setattr(rows_module, "_MOST_COPIES", 1000)
    rows = rows_module.Rows(np.eye(3), np.ones(3, bool)).counted(np.array([7e11, 3e11, 1]))
    assert len(rows) <= 1003
    assert rows.moments[0] == pytest.approx([0.7, 0.3, 1e-12])


def test_a_row_of_zero_weight_leaves_no_label_scale_or_class():
    table = pd.DataFrame({"kind": ["secret", *"ab" * 20], "size": [1e9, *np.sin(range(40))]})
    weights, y = np.r_[0, np.full(40, 0.5)], [7, *[0, 1] * 20]
    rbm = RBM(2, n_iter=2, random_state=0)
    assert rbm.fit(table, sample_weight=weights).encoding_ == rbm.fit(table[1:]).encoding_
    assert RBM(2).partial_fit(table, sample_weight=weights).encoding_ == rbm.encoding_
    classifier = RBMClassifier(2, n_iter=2).fit(table, y, sample_weight=weights)
    assert classifier.classes_.tolist() == [0, 1]
