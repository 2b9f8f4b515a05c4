import itertools
import typing

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import truth
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.neural_network import BernoulliRBM

import partita
from partita import RBM
from partita.estimators.exchange import export, to_sklearn

SQUARE = W, B, C = truth.random_parameters(4, 4)
TOOLBOX = {"W": W.T, "b": B[:, None], "c": C[:, None]}
HINTON = {"vishid": W, "visbiases": B[None], "hidrecbiases": C[None]}


def assert_holds(model, parameters):
    for ours, theirs in zip(truth.parameters_of(model), parameters, strict=True):
        assert_allclose(ours, theirs, rtol=1e-6)


def save_v5(path, variables):
    def cells(value):
        if isinstance(value, dict):
            return {name: cells(item) for name, item in value.items()}
        return np.array(value, object) if isinstance(value, list) else value

    scipy.io.savemat(path, cells(variables))


def save_v73(path, variables):
    """HDF5 after a text header, with axes reversed, structs as groups and cells as references."""
    numbers = itertools.count()

    def put(group, name, value):
        if isinstance(value, dict):
            node, kind = group.create_group(name), "struct"
            for field, item in value.items():
                put(node, field, item)
        elif isinstance(value, list):
            pool = group.file.require_group("#refs#")
            items = [[put(pool, str(next(numbers)), item).ref] for item in value]
            node, kind = group.create_dataset(name, data=items, dtype=h5py.ref_dtype), "cell"
        else:
            node, kind = group.create_dataset(name, data=value.T), "double"
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


@pytest.fixture
def rbms(monkeypatch):
    pytest.importorskip("torch")
    override = pytest.importorskip("typing_extensions").override
    monkeypatch.setattr(typing, "override", override, raising=False)
    return pytest.importorskip("rbms")


@pytest.mark.parametrize("save", [save_v5, save_v73])
def test_matlab_layouts_keep_the_orientation_of_square_weights(tmp_path, save):
    path = tmp_path / "m.mat"
    for variables in HINTON, TOOLBOX, {"net": HINTON}, {"dbn": {"rbm": [TOOLBOX]}}:
        save(path, variables)
        assert_holds(partita.load(path), SQUARE)
    save(path, {"dbn": {"rbm": [TOOLBOX | {"W": 2 * W}, TOOLBOX]}})
    with pytest.raises(ValueError, match=r"several.*dbn.rbm\{1\}, dbn.rbm\{2\}"):
        partita.load(path)
    assert_holds(partita.load(f"{path}:dbn.rbm{{2}}"), SQUARE)
    save(path, {"W": W[:3], "b": B[None, :3], "c": C[None]})
    with pytest.raises(ValueError, match="hidden x visible"):
        partita.load(path)
    save(path, {"pixels": W})
    with pytest.raises(ValueError, match=r"no RBM.*pixels"):
        partita.load(path)


@pytest.mark.parametrize("shape", [(4, 4), (5, 1), (3, 6)])
@pytest.mark.parametrize(
    ("name", "layout"),
    [("m.npz", "plain"), ("m.mat", None), ("m.mat", "deeplearntoolbox"), ("m.h5", None)],
)
def test_each_layout_round_trips_and_is_refused_when_cut(tmp_path, shape, name, layout):
    parameters, path = truth.random_parameters(*shape), tmp_path / name
    export(RBM.from_weights(*parameters), path, layout)
    assert_holds(partita.load(path), parameters)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match="truncated"):
        partita.load(path)


@pytest.mark.parametrize(
    ("layout", "expected"), [("hinton", HINTON), ("deeplearntoolbox", TOOLBOX)]
)
def test_matlab_gets_the_shapes_that_its_code_expects(tmp_path, layout, expected):
    export(RBM.from_weights(*SQUARE), tmp_path / "m.mat", layout)
    for name, array in expected.items():
        assert_array_equal(scipy.io.loadmat(tmp_path / "m.mat")[name], array)


