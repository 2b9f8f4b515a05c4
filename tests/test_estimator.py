"""``RBM`` as a scikit-learn estimator, its errors and its file."""

import io
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import truth
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import partita
from partita import RBM
from partita.storage import model_file

X = truth.clustered_rows(300, 20)


@pytest.mark.filterwarnings("ignore:Values between 0 and 1")
@parametrize_with_checks([RBM(3, n_iter=3)], expected_failed_checks=truth.expected_failures)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_containers_give_the_same_model():
    kinds = X.astype(bool), X.astype(float), X.tolist(), scipy.sparse.coo_matrix(X), pd.DataFrame(X)
    expected = RBM(5, n_iter=3, random_state=0).fit(X)
    for rows in kinds:
        rbm = RBM(5, n_iter=3, random_state=0).fit(rows)
        np.testing.assert_allclose(rbm.components_, expected.components_, atol=1e-6)
        assert rbm.score(rows) == pytest.approx(expected.score(X))


def test_pipeline_search_and_set_output():
    rbm = RBM(8, learning_rate=0.1, batch_size=10, n_iter=100, random_state=0)
    assert make_pipeline(rbm, LogisticRegression()).fit(X, X[:, 0]).score(X, X[:, 0]) > 0.85
    search = GridSearchCV(rbm, {"n_components": [1, 8]}, cv=2).fit(X)
    assert search.best_params_ == {"n_components": 8}
    frame = rbm.set_output(transform="pandas").fit_transform(pd.DataFrame(X, index=range(5, 305)))
    assert (frame.index[0], frame.columns[-1]) == (5, "rbm7")


def test_a_pickle_goes_on_training_alike():
    rbm = RBM(5, random_state=0).partial_fit(X)
    twin = pickle.loads(pickle.dumps(rbm))
    before = rbm.components_
    np.testing.assert_array_equal(rbm.partial_fit(X).components_, twin.partial_fit(X).components_)
    assert (before != rbm.components_).all()


@pytest.mark.parametrize(
    ("params", "rows", "words"),
    [
        ({}, np.empty((0, 3)), "0 sample"),
        ({}, [[0, np.inf], [1, 0]], "(?i)inf"),
        ({}, [[0, np.nan], [1, np.nan]], "(?i)missing|NaN|known"),
        ({"visible": "binary"}, X * 255, r"0 to 255.*scale=255"),
        ({"learning_rate": 1e6, "n_iter": 1}, X, r"learning_rate=1e\+06"),
        ({"n_components": 0}, X, "n_components must be a positive integer"),
        ({"method": "cd1"}, X, 'method must be one of "cd"'),
        ({"momentum": 1}, X, "momentum"),
        ({"l2": np.nan}, X, "l2"),
        ({"n_components": 10**11}, X, "GB"),
    ],
)
def test_bad_input_is_named(params, rows, words):
    with pytest.raises(ValueError, match=words):
        RBM(**params).fit(rows)


def test_errors_after_fitting_lose_nothing():
    with pytest.raises(NotFittedError):
        RBM().sample(1)
    rbm = RBM(3, n_iter=1).fit(X)
    before = rbm.score(X)
    with pytest.raises(ValueError, match="3 features, but RBM is expecting 20"):
        rbm.score(X[:, :3])
    with pytest.raises(ValueError, match="NaN"):
        rbm.pseudo_likelihood(np.where(X, np.nan, 0))
    with pytest.raises(ValueError, match="negative"):
        rbm.fit(X, sample_weight=-np.ones(300))
    with pytest.raises(ValueError, match="learning_rate"):
        rbm.set_params(learning_rate=1e6).partial_fit(X)
    with pytest.raises(ValueError, match="GB"):
        rbm.sample(10**12)
    assert rbm.score(X) == before


@pytest.fixture
def saved(tmp_path):
    rows = truth.clustered_rows(200, 90, noise=0.3)
    rbm = RBM(40, random_state=0, effort="fast").fit(rows)
    rbm.log_partition()
    rbm.save(tmp_path / "model.npz")
    return rbm, rows, tmp_path / "model.npz"


def test_the_file_keeps_everything_but_the_rows(saved, monkeypatch):
    rbm, rows, path = saved
    monkeypatch.delattr("partita.partition.checked.settle")
    loaded = partita.load(path)
    np.testing.assert_array_equal(loaded.score_samples(rows), rbm.score_samples(rows))
    assert (loaded.history_, loaded.settings_) == (rbm.history_, rbm.settings_)
    assert loaded.get_params() == rbm.get_params()
    assert loaded.log_partition() == rbm.log_partition()
    for content in (path.read_bytes(), pickle.dumps(rbm)):
        assert not any(row.tobytes() in content for row in rows)


def test_damaged_files_are_refused(saved, monkeypatch):
    rbm, _, path = saved
    whole, arrays = path.read_bytes(), dict(np.load(path))
    altered, huge, pickled = io.BytesIO(), io.BytesIO(), io.BytesIO()
    np.savez(altered, **arrays | {"weights": 2 * arrays["weights"]})
    np.savez(pickled, **arrays | {"weights": np.array([{}])})
    with zipfile.ZipFile(huge, "w") as archive, archive.open("weights.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**7)}
        np.lib.format.write_array_header_1_0(member, header)
    cases = [
        (whole[:-200], "truncated"),
        (whole[:900] + b"\x01\x02\x03" + whole[903:], "damaged"),
        (pickle.dumps(rbm), "(?i)pickle"),
        (pickled.getvalue(), "(?i)pickle"),
        (altered.getvalue(), "altered"),
        (huge.getvalue(), "GB"),
    ]
    for content, words in cases:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=words):
            partita.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT_VERSION", 99)
        rbm.save(path)
    with pytest.raises(ValueError, match="version 99"):
        partita.load(path)
