"""What ``set_params`` does to a fitted model, and what a set parameter rules out."""

import pickle

import numpy as np
import pytest
import truth

import partita
from partita import RBM, RBMClassifier
from partita.arrays import engine

X, Y = truth.clustered_rows(200, 12), np.arange(200) % 2


@pytest.mark.parametrize(
    "change", [{"hidden": "relu"}, {"hidden": "spin"}, {"n_components": 3}, {"binarize": 2.0}]
)
def test_the_shape_of_a_fitted_model_stays_until_the_next_fit(change, tmp_path):
    rbm = RBM(8, n_iter=5, random_state=0).fit(X)
    score, features = rbm.score(X), rbm.transform(X)
    with pytest.raises(ValueError, match=f"{next(iter(change))} was"):
        rbm.set_params(**change).partial_fit(X)
    rbm.components_ = rbm.components_
    rbm.save(tmp_path / "model.npz")
    for model in (rbm, partita.load(tmp_path / "model.npz")):
        assert model.score(X) == pytest.approx(score)
        np.testing.assert_allclose(model.transform(X), features, atol=1e-6)
    assert rbm.fit(X).partial_fit(X).score(X) != score


def test_the_classifier_follows_its_parameters_between_batches(tmp_path):
    classifier = RBMClassifier(4, learning_rate=0.1, random_state=0).partial_fit(X, Y)
    before = classifier.predict_proba(X)
    classifier.set_params(learning_rate=1e-12).partial_fit(X, Y)
    np.testing.assert_allclose(classifier.predict_proba(X), before, atol=1e-6)
    classifier.set_params(learning_rate=0.3).save(tmp_path / "model.npz")
    assert partita.load(tmp_path / "model.npz").learning_rate == 0.3
    steps = [
        pickle.loads(pickle.dumps(classifier)).set_params(generative_weight=weight)
        for weight in (0.05, 0.05, 1)
    ]
    same, again, other = (step.partial_fit(X, Y).joint_.components_ for step in steps)
    assert (same == again).all() > (same == other).all()


def test_the_thread_count_follows_the_parameter_and_the_machine(monkeypatch):
    rbm = RBM(2, n_iter=1, n_jobs=1).fit(X)
    assert rbm.set_params(n_jobs=3)._ready.precise.engine.n_threads == 3
    pickled = pickle.dumps(rbm.set_params(n_jobs=None))
    monkeypatch.setattr(engine, "_n_cores", lambda: 7)
    assert pickle.loads(pickled)._ready.model.backend.engine.n_threads == 7


@pytest.mark.parametrize("device", truth.DEVICES[1:])
def test_a_fitted_model_moves_to_another_device(device):
    rbm = RBM(4, n_iter=2).fit(X)
    features = rbm.transform(X)
    np.testing.assert_allclose(rbm.set_params(device=device).transform(X), features, atol=1e-5)
    assert not isinstance(rbm.partial_fit(X)._fitted.model.parameters, np.ndarray)


@pytest.mark.parametrize("params", [{}, {"n_iter": 20, "validation_fraction": 0.3}])
def test_a_set_rate_gets_no_penalty(params):
    rbm = RBM(16, learning_rate=0.1, random_state=0, **params).fit(X[:60])
    assert {(stage["l1"], stage["l2"]) for stage in rbm.history_} == {(0, 0)}
    assert rbm.set_params(learning_rate="auto").fit(X[:60]).settings_["l2"] > 0


def test_a_set_method_gets_no_help_with_its_modes():
    rows = truth.clustered_rows(600, 150, n_clusters=2)
    rbm = RBM(40, method="cd", random_state=0).fit(rows)
    assert {stage["event"] for stage in rbm.history_} <= {"", "rejoined", "collapsed"}


@pytest.mark.parametrize(
    ("labels", "classes"),
    [([-2, -1, 0, 1, 2], 5), ([-3, -1, 4], 3), ([-1, 1], 2), ([-1, 0, 1, 2], 3)],
)
def test_minus_one_is_a_class_on_a_scale_with_negative_labels(labels, classes):
    y = np.resize(labels, 200)
    assert len(RBMClassifier(2, n_iter=1).fit(X, y).classes_) == classes
