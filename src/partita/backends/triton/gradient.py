"""The gradient on tensor cores, fused with centring and the optimiser's rule.

An update's rows are its data and then its chains. ``signs`` holds their weights, positive for the
data, in units of the largest. A row of ``rules`` is a ``Rule``, that unit, and the data's mass.
"""

import triton
import triton.language as tl

from partita.arrays.ascent import Rule

_RATE, _MOMENTUM, _DECAY, _GAIN, _EPSILON, _L1, _L2, _UNIT, _MASS, RULE_SIZE = map(
    tl.constexpr, range(len(Rule._fields) + 3)
)


@triton.jit
def _step(gradient, first, second, mask, rule):
    """``ascent.step``, with the moments in memory."""
    total = tl.load(first, mask, 0.0) * tl.load(rule + _MOMENTUM) + gradient
    square = tl.load(second, mask, 0.0) * tl.load(rule + _DECAY)
    square += (gradient * gradient + 1e-24) * tl.load(rule + _GAIN)
    tl.store(first, total, mask)
    tl.store(second, square, mask)
    return tl.where(
        mask, total * tl.load(rule + _RATE) / (tl.sqrt(square) + tl.load(rule + _EPSILON)), 0.0
    )


@triton.jit
def load_batch(data, states, clock, n_data, WIDTH: tl.constexpr, RESTARTS: tl.constexpr):
    """Turn the update's bytes into its first rows, and with ``RESTARTS`` its chains too."""
    size = n_data.to(tl.int64) * WIDTH
    cells = tl.program_id(0).to(tl.int64) * 1024 + tl.arange(0, 1024)
    batch = tl.load(data + tl.load(clock + 1) * size + cells).to(tl.float16)
    tl.store(states + cells, batch)
    if RESTARTS:
        tl.store(states + size + cells, batch)


@triton.jit
def sum_columns(
    states, means, signs, rules, clock, sums, hidden_centre, centre_rate, n_data, n_hidden,
    N_ROWS: tl.constexpr, N_IN: tl.constexpr, N_OUT: tl.constexpr,
):  # fmt: skip
    """The biases' gradients, visible and then hidden; the hidden centre follows the data's mean."""
    number, first = tl.load(clock + 1), tl.program_id(0) * 16
    rule, lanes = rules + number * RULE_SIZE, tl.arange(0, 16)
    total, of_data = tl.zeros((128, 16), tl.float32), tl.zeros((128, 16), tl.float32)
    columns = first + lanes[None, :]
    for start in range(0, N_ROWS, 128):
        rows = (start + tl.arange(0, 128)).to(tl.int64)[:, None]
        below, above = (rows < N_ROWS) & (columns < N_IN), (rows < N_ROWS) & (columns >= N_IN)
        terms = tl.load(states + rows * N_IN + columns, below, 0.0).to(tl.float32)
        terms *= tl.load(signs + number * N_ROWS + rows, below, 0.0)
        terms += tl.load(means + rows * N_OUT + columns - N_IN, above, 0.0)
        total += terms
        of_data += tl.where(rows < n_data, terms, 0.0)
    unit, mass, units = tl.load(rule + _UNIT), tl.load(rule + _MASS), first - N_IN + lanes
    tl.store(sums + first + lanes, unit * tl.sum(total, 0))
    moves = (units >= 0) & (units < n_hidden)
    centre_rate = tl.where(mass > 0, centre_rate, 0.0)
    centre, mean = (
        tl.load(hidden_centre + units, moves, 0.0),
        unit * tl.sum(of_data, 0) / tl.maximum(mass, 1e-30),
    )
    tl.store(hidden_centre + units, centre + centre_rate * (mean - centre), moves)


@triton.jit
def ascend_weights(
    states, means, rules, clock, sums, visible_centre, hidden_centre, weights, first, second, down,
    up, visible_shifts, hidden_shifts, n_visible, n_hidden,
    N_ROWS: tl.constexpr, N_IN: tl.constexpr, N_OUT: tl.constexpr,
):  # fmt: skip
    """Step 64 x 64 weights, round them for the sweeps, and note what each bias must give up."""
    row, column = tl.program_id(0) // (N_OUT // 64), tl.program_id(0) % (N_OUT // 64)
    inputs, units = row * 64 + tl.arange(0, 64), column * 64 + tl.arange(0, 64)
    total, rule = tl.zeros((64, 64), tl.float32), rules + tl.load(clock + 1) * RULE_SIZE
    for start in range(0, N_ROWS, 64):
        rows = (start + tl.arange(0, 64)).to(tl.int64)
        below = tl.load(states + rows[None, :] * N_IN + inputs[:, None])
        total = tl.dot(below, tl.load(means + rows[:, None] * N_OUT + units[None, :]), total)
    left = tl.load(visible_centre + inputs, inputs < n_visible, 0.0)[:, None]
    right = tl.load(hidden_centre + units, units < n_hidden, 0.0)[None, :]
    gradient = total * tl.load(rule + _UNIT) - left * tl.load(sums + N_IN + units)[None, :]
    gradient -= tl.load(sums + inputs)[:, None] * right
    mask = (inputs < n_visible)[:, None] & (units < n_hidden)[None, :]
    wide_inputs, wide_units = inputs.to(tl.int64)[:, None], units.to(tl.int64)[None, :]
    cells = wide_inputs * n_hidden + wide_units
    old = tl.load(weights + cells, mask, 0.0)
    sign = (old > 0).to(tl.float32) - (old < 0).to(tl.float32)
    gradient -= old * tl.load(rule + _L2) + sign * tl.load(rule + _L1)
    change = _step(gradient, first + cells, second + cells, mask, rule)
    tl.store(weights + cells, old + change, mask)
    tl.store(down + wide_inputs * N_OUT + wide_units, (old + change).to(tl.float16))
    tl.store(up + wide_units * N_IN + wide_inputs, (old + change).to(tl.float16))
    tl.store(visible_shifts + column * N_IN + inputs, tl.sum(change * right, 1))
    tl.store(hidden_shifts + row * N_OUT + units, tl.sum(change * left, 0))


@triton.jit
def ascend_biases(
    biases, sums, prior, first, second, shifts, rules, clock, n_units,
    WIDTH: tl.constexpr, N_SHIFTS: tl.constexpr,
):  # fmt: skip
    units = tl.program_id(0) * 64 + tl.arange(0, 64)
    mask, rule = units < n_units, rules + tl.load(clock + 1) * RULE_SIZE
    gradient = tl.load(sums + units) + tl.load(prior + units, mask, 0.0)
    change = _step(gradient, first + units, second + units, mask, rule)
    for start in range(0, N_SHIFTS, 16):
        rows = start + tl.arange(0, 16)[:, None]
        change -= tl.sum(tl.load(shifts + rows * WIDTH + units[None, :], rows < N_SHIFTS, 0.0), 0)
    tl.store(biases + units, tl.load(biases + units, mask, 0.0) + change, mask)
