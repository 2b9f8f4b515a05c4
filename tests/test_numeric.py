"""Models of numeric columns, and of values that training did not show."""

import itertools

import numpy as np
import pandas as pd
import pytest
import truth
from scipy.special import logsumexp, softmax
from sklearn.datasets import load_digits
from sklearn.decomposition import FactorAnalysis
from sklearn.model_selection import cross_val_score

import partita
from partita import RBM, RBMClassifier
from partita.arrays.ascent import Rule
from partita.arrays.engine import Engine
from partita.arrays.rows import Batch
from partita.backends.array.bipartite import Bipartite
from partita.encoding.encoding import Encoding
from partita.encoding.unseen import UnseenValuesWarning
from partita.models.contracted import Contracted
from partita.models.layered.model import Layered
from partita.partition import gaps
from partita.sampling.modes import Modes
from partita.training.optimiser import Optimiser
from partita.units.layer import Layer
from partita.units.site import Levels, Site

BRIEF = {"n_iter": 3, "random_state": 0}


def shop(n_rows=600, seed=0):
    rng = np.random.default_rng(seed)
    size = rng.lognormal(0, 0.5, n_rows)
    return pd.DataFrame(
        {
            "size": size,
            "price": (20 * size * rng.lognormal(0, 0.1, n_rows)).round(2),
            "items": rng.poisson(6 * size),
            "tip": np.where(rng.random(n_rows) < 0.7, 0, size * rng.uniform(1, 2, n_rows)),
            "kind": np.where(size * rng.lognormal(0, 0.2, n_rows) > 1, "large", "small"),
            "rate": 0.2,
        }
    )


@pytest.fixture(scope="module")
def model():
    return RBM(64, n_iter=150, random_state=0).fit(shop())


def ordered(width):
    places = tuple(np.linspace(0, 1, width))
    return Site("categorical", width, levels=Levels(places, (1 / width,) * width))


def random_model(sites, n_hidden, spread=0.6):
    rng, visible = np.random.default_rng(0), Layer(sites, Engine(2))
    shapes = (visible.size, n_hidden), (1, visible.size), (1, n_hidden)
    parts = [(spread * rng.normal(size=shape)).astype(np.float32) for shape in shapes]
    model = Layered.of(visible, Layer([Site("binary")] * n_hidden, Engine(2)), *parts)
    parts[0] = model.structure.matrix(model.structure.free(parts[0]))
    return Layered.of(visible, model.hidden, *parts)


def test_types_are_chosen_a_column_at_a_time():
    rng = np.random.default_rng(0)
    kinds = ["numeric"] * 4 + ["binary", "categorical"]
    assert Encoding.infer(shop()).kinds == kinds
    wide = np.c_[rng.integers(100, size=(200, 30)), rng.integers(2, size=(200, 44))]
    assert Encoding.infer(wide).kinds == ["numeric"] * 30 + ["binary"] * 44
    codes = rng.choice(12, 900, p=softmax(3 * (np.arange(12) % 2)))
    assert Encoding.infer(np.c_[codes, rng.poisson(4, 900)]).kinds == ["categorical", "numeric"]


def test_the_unit_interval_holds_measurements_unless_they_are_pixels():
    shares = np.random.default_rng(0).beta(2, 5, (300, 70))
    assert set(Encoding.infer(shares).kinds) == {"numeric"}
    assert Encoding.infer(shares, "binary").is_identity
    assert Encoding.infer(load_digits().data / 16).is_identity


def test_scores_sum_to_one_over_whole_numbers():
    rng = np.random.default_rng(0)
    counts = rng.poisson(8, 300)
    model = RBM(4, **BRIEF).fit(np.c_[counts, counts % 3, counts > 8].astype(int))
    axes = range(-300, 300), [*range(-20, 0), *range(150)], range(-3, 12)
    with pytest.warns(UnseenValuesWarning):
        total = sum(
            np.exp(model.score_samples(np.array(list(itertools.product(*axes[:2], [last]))))).sum()
            for last in axes[2]
        )
    assert 1 - 1e-4 < total < 1


