"""Exact answers for an RBM: by enumerating a layer, or in closed form when all is Gaussian."""

import math
from collections.abc import Iterator

import numpy as np

from partita.arrays.cpu import special
from partita.arrays.engine import Random
from partita.arrays.functions import Array, chunks
from partita.backends.numba import enumeration
from partita.models.layered.core import Bipartite
from partita.units.layer import Layer

# Nominal seconds to sum out one unit in one state.
_FUSED_COST, _GENERIC_COST = 4e-11, 8e-9


class Enumeration:
    """Every state of the layer that has fewer, with the other layer summed out."""

    def __init__(self, model: Bipartite) -> None:
        self.model = model.in_double()
        self.over_visible = model.visible.log2_states <= model.hidden.log2_states
        self.layer, self.other = _smaller_and_other(model)

    def log_masses(self) -> Iterator[np.ndarray]:
        """Z times the probability of each state in turn, in chunks."""
        model = self.model
        weights, biases = model.weights, (model.visible_bias, model.hidden_bias)
        if not self.over_visible:
            weights, biases = weights.T, biases[::-1]
        if _is_fusable(model) and enumeration.in_range(weights, biases[1]):
            yield from enumeration.log_masses(weights, *biases, model.engine.n_threads)
            return
        precision = model.hidden_precision if self.over_visible else model.precision
        for states in self._all_states():
            summed_out = self.other.log_normaliser(states @ weights + biases[1], precision)
            yield model.engine.to_numpy(summed_out + states @ biases[0])

    def log_partition(self) -> float:
        return _log_total(np.array([_log_total(masses) for masses in self.log_masses()]))

    def samples(self, count: int, random: Random) -> Array:
        """Independent draws of the visible layer, in one pass over the states."""
        numbers, start, log_total = np.zeros(count, np.int64), 0, -np.inf
        for masses in self.log_masses():
            top = masses.max()
            running = np.cumsum(special.exp_of_minus_abs(masses - top))
            log_chunk = top + np.log(running[-1])
            log_total = np.logaddexp(log_total, log_chunk)
            moved = np.flatnonzero(random.host.random(count) < np.exp(log_chunk - log_total))
            thresholds = (1 - random.host.random(len(moved))) * running[-1]
            numbers[moved] = start + np.searchsorted(running, thresholds)
            start += len(masses)
        states = self.model.engine.asarray(self.layer.states(numbers))
        return states if self.over_visible else self.model.draw_visible(states, random)

    def negative_phase(self) -> Array:
        """The gradient of log Z."""
        model, xp = self.model, self.model.engine.xp
        probabilities = self._probabilities()
        variance = 1 / xp.where(model.precision > 0, model.precision, xp.inf)
        total, start = 0.0, 0
        for states in self._all_states():
            weights = probabilities[start : start + states.shape[0]]
            start += states.shape[0]
            if self.over_visible:
                total += model.summed_statistics(states, model.hidden_means(states), weights)
            else:
                means = model.visible_means(states)
                total += model.summed_statistics(means, states, weights, variance)
        return total

    def visible_mean(self) -> Array:
        if not self.over_visible:
            return self.model.split(self.negative_phase()).visible_bias
        rest, means = self._probabilities(), []
        for site in self.layer.sites[::-1]:  # The last site is the highest digit.
            table = rest.reshape(2 if site.kind == "binary" else site.width, -1)
            rest = table.sum(axis=0)
            means.append(table[-site.width :].sum(axis=1))
        return self.model.floats(np.concatenate(means[::-1]))

    def _probabilities(self) -> np.ndarray:
        masses = np.concatenate(list(self.log_masses()))
        return np.exp(masses - _log_total(masses))

    def _all_states(self) -> Iterator[Array]:
        for chunk in chunks(self.layer.n_states, self.layer.size + self.other.size, 1 << 18):
            yield self.model.floats(self.layer.states(np.arange(chunk.start, chunk.stop)))


class Normal:
    """Gaussian units on both sides: the hidden layer is normal, with the visible summed out."""

    def __init__(self, model: Bipartite) -> None:
        self.model = model = model.in_double()
        xp = model.engine.xp
        scaled = model.weights / model.precision[:, None]
        identity = model.floats(np.eye(model.hidden.size))
        self.covariance = xp.linalg.inv(identity - model.weights.T @ scaled)
        self.field = model.hidden_bias + model.visible_bias @ scaled
        self.mean = self.covariance @ self.field
        self.root = xp.linalg.cholesky(self.covariance)

    def log_partition(self) -> float:
        model, xp = self.model, self.model.engine.xp
        visible = model.visible.log_normaliser(model.visible_bias, model.precision)
        volume = xp.sum(xp.log(xp.linalg.diagonal(self.root) * math.sqrt(math.tau)))
        return float(visible + volume + 0.5 * self.field @ self.mean)

    def samples(self, count: int, random: Random) -> Array:
        noise = random.normal((count, self.model.hidden.size), self.model.dtype)
        return self.model.draw_visible(self.mean + noise @ self.root.T, random)

    def visible_mean(self) -> Array:
        return self.model.visible_means(self.mean[None])[0]

    def negative_phase(self) -> Array:
        # The statistics are quadratic, so 2H points with the right two moments are exact.
        model, size = self.model, self.model.hidden.size
        points = self.mean + math.sqrt(size) * model.engine.xp.concat([self.root.T, -self.root.T])
        weights = np.full(2 * size, 0.5 / size)
        means = model.visible_means(points)
        return model.summed_statistics(means, points, weights, 1 / model.precision)


def solver(model: Bipartite) -> Enumeration | Normal:
    return Normal(model) if _is_normal(model) else Enumeration(model)


def cost(model: Bipartite, gradient: bool = False) -> float:
    """Nominal seconds for the exact log Z, or for its gradient."""
    if _is_normal(model):
        return 1e-10 * model.hidden.size**2 * (model.hidden.size + model.visible.size)
    layer, other = _smaller_and_other(model)
    if layer.log2_states > 62:
        return math.inf
    if _is_fusable(model) and not gradient:
        return 2**layer.log2_states * (other.size + 150) * _FUSED_COST
    return 2**layer.log2_states * (other.size + layer.size) * _GENERIC_COST


def mean_cost(model: Bipartite) -> float:
    """The same for the visible layer's mean."""
    if model.is_discrete and _smaller_and_other(model)[0] is model.visible:
        return cost(model) + _GENERIC_COST * 2 ** min(model.visible.log2_states, 64)
    return cost(model, gradient=True)


def _smaller_and_other(model: Bipartite) -> tuple[Layer, Layer]:
    smaller, other = sorted((model.visible, model.hidden), key=lambda layer: layer.log2_states)
    return smaller, other


def _is_normal(model: Bipartite) -> bool:
    return model.visible.is_gaussian and model.hidden.is_gaussian


def _is_fusable(model: Bipartite) -> bool:
    return model.engine.fused and model.visible.is_binary and model.hidden.is_binary


def _log_total(masses: np.ndarray) -> float:
    top = masses.max()
    return float(top) + math.log(special.exp_of_minus_abs(masses - top).sum())
