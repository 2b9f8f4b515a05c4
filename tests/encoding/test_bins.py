"""A numeric column's bins, against sums and quadrature."""

import json

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from partita.encoding.binning import bin_count, bins_for
from partita.encoding.bins import Bins

RNG = np.random.default_rng(0)
COLUMNS = {
    "normal": RNG.normal(size=800),
    "heavy": RNG.lognormal(3, 2, 800),
    "unit interval": RNG.beta(0.6, 0.6, 800),
    "zeros": np.where(RNG.random(800) < 0.6, 0, RNG.gamma(2, 200, 800)),
    "zeros amid": np.where(RNG.random(800) < 0.3, 0, RNG.normal(size=800)),
    "two groups": np.r_[RNG.uniform(0, 1, 400), RNG.uniform(100, 101, 400)],
    "counts": RNG.poisson(40, 800).astype(float),
    "hundreds": 100.0 * RNG.integers(5, 400, 800),
    "half stars": RNG.integers(1, 11, 800) / 2,
    "cents": RNG.gamma(2, 3, 800).round(2) + 0.01,
    "single cents": RNG.gamma(2, 3, 800).round(2).astype(np.float32),
    "255ths": RNG.integers(256, size=800) / 255,
    "three rows": np.array([1.5, 2.7, 3.1]),
}


def bins_of(values):
    return bins_for(*np.unique(values, return_counts=True), bin_count(len(values), 1))


def draws_of(bins, count=20_000):
    rng, shares = np.random.default_rng(1), np.array(bins.shares)
    return bins.draw(rng.choice(len(bins), count, p=shares / shares.sum()), rng)


def mass_of(bins, n):
    """By a sum over the grid or by quadrature, with the far tails in log steps."""

    def density(x):
        x = np.atleast_1d(x).astype(float)
        return np.exp(bins.log_densities(x)) * (bins.codes(x) == n)

    low, high = bins.lows[n], bins.highs[n]
    start, stop = bins.borders[n : n + 2]
    if bins.step:
        reach = 2000 * (high - low)
        places = np.arange(max(start, low - reach) + 0.5, min(stop, high + reach))
        return bins.step * density(bins.origin + bins.step * places).sum()
    total = (
        density(low)[0] if low == high else integrate.quad(lambda x: density(x)[0], low, high)[0]
    )
    for edge, room in ((low, start - low), (high, stop - high)):
        if room:
            far = np.geomspace(1e-12, min(abs(room), 1e12) * (1 - 1e-12), 20_000)
            total += np.trapezoid(density(edge + np.sign(room) * far), far)
    return total


@pytest.mark.parametrize("name", COLUMNS)
def test_each_bin_holds_a_probability_of_one(name):
    bins = bins_of(COLUMNS[name])
    np.testing.assert_allclose([mass_of(bins, n) for n in range(len(bins))], 1, atol=1e-3)


@pytest.mark.parametrize("name", COLUMNS)
def test_draws_stay_in_their_bins_and_resemble_the_column(name):
    values, bins = COLUMNS[name], bins_of(COLUMNS[name])
    which = np.repeat(np.arange(len(bins)), 50)
    assert (bins.codes(bins.draw(which, np.random.default_rng(0))) == which).all()
    drawn = draws_of(bins).astype(values.dtype)
    assert stats.ks_2samp(values.round(9), drawn.round(9)).pvalue > 0.01
    assert len(values) < 10 or stats.ks_2samp(values, drawn + values.std() / 3).pvalue < 1e-4


def test_draws_follow_the_density_within_a_tilted_bin():
    bins = Bins((0.0,), (2.0,), (-3.0,), (0.0,), (1.0,))
    truth = stats.truncexpon(3, scale=2 / 3)
    np.testing.assert_allclose(bins.log_densities(np.array([0.1, 1.9])), truth.logpdf([0.1, 1.9]))
    assert bins.means[0] == pytest.approx(truth.mean())
    assert stats.kstest(draws_of(bins), truth.cdf).pvalue > 1e-3
    assert stats.kstest(draws_of(bins), stats.truncexpon(2.5, scale=0.8).cdf).pvalue < 1e-3


def test_draws_respect_what_the_column_shows():
    drawn = {name: draws_of(bins_of(values)) for name, values in COLUMNS.items()}
    assert drawn["heavy"].min() > 0
    assert drawn["cents"].min() > 0
    assert 0 < drawn["unit interval"].min() < drawn["unit interval"].max() < 1
    assert not ((drawn["two groups"] > 1.1) & (drawn["two groups"] < 99.9)).any()
    assert set(drawn["half stars"]) == set(COLUMNS["half stars"])
    for name in ("zeros", "zeros amid"):
        assert (drawn[name] == 0).mean() == pytest.approx((COLUMNS[name] == 0).mean(), abs=0.02)
    for name, digits in {"counts": 0, "hundreds": -2, "cents": 2, "single cents": 2}.items():
        assert (drawn[name] == drawn[name].round(digits)).all()
    np.testing.assert_allclose(drawn["255ths"] * 255, (drawn["255ths"] * 255).round(), atol=1e-9)


@pytest.mark.parametrize("name", ["normal", "heavy", "unit interval", "two groups"])
def test_no_value_is_copied_or_kept(name):
    values, bins = COLUMNS[name], bins_of(COLUMNS[name])
    assert not np.isin(values, np.r_[draws_of(bins), bins.lows, bins.highs]).any()
    assert np.bincount(bins.codes(values).astype(int)).min() >= 5


def test_the_bins_say_nothing_of_an_outlier():
    incomes = RNG.lognormal(10, 0.5, 500).round()
    assert bins_of(np.r_[incomes, 3e6]) == bins_of(np.r_[incomes, 9e9])


def test_a_guess_is_a_value_that_can_occur():
    bins = bins_of(COLUMNS["zeros"])
    chances = np.tile(bins.shares, (2, 1))
    chances[1, 0] = 0.1
    chances /= chances.sum(axis=1, keepdims=True)
    drawn = np.random.default_rng(0).choice(bins.means, 100_000, p=chances[1])
    expected = [0, stats.trim_mean(drawn, 0.05)]
    np.testing.assert_allclose(bins.best_guesses(chances), expected, rtol=0.01)
    stars = bins_of(COLUMNS["half stars"])
    assert stars.best_guesses(np.array([[0.4, 0.3, 0.3, *[0] * 7]])) == 1.0


NUMBERS = (
    st.floats(-1e30, 1e30)
    | st.integers(-20, 20).map(float)
    | st.integers(0, 999).map(lambda n: n / 100)
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.tuples(NUMBERS, st.integers(1, 9)), min_size=1, max_size=60), NUMBERS)
@example([(0.3, 5), (0.1 + 0.2, 5), (1.0, 1)], 0.0)
def test_any_column_gets_sound_bins(pairs, other):
    values = np.repeat(*map(np.array, zip(*pairs, strict=True)))
    bins = bins_of(values)
    assert Bins.from_record(json.loads(json.dumps(bins.to_record()))) == bins
    assert np.isfinite(bins.log_densities(np.r_[values, other])).all()
    drawn = draws_of(bins, 200)
    assert np.isfinite(np.r_[drawn, bins.levels.places]).all()
    assert values.min() < 0 or drawn.min() >= 0