def test_scores_integrate_to_one():
    x = np.random.default_rng(0).normal(size=400)
    model = RBM(4, **BRIEF).fit(pd.DataFrame({"x": x, "up": x > 0}))
    grid = np.sinh(np.linspace(-9, 9, 60_001))
    rows = [pd.DataFrame({"x": grid, "up": up}) for up in (False, True)]
    total = sum(np.trapezoid(np.exp(model.score_samples(each)), grid) for each in rows)
    assert total == pytest.approx(1, abs=1e-3)


def test_samples_look_like_the_table(model):
    table, drawn = shop(), model.sample(3000, random_state=0)
    assert (drawn.dtypes == table.dtypes).all()
    assert (drawn.select_dtypes("number") >= 0).all(axis=None)
    assert (drawn.price == drawn.price.round(2)).all()
    assert (drawn.rate == 0.2).all()
    assert not drawn["size"].isin(table["size"]).any()
    assert (drawn.tip == 0).mean() == pytest.approx((table.tip == 0).mean(), abs=0.04)
    assert drawn["size"].corr(drawn.price, "spearman") > 0.9


def test_a_given_number_comes_back_as_it_is(model):
    drawn = model.sample(200, given={"size": 2.0123}, random_state=0)
    assert (drawn["size"] == 2.0123).all()
    assert drawn.price.median() == pytest.approx(40, rel=0.2)


def test_fills_beat_the_mean_and_their_draws_cover(model):
    table = shop(seed=1)
    holed = table.assign(price=np.nan, items=np.nan)
    filled, means = model.impute(holed), model.impute_proba(holed)
    assert (filled.price - table.price).std() < 0.5 * table.price.std()
    assert (filled["items"] % 1 == 0).all()
    np.testing.assert_allclose(means.price, filled.price, atol=0.15 * table.price.std())
    assert (means["size"] == table["size"]).all()
    draws = np.array([copy.price for copy in model.impute(holed, n_draws=39, random_state=0)])
    ranks = (draws < table.price.to_numpy()).sum(axis=0)
    assert 0.85 < ((ranks >= 2) & (ranks < 38)).mean() < 0.99


def test_the_file_gives_the_same_model(model, tmp_path):
    model.save(tmp_path / "shop.npz")
    loaded, rows = partita.load(tmp_path / "shop.npz"), shop(50, seed=2)
    assert loaded.encoding_ == model.encoding_
    np.testing.assert_array_equal(loaded.free_energy(rows), model.free_energy(rows))
    assert np.isfinite(loaded.partial_fit(rows).free_energy(rows)).all()


@pytest.mark.parametrize("device", truth.DEVICES)
def test_a_tuned_fit_with_gaps_learns_the_dependence(device):
    table = shop(400)[["size", "price", "kind"]]
    holed = table.mask(np.random.default_rng(0).random(table.shape) < 0.1)
    filled = RBM(random_state=0, device=device).fit(holed).impute(table.assign(price=np.nan))
    assert filled.price.corr(table.price) > 0.85


def test_the_classifier_takes_numbers_and_draws_them():
    table = shop()
    X, y = table.drop(columns="kind"), table.kind
    classifier = RBMClassifier(random_state=0).fit(X[:400], y[:400])
    assert classifier.score(X[400:], y[400:]) > 0.8
    drawn, labels = classifier.sample(200, label="large")
    assert set(labels) == {"large"}
    assert drawn["size"].median() > 1


