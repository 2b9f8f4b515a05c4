"""MCMC moves that need only an energy and its gradient. Each leaves its ``Target`` unchanged."""

import math
from typing import Any, NamedTuple

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array, logsumexp, sigmoid
from partita.models.geometric import Bits, Normal


class Point(NamedTuple):
    """States with the model's own energy and gradient, which hold at every temperature."""

    states: Array
    energy: Array
    gradient: Array


class Target(NamedTuple):
    """The model or, given a ``base``, its mixture with that at a column of ``beta``."""

    model: Any
    free: Array = None
    base: Bits | Normal | None = None
    beta: Array = None

    def energy(self, point: Point) -> Array:
        if self.base is None:
            return point.energy
        base, beta = self.base.energies(point.states).sum(axis=1), self.beta[:, 0]
        return (1 - beta) * base + beta * point.energy

    def gradient(self, point: Point) -> Array:
        if self.base is None:
            return point.gradient
        return (1 - self.beta) * self.base.gradient(point.states) + self.beta * point.gradient


def hamiltonian(target: Target, point: Point, random: Random) -> tuple[Point, Array]:
    """Leapfrog steps and a Metropolis test; with one step this is MALA. Also who moved."""
    model, xp, count = target.model, target.model.engine.xp, point.states.shape[0]
    steps = xp.exp(model.log_steps)
    if isinstance(target.base, Normal):
        # Curvatures add along the path, and a step goes as one over the root of the curvature.
        base_steps = 1.8 * model.width ** (-1 / 6) * target.base.spread
        steps = ((1 - target.beta) / base_steps**2 + target.beta / steps**2) ** -0.5
    # A random length breaks periodic orbits, and frees chains where the energy is steep.
    lengths, draws = random.uniform((2, count), model.dtype)
    steps = steps * xp.sqrt(lengths)[:, None]
    if target.free is not None:
        steps = steps * target.free
    momentum = random.normal(point.states.shape, model.dtype)
    gain, end = target.energy(point) + 0.5 * xp.vecdot(momentum, momentum), point
    momentum -= 0.5 * steps * target.gradient(point)
    for left in reversed(range(model.n_leapfrog)):
        end = model.point(end.states + steps * momentum)
        momentum -= (steps if left else 0.5 * steps) * target.gradient(end)
    gain -= target.energy(end) + 0.5 * xp.vecdot(momentum, momentum)
    moved = xp.log(draws) < gain
    return _chosen(xp, moved, end, point), moved


def gibbs(target: Target, point: Point, random: Random) -> Point:
    """Redraw each bit in turn, at the price of one energy each."""
    model, xp = target.model, target.model.engine.xp
    draws = random.uniform(point.states.shape, model.dtype)
    for site in range(model.width):
        states = 1 * point.states
        states[:, site] = 1 - states[:, site]
        other = model.point(states)
        moved = draws[:, site] < sigmoid(target.energy(point) - target.energy(other))
        if target.free is not None:
            moved &= target.free[:, site]
        point = _chosen(xp, moved, other, point)
    return point


def informed_flips(target: Target, point: Point, random: Random) -> Point:
    """Propose the flips that the gradient favours (Grathwohl et al. 2021), one at a time."""
    model, xp, count = target.model, target.model.engine.xp, point.states.shape[0]
    options = model.engine.asarray(np.arange(model.width))
    for _ in range(n_flips(model.width)):
        forward, draws = _log_chances(target, point), random.uniform((2, count), model.dtype)
        # A draw past the last column flips nothing.
        running = xp.cumulative_sum(xp.exp(forward), axis=1)
        flipped = xp.count_nonzero(running <= draws[0, :, None], axis=1)[:, None] == options
        other = model.point(xp.where(flipped, 1 - point.states, point.states))
        correction = xp.sum(xp.where(flipped, _log_chances(target, other) - forward, 0.0), axis=1)
        gain = target.energy(point) - target.energy(other) + correction
        point = _chosen(xp, xp.log(draws[1]) < gain, other, point)
    return point


def n_flips(width: int) -> int:
    return math.ceil(math.sqrt(width))


def _log_chances(target: Target, point: Point) -> Array:
    """Of proposing each flip. The rest goes to staying, without which parity could be kept."""
    xp = target.model.engine.xp
    scores = (point.states - 0.5) * target.gradient(point)
    if target.free is not None:
        scores = xp.where(target.free, scores, -math.inf)
    return scores - logsumexp(xp.concat([scores, xp.zeros_like(scores[:, :1])], axis=1))[:, None]


def _chosen(xp: Any, moved: Array, new: Point, old: Point) -> Point:
    rows = moved[:, None]
    return Point(
        xp.where(rows, new.states, old.states),
        xp.where(moved, new.energy, old.energy),
        None if old.gradient is None else xp.where(rows, new.gradient, old.gradient),
    )
