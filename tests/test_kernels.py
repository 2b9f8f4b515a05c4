"""The fused kernels against the generic array code."""

from unittest import mock

import numba
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import erfcx, expit, log_ndtr, ndtri

from partita.arrays.ascent import Rule
from partita.arrays.cpu import special
from partita.arrays.engine import Engine
from partita.arrays.rows import Batch, Batches
from partita.backends.array.bipartite import Bipartite
from partita.backends.numba import couplings, layout, sums
from partita.backends.numba.bipartite import TiledBipartite
from partita.models.layered.model import Layered
from partita.partition.annealing import Route, log_mean
from partita.training.optimiser import Optimiser
from partita.units.layer import Layer
from partita.units.site import Site

BIT = Site("binary")
sizes = st.sampled_from([1, 5, 63, 64, 65, 130])
quick = settings(derandomize=True, max_examples=25, deadline=None)


def both(sites, n_hidden, spread=0.4, n_threads=2):
    """The same model on the kernels and on array code, and states from empty to full.

    The weights are multiples of 1 / 1024, which 16 bits hold exactly.
    """
    rng, width = np.random.default_rng(n_hidden), sum(site.width for site in sites)
    weights = (rng.normal(0, 1024 * spread, (width, n_hidden)).round() / 1024).astype(np.float32)
    biases = rng.normal(size=width), rng.normal(size=n_hidden)
    engine = Engine(n_threads)
    fused = Layered.of(Layer(sites, engine), Layer([BIT] * n_hidden, engine), weights, *biases)
    generic = Layered(Bipartite.copy_of(fused.visible, fused.hidden, fused.parameters))
    assert isinstance(fused.backend, TiledBipartite)
    field = biases[0] + rng.permutation(np.linspace(-4, 8, 150))[:, None]
    return fused, generic, generic.visible.draw(field, Engine().random(0)).astype(np.uint8)


def test_array_code_gives_the_same_in_blocks():
    fused, generic, states = both([BIT] * 130, 65)
    states = np.tile(states, (9, 1))  # Two whole blocks and a short one.
    np.testing.assert_allclose(generic.energy(states), fused.energy(states), atol=2e-4)
    np.testing.assert_allclose(
        generic.backend.hidden_means(states), fused.backend.hidden_means(states), atol=1e-5
    )


@pytest.mark.parametrize("spread", [0, 0.4])
def test_work_of_a_layer_whose_product_would_overflow(spread):
    fused, generic, states = both([BIT] * 5, 9000, spread)
    fused.hidden.bias[:] = generic.hidden.bias[:] = 0  # The largest factors.
    before, after = np.random.default_rng(0).random((2, len(states)))
    ours, theirs = (m.ladder().log_ratio(states, before, after) for m in (fused, generic))
    np.testing.assert_allclose(ours, theirs, atol=2e-3)


@quick
@given(sizes, sizes, st.booleans())
def test_energy_means_and_work(n_sites, n_hidden, one_hot):
    fused, generic, states = both([BIT] * n_sites + [Site("categorical", 7)] * one_hot, n_hidden)
    for rows in (states, scipy.sparse.csr_array(states), np.asfortranarray(states, float)):
        np.testing.assert_allclose(fused.energy(rows), generic.energy(states), atol=2e-4)
        np.testing.assert_allclose(
            fused.backend.hidden_means(rows), generic.backend.hidden_means(states), atol=1e-5
        )
    before, after = np.random.default_rng(0).random((2, len(states)))
    ours, theirs = (m.ladder(states).log_ratio(states, before, after) for m in (fused, generic))
    np.testing.assert_allclose(ours, theirs, atol=5e-4)


@quick
@given(sizes, sizes, st.booleans(), st.booleans())
def test_update(n_visible, n_hidden, centred, adam):
    fused, generic, states = both([BIT] * n_visible, n_hidden)
    with mock.patch.object(couplings, "_SMALL_MODEL", np.inf):
        compare_updates(fused, generic, states, centred, adam)


