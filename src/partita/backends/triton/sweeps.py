"""Half of a Gibbs sweep on tensor cores, with the work that annealing does on each chain.

States are float16 zeros and ones, weights are rounded to float16, and sums are float32. Each tile
keeps its own row of log-weights: with no atomics, a seed fixes the result.
"""

import triton
import triton.language as tl

OFF = tl.constexpr(-1e4)
"""A bias that keeps a padding unit off."""

MEANS, HIDDEN, VISIBLE = map(tl.constexpr, range(3))


@triton.jit
def _softplus(x):
    return tl.maximum(x, 0.0) + tl.log(1.0 + tl.exp(-tl.abs(x)))


@triton.jit
def _uniform(keys, step, chains, units):
    """Philox keys each chain and step; a short integer hash spreads that over the units."""
    counts, zeros = chains.to(tl.uint32), 0 * chains.to(tl.uint32)
    a, b, _, _ = tl.philox(keys, step.to(tl.uint32) + zeros, counts, zeros, zeros)
    x = (units[None, :].to(tl.uint32) + a[:, None]) * 0x2C1B3C6D
    x = ((x ^ (x >> 16)) + b[:, None]) * 0x7FEB352D
    x = (x ^ (x >> 15)) * 0x297A2D39
    return (((x ^ (x >> 16)) >> 9).to(tl.float32) + 0.5) * (1.0 / (1 << 23))


@triton.jit
def _beta(betas, row, chains, live, n_chains, OWN_BETAS: tl.constexpr):
    if OWN_BETAS:
        beta = tl.load(betas + row * n_chains + chains, live, 0.0)
    else:
        beta = tl.load(betas + row) + tl.zeros(chains.shape, tl.float32)
    return beta[:, None]


@triton.jit
def _add_gain(log_weights, gain, row, chains, live, n_chains):
    place = log_weights + row.to(tl.int64) * n_chains + chains
    tl.store(place, tl.load(place, live) + gain.to(tl.float64), live)


