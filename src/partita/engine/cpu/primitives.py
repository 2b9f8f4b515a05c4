"""The inner loops of the kernels, each on 64 units at once. ``*_at`` is a flat position."""

import math

from numba import types

from partita.engine import ascent
from partita.engine.cpu import lanes
from partita.engine.cpu.lanes import F64, I64, LANES, Accumulator, Lanes, Memory, lanewise, loop

WINDOW = 32


@lanewise()
def add_rows(
    out: Memory,
    out_at: Lanes,
    start: Memory,
    start_at: Lanes,
    tiles: Memory,
    tile_at: Lanes,
    offsets: Memory,
    factors: Memory,
    first: Lanes,
    last: Lanes,
) -> None:
    """out = start + the listed rows of one tile, each times its factor."""
    total = Accumulator(start.load(start_at))
    with loop(first, last) as entry:
        total.lanes += tiles.load(tile_at + offsets.scalar(entry)) * factors.scalar(entry)
    out.store(out_at, total.lanes)


@lanewise(types.uint64)
def draw_bits(
    fields: Memory, at: Lanes, base: Memory, base_at: Lanes, beta: Lanes, key: Lanes
) -> Lanes:
    """A word whose bits are on with probability sigmoid(base + beta * field)."""
    field = fields.load(at) * beta + base.load(base_at)
    odds = lanes.exp_of_minus_abs(field)
    # Drawing the rarer outcome keeps both tails accurate to 2**-32.
    rarer = lanes.uniform(key) * (odds + 1) < odds
    return rarer.packed() ^ (field > 0).packed()


@lanewise()
def add_gumbel_noise(
    out: Memory,
    fields: Memory,
    at: Lanes,
    base: Memory,
    base_at: Lanes,
    beta: Lanes,
    key: Lanes,
    free: Lanes,
) -> None:
    """Fields plus noise, such that a site's largest is a draw from its free states' softmax."""
    exponential = (-lanes.log(lanes.uniform(key))).at_least(2.0**-25)
    noisy = fields.load(at) * beta + base.load(base_at) - lanes.log(exponential)
    out.store(base_at, free.unpacked().select(noisy, -math.inf))


@lanewise(types.int64)
def position_of_largest(values: Memory, at: Lanes, count: Lanes) -> Lanes:
    """Among the ``count`` values from ``at``, which are at most ``WINDOW``; with no branch."""
    inside = ((count.like(1) << count) - 1).unpacked(WINDOW)
    window = inside.select(values.load(at, WINDOW), -math.inf)
    return at + ((window < window.total(Lanes.at_least)).packed() ^ -1).lowest_bit()


@lanewise(types.float64)
def softplus_change(
    fields: Memory, at: Lanes, base: Memory, width: Lanes, before: Lanes, after: Lanes
) -> Lanes:
    """How the sum of softplus(base + beta * field) changes between two betas."""
    total = Accumulator(base.load(0).like(0))
    with loop(0, width, LANES) as unit:
        field, offset = fields.load(at + unit), base.load(unit)
        total.lanes += lanes.softplus(field * after + offset) - lanes.softplus(
            field * before + offset
        )
    return total.lanes.total().to(F64)


@lanewise(types.float64)
def softplus_sum(fields: Memory, at: Lanes) -> Lanes:
    return lanes.softplus(fields.load(at)).to(F64).total()


@lanewise()
def apply_sigmoid(fields: Memory, at: Lanes) -> None:
    fields.store(at, lanes.sigmoid(fields.load(at)))


@lanewise(types.float32)
def ascend_row(
    weights: Memory,
    at: Lanes,
    first: Memory,
    first_at: Lanes,
    second: Memory,
    gradients: Memory,
    visible_gradient: Lanes,
    visible_centre: Lanes,
    hidden_gradient: Memory,
    hidden_centre: Memory,
    hidden_at: Lanes,
    shifts: Memory,
    shifts_at: Lanes,
    coefficients: Memory,
) -> Lanes:
    """Centre, penalise and apply the gradient of 64 weights of one visible unit.

    Adds visible_centre * change to ``shifts`` and returns change . hidden_centre: what the
    biases must give up for the centred ones to stay.
    """
    rule = ascent.Rule(*(coefficients.scalar(n) for n in range(len(ascent.Rule._fields))))  # type: ignore[arg-type]
    old, centre = weights.load(at), hidden_centre.load(hidden_at)
    gradient = (
        gradients.load(0)
        - hidden_gradient.load(hidden_at) * visible_centre
        - centre * visible_gradient
    )
    gradient = ascent.penalised(Lanes, rule, gradient, old)
    change, *moments = ascent.step(Lanes, rule, gradient, first.load(first_at), second.load(at))
    weights.store(at, old + change)
    first.store(first_at, moments[0])
    second.store(at, moments[1])
    shifts.store(shifts_at, shifts.load(shifts_at) + change * visible_centre)
    return (change * centre).total()


@lanewise()
def transpose_16(out: Memory, out_at: Lanes, source: Memory, source_at: Lanes) -> None:
    """Transpose a 16 x 16 block between two tiles, by four rounds of interleaving."""
    rows = [source.load(source_at + row * LANES, 16) for row in range(16)]
    low = [lane // 2 + 16 * (lane % 2) for lane in range(16)]
    orders = (low, [lane + 8 for lane in low])
    for _ in range(4):
        rows = [rows[n].shuffle(order, rows[n + 8]) for n in range(8) for order in orders]
    for row, value in enumerate(rows):
        out.store(out_at + row * LANES, value)


@lanewise()
def log_product(
    out: Memory, out_at: Lanes, table: Memory, factors: Memory, bounds: Memory, n_groups: Lanes
) -> None:
    """log prod_i (1 + factors[i] * table[i, lane]), in groups that cannot overflow."""
    product = Accumulator(table.load(0).like(1))
    exponents = Accumulator(product.lanes.viewed(I64).like(0))
    with loop(0, n_groups) as group:
        with loop(bounds.scalar(group), bounds.scalar(group + 1)) as unit:
            product.lanes *= table.load(unit * LANES) * factors.scalar(unit) + 1
        product.lanes, exponent = lanes.frexp(product.lanes)
        exponents.lanes += exponent
    whole = exponents.lanes.to(F64) * 0.6931471805599453
    out.store(out_at, whole + lanes.log1p(product.lanes - 1))


@lanewise(types.int64)
def lowest_bit(word: Lanes) -> Lanes:
    return word.lowest_bit()


@lanewise(types.int64)
def count_bits(word: Lanes) -> Lanes:
    return word.wrap(word.builder.ctpop(word.value))


@lanewise(types.int64)
def hashed(key: Lanes, counter: Lanes) -> Lanes:
    """The ``counter``-th output of SplitMix64 from the state ``key``."""
    bits = key + (counter + 1) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


@lanewise(types.int64)
def fetch_and_add(counters: Memory, which: Lanes, amount: Lanes) -> Lanes:
    """Add to a counter atomically, and return what it held."""
    pointer = counters.builder.gep(counters.data, [which.to(I64).value])
    return which.wrap(counters.builder.atomic_rmw("add", pointer, amount.to(I64).value, "seq_cst"))
