import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import truth
from scipy import stats
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from truth import TORCH_DEVICE, bits, fits_distribution, numbers

import partita
from partita.storage import checkpoint
from partita.training.trainer import Trainer

torch = pytest.importorskip("torch")
nn, EnergyModel = torch.nn, partita.EnergyModel

DEVICES = ["cpu", TORCH_DEVICE]


class Quadratic(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.root, self.mean = nn.Parameter(torch.eye(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x):
        return 0.5 * ((x - self.mean) @ self.root).square().sum(dim=1)


class FreeEnergy(nn.Module):
    def __init__(self, *arrays):
        super().__init__()
        self.weights, self.b, self.c = (nn.Parameter(torch.tensor(a).float()) for a in arrays)

    def forward(self, v):
        return -v @ self.b - nn.functional.softplus(v @ self.weights + self.c).sum(dim=1)


def perceptron(width, size=32, *middle):
    torch.manual_seed(0)
    layers = nn.Linear(width, size), *middle, nn.SiLU(), nn.Linear(size, size), nn.SiLU()
    return nn.Sequential(*layers, nn.Linear(size, 1))


def logistic(x):
    """Independent standard logistic columns, of spread 1 and 3; Z is 3."""
    z = x / x.new_tensor([1, 3])
    return (nn.functional.softplus(z) + nn.functional.softplus(-z)).sum(dim=1)


def blob(count=64):
    return np.random.default_rng(0).normal([1, -2], [1, 0.5], (count, 2))


def test_a_quadratic_energy_recovers_a_gaussian():
    rng, count = np.random.default_rng(0), 4000
    X = rng.normal(size=(count, 10)) @ (np.eye(10) + 0.15 * rng.normal(size=(10, 10)))
    X += rng.normal(size=10)
    model = EnergyModel(
        Quadratic(10), base_scale=4, n_iter=40, batch_size=256, learning_rate=0.03, random_state=0
    ).fit(X)
    root, centre = (part.detach().double().numpy() for part in model.energy_.parameters())
    own, base = root @ root.T, model.base_std_.astype(float) ** -2
    covariance = np.linalg.inv(own + np.diag(base))
    mean = covariance @ (own @ centre + base * model.base_mean_)
    # Closer to the sample's moments than three of their own standard errors.
    spread = X.std(axis=0)
    assert np.abs((mean - X.mean(axis=0)) / spread).max() < 3 / np.sqrt(count)
    errors = (covariance - np.cov(X.T)) / np.outer(spread, spread)
    assert np.abs(errors).max() < 3 * np.sqrt(2 / count)

    normal = stats.multivariate_normal(mean, covariance)
    log_z = -model.free_energy(mean[None])[0] - normal.logpdf(mean)
    estimate = model.log_partition()
    assert estimate.reliable
    assert estimate.lower < log_z < estimate.upper < estimate.lower + 0.25
    np.testing.assert_allclose(
        model.score_samples(X[:50]), normal.logpdf(X[:50]) + log_z - estimate.value, atol=1e-4
    )


@pytest.mark.parametrize(("sampler", "device"), [("gibbs", "cpu"), ("flips", TORCH_DEVICE)])
def test_an_rbms_free_energy_has_the_rbms_log_z(sampler, device):
    arrays = truth.random_parameters(12, 5, spread=0.7)
    log_z = partita.RBM.from_weights(*arrays).log_partition().value
    model = EnergyModel(
        FreeEnergy(*arrays), "binary", n_features=12, sampler=sampler, device=device
    )
    annealed = model.log_partition("ais")
    assert annealed.reliable
    assert annealed.lower < log_z < annealed.upper
    assert model.log_partition().value == pytest.approx(log_z, abs=1e-5)
    np.testing.assert_allclose(
        model.score_samples(bits(12)), truth.log_probabilities(*arrays), atol=1e-5
    )


def test_a_network_covers_a_ring_of_gaussians_and_agrees_with_quadrature():
    rng, angles = np.random.default_rng(0), np.arange(8) * np.pi / 4
    centres = 2 * np.column_stack([np.cos(angles), np.sin(angles)])
    X = centres[rng.integers(8, size=4000)] + 0.2 * rng.normal(size=(4000, 2))
    model = EnergyModel(perceptron(2, 48), n_iter=64, random_state=0).fit(X)

    axis = np.linspace(-12, 12, 401)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    masses = 2 * np.log(axis[1] - axis[0]) - model.free_energy(grid)
    estimate = model.log_partition()
    assert estimate.reliable
    assert estimate.lower < logsumexp(masses) < estimate.upper

    def modes(points):
        distances = np.linalg.norm(points[:, None] - centres, axis=2)
        return np.where(distances.min(axis=1) < 0.6, distances.argmin(axis=1), 8)

    shares = np.bincount(modes(grid), np.exp(masses - logsumexp(masses)))
    assert shares[:8].min() > 0.09
    assert shares[8] < 0.05
    assert fits_distribution(modes(model.sample(500)), shares)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("sampler", ["mala", "hmc"])
def test_real_moves_keep_their_own_distribution_and_no_other(sampler, device):
    model = EnergyModel(logistic, n_features=2, sampler=sampler, device=device)._model
    starts = np.random.default_rng(0).logistic(0, [1, 3], (20_000, 2))
    random, steps = model.engine.random(0), model.engine.to_numpy(model.parameters).copy()

    def is_logistic(states):
        cells = (6 * stats.logistic.cdf(model.engine.to_numpy(states) / [1, 3])).astype(int)
        return fits_distribution(cells @ [6, 1], np.full(36, 1 / 36))

    moved = model.step(starts, random, 8)
    assert is_logistic(moved)
    assert np.corrcoef(starts[:, 1], model.engine.to_numpy(moved)[:, 1])[0, 1] < 0.3
    ladder = model.ladder(starts / 2)
    assert is_logistic(ladder.anneal(starts, np.ones((9, 1)), random)[0])
    assert not is_logistic(ladder.anneal(starts, np.full((9, 1), 0.9), random)[0])
    np.testing.assert_array_equal(model.engine.to_numpy(model.parameters), steps)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("sampler", ["gibbs", "flips"])
def test_binary_moves_keep_their_own_distribution_and_no_other(sampler, device):
    arrays, states = truth.random_parameters(6, 3), bits(6)
    energy = FreeEnergy(*arrays)
    model = EnergyModel(energy, "binary", n_features=6, sampler=sampler, device=device)._model
    chances, random = np.exp(truth.log_probabilities(*arrays)), model.engine.random(0)
    starts = states[np.random.default_rng(0).choice(64, 20_000, p=chances)]

    def fits(moved, law=chances):
        return fits_distribution(numbers(model.engine.to_numpy(moved)), law)

    assert fits(model.step(starts, random, 4))
    assert not fits(model.ladder().anneal(starts, np.full((5, 1), 0.9), random)[0])
    given = chances * (states[:, :3] == 0).all(axis=1)
    free = np.tile(np.arange(6) >= 3, (2000, 1))
    assert fits(model.step(np.zeros((2000, 6)), random, 30, free), given / given.sum())


@pytest.mark.parametrize(("sampler", "device"), [("hmc", TORCH_DEVICE), ("mala", "cpu")])
def test_a_fixed_function_is_taken_as_it_is_at_any_place_and_scale(sampler, device):
    mean, spread = np.array([300.0, -2.0, 0.0]), np.array([0.01, 1.0, 50.0])

    def energy(x):
        return 0.5 * ((x - x.new_tensor(mean)) / x.new_tensor(spread)).square().sum(dim=1)

    model = EnergyModel(energy, n_features=3, sampler=sampler, device=device, random_state=0)
    estimate = model.log_partition()
    assert estimate.reliable
    assert estimate.lower < np.log(spread * np.sqrt(2 * np.pi)).sum() < estimate.upper
    assert model.base_mean_ is None
    assert stats.kstest(((model.sample(1000) - mean) / spread).ravel(), "norm").pvalue > 1e-4


def test_real_gaps_follow_the_conditional_gaussian():
    energy = Quadratic(2)
    energy.root.data = torch.tensor([[1.0, 0.0], [-1.0, 1.0]])
    model = EnergyModel(energy, n_iter=0, random_state=0).fit(blob())
    own, base = np.array([[1.0, -1], [-1, 2]]), model.base_std_.astype(float) ** -2
    precision, field = own + np.diag(base), base * model.base_mean_
    covariance, row = np.linalg.inv(precision), np.array([[0.7, np.nan]])
    marginal = stats.norm((covariance @ field)[0], covariance[0, 0] ** 0.5)
    found = model.log_likelihood(row)
    assert found.lower < marginal.logpdf(0.7) < found.upper
    given = stats.norm((field[1] + 0.7) / precision[1, 1], precision[1, 1] ** -0.5)
    assert model.impute(row)[0, 1] == pytest.approx(given.mean(), abs=5 * given.std() / 2048**0.5)
    assert stats.kstest(model.sample(500, given={0: 0.7})[:, 1], given.cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    ("method", "device"),
    [("cd", "cpu"), ("pcd", "cpu"), ("replay", TORCH_DEVICE), ("exact", "cpu")],
)
def test_a_binary_energy_learns_its_teacher(method, device):
    target = truth.log_probabilities(*truth.random_parameters(5, 2, spread=1.5))
    X = bits(5)[np.random.default_rng(0).choice(32, 4000, p=np.exp(target))]
    student = FreeEnergy(*truth.random_parameters(5, 4, seed=1, spread=0.3))
    settings = {"n_iter": 15, "batch_size": 200, "learning_rate": 0.1, "random_state": 0}
    model = EnergyModel(student, "binary", method=method, device=device, **settings).fit(X)
    # Twice the rows times the divergence of a saturated fit is chi-squared.
    divergence = np.exp(target) @ (target - model.score_samples(bits(5)))
    assert 2 * len(X) * divergence < stats.chi2.isf(1e-4, 31)


def test_a_tuned_fit_with_gaps_reaches_the_likelihood_of_the_truth():
    X = blob(2000)
    X[::20, 0] = np.nan
    model = EnergyModel(Quadratic(2), learning_rate=0.1, k=1, random_state=0).fit(X)
    complete = X[1::2]
    best = stats.norm([1, -2], [1, 0.5]).logpdf(complete).sum(axis=1).mean()
    found = model.log_likelihood(complete)
    assert found.lower - 0.02 < best < found.upper + 0.02


def test_fit_leaves_the_module_alone_and_makes_it_a_function_of_one_row():
    module, X = perceptron(2, 8, nn.BatchNorm1d(8), nn.Dropout(0.5)), blob()
    before = copy.deepcopy(module.state_dict())
    model = EnergyModel(module, n_iter=2, random_state=0).fit(X)
    assert module.training
    assert all(torch.equal(before[name], part) for name, part in module.state_dict().items())
    assert not torch.equal(model.energy_[0].weight, module[0].weight)
    energies = model.free_energy(X)
    np.testing.assert_allclose(model.free_energy(X[:1]), energies[:1], rtol=1e-12)
    base = (((X - model.base_mean_) / model.base_std_) ** 2).sum(axis=1) / 2
    own = model.energy_(torch.tensor(X).float()).detach().numpy()[:, 0]
    np.testing.assert_allclose(own + base, energies, atol=1e-5)
    np.testing.assert_array_equal(clone(model).fit(X).free_energy(X), energies)


@pytest.mark.parametrize(("domain", "device"), [("real", TORCH_DEVICE), ("binary", "cpu")])
def test_weights_are_saved_without_pickle(tmp_path, domain, device):
    X, path = blob() if domain == "real" else blob() > 0, tmp_path / "model.npz"
    model = EnergyModel(perceptron(2, 8), domain, device=device, random_state=0).partial_fit(X)
    model.partial_fit(X).save(path)
    with np.load(path, allow_pickle=False) as file:
        assert all(file[name].dtype != object for name in file)
    for other in partita.load(path, energy=perceptron(2, 8)), pickle.loads(pickle.dumps(model)):
        np.testing.assert_allclose(other.free_energy(X), model.free_energy(X), atol=1e-12)
        assert not np.allclose(other.partial_fit(X).free_energy(X), model.free_energy(X))
    with pytest.raises(ValueError, match="energy=module"):
        partita.load(path)
    with pytest.raises(ValueError, match="the file holds"):
        partita.load(path, energy=perceptron(2, 9))


def test_an_interrupted_fit_resumes_to_the_same_weights(tmp_path, monkeypatch):
    X, update = blob(320), Trainer.advance
    model = EnergyModel(perceptron(2, 8), n_iter=3, sampler="mala", random_state=0)
    expected = clone(model).fit(X).free_energy(X)

    def interrupted(run, *arguments):
        if run.n_updates >= 50:
            raise KeyboardInterrupt
        return update(run, *arguments)

    model.set_params(checkpoint=tmp_path / "run.npz")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "_SECONDS_BETWEEN", 0)
        patch.setattr("partita.training.run._SECONDS_PER_YIELD", 0.01)
        patch.setattr(Trainer, "advance", interrupted)
        with pytest.raises(KeyboardInterrupt):
            model.fit(X)
    assert model.checkpoint.exists()
    np.testing.assert_array_equal(model.fit(X).free_energy(X), expected)


def test_a_fixed_energy_follows_its_parameters():
    model = EnergyModel(lambda x: (x > 0.5).sum(dim=1), "binary", n_features=3)
    assert model.log_partition().value == pytest.approx(3 * np.log1p(np.exp(-1)))
    estimate = model.set_params(n_features=40).log_partition(n_chains=64, n_steps=4)
    assert estimate.lower < 40 * np.log1p(np.exp(-1)) < estimate.upper
    with pytest.raises(ValueError, match="no trainable parameters"):
        model.set_params(n_features=None).fit(bits(3))
    with pytest.raises(NotFittedError, match="n_features"):
        model.sample()


@pytest.mark.parametrize(
    ("energy", "message"),
    [
        (lambda x: x.log().sum(dim=1), "not finite"),
        (lambda x: x.square(), r"one number a row.*shape \(8, 2\)"),
        (lambda x: x.square().sum(), "one number a row"),
        (lambda x: x.sum(dim=1), "ran away"),
        (lambda x: -x.square().sum(dim=1), "ran away"),
        (lambda x: x[:, 0] ** 2, "ran away"),
        (lambda x: (x - x.mean(dim=0)).square().sum(dim=1), "that row alone"),
        (lambda x: x.square().sum(dim=1) + torch.rand(len(x)), "that row alone"),
        (lambda x: x.detach().square().sum(dim=1), "Autograd"),
        (nn.Linear(3, 1), "failed on rows"),
        (nn.Linear, "must be a torch module"),
    ],
)
def test_a_bad_energy_gets_a_clear_error(energy, message):
    with pytest.raises(ValueError, match=message):
        EnergyModel(energy, n_features=2).log_partition()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"domain": "spin"}, "domain"),
        ({"sampler": "gibbs"}, "sampler"),
        ({"method": "exact"}, "binary"),
        ({"n_features": 3}, "2 columns"),
        ({"learning_rate": 1e12, "optimizer": "sgd"}, "learning_rate"),
    ],
)
def test_bad_settings_get_a_clear_error(params, message):
    with pytest.raises(ValueError, match=message):
        EnergyModel(perceptron(2, 8), n_iter=5, random_state=0, **params).fit(blob())


