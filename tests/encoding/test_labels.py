import json
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

import partita
from partita import RBM, BoltzmannMachine
from partita.encoding.column import Column
from partita.encoding.encoding import Encoding

BRIEF = {"n_iter": 2, "random_state": 0}


def frame(values):
    return pd.DataFrame({"c": values})


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_spellings_of_one_word_are_one_label(dtype):
    cafe = unicodedata.normalize("NFD", "café")
    typed = ["yes", "Yes", "Yes", "YES ", "no", "no", "NO", "café", "café", cafe]
    X = frame([*typed, "New York", "New York", "new\u00a0york", None]).astype(dtype)
    encoding = Encoding.infer(X)
    assert encoding.column_labels("c") == ["New York", "Yes", "café", "no"]
    assert_array_equal(encoding.encode(frame(["No", "CAFÉ"])), [[0, 0, 0, 1], [0, 0, 1, 0]])
    filled = encoding.fill(X, np.eye(4)[[1] * len(X)])
    assert_frame_equal(filled, X.fillna("Yes"))


@pytest.mark.parametrize(
    "labels", [["AA", "Aa", "aa"], ["MM", "mM"], ["MPa", "mPa"], ["AABB", "aabb"]]
)
def test_case_that_may_matter_needs_a_choice(labels):
    with pytest.raises(ValueError, match=f"'c'.*{labels[0]}.*{labels[-1]}.*Categorical"):
        Encoding.infer(frame(labels))
    assert Encoding.infer(frame(labels), "categorical").column_labels("c") == labels
    assert Encoding.infer(frame(pd.Categorical(labels))).column_labels("c") == labels
    found = Encoding.infer(frame([labels[0], "other"])).encode(frame(labels))
    assert np.isnan(found[1:]).all()  # Unseen, and not taken for the first.


def test_a_model_that_holds_two_spellings_keeps_them_apart():
    X = frame(pd.Categorical(["Yes", "no", "yes"]))
    stored = Encoding((Column("categorical", "object", ("Yes", "no", "yes")),), ("c",), "frame")
    for encoding in (Encoding.from_dict(stored.to_dict()), Encoding.infer(X, "categorical")):
        assert_array_equal(encoding.encode(X), np.eye(3))
        with pytest.raises(ValueError, match="'YES', which was not seen"):
            encoding.encode_given(frame(["YES"]))


@pytest.mark.parametrize("estimator", [RBM(2, **BRIEF), BoltzmannMachine(**BRIEF)])
def test_unused_categories_are_scored_but_never_named(estimator, tmp_path):
    wards = pd.Categorical(["east", "west", "secret one", "secret two"])
    everyone = pd.DataFrame({"ward": wards.repeat(2), "on": [False, True] * 4})
    estimator.fit(everyone.iloc[[0, 1, 2, 3, 3] * 8]).save(tmp_path / "m.npz")
    assert b"secret" not in (tmp_path / "m.npz").read_bytes()
    model = partita.load(tmp_path / "m.npz")
    for rows in (everyone, everyone.astype({"ward": str})):
        assert np.exp(model.score_samples(rows)).sum() == pytest.approx(1, abs=1e-7)
    filled = model.impute(everyone.assign(on=np.nan))
    assert filled.ward.equals(everyone.ward)
    assert filled.on.notna().all()
    assert set(model.sample(200).ward) == {"east", "west"}
    with pytest.raises(ValueError, match="not seen"):
        model.sample(given={"ward": "secret one"})


@pytest.mark.parametrize(
    ("categories", "options", "n_named"),
    [
        (pd.CategoricalDtype(list("-ACGT")), {}, 5),
        (pd.CategoricalDtype(["low", "medium", "high"], ordered=True), {}, 3),
        (pd.CategoricalDtype(range(1, 11), ordered=True), {}, 10),
        (pd.CategoricalDtype(["no", "yes"]), {"visible": "binary"}, 2),
        (pd.CategoricalDtype(["ann", "bob", "eve"]), {"name_unused": True}, 3),
        (pd.CategoricalDtype(["ann", "bob", "eve"]), {"visible": "categorical"}, 1),
        (pd.CategoricalDtype(["ann", "bob", "eve"], ordered=True), {}, 1),
    ],
)
def test_only_alphabets_and_scales_keep_unused_names(categories, options, n_named):
    X = frame(pd.Categorical.from_codes([1, 1], dtype=categories))
    assert len(Encoding.infer(X, **options).column_labels("c")) == n_named


@pytest.mark.parametrize(
    ("dtype", "first"),
    [("int64", -(2**63)), ("uint64", 2**64 - 3), ("Int64", 2**53), (object, 2**60)],
)
def test_large_integer_labels_are_exact(dtype, first, tmp_path):
    labels = [first, first + 1, first + 2]
    X = pd.DataFrame({"c": pd.array(labels * 10, dtype), "d": [1, 2] * 15, "x": np.arange(30) / 7})
    RBM(2, **BRIEF).fit(X).save(tmp_path / "m.npz")
    model = partita.load(tmp_path / "m.npz")
    drawn = model.sample(100)
    assert (drawn.c.dtype, sorted(set(drawn.c.tolist()))) == (X.c.dtype, labels)
    gappy = X.assign(c=X.c.convert_dtypes().mask(X.index < 3))
    assert Encoding.infer(gappy).column_labels("c") == labels
    filled = model.impute(gappy)
    assert_frame_equal(filled[3:], gappy[3:], check_exact=True)
    assert set(filled.c[:3].tolist()) <= set(labels)
    bare = X[["c"]].to_numpy()
    encoding = Encoding.infer(bare)
    assert encoding.decode(encoding.encode(bare)).tolist() == bare.tolist()


@pytest.mark.parametrize(
    ("trained", "dtype", "expected"),
    [
        ([0.4, 2.2, 7.3], "Int64", 7),
        ([0.4, 2.2, 300.3], "UInt8", 255),
        ([0.5, 2.25, 7.5], "float32", 7.5),
        ([0.5, 2.25, 7.5], "double[pyarrow]", 7.5),
        ([1, 2, 3], "string", "3"),
        (["1", "2", "3"], "Int64", 3),
        (["1", "2", "3"], "float64", 3),
        ([0, 0, 1], "boolean", True),
        ([False, False, True], "float64", 1),
    ],
)
def test_fill_keeps_the_dtype_of_the_query(trained, dtype, expected):
    encoding, query = (
        Encoding.infer(frame(trained), "categorical"),
        frame(pd.array([1, None]).astype(dtype)),
    )
    filled = encoding.fill(query, encoding.encode(frame(trained))[1:])
    assert (filled.c.dtype, filled.c.tolist()) == (query.c.dtype, [query.c[0], expected])


CELLS = [
    ["Yes", "yes", "no", None],
    [*range(9), None],
    [0.5, 1.25, -40.0, None],
    [2**60, 2**60 + 1],
]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 4), *map(st.sampled_from, CELLS)), max_size=8))
def test_counts_equal_repeated_rows(rows):
    X = pd.DataFrame([(1, "no", 3, 0.5, 5), *rows])
    counts = X.pop(0).to_numpy()
    counted, repeated = (
        Encoding.infer(X, counts=counts),
        Encoding.infer(X.loc[X.index.repeat(counts)]),
    )
    for one, other in zip(counted.columns, repeated.columns, strict=True):
        assert one[:3] == other[:3]
        assert one[3:] == pytest.approx(other[3:])
    assert Encoding.from_dict(json.loads(json.dumps(counted.to_dict()))) == counted
