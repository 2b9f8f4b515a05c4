"""The Triton kernels against enumeration and the array code: on a GPU, or else interpreted.

The interpreter must be chosen before Triton is imported, so without a GPU these tests run in a
process of their own, which test_compile.py starts.
"""

import os
import pickle

import numpy as np
import pytest
import truth
from scipy.special import logsumexp, softmax

from partita import RBM, RBMClassifier
from partita.arrays.ascent import Rule
from partita.arrays.engine import RowRandom
from partita.arrays.rows import Batch, Batches
from partita.backends.array.bipartite import Bipartite
from partita.estimators.parameters import torch_engine
from partita.models.layered.model import Layered
from partita.partition.annealing import Route, log_mean
from partita.storage.checkpoint import Checkpoint
from partita.training.optimiser import Optimiser
from partita.units.layer import Layer
from partita.units.site import Site

ON_GPU = "cuda" in truth.TORCH_DEVICE
pytestmark = pytest.mark.skipif(
    not ON_GPU and os.environ.get("TRITON_INTERPRET") != "1", reason="no GPU or interpreter"
)
N_CHAINS = 1_000_000 if ON_GPU else 4096
BITS = [Site("binary")] * 5
MIXED = [Site("binary"), Site("categorical", 3), Site("categorical", 61), Site("binary")]


@pytest.fixture(autouse=True)
def _large_tiles(request, monkeypatch):
    """The interpreter takes about as long for a large tile as for a small one."""
    if not ON_GPU and "real_tiles" not in request.node.name:
        monkeypatch.setattr("partita.backends.triton.chains._tiling", lambda *_: (1024, 64, 4, 3))
        monkeypatch.setattr("partita.backends.triton.chains._PICKED", 1024)


def model_of(sites, n_hidden=3, spread=1.0, tilt=0.0):
    rng, engine = np.random.default_rng(0), torch_engine(truth.TORCH_DEVICE.removeprefix("torch:"))
    layers = Layer(sites, engine), Layer([Site("binary")] * n_hidden, engine)
    weights, b, c = truth.random_parameters(layers[0].size, n_hidden)
    b = b + tilt * rng.normal(size=len(b))
    model = Layered.of(*layers, (spread * weights).astype(np.float32), b[None], c[None])
    assert type(model.backend).__name__ == "TritonBipartite"
    return model


def in_array_code(model):
    return Layered(Bipartite.copy_of(model.visible, model.hidden, model.parameters))


def enumerated(model, beta=1.0, base=None):
    """Every state, and its log-mass at this beta, by plain NumPy."""
    weights, b, c = (model.engine.to_numpy(part).astype(float) for part in model.parts)
    b0, c0 = (0, 0) if base is None else (model.engine.to_numpy(layer.bias) for layer in base)
    every = model.visible.states(np.arange(model.visible.n_states))
    fields = c0 + beta * (every @ weights + c[0] - c0)
    return every, every @ (b0 + beta * (b[0] - b0)) + np.logaddexp(0, fields).sum(axis=1)


def numbered(model, states, every):
    code = np.random.default_rng(0).random(every.shape[1])
    order = np.argsort(every @ code)
    found = order[
        np.searchsorted(np.sort(every @ code), model.engine.to_numpy(states) @ code - 1e-9)
    ]
    assert (every[found] == model.engine.to_numpy(states)).all()
    return found


@pytest.mark.parametrize("sites", [BITS, MIXED], ids=["bits", "mixed"])
@pytest.mark.parametrize("is_clamped", [False, True])
def test_sweeps_reach_the_model(sites, is_clamped):
    model = model_of(sites, spread=0.6)
    every, masses = enumerated(model)
    free = None
    if is_clamped:  # In the mixed layer: a bit, a whole site, and half of another's states.
        fixed = np.r_[0, 1, 2, 3, 30:65] if sites is MIXED else [0, 3]
        free = np.tile(~np.isin(np.arange(every.shape[1]), fixed), (N_CHAINS, 1))
        masses[(every[:, fixed] != every[1, fixed]).any(axis=1)] = -np.inf
    for tilt in (0.0, 0.5):
        moving = model_of(sites, spread=0.6, tilt=tilt)
        ends = moving.step(
            np.repeat(every[1:2], N_CHAINS, 0), model.engine.random(0), 37 if ON_GPU else 9, free
        )
        found = numbered(model, ends, every)
        assert np.isfinite(masses[found]).all()
        assert truth.fits_distribution(found, softmax(masses)) == (tilt == 0)


