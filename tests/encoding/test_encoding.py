import json
import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse

from partita.arrays import functions as arrays
from partita.encoding import layout, tables
from partita.encoding.encoding import Encoding
from partita.units.site import Site

nan = np.nan


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def people(rng):
    n = 60
    return pd.DataFrame(
        {
            "name": [f"person {i}" for i in range(n)],
            "row": rng.permutation(n) + 1,
            "colour": rng.choice(["red", "green", "blue"], n),
            "vote": rng.choice(["y", "n"], n),
            "member": rng.random(n) < 0.5,
            "spin": rng.choice([-1, 1], n).astype(np.int8),
            "rooms": pd.array(rng.integers(1, 5, n), dtype="Int64"),
            "height": rng.normal(170, 10, n),
            "size": pd.Categorical(rng.choice(["S", "L"], n), ["S", "M", "L"], ordered=True),
            "flag": rng.integers(0, 2, n),
        }
    )


def through_json(encoding):
    return Encoding.from_dict(json.loads(json.dumps(encoding.to_dict(), allow_nan=False)))


def test_a_mixed_frame_gets_a_type_per_column(people):
    encoding = Encoding.infer(people)
    assert " ".join(encoding.kinds) == (
        "ignore ignore categorical binary binary spin categorical numeric categorical binary"
    )
    assert [site.width for site in encoding.sites] == [3, 1, 1, 1, 4, 6, 3, 1]
    assert encoding.statistic_names[:4] == ["colour=blue", "colour=green", "colour=red", "vote=y"]
    assert encoding.column_slice("rooms") == slice(6, 10)
    assert encoding.column_labels("size") == ["S", "M", "L"]
    assert "2 ignored (name, row)" in encoding.describe()
    assert "person" not in json.dumps(encoding.to_dict())


@pytest.mark.parametrize("copy", [through_json, lambda e: pickle.loads(pickle.dumps(e))])
def test_a_frame_comes_back_with_its_labels_and_dtypes(people, copy):
    encoding = copy(Encoding.infer(people, {"height": "gaussian"}))
    statistics = encoding.encode(people)
    decoded = encoding.decode(statistics)
    assert_frame_equal(decoded, people.iloc[:, 2:])
    assert_allclose(encoding.encode(decoded), statistics, atol=1e-12)
    assert_array_equal(encoding.encode(people[people.columns[::-1]]), statistics)


def test_fill_changes_only_the_gaps(people, rng):
    people.index = people.index[::-1] // 2
    encoding = Encoding.infer(people, {"height": "gaussian"})
    holes = rng.random(people.shape) < 0.2
    gappy = people.mask(holes)
    assert_array_equal(np.isnan(encoding.encode(gappy))[:, :3], holes[:, [2, 2, 2]])
    filled = encoding.fill(gappy, encoding.encode(people))
    assert_frame_equal(filled.iloc[:, 2:], people.iloc[:, 2:], check_dtype=False)
    assert_frame_equal(filled.iloc[:, :2], gappy.iloc[:, :2])
    assert list(filled.dtypes) == list(gappy.dtypes)
    empty = encoding.fill(people.assign(colour=nan), encoding.encode(people))
    assert list(empty.colour) == list(people.colour)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array, sparse.coo_matrix])
def test_fill_keeps_the_container(container):
    X = container(np.array([[1, nan, 0], [0, 1, nan]]))
    filled = Encoding.uniform("binary", 3).fill(X, np.array([[0, 1, 1], [1, 0, 0]]))
    assert type(filled) is type(X)
    assert_array_equal(sparse.csr_array(filled).toarray(), [[1, 1, 0], [0, 1, 0]])


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32, np.float64])
def test_large_binary_arrays_are_not_copied(rng, dtype, tmp_path, monkeypatch):
    X = (rng.random((20, 5)) < 0.5).astype(dtype)
    for small in (X, np.asfortranarray(X), X[::-1]):
        narrow = Encoding.infer(small).encode(small)
        assert narrow.itemsize == 1
        assert_array_equal(narrow, small)
    monkeypatch.setattr(layout, "LAZY_BYTES", 99)
    np.save(tmp_path / "x.npy", X)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        for source in (X, np.load(tmp_path / "x.npy", "r"), file.create_dataset("x", data=X)):
            encoding = Encoding.infer(source)
            assert encoding.is_identity
            table = tables.as_table(source)
            assert table is source or table.compute.dataset is source
            assert encoding.encode(table) is table
            assert_array_equal(encoding.decode(X.astype(np.uint8)), X, strict=True)