def test_without_torch_only_the_energy_model_is_missing():
    script = (
        "import sys, partita; print(partita.BoltzmannMachine.from_couplings([[0]]).score([[1]]));"
        "assert 'torch' not in sys.modules; sys.modules['torch'] = None; partita.EnergyModel"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert float(result.stdout) == pytest.approx(np.log(0.5))
    assert "partita[torch]" in result.stderr.splitlines()[-1]


def far_wells(x):
    return -torch.logaddexp(-((x**2).sum(1)) / 2, 0.5 - ((x + 30) ** 2).sum(1) / 2)


@pytest.mark.parametrize("keep", ["live", "pickled", "saved"])
def test_a_mode_that_scored_rows_show_is_remembered(keep, tmp_path):
    rows = np.random.default_rng(0).normal(size=(40, 3)) - 30 * (np.arange(40) == 0)[:, None]
    model = EnergyModel(far_wells, n_features=3, random_state=0)
    log_z, share = 1.5 * np.log(2 * np.pi) + np.logaddexp(0, 0.5), 1 / (1 + np.exp(-0.5))
    assert model.log_partition().upper < log_z - 0.5
    found = model.log_likelihood(rows)
    assert abs(found.value + model.free_energy(rows).mean() + log_z) < 4 * found.stderr + 1e-3
    if keep == "saved":
        model.save(tmp_path / "model.npz")
        model = partita.load(tmp_path / "model.npz", energy=far_wells)
    elif keep == "pickled":
        model = pickle.loads(pickle.dumps(model))
    assert model.set_params(n_jobs=1).score([[np.nan] * 3]) == pytest.approx(0, abs=0.2)
    assert np.mean(model.sample(600)[:, 0] < -15) == pytest.approx(
        share, abs=4 * (0.25 / 600) ** 0.5
    )


def test_a_marginal_keeps_a_broad_mode_beside_a_narrow_one():
    def energy(x):
        narrow = -(((x - 2) / 0.3) ** 2).sum(1) / 2 - x.shape[1] * np.log(0.3)
        return -torch.logaddexp(-(x**2).sum(1) / 2, narrow)

    rows = np.vstack([np.zeros(12), np.full(12, 2.0), np.full(12, np.nan)])
    values, stderr = EnergyModel(energy, n_features=12).score_samples(rows, return_stderr=True)
    assert abs(values[2]) < 4 * stderr[2] + 0.1