def test_each_chain_can_have_its_own_beta():
    model = model_of(MIXED, spread=0.6)
    ladder, random = model.ladder(), model.engine.random(0)
    betas = np.tile([0.2, 1.0], (10, N_CHAINS))
    ends, log_weights = ladder.anneal(ladder.draw_base(2 * N_CHAINS, random), betas, random)
    assert not log_weights.any()
    for first, beta in enumerate([0.2, 1.0]):
        every, masses = enumerated(model, beta, ladder.base)
        assert truth.fits_distribution(numbered(model, ends[first::2], every), softmax(masses))
        assert not truth.fits_distribution(
            numbered(model, ends[1 - first :: 2], every), softmax(masses)
        )


@pytest.mark.parametrize("sites", [BITS, MIXED], ids=["bits", "mixed"])
def test_annealing_gives_log_z(sites):
    model = model_of(sites)
    route = Route(model.ladder(), model).forward(N_CHAINS, 6, model.engine.random(0))
    (value, error), masses = log_mean(route.log_weights), enumerated(model)[1]
    assert (
        abs(value - logsumexp(masses))
        < 4 * error
        < abs(route.log_weights.mean() - logsumexp(masses))
    )


def test_with_real_tiles_clamped_chains_weigh_what_the_array_code_says(monkeypatch):
    monkeypatch.setattr("partita.backends.triton.chains.MOST_STEPS", 2)
    model, rng = model_of(MIXED * 2, 70, spread=0.25), np.random.default_rng(0)
    model.backend.weights[...] = model.backend.weights.half()
    ladder, random = model.ladder(), model.engine.random(0)
    states, betas = ladder.draw_base(21, random), np.sort(rng.random((4, 21)), axis=0)
    ends, log_weights = ladder.anneal(states, betas, random, np.zeros(states.shape, bool))
    expected = in_array_code(model).ladder().log_ratio(states, betas[0], betas[-1])
    assert (ends == states).all()
    np.testing.assert_allclose(*map(model.engine.to_numpy, (log_weights, expected)), atol=1e-3)


def test_log_z_is_corrected_for_rounded_weights():
    weights = np.array([[1000.2, 0.3], [0.5, -1]], np.float32)  # float16 has 1000 and 1000.5.
    parameters = weights, np.array([-1000.0, 0]), np.array([2.0, 0])
    model = RBM.from_weights(*parameters, device=truth.TORCH_DEVICE)._model
    ladder, random = model.ladder(), model.engine.random(0)
    every = model.engine.asarray(truth.bits(2))
    gains = model.engine.to_numpy(
        ladder.log_ratio(every, np.zeros(4), np.zeros(4))
    ) + ladder.rounding(every)
    rounded = truth.log_probabilities(weights.astype(np.float16).astype(float), *parameters[1:])
    np.testing.assert_allclose(
        softmax(rounded + gains), np.exp(truth.log_probabilities(*parameters)), atol=1e-4
    )
    assert np.ptp(gains) > 0.1
    assert np.isfinite(Route(ladder, model).forward(16, 2, random).log_weights).all()


