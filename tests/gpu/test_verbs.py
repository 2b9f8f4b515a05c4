"""Every verb of every estimator on a device, self-tuned and on inputs of several blocks."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import truth

import partita
from partita import RBM, BoltzmannMachine, RBMClassifier, plot
from partita.arrays import functions
from partita.arrays.rows import Rows
from partita.backends.array.bipartite import Base, Bipartite
from partita.report import write_report
from partita.training import rules

torch = pytest.importorskip("torch")
DEVICE = truth.TORCH_DEVICE
BITS = truth.clustered_rows(1200, 26)
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(BITS[:, :4]).add_prefix("bit")
TABLE["size"] = RNG.normal(3.0 * BITS[:, 0], 1)
TABLE["kind"] = np.array(list("abc"))[BITS[:, 1] + BITS[:, 2]]
CASES = {
    "bits": (lambda **p: RBM(26, **p), BITS),
    "sparse": (lambda **p: RBM(26, **p), scipy.sparse.csr_array(BITS)),
    "numeric": (lambda **p: RBM(20, **p), TABLE),
    "gaussian": (lambda **p: RBM(8, visible={"size": "gaussian"}, hidden="relu", **p), TABLE),
    "pairwise": (BoltzmannMachine, BITS[:, :10]),
}


@pytest.fixture(autouse=True)
def _strict(monkeypatch):
    """Small blocks and budgets; and a tensor made without a device lands on one that fails."""
    monkeypatch.setattr(functions, "CELLS_PER_CHUNK", 1 << 15)
    monkeypatch.setattr("partita.partition.solver._PILOT_COST", 0.02)
    monkeypatch.setattr("partita.partition.solver._SAMPLING_BUDGET", 2.0)
    with torch.device("meta"):
        yield


@pytest.fixture(params=["own back end", "stand-in"])
def _back_end(request, monkeypatch):
    """The Triton back end with array code for its kernels, which are too slow to interpret."""
    if request.param == "stand-in":
        if "cuda" in DEVICE or any(case in request.node.name for case in ("gaussian", "pairwise")):
            pytest.skip("it would change nothing")
        kind = pytest.importorskip("partita.backends.triton.bipartite").TritonBipartite

        def sweep(self, base, states, betas, random, free):
            base = base or Base(self.visible, self.hidden)
            ends, log_weights = Bipartite.anneal(self, base, states, betas.copy(), random, free)
            return self.as_states(ends), log_weights

        monkeypatch.setattr("partita.backends.triton.runs_on", lambda _: True)
        monkeypatch.setattr(kind, "_sweep", sweep)
        monkeypatch.setattr(kind, "updater", None)


def holed(rows):
    rows = rows.toarray() if scipy.sparse.issparse(rows) else rows
    hidden = RNG.random(rows.shape) < np.linspace(0, 0.6, len(rows))[:, None]
    return rows.mask(hidden) if isinstance(rows, pd.DataFrame) else np.where(hidden, np.nan, rows)


@pytest.mark.usefixtures("_back_end")
@pytest.mark.parametrize("case", CASES)
def test_each_verb_agrees_with_the_cpu(case, tmp_path):
    make, X = CASES[case]
    model = make(device=DEVICE, effort="fast", random_state=0).fit(X)
    assert model.history_[-1]["training"] > make(n_iter=0).fit(X).score(X) + 0.3
    model.save(tmp_path / "model.npz")
    twin, gappy = partita.load(tmp_path / "model.npz"), holed(X[:12])
    for each in (model, twin):
        each.log_partition(tol=0.3)
    assert model.score(X) == pytest.approx(twin.score(X), abs=0.4)
    for verb in ("free_energy", "transform", "pseudo_likelihood"):
        if hasattr(model, verb) and (verb, case) != ("pseudo_likelihood", "gaussian"):
            np.testing.assert_allclose(getattr(model, verb)(X), getattr(twin, verb)(X), atol=1e-3)
    np.testing.assert_allclose(model.free_energy(gappy), twin.free_energy(gappy), atol=0.3)
    np.testing.assert_allclose(model.impute_proba(gappy), twin.impute_proba(gappy), atol=0.25)
    assert not pd.DataFrame(model.impute(gappy, n_draws=2)[1]).isna().any(axis=None)
    assert model.gibbs(X, 2).shape == X.shape
    assert model.sample(60).shape == model.sample(60, given={0: 1}).shape == (60, X.shape[1])
    if hasattr(model, "transform"):
        hidden = model.transform(X)
        np.testing.assert_allclose(model.energy(X, hidden), twin.energy(X, hidden), atol=1e-3)
        assert model.inverse_transform(hidden).shape == X.shape
    assert np.isfinite(model.partial_fit(holed(X[:100])).free_energy(X)).all()


@pytest.mark.usefixtures("_back_end")
def test_far_clusters_keep_their_shares():
    wells = RBM.from_weights(*truth.two_wells(), device=DEVICE, random_state=0)
    rows = wells.sample(400)
    assert rows.mean() == pytest.approx(0.3, abs=0.08)
    fitted = RBM(26, device=DEVICE, effort="fast", random_state=0).fit(rows)
    assert fitted.sample(400).mean() == pytest.approx(rows.mean(), abs=0.15)


def test_the_report_mutations_and_a_checkpoint(tmp_path):
    options = {"device": DEVICE, "n_iter": 2, "random_state": 0, "checkpoint": tmp_path / "run"}
    model, again = (RBM(6, **options).fit(BITS) for _ in range(2))
    np.testing.assert_array_equal(model.components_, again.components_)
    assert model.mutation_effects(BITS[0]).shape == (26, 2)
    assert len(write_report(model, BITS, tmp_path / "report.html")) == 7
    assert plot.filters(model, shape=(2, 13)).images


@pytest.mark.usefixtures("_back_end")
def test_the_classifier():
    X, y = holed(TABLE.drop(columns="bit0")[::-1]), BITS[::-1, 0]
    model = RBMClassifier(8, device=DEVICE, effort="fast", random_state=0).fit(X, y)
    assert model.score(X[:200], y[:200]) > 0.85
    assert np.isfinite(model.score_samples(X[:20])).all()
    assert model.impute(X[:50]).notna().all(axis=None)
    assert set(model.sample(20, label=1)[1]) == {1}


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.filters, self.memory = torch.nn.Conv1d(1, 4, 3), torch.nn.GRU(4, 4, batch_first=True)
        self.last = torch.nn.Linear(4, 1)

    def forward(self, rows):
        return self.last(self.memory(self.filters(rows[:, None]).mT)[0]).sum(dim=(1, 2))


def test_an_energy_with_convolutions_and_recurrence_trains_without_cudnn():
    X, switches = np.repeat(BITS[:300, :2], 3, axis=1), []
    with torch.device("cpu"), torch.random.fork_rng([]):
        torch.manual_seed(0)
        energy = Recurrent()
        energy.memory.register_forward_hook(
            lambda *_: switches.append(
                (torch.backends.cudnn.enabled, torch.backends.cudnn.allow_tf32)
            )
        )
        options = {"domain": "binary", "device": DEVICE, "random_state": 0, "optimizer": "adam"}
        before, after = (
            partita.EnergyModel(energy, n_iter=n, learning_rate=0.05, **options).fit(X).score(X)
            for n in (0, 8)
        )
    assert after > before + 0.5
    assert set(switches) == {(False, False)}


@pytest.mark.parametrize("shape", [(300, 20), (60_000, 784)])
def test_a_device_gets_at_least_the_work_of_a_cpu(shape):
    rows = Rows(np.broadcast_to(np.arange(shape[1]) % 9 == 0, shape), np.ones(shape[1], bool))
    parameters = np.zeros((shape[1], 500), np.float32), [0] * shape[1], [0] * 500
    (ours, n_updates, _), (theirs, on_cpu, _) = (
        rules.plan({"effort": 1.0}, rows, RBM.from_weights(*parameters, device=device)._model)
        for device in (DEVICE, "cpu")
    )
    assert (n_updates, ours.k, ours.learning_rate) == (on_cpu, theirs.k, theirs.learning_rate)
    assert ours.n_chains == 8 * theirs.n_chains
    assert ours.batch_size == min(shape[0], 4 * theirs.batch_size)
