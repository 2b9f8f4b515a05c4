"""A run that is stopped anywhere resumes to the weights of an unbroken one."""

import errno
import itertools

import numpy as np
import pytest
import truth

from partita import RBM
from partita.data.atomic import replacing
from partita.estimators import checkpoints
from partita.training.settings import Settings

X = truth.clustered_rows(300, 40)


class Killed(BaseException):
    pass


@pytest.fixture
def stop_after(monkeypatch):
    """Save at every chance, and raise after so many updates."""
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoints, "_MOST_TIME_SHARE", np.inf)
    monkeypatch.setattr("partita.training.loop._SECONDS_PER_YIELD", 0.005)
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
    resumed, (_, params) = RBM(checkpoint=path, n_jobs=1).fit(X), checkpoints.parameters_of(path)
    np.testing.assert_array_equal(resumed.components_, RBM(**params).fit(X).components_)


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