def compare_updates(fused, generic, states, centred, adam):
    rule = Rule(0.01, 0.9, 0.99, 0.01, 1e-3, 1e-3, 1e-2) if adam else Rule(0.1, 0.5, l2=0.01)
    data = Batch(states[:70], np.random.default_rng(0).dirichlet(np.ones(70)))
    for model in (fused, generic):
        optimiser = Optimiser.start(model, states.mean(axis=0), centred, 0.01, False)
        for _ in range(3):
            optimiser.ascend(model, data, Batch(states[70:], np.full(80, 1 / 80)), rule)
    # A plain bias also gathers the rounding of all its weights; the centred one is what is stepped.
    weights, visible, hidden = (a - b for a, b in zip(fused.parts, generic.parts, strict=True))
    visible += weights @ optimiser.hidden_centre
    hidden += optimiser.visible_centre @ weights
    for error in (weights, visible, hidden):
        np.testing.assert_allclose(error, 0, atol=1e-4)
    # Both orientations of the tiles must have followed.
    moved = [m.step(states, Engine().random(1), 3) for m in (fused, fused.for_training())]
    np.testing.assert_array_equal(*moved)


@pytest.mark.parametrize("centred", [False, True])
def test_update_in_16_bits(centred):
    fused, generic, states = both([BIT] * 200, 130)
    assert fused.backend.couplings.is_rounded
    compare_updates(fused, generic, states, centred, adam=False)
    np.testing.assert_allclose(fused.parts.weights, generic.parts.weights, atol=2e-5)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("n_hidden", [20, 130])
def test_many_updates_in_one_call_are_single_updates(n_hidden, restart):
    """The second model's chains are replayed, one update at a time, through array code."""
    sites, rng = [BIT] * 150 + [Site("categorical", 5)], np.random.default_rng(0)
    (at_once, generic, states), one_by_one = both(sites, n_hidden), both(sites, n_hidden, 0.4, 1)[0]
    order, weights = rng.permutation(150).reshape(5, 30), rng.dirichlet(np.ones(30), 5)
    weights[-1, 20:] = 0
    rules = [Rule(0.1 / n, 0.5, l2=0.01) for n in range(1, 6)]
    chains = None if restart else states[:77]
    memories = [
        Optimiser.start(m, states.mean(0), True, 0.01, False)
        for m in (at_once, one_by_one, generic)
    ]
    data, random = Batches(states, order, weights), Engine().random(3)
    ends = at_once.updater.ascend_through(data, chains, 2, rules, memories[0], Engine().random(3))
    for n, rule in enumerate(rules):
        batch = Batches(states, order[n : n + 1], weights[n : n + 1])
        moved = one_by_one.updater.ascend_through(batch, chains, 2, [rule], memories[1], random)
        chains = None if restart else moved
        fantasy = Batch(moved, weights[n] if restart else np.full(77, weights[n].sum() / 77))
        memories[2].ascend(generic, Batch(states[order[n]], weights[n]), fantasy, rule)
    np.testing.assert_array_equal(ends, moved)
    np.testing.assert_array_equal(at_once.parameters, one_by_one.parameters)
    np.testing.assert_allclose(at_once.parameters, generic.parameters, atol=3e-4)


def test_weights_that_outgrow_16_bits_are_followed():
    fused, _, states = both([BIT] * 200, 130)
    memory, kinds = Optimiser.start(fused, states.mean(axis=0), False, 0, False), []
    on, off = (Batch(np.full((1, 200), bit, np.uint8), np.ones(1)) for bit in (1, 0))
    for _ in range(7):
        memory.ascend(fused, on, off, Rule(3.0))
        moved = [m.step(states, Engine().random(1), 2) for m in (fused, fused.for_training())]
        np.testing.assert_array_equal(*moved)
        kinds.append(fused.backend.couplings.is_rounded)
    assert kinds == [True] * 4 + [False] * 3


@numba.njit
def sum_fields(fields, words, rounded, bias):
    lists = sums.make_lists(len(words), 64 * words.shape[1])
    sums.update_fields(fields, words, words, True, rounded.up, rounded.unit[0], bias, lists)