@pytest.mark.parametrize("n_hidden", [5, 70])
def test_the_fused_step_is_the_array_codes(n_hidden):
    sites = [ordered(40), Site("binary"), ordered(3), Site("categorical", 4), ordered(37)]
    fused, random = random_model(sites, n_hidden, 0.2), Engine().random(0)
    plain = Layered(Bipartite(fused.visible, fused.hidden, fused.parameters.copy()))
    before = fused.parameters.copy()
    data, chains = (fused.ladder().draw_base(50, random) for _ in range(2))
    for each in (fused, plain):
        optimiser = Optimiser.start(each, data.mean(axis=0), True, 1e-3, False)
        assert optimiser.is_fused == (each is fused)
        for _ in range(3):
            batches = (Batch(states, np.full(50, 0.02)) for states in (data, chains))
            optimiser.ascend(each, *batches, Rule(0.01, 0.5, 0.9, 0.1, 1e-3, 1e-4, 1e-2))
    assert np.abs(fused.parameters - before).max() > 0.05
    np.testing.assert_allclose(fused.parameters, plain.parameters, atol=2e-4)


@pytest.mark.parametrize("backend", ["kernels", "arrays"])
@pytest.mark.parametrize("is_clamped", [False, True])
def test_jumps_alone_reach_the_model(backend, is_clamped):
    model = random_model([ordered(4), Site("binary"), Site("binary"), ordered(3)], 3)
    layer, random, rng = model.visible, Engine().random(0), np.random.default_rng(0)
    means = layer.mean(rng.normal(size=(5, layer.size)).astype(np.float32)).astype(float)
    mixture = Modes(means, np.empty((5, 0)), np.arange(1, 6) / 15, np.ones(5)).mixture(layer)
    every = layer.states(np.arange(layer.n_states))
    states, free = np.repeat(every[:1], 20_000, axis=0), None
    if is_clamped:
        free = np.tile(np.arange(layer.size) > 4, (len(states), 1))
        every = every[(every[:, :5] == every[0, :5]).all(axis=1)]
    jump = type(model.backend).jump if backend == "kernels" else Bipartite.jump
    seen = []
    for _ in range(60):
        states = jump(model.backend, mixture, states, random, free)
        seen.append(
            (states[:, None] == every).all(axis=2).argmax(axis=1) if len(seen) in (0, 59) else None
        )
    assert truth.fits_distribution(seen[-1], softmax(-model.energy(every)))
    assert not truth.fits_distribution(seen[0], softmax(-model.energy(every)))


@pytest.fixture(scope="module")
def holed_rows():
    """A model, rows with gaps, and each row's log-mass and mean by enumeration."""
    sites = [ordered(9), Site("binary"), ordered(5), Site("categorical", 3), Site("binary")]
    model, rng = random_model(sites, 40, 0.4).for_scoring(), np.random.default_rng(0)
    every = model.visible.states(np.arange(model.visible.n_states))
    free = np.repeat(rng.random((30, 5)) < 0.6, model.visible.widths, axis=1)
    free[:, 9] = True
    states = np.where(free, 0, rng.permutation(every)[:30]).astype(np.uint8)
    fits = ((every == states[:, None]) | free[:, None]).all(axis=2)
    masses = np.where(fits, -model.energy(every), -np.inf)
    modes = Modes.of_rows(model.visible, every, None, 0)
    return (
        gaps.Gaps(model, modes, states, free, 1.0),
        logsumexp(masses, 1),
        softmax(masses, 1) @ every,
    )


def test_listed_completions_are_exact(holed_rows):
    rows, masses, means = holed_rows
    np.testing.assert_allclose([found.value for found in rows.log_masses()], masses, atol=1e-5)
    np.testing.assert_allclose(rows.means(), means, atol=1e-5)