@triton.jit(do_not_specialize=["offset"])
def half_sweep(
    source, weights, base, slope, target, clock, offset, keys, betas, log_weights, free, one_hot,
    noisy, n_chains, n_units,
    N_IN: tl.constexpr, N_OUT: tl.constexpr, MODE: tl.constexpr, ANNEALS: tl.constexpr,
    OWN_BETAS: tl.constexpr, OWN_KEYS: tl.constexpr, CLAMPED: tl.constexpr, ONE_HOT: tl.constexpr,
    CHAINS: tl.constexpr, UNITS: tl.constexpr,
):  # fmt: skip
    """Draw ``target`` from the fields base + beta * (source @ weights.T + slope).

    Unless it ``ANNEALS``, beta is 1 and ``base`` is the bias. ``clock`` counts the sweeps and the
    updates. One-hot columns only get their ``noisy`` fields, for ``pick``. ``MEANS`` gives the
    means times the update's row of ``betas``.
    """
    tile = tl.program_id(0) % (N_OUT // UNITS)
    chains = tl.program_id(0) // (N_OUT // UNITS) * CHAINS + tl.arange(0, CHAINS)
    units, live = tile * UNITS + tl.arange(0, UNITS), chains < n_chains
    rows, exists = chains.to(tl.int64)[:, None], units < n_units
    columns = weights + units.to(tl.int64)[None, :] * N_IN
    total = tl.zeros((CHAINS, UNITS), tl.float32)
    for start in range(0, N_IN, 64):
        inputs = start + tl.arange(0, 64)
        states = tl.load(source + rows * N_IN + inputs[None, :], live[:, None], 0.0)
        total = tl.dot(states, tl.load(columns + inputs[:, None]), total)

    step, cells = tl.load(clock) + offset, rows * N_OUT + units[None, :]
    fixed = tl.load(base + units, exists, OFF)[None, :]
    if ANNEALS:
        own = tl.load(slope + units, exists, 0.0)[None, :]
        beta = _beta(betas, step + 1, chains, live, n_chains, OWN_BETAS)
        field = fixed + beta * (total + own)
    else:
        field = fixed + total
    if MODE == MEANS:
        result = tl.sigmoid(field) * _beta(betas, tl.load(clock + 1), chains, live, n_chains, True)
    else:
        if OWN_KEYS:
            uniform = _uniform(tl.load(keys + chains, live, 0), 2 * step + MODE, 0 * chains, units)
        else:
            uniform = _uniform(tl.load(keys), 2 * step + MODE, chains, units)
        result = (uniform < tl.sigmoid(field)).to(tl.float32)
    if CLAMPED:
        is_free = tl.load(free + cells, live[:, None], 0) != 0
        result = tl.where(
            is_free, result, tl.load(target + cells, live[:, None], 0.0).to(tl.float32)
        )
    if ONE_HOT:
        is_bit = tl.load(one_hot + units, exists, 0)[None, :] == 0
        gumbel = field - tl.log(tl.maximum(-tl.log(uniform), 2.0**-25))
        if CLAMPED:
            gumbel = tl.where(is_free, gumbel, -float("inf"))
        tl.store(noisy + cells, gumbel, live[:, None])
        tl.store(target + cells, result.to(tl.float16), live[:, None] & is_bit)
        result = tl.where(is_bit, result, 0.0)
    else:
        tl.store(target + cells, result.to(tl.float16), live[:, None])
    if ANNEALS:
        if MODE == HIDDEN:
            before = _beta(betas, step, chains, live, n_chains, OWN_BETAS)
            gain = _softplus(field) - _softplus(fixed + before * (total + own))
        else:  # The visible units' share of the next step's weight.
            gain = (_beta(betas, step + 2, chains, live, n_chains, OWN_BETAS) - beta) * result * own
        _add_gain(log_weights, tl.sum(gain, 1), tile, chains, live, n_chains)


@triton.jit(do_not_specialize=["offset"])
def pick(
    noisy, bounds, slope, target, clock, offset, betas, log_weights, n_chains, n_sites,
    N_OUT: tl.constexpr, WIDEST: tl.constexpr, ANNEALS: tl.constexpr, OWN_BETAS: tl.constexpr,
    CHAINS: tl.constexpr,
):  # fmt: skip
    """Turn on the state of a one-hot site whose noisy field is largest; -inf marks a clamp."""
    site = tl.program_id(0) % n_sites
    chains = tl.program_id(0) // n_sites * CHAINS + tl.arange(0, CHAINS)
    start, stop, live = (
        tl.load(bounds + 2 * site),
        tl.load(bounds + 2 * site + 1),
        chains < n_chains,
    )
    rows = chains.to(tl.int64)[:, None] * N_OUT
    largest, best = tl.full((CHAINS,), -float("inf"), tl.float32), tl.zeros((CHAINS,), tl.int32)
    for at in range(0, WIDEST, 32):
        units = start + at + tl.arange(0, 32)[None, :]
        fields = tl.load(noisy + rows + units, live[:, None] & (units < stop), -float("inf"))
        top = tl.max(fields, 1)
        best = tl.where(top > largest, start + at + tl.argmax(fields, 1), best)
        largest = tl.maximum(largest, top)
    linear = tl.zeros((CHAINS,), tl.float32)
    for at in range(0, WIDEST, 32):
        units = start + at + tl.arange(0, 32)[None, :]
        inside = live[:, None] & (units < stop)
        is_free = tl.load(noisy + rows + units, inside, -float("inf")) > -float("inf")
        old = tl.load(target + rows + units, inside & ~is_free, 0.0).to(tl.float32)
        result = tl.where(is_free, (units == best[:, None]).to(tl.float32), old)
        tl.store(target + rows + units, result.to(tl.float16), inside & is_free)
        if ANNEALS:
            linear += tl.sum(result * tl.load(slope + units, units < stop, 0.0), 1)
    if ANNEALS:
        step = tl.load(clock) + offset
        change = _beta(betas, step + 2, chains, live, n_chains, OWN_BETAS)
        change -= _beta(betas, step + 1, chains, live, n_chains, OWN_BETAS)
        _add_gain(log_weights, tl.sum(change, 1) * linear, site, chains, live, n_chains)


@triton.jit(do_not_specialize=["n_sweeps", "n_updates"])
def tick(clock, n_sweeps, n_updates):
    both = tl.arange(0, 2)
    tl.store(clock + both, tl.load(clock + both) + tl.where(both == 0, n_sweeps, n_updates))
