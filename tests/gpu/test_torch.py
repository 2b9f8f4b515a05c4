"""The torch engine. Set PARTITA_DEVICE=cuda to run this folder, and the unit contract, on a GPU."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
import truth

import partita
from partita import RBM
from partita.training.trainer import Trainer

torch = pytest.importorskip("torch")
DEVICE = truth.TORCH_DEVICE
X = truth.clustered_rows(600, 8, n_clusters=3)


@pytest.mark.parametrize("method", ["cd", "pcd", "pt", "ptt", "exact"])
def test_every_negative_phase_matches_the_kernels(method):
    params = {"method": method, "k": 3, "n_iter": 90, "batch_size": 50, "random_state": 0}
    ours, kernels = (RBM(6, device=device, **params).fit(X) for device in (DEVICE, "cpu"))
    assert ours.score(X) == pytest.approx(kernels.score(X), abs=0.15)
    assert ours.score(X) > RBM(6, n_iter=0).fit(X).score(X) + 0.5


@pytest.mark.parametrize("method", ["cd", "pcd", "pt"])
def test_an_update_reads_nothing_back(method, monkeypatch):
    rows = np.column_stack([truth.clustered_rows(60, 30), np.arange(60) % 3, np.sin(np.arange(60))])
    rbm = RBM(30, method=method, device=DEVICE, l1=1e-3, l2=1e-3).partial_fit(rows)
    monkeypatch.setattr(Trainer, "check", lambda *_: None)
    for name in (
        "item",
        "tolist",
        "numpy",
        "nonzero",
        "__bool__",
        "__float__",
        "__int__",
        "__array__",
    ):
        monkeypatch.setattr(
            torch.Tensor, name, lambda *_, name=name, **__: pytest.fail(name), raising=False
        )
    before = rbm._fitted.model.parameters.clone()
    rbm.partial_fit(rows)
    monkeypatch.undo()
    assert (rbm._fitted.model.parameters != before).any()


def test_tuning_annealing_and_sampling_with_gaps(tmp_path):
    rows = truth.clustered_rows(600, 30).astype(float)
    rows[::7, 3] = np.nan
    rbm = RBM(24, device=DEVICE, random_state=0).fit(rows)
    assert rbm.score(rows) > -14
    rbm.save(tmp_path / "model.npz")
    on_cpu = partita.load(tmp_path / "model.npz")
    estimate = rbm.log_partition()
    assert estimate.lower <= on_cpu.log_partition("exact").value <= estimate.upper
    np.testing.assert_allclose(rbm.impute_proba(rows), on_cpu.impute_proba(rows), atol=1e-5)
    back = pickle.loads(pickle.dumps(partita.load(tmp_path / "model.npz", device=DEVICE)))
    sparse = scipy.sparse.csr_array(rows[1:7])
    np.testing.assert_allclose(
        back.pseudo_likelihood(sparse), on_cpu.pseudo_likelihood(sparse), atol=1e-4
    )


def test_batches_from_a_copy_on_the_device():
    from partita.arrays.rows import Rows
    from partita.arrays.torch import TorchEngine

    rows = Rows(X, np.ones(8, bool), np.arange(5, 600, 2), np.arange(600.0))
    held = TorchEngine(device="cpu:0").hold(rows).take(np.array([1, 4]), None)
    assert torch.equal(held.states, torch.from_numpy(X[[7, 13]]))
    assert held.weights.tolist() == [7, 13]


def test_a_missing_device_or_package_is_named():
    with pytest.raises(ValueError, match="device='cuda:99'"):
        RBM(device="cuda:99").fit(X)
    code = """
import importlib.util, sys
from partita import RBM
print(RBM(2, n_iter=1).fit([[0, 1]]).n_components_, "torch" in sys.modules)
importlib.util.find_spec = lambda name: None
RBM(device="cuda").fit([[0, 1]])
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "2 False\n"
    assert "partita[torch]" in result.stderr