@quick
@given(st.floats(0.01, 15.9), st.sampled_from([-1, 1]))
def test_rounded_weights_are_near_and_their_sums_do_not_overflow(largest, sign):
    sizes = np.random.default_rng(0).uniform(0.9, 1, (192, 128))
    sizes[:2] = 1
    weights = (sign * largest * sizes).astype(np.float32)
    rounded = couplings.couplings_of(layout.tiled(weights))
    assert rounded.is_rounded
    states = np.vstack([np.eye(192), np.tri(192)]).astype(np.uint8)
    words, fields = layout.pack(states), np.empty((len(states) + 1, 128), np.float32)
    sum_fields(fields.ravel(), words, rounded, np.zeros(128, np.float32))
    assert abs(fields[:192] - weights).max() <= largest / 26_000
    np.testing.assert_allclose(fields[:-1], states @ fields[:192].astype(float), rtol=2e-6)


def test_annealing_is_unbiased_however_coarse_the_rounding():
    _, generic, _ = both([BIT] * 300, 6, spread=0.1)
    generic.parts.weights[:] = np.abs(generic.parts.weights) / 32
    generic.parts.weights[0, 0] = -1000  # Now most other weights round to 0.
    generic.visible.bias[0] = -30
    truth = generic.exact_log_partition()
    with mock.patch.object(couplings, "_COARSEST_UNIT", 1):
        model = Layered.of(
            *(Layer(layer.sites, Engine()) for layer in (generic.visible, generic.hidden)),
            *generic.parts,
        )
        assert model.backend.couplings.unit[0] == 1 / 16
    route = Route(model.ladder(), model).forward(20_000, 50, Engine().random(0))
    value, error = log_mean(route.log_weights)
    uncorrected = log_mean(route.log_weights - route.ladder.rounding(route.states))[0]
    assert abs(value - truth) < 4 * error < 0.5 < abs(uncorrected - truth)


@pytest.mark.parametrize("shape", [(3, 70), (7, 7), (200, 13), (9, 20), (40, 19)])
def test_enumeration(shape):
    fused, generic, _ = both([BIT] * shape[0], shape[1], spread=2)
    assert fused.exact_log_partition() == pytest.approx(generic.exact_log_partition(), rel=1e-12)


def test_sweeps_over_many_words_and_kinds():
    fused, generic, states = both(
        [BIT] * 61
        + [Site("categorical", 5), BIT] * 11
        + [Site("categorical", n) for n in (70, 32)],
        70,
        0.25,
    )
    start, n = np.tile(states[:1], (20_000, 1)), 20_000
    free = np.tile(np.repeat(np.arange(85) % 3 > 0, np.diff(fused.visible.bounds)), (n, 1))
    ours, theirs, one_step = (
        model.step(start, Engine().random(seed), steps, free)
        for seed, (model, steps) in enumerate([(fused, 4), (generic, 4), (fused, 1)])
    )
    np.testing.assert_array_equal(ours[~free], start[~free])

    def largest_z(a, b):
        return (abs(a.mean(0) - b.mean(0)) / np.sqrt((a.var(0) + b.var(0) + 1e-9) / n)).max()

    assert largest_z(ours, theirs) < 4.5 < largest_z(one_step, theirs)


def test_draws_are_independent_and_right_in_the_tails():
    engine, n = Engine(2), 200_000
    bias = np.concatenate([np.zeros(128), np.linspace(-9, 9, 64)])
    layers = Layer([BIT] * len(bias), engine), Layer([BIT], engine)
    model = Layered.of(*layers, np.zeros((len(bias), 1), np.float32), bias, np.zeros(1))
    draws = model.step(np.zeros((n, len(bias)), np.uint8), engine.random(0))
    tails = stats.binom(n, expit(bias))
    assert np.minimum(tails.cdf(draws.sum(0)), tails.sf(draws.sum(0) - 1.0)).min() > 1e-5
    signs = 2 * np.hstack([draws[1:, :128], draws[:-1, :128]]).astype(np.float32) - 1
    z = (signs.T @ signs)[np.triu_indices(256, 1)] / np.sqrt(n - 1)
    assert abs(z).max() < 5.3
    ones = draws[:, :64].sum(axis=1)
    assert abs(ones.var() / 16 - 1) < 4 * np.sqrt(2 / n)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 2e-5), (np.float64, 1e-12)])
