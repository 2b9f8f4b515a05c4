"""Rows on disk and sparse rows give the results of rows in memory, and are never held whole."""

import tracemalloc

import h5py
import numpy as np
import pytest
import scipy.sparse
import truth
from typer.testing import CliRunner

from partita import RBM, BoltzmannMachine, RBMClassifier
from partita.arrays import functions as arrays
from partita.cli import app
from partita.encoding import layout
from partita.training import monitor, trainer

X = truth.clustered_rows(12_000, 200).astype(np.float64)
Y = X[:, 0].astype(int)
MODEL = RBM.from_weights(*truth.random_parameters(200, 6, spread=0.1))
SETTINGS = {"n_iter": 1, "batch_size": 100, "random_state": 0}
CLASSIFIER = RBMClassifier(6, **SETTINGS).fit(X[:300], Y[:300])
VERBS = {
    "fit": lambda rows: RBM(6, **SETTINGS).fit(rows).components_,
    "partial_fit": lambda rows: RBM(6, **SETTINGS).partial_fit(rows).components_,
    "pairwise fit": lambda rows: BoltzmannMachine(**SETTINGS).fit(rows).fields_,
    "classifier fit": lambda rows: RBMClassifier(6, **SETTINGS).fit(rows, Y).joint_.components_,
    "predict": CLASSIFIER.predict_proba,
    "score": MODEL.score_samples,
    "free_energy": MODEL.free_energy,
    "pseudo_likelihood": MODEL.pseudo_likelihood,
    "transform": MODEL.transform,
    "gibbs": lambda rows: MODEL.gibbs(rows, 0),
}


@pytest.fixture(autouse=True)
def _small_limits(monkeypatch):
    """Scale the limits down to the data."""
    monkeypatch.setattr(arrays, "CELLS_PER_CHUNK", 1 << 15)
    monkeypatch.setattr(trainer, "_CELLS_A_CALL", 1 << 15)
    monkeypatch.setattr(monitor, "_PROBE_ROWS", 256)
    monkeypatch.setattr(layout, "LAZY_BYTES", 1 << 18)
    monkeypatch.setattr(layout, "_KEPT_CODES", 1 << 15)


def with_peak(call, *arguments):
    tracemalloc.start()
    try:
        return call(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_streams(verb, tmp_path):
    expected = VERBS[verb](X)
    np.save(tmp_path / "x.npy", X)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        for rows in (np.load(tmp_path / "x.npy", "r"), file.create_dataset("x", data=X)):
            found, peak = with_peak(VERBS[verb], rows)
            np.testing.assert_allclose(found, expected, atol=1e-9)
            assert peak < X.nbytes / 2
    np.testing.assert_allclose(VERBS[verb](scipy.sparse.csr_array(X)), expected, atol=1e-9)
    assert with_peak(np.array, X)[1] > X.nbytes / 2


@pytest.mark.parametrize("n_draws", [None, 2])
def test_a_sparse_matrix_is_imputed_without_being_made_dense(n_draws):
    rows = scipy.sparse.random_array((3000, 20_000), density=1e-3, rng=0, format="csr").ceil()
    rows.data[::4000] = np.nan
    model = RBM.from_weights(np.zeros((20_000, 2)), np.resize([-30, 30], 20_000), [0, 0])
    model.impute(rows[:1])
    filled, peak = with_peak(lambda: model.impute(rows, n_draws=n_draws))
    expected = rows.copy()
    expected.data[::4000] = rows.indices[::4000] % 2
    for copy in filled if n_draws else [filled]:
        assert (copy != expected).nnz == 0
    assert peak < 3000 * 20_000 / 4


@pytest.mark.parametrize("suffix", [".npy", ".h5"])
def test_the_command_writes_features_as_it_goes(suffix, tmp_path):
    model = RBM.from_weights(*truth.random_parameters(200, 300, spread=0.1))
    paths = [tmp_path / name for name in ("m.npz", "x.npy", f"h{suffix}")]
    model.save(paths[0])
    np.save(paths[1], X.astype(np.uint8))
    expected = model.transform(X)
    command = ["transform", str(paths[0]), str(paths[1]), "-o", str(paths[2])]
    result, peak = with_peak(CliRunner().invoke, app, command)
    assert result.exit_code == 0, result.output
    found = np.load(paths[2]) if suffix == ".npy" else h5py.File(paths[2])["X"][:]
    np.testing.assert_array_equal(found, expected)
    assert peak < expected.nbytes / 2