@pytest.mark.parametrize("backend", ["kernels", "arrays"])
def test_rows_solved_by_chains_are_right_in_any_company(holed_rows, backend, monkeypatch):
    rows, _, means = holed_rows
    hidden_means = rows.means(hidden=True)
    monkeypatch.setattr(gaps, "_LISTING_COST", 0)
    monkeypatch.setattr(gaps, "EXACT_COST", 0)
    monkeypatch.setattr(gaps, "Clamp", None)
    model = rows.model
    if backend == "arrays":
        model = Layered(Bipartite(model.visible, model.hidden, model.parameters.astype(float)))
    whole, part = (
        gaps.Gaps(model, rows.modes, rows.states[some], rows.free[some], 1.0)
        for some in (slice(None), slice(7, 9))
    )
    found, limit = whole.means(repeats=10), 4.5 * 0.5 / np.sqrt(2880 / 2)
    assert np.abs(found - means).max() < limit < np.abs(found[::-1] - means).max()
    assert np.abs(whole.means(hidden=True, repeats=10) - hidden_means).max() < limit
    np.testing.assert_array_equal(part.means(repeats=10), found[7:9])
    drawn = whole.draws(np.full(30, 300), Engine().random(0))
    errors = [
        own.mean(axis=0) - mean[free]
        for own, mean, free in zip(drawn, means, rows.free, strict=True)
    ]
    assert np.abs(np.concatenate(errors)).max() < 4.5 * 0.5 / np.sqrt(300)


def test_unseen_values_are_unlikely_but_possible_and_never_drawn():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"town": rng.choice(["Ayr", "Bath", "Cork"], 200), "snp": rng.integers(2, size=200)}
    )
    model = RBM(2, **BRIEF).fit(table)
    new = pd.DataFrame({"town": ["Ayr", "Derry", "Ayr", "Derry"], "snp": [1, 1, 2, None]})
    scores = model.score_samples(new)
    assert (scores[1:] < scores[0] - 4).all()
    assert (scores > -12).all()
    assert model.impute(new).town.tolist() == new.town.tolist()
    assert set(model.sample(5000).itertuples(index=False)) == set(table.itertuples(index=False))
    assert np.isfinite(
        cross_val_score(model, pd.concat([table, new[:3]]), error_score="raise")
    ).all()
    with pytest.raises(ValueError, match="not seen in training"):
        model.sample(given={"town": "Derry"})


def test_bits_and_alphabets_stay_closed():
    letters = pd.DataFrame({"a": pd.Categorical(list("ACGA") * 9, list("ACGT"))})
    model = RBM(2, **BRIEF).fit(letters)
    assert np.exp(model.score_samples(pd.DataFrame({"a": list("ACGT")}))).sum() == pytest.approx(1)
    with pytest.raises(ValueError, match="not seen in training"):
        model.score(pd.DataFrame({"a": ["X"]}))
    with pytest.raises(ValueError, match="Binary units take"):
        RBM(2, **BRIEF).fit(truth.bits(3)).score([[0, 1, 2]])


def test_the_gradient_of_contracted_weights():
    rng, engine = np.random.default_rng(0), Engine()
    visible = Layer([Site("gaussian")] * 3 + [Site("binary")], engine)
    hidden = Layer([Site("drelu")] * 2, engine)
    structure = Contracted(visible, hidden.holding(np.array([[0, 0], [2, 0.5], [3, 1], [0, 0.0]])))
    free, slope = 3 * rng.normal(size=(2, 4, 2))
    expected = truth.finite_differences(
        lambda x: (structure.matrix(x.reshape(4, 2)) * slope).sum(), free.ravel()
    )
    np.testing.assert_allclose(structure.free_gradient(slope, free).ravel(), expected, atol=1e-7)
    np.testing.assert_allclose(structure.free(structure.matrix(free)), free)


@pytest.mark.parametrize("n_iter", ["auto", 60])
def test_gaussian_hidden_units_keep_a_strong_factor(n_iter):
    rng = np.random.default_rng(0)
    X = 0.95**0.5 * rng.normal(size=(3000, 1)) + 0.05**0.5 * rng.normal(size=(3000, 32))
    model = RBM(2, visible="gaussian", hidden="gaussian", n_iter=n_iter, random_state=0).fit(
        X[:2000]
    )
    assert model.score(X[2000:]) > FactorAnalysis(2).fit(X[:2000]).score(X[2000:]) - 0.2
    assert model.sample(5000).var() == pytest.approx(X.var(), rel=0.15 if n_iter == "auto" else 0.5)
