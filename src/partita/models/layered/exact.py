"""Exact answers for an RBM: by enumerating a layer, or in closed form when all is Gaussian."""

import math

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array, chunks, exp_of_minus_abs
from partita.backends.array.bipartite import Bipartite
from partita.backends.common import Costs, Parts
from partita.models.contracted import LARGEST_COUPLING
from partita.units.layer import Layer


class Enumeration:
    """Every state of the layer that has fewer, with the other layer summed out."""

    def __init__(self, backend: Bipartite) -> None:
        self.backend, self.over_visible = backend.in_double(), _visible_is_smaller(backend)
        self.layer = self.backend.visible if self.over_visible else self.backend.hidden

    def log_partition(self) -> float:
        chunks = self.backend.log_masses(self.over_visible)
        return _log_total(np.array([_log_total(masses) for masses in chunks]))

    def samples(self, count: int, random: Random) -> Array:
        """Independent draws of the visible layer, in one pass over the states."""
        backend, numbers, start, log_total = self.backend, np.zeros(count, np.int64), 0, -np.inf
        for masses in backend.log_masses(self.over_visible):
            top = masses.max()
            running = np.cumsum(exp_of_minus_abs(masses - top))
            log_chunk = top + np.log(running[-1])
            log_total = np.logaddexp(log_total, log_chunk)
            moved = np.flatnonzero(random.host.random(count) < np.exp(log_chunk - log_total))
            thresholds = (1 - random.host.random(len(moved))) * running[-1]
            numbers[moved] = start + np.searchsorted(running, thresholds)
            start += len(masses)
        states = backend.engine.asarray(self.layer.states(numbers))
        if self.over_visible:
            return states
        fields = (
            backend.visible_field(states[part]) for part in chunks(count, backend.visible.size)
        )
        draws = (backend.as_states(backend.visible.draw(field, random)) for field in fields)
        return backend.engine.xp.concat(list(draws))

    def statistics(self) -> Parts:
        backend, rest, sums = self.backend, self._probabilities(), list[Parts]()
        for states in backend.all_states(self.layer):
            weights, rest = np.split(rest, [states.shape[0]])
            if self.over_visible:
                both = [states], backend.hidden.expected_statistics(backend.hidden_field(states))
            else:
                both = backend.visible.expected_statistics(backend.visible_field(states)), [states]
            sums = [Parts(*map(sum, zip(*sums, backend.summed(*both, weights), strict=True)))]
        return sums[0]

    def visible_mean(self) -> Array:
        if not self.over_visible:
            return self.statistics().visible[0]
        rest, means = self._probabilities(), []
        for site in self.layer.sites[::-1]:  # The last site is the highest digit.
            table = rest.reshape(2 if site.kind == "binary" else site.width, -1)
            rest = table.sum(axis=0)
            means.append(table[-site.width :].sum(axis=1))
        return self.backend.floats(np.concatenate(means[::-1]))

    def _probabilities(self) -> np.ndarray:
        masses = np.concatenate(list(self.backend.log_masses(self.over_visible)))
        return np.exp(masses - _log_total(masses))


class Normal:
    """Gaussian units on both sides: the hidden layer is normal, with the visible summed out."""

    def __init__(self, backend: Bipartite) -> None:
        self.backend = backend = backend.in_double()
        xp, self.visible = backend.engine.xp, backend.visible
        scaled = backend.weights * self.visible.spread()[:, None] ** 2
        identity = backend.floats(np.eye(backend.hidden.size))
        covariance = xp.linalg.inv(identity - backend.weights.T @ scaled)
        self.field = backend.hidden.bias + self.visible.bias @ scaled
        self.mean, self.root = covariance @ self.field, xp.linalg.cholesky(covariance)

    def log_partition(self) -> float:
        xp, own = self.backend.engine.xp, self.visible.log_normaliser(self.visible.bias)
        volume = xp.sum(xp.log(xp.linalg.diagonal(self.root) * math.sqrt(math.tau)))
        return float(own + volume + 0.5 * self.field @ self.mean)

    def samples(self, count: int, random: Random) -> Array:
        noise = random.normal((count, self.backend.hidden.size), self.backend.dtype)
        return self.visible.draw(
            self.backend.visible_field(self.mean + noise @ self.root.T), random
        )

    def visible_mean(self) -> Array:
        return self.visible.mean(self.backend.visible_field(self.mean[None]))[0]

    def statistics(self) -> Parts:
        # The statistics are quadratic, so 2H points with the right two moments are exact.
        backend, size = self.backend, self.backend.hidden.size
        points = self.mean + math.sqrt(size) * backend.engine.xp.concat([self.root.T, -self.root.T])
        below = self.visible.expected_statistics(backend.visible_field(points))
        return backend.summed(below, [points], np.full(2 * size, 0.5 / size))


def solver(backend: Bipartite) -> Enumeration | Normal:
    return Normal(backend) if is_normal(backend.visible, backend.hidden) else Enumeration(backend)


def with_costs(backend: Bipartite) -> Costs:
    """The back end's costs, with those of the answers worked out here."""
    costs = backend.costs
    if is_normal(backend.visible, backend.hidden):
        cost = 1e-10 * backend.hidden.size**2 * costs.row_size
        return costs._replace(exact=cost, exact_gradient=cost, exact_mean=cost)
    if _visible_is_smaller(backend):
        return costs._replace(exact_mean=costs.exact + costs.exact_gradient / costs.row_size)
    return costs._replace(exact_mean=costs.exact_gradient)


def coupling(backend: Bipartite) -> tuple[Array, Array]:
    """The singular values, and right singular vectors, of the weights between real units."""
    xp = backend.engine.xp
    scaled = backend.visible.spread()[:, None] * backend.weights * backend.hidden.spread()
    scaled = xp.astype(scaled, xp.float64)
    squares, vectors = xp.linalg.eigh(scaled.T @ scaled)
    return xp.sqrt(xp.abs(squares)), vectors


def keep_finite(backend: Bipartite) -> None:
    """Shrink, in place, the directions of the weights that would make Z infinite."""
    xp, weights, spread = backend.engine.xp, backend.weights, backend.hidden.spread()
    values, vectors = coupling(backend)
    values, vectors = backend.floats(values), backend.floats(vectors)
    excess = 1 - LARGEST_COUPLING / xp.clip(values, LARGEST_COUPLING, None)
    surplus = ((weights * spread) @ vectors * excess) @ vectors.T / spread
    weights -= backend.floats(backend.visible.real)[:, None] * surplus


def _visible_is_smaller(backend: Bipartite) -> bool:
    return backend.visible.log2_states <= backend.hidden.log2_states


def is_normal(visible: Layer, hidden: Layer) -> bool:
    layers = (visible, "gaussian"), (hidden, "linear")
    return all(site.kind == kind for layer, kind in layers for site in layer.sites)


def _log_total(masses: np.ndarray) -> float:
    top = masses.max()
    return float(top) + math.log(exp_of_minus_abs(masses - top).sum())
