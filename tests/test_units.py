"""One contract for every pair of unit types, against enumeration and quadrature."""

import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import truth
from scipy import stats
from scipy.special import logsumexp

import partita
from partita import RBM
from partita.arrays.engine import Engine
from partita.arrays.rows import Batch
from partita.models.layered import exact
from partita.units import fused
from partita.units.relu import ReLU

VISIBLE = {
    "binary": ["binary"] * 3,
    "spin": ["spin"] * 3,
    "categorical": ["categorical"] * 2,
    "gaussian": ["gaussian"] * 2,
    "mixed": ["spin", "gaussian", "categorical"],
}
HIDDEN = ["binary", "spin", "gaussian", "relu", "drelu"]
REAL = "gaussian", "relu", "drelu"
SHAPE = np.array([[1.6, 0.8], [0.9, 1.4], [0.7, -0.6]])
VARIANCE = 0.7


def nodes(kind, count=41):
    """A site's values, their statistics, and the log of their measure."""
    if kind == "categorical":
        return np.arange(3), np.eye(3), np.zeros(3)
    if kind in ("binary", "spin"):
        values = np.array([0 if kind == "binary" else -1, 1])
        return values, values[:, None], np.zeros(2)
    points, weights = np.polynomial.legendre.leggauss(count)
    if kind == "drelu":  # One rule for each side of the kink.
        points, _, measure = nodes("relu", count // 2 + 4)
        return np.r_[-points, points], np.r_[-points, points][:, None], np.r_[measure, measure]
    points, weights = (
        (4.5 * points + 4.5, 4.5 * weights) if kind == "relu" else (8 * points, 8 * weights)
    )
    return points, points[:, None], np.log(weights)


def grid(kinds, count=41):
    sites = [nodes(kind, count) for kind in kinds]
    picks = np.array(list(itertools.product(*(range(len(site[0])) for site in sites)))).T
    values, statistics, measures = (
        [site[n][p] for site, p in zip(sites, picks, strict=True)] for n in range(3)
    )
    real = np.concatenate(
        [[kind in REAL] * s[1].shape[1] for kind, s in zip(kinds, sites, strict=True)]
    )
    return np.column_stack(values).astype(float), np.hstack(statistics), sum(measures), real


class Case:
    def __init__(self, visible, hidden, device):
        self.device = device
        self.kinds, self.hidden = VISIBLE[visible], hidden
        self.values, v, self.measure, real = grid(self.kinds)
        h, _, hidden_measure, hidden_real = grid([hidden] * 2)
        W, b, c = truth.random_parameters(v.shape[1], 2, seed=3, spread=0.45)
        W *= 0.5 if hidden in REAL else 1
        self.rbm = RBM.from_weights(
            W,
            b,
            c,
            visible=self.kinds,
            hidden=hidden,
            n_states=3,
            variance=VARIANCE,
            hidden_shape=SHAPE if hidden == "drelu" else None,
            random_state=0,
            device=device,
        )
        own = v @ b - v**2 @ real / (2 * VARIANCE)
        self.exponents = own[:, None] + v @ W @ h.T + h @ c
        if hidden == "drelu":
            self.exponents -= (h**2 * np.where(h > 0, *SHAPE[:2]) / 2 + abs(h) * SHAPE[2]).sum(1)
        else:
            self.exponents -= h**2 @ hidden_real / 2
        joint = self.exponents + hidden_measure
        self.log_z = logsumexp(joint + self.measure[:, None])
        self.log_p = logsumexp(joint, axis=1) - self.log_z
        self.p = np.exp(self.log_p + self.measure)
        self.h, self.h_given_v = h, np.exp(joint - self.log_z - self.log_p[:, None]) @ h
        self.likely = np.argsort(self.p)[-8:]

    def matches(self, rows, p):
        """Whether the first two moments agree, within 4.5 standard errors."""

        def moments(x):
            return np.hstack([x, (x[:, :, None] * x[:, None]).reshape(len(x), -1)])

        mean = p @ moments(self.values)
        error = np.sqrt(p @ (moments(self.values) - mean) ** 2 / len(rows)) + 1e-9
        return (abs(moments(np.asarray(rows, float)).mean(axis=0) - mean) < 4.5 * error).all()


@pytest.fixture(
    scope="module",
    params=itertools.product(VISIBLE, HIDDEN, ["cpu", truth.TORCH_DEVICE]),
    ids="-".join,
)
def case(request):
    if request.param[2] != "cpu":
        pytest.importorskip("torch")
    return Case(*request.param)


def test_log_z_energy_and_means(case):
    rbm, rows = case.rbm, case.values[case.likely]
    annealed = rbm.log_partition("ais", n_chains=2000, n_steps=20)
    assert abs(annealed.value - case.log_z) < 4 * annealed.stderr + 1e-4 < 0.08
    estimate = rbm.log_partition()
    assert estimate.method == (
        "ais"
        if "gaussian" in case.kinds
        and case.hidden in REAL
        and (case.hidden != "gaussian" or len(set(case.kinds)) > 1)
        else "exact"
    )
    assert abs(estimate.value - case.log_z) < 4 * estimate.stderr + 1e-4
    np.testing.assert_allclose(
        rbm.score_samples(rows), case.log_p[case.likely] + case.log_z - estimate.value, atol=1e-5
    )
    np.testing.assert_allclose(rbm.transform(rows), case.h_given_v[case.likely], atol=1e-5)
    np.testing.assert_allclose(
        rbm.energy(rows, case.h[[1] * 8]), -case.exponents[case.likely, 1], atol=1e-9
    )


def test_samples_and_gibbs_are_stationary(case):
    rows = case.rbm.sample(20_000)
    assert case.matches(rows, case.p)
    assert case.matches(case.rbm.gibbs(rows, 5), case.p)
    assert not case.matches(rows, case.p**1.5 / np.sum(case.p**1.5))


def test_gradient(case):
    model = case.rbm._fitted.model
    point = model.engine.to_numpy(model.parameters)
    states = np.asarray(case.rbm.encoding_.encode(case.values[case.likely]), float)
    slope = truth.finite_differences(
        lambda x: -float(model.with_parameters(x).energy(states).mean()), point
    )
    found = truth.gradient(model, Batch(states, np.full(8, 1 / 8)))
    np.testing.assert_allclose(found, slope, atol=1e-7)
    if model.costs.exact < 1:
        slope = truth.finite_differences(
            lambda x: model.with_parameters(x).exact_log_partition(), point
        )
        found = truth.flat(model.engine, model.exact_statistics())
        np.testing.assert_allclose(found, slope, atol=1e-7)


def test_a_gap_is_summed_out(case):
    row = case.values[case.likely[-1:]].copy()
    row[0, 1] = np.nan
    agrees = (np.delete(case.values, 1, axis=1) == np.delete(row, 1)).all(axis=1)
    masses = np.exp(case.log_p[agrees] + nodes(case.kinds[1])[2])
    p = np.zeros(len(agrees))
    p[agrees] = masses / masses.sum()
    score, stderr = case.rbm.score_samples(row, return_stderr=True)
    assert (
        abs(score + case.rbm.log_partition().value - case.log_z - np.log(masses.sum()))
        < 4 * stderr + 1e-4
    )
    assert case.rbm.transform(row)[0] == pytest.approx(
        p @ case.h_given_v, abs=0.1 if stderr else 1e-4
    )
    filled = p @ case.values if case.kinds[1] == "gaussian" else case.values[p.argmax()]
    assert case.rbm.impute(row)[0] == pytest.approx(filled, abs=0.1 if stderr else 1e-4)
    assert case.matches(case.rbm.sample(3000, given=row), p)


def test_training_and_saving(case, tmp_path):
    rows = case.rbm.sample(4000, random_state=1)
    rbm = RBM(
        2, visible=case.kinds, hidden=case.hidden, random_state=0, effort="fast", device=case.device
    ).fit(rows[:2000])
    assert rbm.score(rows[2000:]) == pytest.approx(case.rbm.score(rows[2000:]), abs=0.06)
    rbm.save(tmp_path / "model.npz")
    loaded = partita.load(tmp_path / "model.npz")
    np.testing.assert_allclose(
        loaded.score_samples(rows[:9]), rbm.score_samples(rows[:9]), atol=1e-5
    )
    np.testing.assert_array_equal(loaded.components_, rbm.components_)
    rebuilt = RBM.from_weights(
        *truth.parameters_of(rbm),
        visible=case.kinds,
        hidden=case.hidden,
        n_states=3,
        variance=rbm.variance_,
        hidden_shape=rbm.hidden_shape_,
    )
    seen = sum(np.log1p(-column.stray) for column in rbm.encoding_.columns)
    expected = rbm.free_energy(rows[:9]) + seen
    np.testing.assert_allclose(rebuilt.free_energy(rows[:9]), expected, atol=1e-4)


@pytest.mark.parametrize(("visible", "slack"), [("gaussian", 0.05), ("numeric", 0.15)])
def test_columns_keep_their_scales(visible, slack):
    """Each of a numeric column's 50 bins costs about half a nat, over 1,000 rows."""
    spreads = np.array([1e-3, 1, 1e3])
    rows = np.random.default_rng(0).normal(size=(3000, 3)) * spreads + 5 * spreads
    rbm = RBM(visible=visible, random_state=0).fit(
        rows[:1000, [0, 1, 2, 2]] * [1, 1, 1, 0] + [0, 0, 0, 7.5]
    )
    assert rbm.sample(4000)[:, :3].std(axis=0) == pytest.approx(spreads, rel=0.1)
    rbm = RBM(visible=visible, random_state=0).fit(rows[:1000, :2])
    expected = stats.norm(5 * spreads, spreads).logpdf(rows[1000:])[:, :2].sum(axis=1).mean()
    assert rbm.score(rows[1000:, :2]) == pytest.approx(expected, abs=slack)
    assert rbm.history_[-1]["training"] == pytest.approx(rbm.score(rows[:1000, :2]), abs=0.05)


@pytest.mark.full_effort
def test_two_tight_clusters():
    rng = np.random.default_rng(0)
    rows = rng.normal(0, 0.03, (2000, 2)) + (rng.random((2000, 1)) < 0.5) * [0.45, 0] + 0.25
    rbm = RBM(visible="gaussian", random_state=0).fit(rows[:1000])
    assert np.mean(rbm.sample(4000)[:, 0] > 0.475) == pytest.approx(0.5, abs=0.06)
    single = stats.multivariate_normal(rows.mean(axis=0), np.cov(rows.T)).logpdf(rows[1000:]).mean()
    assert rbm.score(rows[1000:]) > single + 1.2  # The true density is 1.33 above it.


def test_z_stays_finite():
    with pytest.raises(ValueError, match="Z is infinite"):
        RBM.from_weights(2 * np.eye(2), [0, 0], [0, 0], visible="gaussian", hidden="gaussian")
    rows = np.random.default_rng(0).normal(size=(500, 1)) * [1, 2, 3]
    params = {
        "visible": "gaussian",
        "hidden": "gaussian",
        "optimizer": "adam",
        "learning_rate": 0.5,
    }
    rbm = RBM.from_weights(np.full((3, 1), 0.5), [0] * 3, [0], **params, random_state=0)
    rbm.partial_fit(10 * rows[:64])  # One step, which would take plain weights far past 1.
    assert np.abs(rbm.components_ - 0.5).max() > 0.1
    assert 0.8 < exact.coupling(rbm._fitted.model.backend)[0].max() < 1


def test_samples_hold_one_known_category_a_column():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {f"c{n}": [f"v{i}" for i in rng.integers(n, size=400)] for n in (2, 3, 19)}
    )
    samples = RBM(random_state=0).fit(table).sample(3000)
    assert {name: set(samples[name]) for name in samples} == {
        name: set(table[name]) for name in table
    }


