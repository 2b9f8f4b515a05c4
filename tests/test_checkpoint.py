"""A run that is stopped anywhere resumes to the weights of an unbroken one."""

import errno
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import truth
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score

from partita import RBM, BoltzmannMachine, RBMClassifier
from partita.data.atomic import exclusive, replacing
from partita.storage import checkpoint, snapshot
from partita.training.settings import Settings

X = truth.clustered_rows(300, 40)


class Killed(BaseException):
    pass


@pytest.fixture
def stop_after(monkeypatch):
    """Save at every chance, and raise after so many updates."""
    monkeypatch.setattr(checkpoint, "_SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoint, "_MOST_TIME_SHARE", np.inf)
    monkeypatch.setattr("partita.training.run._SECONDS_PER_YIELD", 0.005)
    rule = Settings.rule

    def arrange(n_updates, error=Killed):
        count = itertools.count()

        def counted(*arguments):
            if next(count) == n_updates:
                raise error
            return rule(*arguments)

        monkeypatch.setattr(Settings, "rule", counted)

    return arrange


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"method": "pt"},
        {"method": "ptt", "momentum": 0.5},
        {"method": "cd", "n_iter": 20, "hidden": "relu"},
        {"device": truth.TORCH_DEVICE, "n_components": 4, "effort": "fast"},
    ],
)
def test_resuming_gives_the_same_weights(params, stop_after, tmp_path):
    if "device" in params:
        pytest.importorskip("torch")
    unbroken, n_kills = RBM(random_state=0, **params).fit(X), 0
    rbm = RBM(random_state=0, checkpoint=tmp_path / "run", **params)
    while not hasattr(rbm, "history_"):
        stop_after(unbroken.settings_["n_updates"] // 3)
        try:
            rbm.fit(X)
        except Killed:
            n_kills += 1
        assert n_kills < 10
    assert n_kills >= 2
    np.testing.assert_array_equal(rbm.components_, unbroken.components_)
    assert rbm.history_ == unbroken.history_


def test_an_unseeded_run_resumes_and_changes_are_refused(stop_after, tmp_path):
    path = tmp_path / "run"
    stop_after(200)
    with pytest.raises(Killed):
        RBM(checkpoint=path).fit(X)
    unfinished = replacing(path)  # As a kill in the middle of a write leaves it.
    leftover = unfinished.__enter__()
    before, changed = path.read_bytes(), X.copy()
    changed[7, 7] ^= 1
    with pytest.raises(ValueError, match="the data changed"):
        RBM(checkpoint=path).fit(changed)
    with pytest.raises(ValueError, match=r"k \(it was 'auto'\)"):
        RBM(checkpoint=path, k=3).fit(X)
    assert path.read_bytes() == before
    assert not leftover.exists()
    seed = checkpoint.Checkpoint(path).notes["seed"]
    with pytest.raises(ValueError, match=f"random_state .it was {seed}"):
        RBM(checkpoint=path, random_state=seed + 1).fit(X)
    resumed = RBM(checkpoint=path, n_jobs=1).fit(X)
    np.testing.assert_array_equal(resumed.components_, RBM(random_state=seed).fit(X).components_)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("kind", "n_jobs"), [(RBM, 1), (RBM, 2), (BoltzmannMachine, 1), (RBMClassifier, 1)]
)
def test_each_fold_has_a_file_of_its_own(kind, n_jobs, tmp_path):
    rows, y, path = X[:90, :6], X[:90, 7], tmp_path / "run.checkpoint"
    plain = kind(n_iter=2, random_state=0)
    model = kind(n_iter=2, random_state=0, checkpoint=path).fit(rows, y)
    before = path.read_bytes()
    scores = cross_val_score(model, rows, y, cv=3, n_jobs=n_jobs, error_score="raise")
    np.testing.assert_array_equal(scores, cross_val_score(plain, rows, y, cv=3))
    assert len(list(tmp_path.iterdir())) == len(list(tmp_path.glob("run.*.checkpoint"))) + 1 == 4
    with pytest.raises(ValueError, match="the data changed"):
        model.fit(rows[1:], y[1:])
    assert path.read_bytes() == before
    assert clone(model).get_params() == model.get_params()


