import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from partita.data import groups as groups_module
from partita.data.groups import find_exclusive_groups
from partita.encoding.encoding import Encoding
from partita.units.site import Site

nan = np.nan
GROUPED = Encoding.uniform("binary", 7).with_groups([[1, 3, 4, 6], [2, 5]])


def one_hot_table(n_rows, sizes):
    rng = np.random.default_rng(0)
    blocks = [np.eye(size, dtype=np.uint8)[rng.integers(0, size, n_rows)] for size in sizes]
    return np.hstack([*blocks, rng.random((n_rows, 3)) < 0.4])


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_finds_adjacent_and_scattered_groups(container):
    X = one_hot_table(500, [3, 5, 2])
    expected = [[0, 1, 2], [3, 4, 5, 6, 7], [8, 9]]
    assert find_exclusive_groups(container(X)) == expected
    order = np.random.default_rng(1).permutation(X.shape[1])
    found = find_exclusive_groups(container(X[:, order]))
    assert sorted(sorted(order[group]) for group in found) == expected


def test_rare_and_grey_columns_form_no_group():
    rng = np.random.default_rng(0)
    assert find_exclusive_groups(rng.random((200, 2000)) < 0.005) == []
    assert find_exclusive_groups(rng.random((2000, 300)) < 0.02) == []
    assert find_exclusive_groups(one_hot_table(500, [3]) * 0.9) == []
    assert find_exclusive_groups(rng.random((50, 4))) == []


def test_groups_are_verified_on_all_rows(monkeypatch):
    monkeypatch.setattr(groups_module, "SAMPLE_ROWS", 300)
    X = one_hot_table(20_000, [4])
    X[7, :4] = [1, 0, 0, 1]
    assert find_exclusive_groups(X) in ([[0, 1, 2]], [[1, 2, 3]])


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("dna", [3] * 60),
        ("connect4", [3] * 42),
        ("adult", [5, 8, 5, 16, 5, 7, 14, 6, 5, 2, 2, 2, 5, 41]),
    ],
)
def test_recovers_the_variables_of_benchmarks(data_dir, name, sizes):
    found = find_exclusive_groups(np.load(data_dir / "density" / f"{name}.npz")["train"])
    assert [len(group) for group in found] == sizes
    assert list(itertools.chain(*found)) == list(range(sum(sizes)))


def test_a_group_is_one_site_with_a_state_for_none():
    assert GROUPED.sites == [Site("binary"), Site("categorical", 5), Site("categorical", 3)]
    X = np.array([[1, 0, 0, 0, 1, 0, 0], [0, 0, 1, 0, 0, 0, 0]])
    statistics = GROUPED.encode(X)
    assert statistics.tolist() == [[1, 0, 0, 1, 0, 0, 0, 0, 1], [0, 0, 0, 0, 0, 1, 1, 0, 0]]
    assert_array_equal(GROUPED.decode(statistics), X)
    matrix, shift = GROUPED.affine()
    assert_array_equal(X @ matrix + shift, statistics)
    assert Encoding.from_dict(GROUPED.to_dict()) == GROUPED
    with pytest.raises(ValueError, match="only 0, 1 or NaN"):
        GROUPED.encode(X / 2)
    with pytest.raises(ValueError, match="disjoint"):
        GROUPED.with_groups([[0, 1], [1, 2]])


def test_the_rows_of_each_state_have_a_total_probability_of_one():
    X = np.array(list(itertools.product([0, 1], repeat=7)))
    _, state = np.unique(GROUPED.encode(X), axis=0, return_inverse=True)
    totals = np.bincount(state, np.exp(GROUPED.log_emission(X)))
    assert_allclose(totals, np.ones(2 * 5 * 3), rtol=1e-13)


def test_gaps_inside_a_group():
    encoding = Encoding.uniform("binary", 3).with_groups([[0, 1, 2]])
    X = np.array([[nan, 1, nan], [nan, nan, nan], [0, nan, 0], [1, nan, 1], [1, nan, 0]])
    assert_array_equal(
        encoding.encode(X), [[0, 1, 0, 0], [nan] * 4, [0, nan, 0, nan], [1, 0, 0, 0], [1, 0, 0, 0]]
    )
    assert_allclose(np.exp(encoding.log_emission(X)), [1, 1, 1, 2e-6 / 3, 1 - 2e-6 / 3], rtol=1e-12)
