"""What a model file gives away of its training rows."""

import pickle

import numpy as np
import pytest
import truth

import partita
from partita import RBM, BoltzmannMachine


@pytest.mark.parametrize("model", [RBM(36, n_iter=400), BoltzmannMachine(n_iter=400)], ids=repr)
def test_a_memorised_row_is_nowhere_in_the_file(model, tmp_path):
    rows = np.random.default_rng(0).integers(2, size=(6, 50), dtype=np.uint8)
    model.set_params(random_state=0).fit(rows)
    assert (model.sample(50)[:, None] == rows).all(axis=2).any()  # It has memorised them.
    model.score(rows)
    model.save(tmp_path / "model.npz")
    arrays = dict(np.load(tmp_path / "model.npz"))
    assert not len(arrays["mode_means"])
    for array in arrays.values():
        if array.shape[1:] == (50,):
            assert not ((array > 0.5)[:, None] == rows).all(axis=2).any()
    assert not any(row.tobytes() in pickle.dumps(model) for row in rows)


def test_a_lone_row_shapes_no_stored_mode(tmp_path):
    rows = truth.clustered_rows(600, 80, n_clusters=2, noise=0.02)
    rows[0] = np.arange(80) % 2
    RBM(2, n_iter=50, random_state=0).fit(rows).save(tmp_path / "model.npz")
    arrays = np.load(tmp_path / "model.npz")
    assert len(arrays["mode_means"]) >= 2
    assert arrays["mode_n_rows"].min() >= 10
    assert abs(arrays["mode_means"] - rows[0]).mean(axis=1).min() > 0.25


def test_rows_that_repeat_are_not_stored_as_modes(tmp_path):
    rows = np.random.default_rng(0).integers(2, size=(9, 60))
    RBM(4, n_iter=100, random_state=0).fit(rows, sample_weight=40).save(tmp_path / "model.npz")
    assert not len(np.load(tmp_path / "model.npz")["mode_means"])


def test_the_chains_of_an_old_file_are_not_saved_again(tmp_path, request):
    old = request.path.parent / "released/v1_annealed.npz"
    assert "samples" in np.load(old)
    partita.load(old).save(tmp_path / "model.npz")
    assert "samples" not in (arrays := np.load(tmp_path / "model.npz"))
    assert not len(arrays["mode_means"])