def test_a_seed_fixes_the_result_and_a_row_can_have_its_own():
    model = model_of(MIXED)
    states = model.ladder().draw_base(48, model.engine.random(0))
    first, again, other = (model.step(states, model.engine.random(n), 5) for n in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()
    whole, part = (
        model.step(states[16 * n :], RowRandom.of(model.engine, np.arange(n, 3), 16), 2)
        for n in (0, 2)
    )
    assert (whole[32:] == part).all()


@pytest.mark.parametrize(
    "rule", [Rule(0.1), Rule(0.003, 0.5, 0.9, 0.1, 1e-2, 1e-3, 1e-2)], ids=["sgd", "adam"]
)
@pytest.mark.parametrize("centred", [False, True])
def test_an_update_is_the_array_codes(rule, centred):
    fused, rng = model_of(MIXED * 2, 70, spread=0.1), np.random.default_rng(0)
    plain, random, to_numpy = in_array_code(fused), fused.engine.random(0), fused.engine.to_numpy
    before, weights = to_numpy(fused.parameters), rng.dirichlet(np.ones(70))
    data, chains = (fused.ladder().draw_base(n, random) for n in (70, 150))
    for model in (fused, plain):
        optimiser = Optimiser.start(model, to_numpy(data).mean(axis=0), centred, 1e-3, False)
        assert optimiser.is_fused == (model is fused)
        for _ in range(3):
            optimiser.ascend(
                model, Batch(data, weights), Batch(chains, np.full(150, 1 / 150)), rule
            )
    assert np.abs(to_numpy(fused.parameters) - before).max() > 0.02
    np.testing.assert_allclose(to_numpy(fused.parameters), to_numpy(plain.parameters), atol=2e-4)
    # The rounded weights must have followed, in both orientations.
    ends = [model.step(data, fused.engine.random(1), 2) for model in (fused, fused.for_training())]
    assert (ends[0] == ends[1]).all()


@pytest.mark.parametrize("restarts", [False, True])
def test_many_updates_in_one_call_follow_their_own_batches_and_rules(restarts):
    """A rate of 0 on all but one update leaves that one to compare with the array code."""
    fused, rng = model_of(BITS * 4, 6, spread=0.3), np.random.default_rng(0)
    plain, to_numpy, rows = (
        in_array_code(fused),
        fused.engine.to_numpy,
        rng.integers(2, size=(90, 20), dtype=np.uint8),
    )
    data = Batches(rows, rng.permutation(90).reshape(3, 30), rng.random((3, 30)) / 15)
    memories = [
        Optimiser.start(model, rows.mean(axis=0), False, 0.0, False) for model in (fused, plain)
    ]
    rules, chains = [Rule(0.0), Rule(0.0), Rule(0.5)], None if restarts else rows[:50]
    ends = fused.updater.ascend_through(data, chains, 2, rules, memories[0], fused.engine.random(0))
    weights = data.weights[2] if restarts else np.full(50, data.weights[2].sum() / 50)
    memories[1].ascend(
        plain, Batch(rows[data.order[2]], data.weights[2]), Batch(ends, weights), rules[2]
    )
    np.testing.assert_allclose(to_numpy(fused.parameters), to_numpy(plain.parameters), atol=2e-4)
    assert (to_numpy(ends)[:30] != rows[data.order[2] if restarts else slice(30)]).any()


def test_the_estimators_learn_on_the_kernels():
    X = truth.clustered_rows(256, 10, n_clusters=2, noise=0.05)
    settings = {
        "n_iter": 15,
        "batch_size": 128,
        "optimizer": "adam",
        "learning_rate": 0.15,
        "method": "pcd",
    }
    ours, theirs = (
        RBM(4, device=device, random_state=0, **settings).fit(X)
        for device in (truth.TORCH_DEVICE, "cpu")
    )
    assert ours.score(X) > max(theirs.score(X) - 0.5, RBM(4, n_iter=0).fit(X).score(X) + 1)
    classifier = RBMClassifier(
        4, device=truth.TORCH_DEVICE, random_state=0, **settings | {"n_iter": 5}
    )
    y = (X[:, 0] == X[0, 0]).astype(int)
    assert classifier.fit(X, y).score(X, y) > 0.85


def test_a_resumed_or_pickled_run_goes_on_as_it_would_have(tmp_path, monkeypatch):
    X = truth.clustered_rows(128, 10)
    options = {
        "n_iter": 4,
        "batch_size": 64,
        "method": "pcd",
        "random_state": 0,
        "device": truth.TORCH_DEVICE,
    }
    monkeypatch.setattr("partita.training.run._SECONDS_PER_YIELD", 0)
    monkeypatch.setattr(Checkpoint, "is_due", True)
    whole, save = RBM(4, **options).fit(X), Checkpoint.save

    def save_and_stop(self, run=None, *rest):
        save(self, run, *rest)
        if run and run.position == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        RBM(4, checkpoint=tmp_path / "run", **options).fit(X)
    resumed = RBM(4, checkpoint=tmp_path / "run", **options).fit(X)
    np.testing.assert_array_equal(resumed.components_, whole.components_)
    twin = pickle.loads(pickle.dumps(whole.partial_fit(X)))
    np.testing.assert_array_equal(twin.partial_fit(X).components_, whole.partial_fit(X).components_)