def test_a_search_goes_on_from_its_files(tmp_path, stop_after):
    def search(**params):
        grid = {"n_components": [2, 3], "random_state": [0, np.random.RandomState(1)]}
        found = GridSearchCV(RBM(n_iter=2, **params), grid, cv=2, error_score="raise").fit(X[:, :6])
        return found.cv_results_["mean_test_score"].tolist(), found.best_score_

    expected = search()
    assert len(set(expected[0])) == 4
    assert search(checkpoint=tmp_path / "run") == expected
    stop_after(0)  # Any further update would raise.
    assert search(checkpoint=tmp_path / "run") == expected


def test_clones_that_differ_only_in_code_keep_apart(tmp_path):
    nn = pytest.importorskip("torch").nn
    from partita import EnergyModel

    for bend in nn.Tanh(), nn.ReLU():
        energy = nn.Sequential(nn.Linear(3, 2), bend, nn.Linear(2, 1))
        clone(EnergyModel(energy, "binary", n_iter=1, checkpoint=tmp_path / "run")).fit(X[:40, :3])
    assert len(list(tmp_path.iterdir())) == 2


def test_equal_clones_take_turns(tmp_path):
    model = RBM(2, n_iter=20, checkpoint=tmp_path / "run")
    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(lambda twin: twin.fit(X), clone([model, model]))
    np.testing.assert_array_equal(one.components_, other.components_)


def test_a_checkpoint_in_use_is_refused(tmp_path):
    model = RBM(2, n_iter=1, checkpoint=tmp_path / "run")
    with exclusive(model.checkpoint), ThreadPoolExecutor(1) as pool:
        assert "Another run" in str(pool.submit(model.fit, X).exception())
    assert not list(tmp_path.iterdir())
    assert model.fit(X).n_iter_ == 1


@pytest.mark.parametrize(
    "name",
    [
        ("os", "system"),
        ("partita.training.absent", "Run"),
        ("partita.storage.checkpoint", "Checkpoint"),
        ("partita.data.files", "Dataset"),
        ("partita.arrays.engine", "dataclass"),
        ("wave", "Wave_read"),
    ],
)
def test_a_file_can_name_only_the_cores_dataclasses(name):
    template, loaded = RBM.from_weights([[1.0]], [0], [0])._ready.model, set(sys.modules)
    with pytest.raises(ValueError, match="no part of a run"):
        snapshot.unflatten({"object": [*name, {"dict": []}]}, [template], {})
    assert set(sys.modules) == loaded


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.sampled_from([np.array, np.asfortranarray, pd.DataFrame, scipy.sparse.csr_array]),
    st.integers(0, 29),
    st.integers(0, 39),
)
def test_a_fingerprint_sees_any_one_cell(container, row, column):
    changed = X[:30].copy()
    changed[row, column] ^= 1
    first, again, other = (
        checkpoint.fingerprint([container(rows)]) for rows in (X[:30], X[:30].copy(), changed)
    )
    assert first == again != other


def test_a_fingerprint_takes_any_cell():
    one, other = (pd.DataFrame({"a": [[1], [n]], "b": [b"\xff", None]}) for n in (2, 3))
    assert checkpoint.fingerprint([one]) != checkpoint.fingerprint([other])


def test_another_file_is_not_taken_for_a_checkpoint(tmp_path):
    RBM(2, n_iter=1).fit(X).save(tmp_path / "model.npz")
    with pytest.raises(ValueError, match="not a checkpoint"):
        RBM(checkpoint=tmp_path / "model.npz").fit(X)


def test_ctrl_c_keeps_the_best_model(stop_after):
    rbm = RBM(random_state=0)
    stop_after(RBM(random_state=0).fit(X).settings_["n_updates"] * 3 // 4, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        rbm.fit(X)
    assert rbm.score(X) > RBM(2, n_iter=0).fit(X).score(X) + 5


def test_a_full_disk_leaves_the_file_whole(tmp_path, monkeypatch):
    rbm, path = RBM(2, n_iter=1).fit(X), tmp_path / "model.npz"
    rbm.save(path)
    before = path.read_bytes()

    def fill(file, **arrays):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", fill)
    with pytest.raises(OSError, match="No space"):
        rbm.save(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]