def test_sparse_input_is_made_canonical_without_changing_the_original():
    X = sparse.csr_matrix(([0.5, 0.0, 0.5, 1.0], [2, 0, 2, 1], [0, 3, 4]), shape=(2, 100_000))
    encoding = Encoding.infer(X)
    statistics = encoding.encode(X)
    assert isinstance(statistics, sparse.csr_array)
    assert (list(statistics.data), list(statistics.indices)) == ([1, 1], [2, 1])
    assert list(X.indices) == [2, 0, 2, 1]
    assert isinstance(encoding.decode(statistics.toarray()), sparse.csr_matrix)
    assert len(json.dumps(encoding.to_dict())) < 400


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"scale": 255}, [[0, 0.2], [1, 0.8]]),
        ({"scale": 255, "binarize": 0.5}, [[0, 0], [1, 1]]),
        ({"binarize": 127}, [[0, 0], [1, 1]]),
    ],
)
def test_scale_and_binarize_are_remembered(container, options, expected):
    X = container(np.array([[0, 51], [255, 204]], np.uint8))
    encoding = through_json(Encoding.infer(X, **options))
    assert sparse.issparse(encoding.encode(X)) == sparse.issparse(X)
    assert_allclose(sparse.csr_array(encoding.encode(X)).toarray(), expected, rtol=1e-6)
    decoded = sparse.csr_array(encoding.decode(np.array([[1, 0]]))).toarray()
    assert_array_equal(decoded, np.array([[255, 0]], np.uint8), strict=True)


def test_images_get_one_type(rng):
    pixels = rng.integers(0, 256, (50, 100)) * (rng.random((50, 100)) < np.linspace(0, 1, 100))
    assert set(Encoding.infer(pixels).kinds[30:]) == {"numeric"}
    assert set(Encoding.infer(pixels // 16).sites) == {Site("categorical", 16)}
    assert set(Encoding.infer(pixels / 255).kinds) == {"binary"}
    assert set(Encoding.infer(np.where(pixels > 99, 1, -1)).kinds) == {"spin"}
    assert set(Encoding.infer(np.where(pixels > 99, 255, 0)).sites) == {Site("binary")}


def test_gaussian_columns_are_standardised_with_a_jacobian(rng, monkeypatch):
    monkeypatch.setattr(arrays, "CELLS_PER_CHUNK", 64)
    X = rng.normal(size=(200, 3)) * [1e-3, 1, 1e3] + [1e6, 0, 0]
    X[0, 0] = nan
    encoding = Encoding.infer(X, "gaussian")
    spread = np.nanstd(X, axis=0)
    assert_allclose(encoding.encode(X), (X - np.nanmean(X, axis=0)) / spread, atol=1e-5)
    expected = [-np.log(spread[1:]).sum(), -np.log(spread).sum()]
    assert_allclose(encoding.log_emission(X[:2]), expected, atol=1e-6)


def test_the_variance_floor_follows_the_resolution(rng):
    X = np.c_[rng.integers(0, 40, 500) * 0.5, np.full(500, 2.5)]
    rounded, constant = Encoding.infer(X, "gaussian").sites
    assert rounded.min_variance * X[:, 0].var() == pytest.approx(0.5**2 / (2 * np.pi))
    assert constant == Site("gaussian", 1, 1.0)


def test_gaussian_tails_do_not_wrap_around():
    encoding = Encoding.infer(np.array([[0], [100], [255]], np.uint8), "gaussian")
    assert encoding.decode(np.array([[-9.0], [9.0]])).tolist() == [[0], [255]]


def test_large_results_are_computed_on_demand(rng, monkeypatch):
    X = rng.integers(0, 4, (50, 6)).astype(float)
    X[-1, 0] = nan
    encoding = Encoding.infer(X)
    expected = encoding.encode(X)
    monkeypatch.setattr(layout, "LAZY_BYTES", 100)
    monkeypatch.setattr(arrays, "CELLS_PER_CHUNK", 100)
    for source in (X, sparse.csr_array(X), pd.DataFrame(X)):
        lazy = pickle.loads(pickle.dumps(encoding.encode(source)))
        assert isinstance(lazy, tables.LazyRows)
        assert (lazy.shape, lazy.dtype) == ((50, 24), np.float32)
        for rows in (slice(3, 9), np.array([0, 7, 49])):
            assert_array_equal(lazy[rows], expected[rows], strict=True)


def test_means_probabilities_and_given():
    X = pd.DataFrame({"c": ["a", "b", "c"], "s": [-1, 1, 1], "g": [1.5, 2.5, 3.5]})
    encoding = Encoding.infer(X, {"g": "gaussian"})
    means = np.array([[0.2, 0.5, 0.3, 0.75, 0.0]])
    assert encoding.decode_means(means).iloc[0].tolist() == ["b", 0.5, 2.5]
    assert encoding.probabilities(means).iloc[0].to_dict() == {
        "c=a": 0.2, "c=b": 0.5, "c=c": 0.3, "s=1": 0.75, "g": 2.5
    }  # fmt: skip
    for given_cells in ({"c": "c", 2: 2.5}, ["c", None, 2.5], pd.DataFrame({"g": [2.5], "c": "c"})):
        assert_array_equal(encoding.encode_given(given_cells), [[0, 0, 1, nan, 0]])
    matrix, shift = encoding.affine()
    assert_allclose(np.c_[np.eye(3), X.s, X.g] @ matrix + shift, encoding.encode(X), atol=1e-12)


def test_overrides():
    X = pd.DataFrame({"a": [0, 1, 1], "b": [1, 2, 3], "c": [1, 2, 1]})
    encoding = Encoding.infer(X, {"a": "categorical", 1: "gaussian"})
    assert encoding.kinds == ["categorical", "gaussian", "binary"]
    assert Encoding.infer(X, encoding.kinds).sites == encoding.sites
    assert Encoding.infer(X, ["ignore", "auto", "auto"]).encode(X).shape == (3, 4)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([[0, 255], [3, 9]], {"visible": "binary"}, "from 0 to 255.*scale=255.*binarize"),
        ([[0, 255]], {"scale": 16}, r"\[0, 16\]"),
        ([[0, 1], [1, 0]], {"visible": "spin"}, "take -1 and 1"),
        ([[0, np.inf]], {}, "infinity in column 1"),
        ([[0, 1j]], {}, "Complex data not supported"),
        ([0, 1], {}, "Reshape your data"),
        (np.empty((3, 0)), {}, r"0 feature\(s\) \(shape=\(3, 0\)\) while a minimum of 1"),
        (np.empty((0, 3)), {}, r"0 sample\(s\)"),
        ([[0, nan], [1, nan]], {}, "Column 1 has only missing"),
        ([["a"], ["b"]], {"visible": "gaussian"}, "cannot be gaussian"),
        ([[0, 1]], {"visible": "bernoulli"}, "not 'bernoulli'"),
        ([[0, 1]], {"visible": ["binary"]}, "lists 1 types"),
        ([[0, 1]], {"visible": {"age": "binary"}}, "no column 'age'"),
        ([[f"{i}%", i % 2] for i in range(40)], {}, "numbers and text.*'0%'"),
        ([[0, 1]], {"scale": 0}, "scale must be"),
        ([[i / 7, i % 2] for i in range(40)] + [["n.d.", 0]], {}, "numbers and text.*'n.d.'"),
    ],
)
def test_bad_training_data(X, options, message):
    with pytest.raises(ValueError, match=message):
        Encoding.infer(X, **options)


