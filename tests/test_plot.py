import copy
import io
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

from partita import RBM, Diagnostics, plot

NOT_MATH = r"$\nope{$"


@pytest.fixture
def ax():
    return Figure(figsize=(4, 3)).subplots()


def random_rbm(n_visible, n_hidden=4, **params):
    weights = np.random.default_rng(0).normal(size=(n_visible, n_hidden))
    return RBM.from_weights(weights, np.zeros(n_visible), np.zeros(n_hidden), **params)


def two_modes(strength):
    weights = np.full((12, 1), strength)
    return RBM.from_weights(weights, -weights[:, 0] / 2, [-6 * strength], random_state=0)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "name": [f"row {i}" for i in range(200)],
            NOT_MATH: rng.choice([NOT_MATH, "b", " "], 200),
            "vote": rng.choice(["y", "n"], 200),
        }
    )
    X.loc[::7, "vote"] = None
    return RBM(3, n_iter=2, random_state=0).fit(X), X


def points(ax, label):
    (found,) = (each for each in ax.collections if each.get_label().startswith(label))
    return np.asarray(found.get_offsets())


@pytest.mark.parametrize(
    "wrap", [np.array, sparse.csr_array, pd.DataFrame, lambda rows: rows.reshape(3, 2, 3)]
)
def test_images_are_tiled_in_reading_order(ax, wrap):
    rows = np.arange(18.0).reshape(3, 6)
    assert plot.images(wrap(rows), ax, (2, 3)) is ax
    grid = ax.images[0].get_array()
    for row, tile in zip(rows, (grid[:2, :3], grid[:2, 4:], grid[3:, :3]), strict=True):
        assert tile.ravel().tolist() == row.tolist()
    assert grid[3:, 4:].mask.all()


def test_gaps_in_images_show_a_backing(ax):
    pixels, backing = plot.images([[0, 1, np.nan, 1]], ax).images
    assert pixels.get_array().mask.ravel().tolist() == [False, False, True, False]
    assert backing.zorder < pixels.zorder


def test_filters_show_the_strongest_unit_first(ax):
    weights = np.array([[0.1, 0, 0, 0], [1, -4, 2, 0], [0, 0, 0, 0]])
    grid = plot.filters(RBM.from_weights(weights.T, np.zeros(4), np.zeros(3)), ax).images[0]
    assert grid.get_array()[:2, :2].ravel().tolist() == [0.25, -1, 0.5, 0]
    assert grid.get_clim() == (-1, 1)


def test_filters_of_grey_levels_show_the_trend(ax):
    weights = np.array([[0, 1, 2], [2, 1, 0], [5, 5, 5], [0, 0.5, 1]]).reshape(12, 1)
    model = RBM.from_weights(weights, np.zeros(12), [0], visible="categorical", n_states=3)
    assert plot.filters(model, ax).images[0].get_array().ravel().tolist() == [1, -1, 0, 0.5]


def test_learning_curve_shows_history_bounds_and_events(ax):
    model = random_rbm(4)
    keys = "epoch", "training", "validation", "stderr", "event"
    stages = (1, -9, -10, 0.5, ""), (2, -7, -8, 0.1, "rejoined"), (3, -6, None, 0.0, "")
    model.history_ = [dict(zip(keys, stage, strict=True)) for stage in stages]
    training, validation, event = plot.learning_curve(model, ax).lines
    assert training.get_xydata().tolist() == [[1, -9], [2, -7], [3, -6]]
    assert validation.get_xydata().tolist() == [[1, -10], [2, -8]]
    assert (event.get_xdata()[0], ax.texts[0].get_text()) == (2, "rejoined")
    band = ax.collections[0].get_paths()[0].vertices
    assert set(band[band[:, 0] == 1, 1]) == {-10.5, -7.5}


def test_logo_stacks_weights_in_the_zero_sum_gauge(ax):
    weights = np.array([[13.0], [11], [6]])
    model = RBM.from_weights(weights, np.zeros(3), [0], visible="categorical", n_states=3)
    letters = {p.get_gid(): p.get_path().get_extents() for p in plot.logo(model, 0, ax).patches}
    spans = [letters[label].intervaly for label in "012"]
    np.testing.assert_allclose(spans, [[1, 4], [0, 1], [-4, 0]], atol=1e-9)


def test_projection_uses_the_axes_of_the_data(ax):
    rng = np.random.default_rng(0)
    X = np.repeat(rng.random((100, 1)) < 0.5, 9, axis=1)
    plot.projection(np.ones((5, 9), bool), X, ax)
    data, samples = points(ax, "data"), points(ax, "samples")
    assert np.ptp(data[:, 0]) == pytest.approx(3)
    np.testing.assert_allclose(samples[:, 0], data[X[:, 0], 0][0])
    assert "100%" in ax.get_xlabel()


def test_moments_are_those_of_the_known_cells(ax):
    X = np.array([[0, 0], [1, 1], [1, 1], [1, np.nan]])
    plot.moments(np.array([[0, 1], [1, 0]]), X, ax)
    np.testing.assert_allclose(points(ax, "means"), [[0.75, 0.5], [2 / 3, 0.5]])
    np.testing.assert_allclose(points(ax, "pair"), [[1, -1]])