def test_mutation_effects():
    rbm = RBM.from_weights(
        *truth.random_parameters(8, 3),
        visible=["categorical", "binary", "categorical"],
        n_states=[3, None, 4],
    )
    row, effects = [2, 1, 0], rbm.mutation_effects([2, 1, 0])
    for column, n_states in enumerate([3, 2, 4]):
        mutants = np.tile(row, (n_states, 1))
        mutants[:, column] = range(n_states)
        expected = rbm.score_samples(mutants) - rbm.score([row])
        np.testing.assert_allclose(effects.loc[column].to_numpy()[:n_states], expected, atol=1e-10)
        assert rbm.pseudo_likelihood([row]) < -logsumexp(expected)
    total = -sum(logsumexp(effects.loc[column].dropna()) for column in range(3))
    assert rbm.pseudo_likelihood([row]) == pytest.approx(total)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("field", [-300, -30, -10.01, -9.99, -3, 0, 4, 100])
def test_a_rectified_draw_is_the_truncated_normals_quantile(field, dtype):
    uniforms = (np.arange(1, 4096) / 4096).astype(dtype)
    fields, fixed = np.full_like(uniforms, field), SimpleNamespace(uniform=lambda *_: uniforms)
    law = stats.truncnorm(-field, np.inf, loc=field)
    np.testing.assert_allclose(law.cdf(ReLU().draw(fields, None, fixed)), uniforms, atol=2e-4)
    drawn = fused.call(ReLU(), "draw", np.tile(fields, (50, 1)), [], Engine().random(0)).ravel()
    assert stats.kstest(drawn, law.cdf).pvalue > 1e-3 > stats.kstest(1.03 * drawn, law.cdf).pvalue