def test_special_functions(dtype, rtol):
    x = np.concatenate([np.linspace(-12, 12, 1001), [-1e4, -1e3, -80, 80, 1e3, 0]]).astype(dtype)
    exact = x.astype(float)
    truths = {
        special.expit: expit(exact),
        special.softplus: np.logaddexp(0, exact),
        special.exp_of_minus_abs: np.exp(-abs(exact)),
        special.log_ndtr: log_ndtr(exact),
        special.normal_hazard: np.sqrt(2 / np.pi) / erfcx(-exact / np.sqrt(2)),
    }
    for function, truth in truths.items():
        for part in (slice(None), slice(64), slice(3), slice(0), slice(None, None, -2)):
            found = function(x[None, part])
            assert found.dtype == dtype
            np.testing.assert_allclose(found[0], truth[part], rtol=rtol, atol=1e-37)


def test_normal_quantile_in_both_tails():
    p = np.concatenate([np.logspace(-300, -0.01, 3000), 1 - np.logspace(-15, -0.3, 500)])
    np.testing.assert_allclose(special.ndtri(p), ndtri(p), rtol=0, atol=1e-12)


def test_single_precision_noise():
    random, n = Engine().random(0), 400_001
    normal, uniform = random.normal((n,), np.float32), random.uniform((n,), np.float32)
    assert normal.dtype == uniform.dtype == np.float32
    assert stats.kstest(normal, "norm").pvalue > 1e-3 > stats.kstest(1.02 * normal, "norm").pvalue
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3
    # The two halves share their radii.
    squares = normal[: n // 2] ** 2, normal[n // 2 + 1 :] ** 2
    assert abs(np.corrcoef(*squares)[0, 1]) < 4 / np.sqrt(n // 2)


@quick
@given(sizes, st.integers(0, 5), st.sampled_from([bool, np.uint8, np.float32]))
def test_packing(width, n_rows, dtype):
    states = (np.random.default_rng(width).random((n_rows, width)) < 0.6).astype(dtype)
    words = layout.pack(states)
    assert np.unpackbits(words.view(np.uint8)).sum() == states.sum()
    np.testing.assert_array_equal(layout.unpack(words, width), states)
    np.testing.assert_array_equal(layout.pack(scipy.sparse.csr_array(states)), words)


@pytest.mark.parametrize("n_hidden", [3, 70])
def test_fields_of_a_wide_layer_do_not_depend_on_neighbours(n_hidden):
    fused, generic, states = both([BIT] * 2100, n_hidden, spread=0.05)
    together = fused.backend.hidden_means(states)
    np.testing.assert_allclose(together, generic.backend.hidden_means(states), atol=2e-5)
    np.testing.assert_array_equal(
        together, [fused.backend.hidden_means(row[None])[0] for row in states]
    )
    betas = np.linspace(0, 1, 5)[:, None]
    ends, weights = fused.ladder().anneal(states, betas, Engine().random(0))
    # The last weight comes from fields that were kept up by flips.
    before, earlier = fused.ladder().anneal(states, betas[:-1], Engine().random(0))
    last = generic.ladder().log_ratio(before, np.full(150, 0.75), np.ones(150))
    np.testing.assert_allclose(weights - earlier, last, atol=5e-4)
    assert (ends != before).any()


@pytest.mark.parametrize("restart", [False, True])
def test_an_update_moves_its_chains_by_k_sweeps(restart):
    fused, _, states = both([BIT] * 150 + [Site("categorical", 5)], 130)
    data = Batches(states, np.arange(60)[None], np.ones((1, 60)))
    chains, memory = (
        states[:60] if restart else states[60:],
        Optimiser.start(fused, states[0], False, 0, False),
    )
    random = Engine().random(0)
    with mock.patch.object(type(random), "key", lambda self: int(self.keys(1)[0])):
        expected = fused.step(chains, Engine().random(0), 3)
    moved = fused.updater.ascend_through(
        data, None if restart else chains, 3, [Rule(0.1)], memory, random
    )
    np.testing.assert_array_equal(moved, expected)