def test_weighted_pictures_are_those_of_repeated_rows(ax):
    rng, model = np.random.default_rng(0), random_rbm(5)
    X, counts = rng.integers(2, size=(60, 5)).astype(float), rng.integers(4, size=60)
    X[rng.random(X.shape) < 0.1] = np.nan
    repeated, samples = pd.DataFrame(X.repeat(counts, axis=0)), model.sample(50, random_state=0)
    plot.moments(model, X, ax, samples=samples, sample_weight=counts)
    np.testing.assert_allclose(points(ax, "means")[:, 0], repeated.mean())
    pairs = repeated.corr().to_numpy()[np.triu_indices(5, 1)]
    np.testing.assert_allclose(np.sort(points(ax, "pair")[:, 0]), np.sort(pairs), atol=1e-12)
    one, other = Figure().subplots(2)
    plot.projection(model, X, one, samples=samples, sample_weight=counts)
    plot.projection(model, repeated.to_numpy(), other, samples=samples)
    np.testing.assert_allclose(abs(points(one, "samples")), abs(points(other, "samples")))


def test_a_few_heavy_rows_among_many_are_not_lost(ax):
    X, weights = np.zeros((30_000, 2)), np.ones(30_000)
    X[:3], weights[:3] = 1, 9999
    plot.moments(random_rbm(2), X, ax, sample_weight=weights)
    np.testing.assert_allclose(points(ax, "means")[:, 0], 0.5, atol=0.01)


def test_a_model_matches_the_moments_of_its_own_large_sparse_data(ax):
    model = random_rbm(8)
    X = sparse.csr_array(model.sample(20_000, random_state=1))
    for label in ("means", "pair"):
        data, samples = points(plot.moments(model, X, ax.figure.subplots()), label).T
        np.testing.assert_allclose(data, samples, atol=0.15)
    assert len(points(plot.projection(model, X, ax), "data")) == 2000


@pytest.mark.parametrize(("strength", "last"), [(0.2, 0), (8.0, 1)])
def test_mixing_tells_free_chains_from_stuck_ones(ax, strength, last):
    curve = plot.mixing(two_modes(strength), ax).lines[0].get_ydata()
    assert curve[0] == pytest.approx(1)
    assert curve[-1] == pytest.approx(last, abs=0.15)


def test_mixing_shows_the_sampler_and_leaves_the_models_stream_alone(ax):
    model = two_modes(1.0)
    twin, rates = copy.deepcopy(model), np.array([0.2, 0.7])
    drawn = model.sample(50, random_state=0), Diagnostics("tempering", 9.0, 1.31, rates)
    plot.mixing(model, ax, drawn=drawn)
    assert "R-hat 1.31" in ax.texts[0].get_text()
    assert [bar.get_height() for bar in ax.child_axes[0].patches] == [0.2, 0.7]
    np.testing.assert_array_equal(model.sample(20), twin.sample(20))


def test_tables_with_gaps_and_awkward_text_are_drawn_without_a_change_of_style(table):
    model, X = table
    style, figure = dict(matplotlib.rcParams.copy()), Figure()
    axes = figure.subplots(2, 3).ravel()
    assert f"{NOT_MATH}=b" in [t.get_text() for t in plot.filters(model, axes[0]).get_yticklabels()]
    assert plot.logo(model, 0, axes[1]).get_xticklabels()[0].get_text() == NOT_MATH
    assert len(points(plot.projection(model, X, axes[2]), "data")) == len(X)
    assert len(points(plot.moments(model.sample(50), X, axes[3]), "means")) == 4
    assert np.isfinite(plot.mixing(model, axes[4]).lines[0].get_ydata()).all()
    figure.savefig(io.BytesIO())  # Mathtext would fail here.
    assert dict.__eq__(dict(matplotlib.rcParams.copy()), style)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: plot.images(np.zeros((2, 6))), ValueError, "product of 6"),
        (lambda: plot.images([["a"]]), ValueError, "need numbers"),
        (lambda: plot.filters(random_rbm(6), shape=(2, 2)), ValueError, "product of 6"),
        (lambda: plot.filters(RBM()), NotFittedError, "not fitted"),
        (lambda: plot.mixing(LogisticRegression()), TypeError, "rows alone"),
        (lambda: plot.learning_curve(random_rbm(4)), ValueError, "no log-likelihoods"),
        (lambda: plot.logo(random_rbm(4), 4), ValueError, "from 0 to 3"),
        (lambda: plot.logo(random_rbm(4, visible="gaussian"), 0), ValueError, "hold numbers"),
        (lambda: plot.moments(np.eye(2), np.eye(3)), ValueError, "3 columns"),
    ],
)
def test_what_cannot_be_drawn_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_only_pictures_import_matplotlib_and_they_make_their_own_axes():
    code = (
        "import sys; from partita import RBM; assert 'matplotlib' not in sys.modules;"
        "import matplotlib; matplotlib.use('agg');"
        "from partita.plot import images; assert images([[0, 1, 1, 0]]).images"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