def test_published_weights(data_dir):
    rbm = partita.load(data_dir / "models/mnistvh_CD25.mat")
    test = np.load(data_dir / "density/binarized_mnist.npz")["test"]
    assert -rbm.free_energy(test).mean() == pytest.approx(364.942, abs=1e-3)
    path = data_dir / "models/hidden_mode_18.npz"
    assert_array_equal(partita.load(path).components_.T, np.load(path)["weights"])


def test_scikit_learn_both_ways():
    X = pd.DataFrame(truth.clustered_rows(50, 6), columns=list("abcdef"))
    theirs = BernoulliRBM(3, random_state=0).fit(X)
    ours = partita.load(theirs)
    assert_allclose(ours.transform(X[list("fedcba")]), theirs.transform(X), rtol=1e-6)
    back, rows = to_sklearn(ours), X.to_numpy()
    assert_allclose(back.transform(rows), theirs.transform(X))
    assert_allclose(back._free_energy(rows), ours.free_energy(X))
    back.partial_fit(rows[:10])
    assert_holds(ours, truth.parameters_of(theirs))
    with pytest.raises(NotFittedError):
        partita.load(BernoulliRBM())


@pytest.mark.parametrize("n_states", [None, 5])
def test_rbms_both_ways(tmp_path, rbms, n_states, monkeypatch):
    import torch

    monkeypatch.setattr(torch.Tensor, "__array__", lambda x, *_, **__: x.numpy())  # As rbms needs.
    rng, path = np.random.default_rng(0), tmp_path / "theirs.h5"
    shape, cls = ((4, n_states), rbms.PBRBM) if n_states else ((4,), rbms.BBRBM)
    for update in (9, 10):  # As text, 9 would come last.
        theirs = cls(*(torch.tensor(rng.normal(size=size)) for size in ((*shape, 3), shape, 3)))
        chains = theirs.init_chains(4)
        rbms.io.save_model(path, theirs, chains, update, 0.0, torch.ones(1), np.zeros(1))
    rows = rng.integers(n_states or 2, size=(20, 4))
    energies = theirs.compute_energy_visibles(torch.tensor(rows, dtype=torch.float64)).numpy()
    ours = partita.load(path)
    assert_allclose(ours.free_energy(rows), energies, atol=1e-4)
    assert not np.allclose(partita.load(f"{path}:update_9").free_energy(rows), energies)
    if n_states:
        ours = partita.load(path, alphabet="dna")
        assert_allclose(ours.free_energy(np.array(list("-ACGT"))[rows]), energies, atol=1e-4)
    export(ours, tmp_path / "ours.h5")
    (update,) = rbms.get_saved_updates(tmp_path / "ours.h5")
    back = rbms.load_model(tmp_path / "ours.h5", update, "cpu", torch.float64)[0]
    for name, array in theirs.named_parameters().items():
        assert_allclose(back.named_parameters()[name], array)


@pytest.mark.parametrize(
    ("params", "name", "words"),
    [
        ({"visible": "gaussian"}, "m.h5", "4 gaussian"),
        ({"visible": "spin"}, "m.mat", "4 spin"),
        ({"hidden": "relu"}, "m.mat", "relu"),
        ({"visible": "categorical", "n_states": 2}, "m.mat", "only binary"),
        ({"visible": "categorical", "n_states": [1, 3]}, "m.h5", "same number"),
        ({}, "m.pkl", "must end in"),
    ],
)
def test_what_a_layout_cannot_hold_is_refused(tmp_path, params, name, words):
    with pytest.raises(ValueError, match=words):
        export(RBM.from_weights(*SQUARE, **params), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_grouped_columns_are_refused():
    rbm = RBM.from_weights(*SQUARE)
    rbm.encoding_ = rbm.encoding_.with_groups([(0, 1)])
    with pytest.raises(ValueError, match="groups"):
        to_sklearn(rbm)


def test_files_of_data_are_not_models(tmp_path):
    np.savez(tmp_path / "d.npz", train=W)
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file["train"] = W
    for name, words in ("d.npz", "not a model: it holds train"), ("d.h5", "not an rbms archive"):
        with pytest.raises(ValueError, match=words):
            partita.load(tmp_path / name)