def test_bad_later_data(people):
    encoding = Encoding.infer(people)
    for changed, message in [
        (people.assign(size="XL"), "'size' has the value 'XL'"),
        (people.assign(height="tall"), "'height' takes numbers.*'tall'"),
        (people.assign(height=np.inf), "infinity in column 'height'"),
        (people.rename(columns={"vote": "v"}), "unseen at fit time:\n- v\n.*missing:\n- vote"),
        (np.ones((2, 3)), "X has 3 features, but Model is expecting 10 features as input"),
    ]:
        with pytest.raises(ValueError, match=message):
            encoding.encode(changed, "Model")
    for X in (np.array([[0, -1]]), np.array([[nan, 1.5]]), sparse.csr_array([[0, 2]])):
        with pytest.raises(ValueError, match="Binary units take"):
            Encoding.uniform("binary", 2).encode(X)
    with pytest.raises(TypeError, match=r"argument must be .* string.* number"):
        Encoding.infer(np.array([[{"a": 1}], [0.5]], object))


@pytest.mark.parametrize(
    "change", [{"kind": "x"}, {"labels": [1, 1]}, {"spread": 0}, {"dtype": "x"}, {"repeat": 10**15}]
)
def test_a_damaged_description_is_refused(change):
    record = Encoding.uniform("categorical", 3, 4).to_dict()
    record["columns"][0].update(change)
    with pytest.raises(ValueError, match="damaged"):
        Encoding.from_dict(record)


LABELS = [["a", "b", "None", ""], [1, 2, 7], [True, False], [-1, 1], [0, 1], ["x", 3, 2.5]]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.data(), st.lists(st.sampled_from(LABELS), min_size=1, max_size=4), st.booleans())
def test_any_discrete_table_survives_the_round_trip(data, alphabets, as_frame):
    row = st.tuples(*map(st.sampled_from, alphabets)).map(list)
    rows = data.draw(st.lists(row, min_size=1, max_size=8))
    X = pd.DataFrame(rows) if as_frame else rows
    encoding = through_json(Encoding.infer(X))
    assert np.array(encoding.decode(encoding.encode(X)), object).tolist() == rows
