"""Units with one of several states, as one-hot columns."""

from partita.arrays.engine import Random
from partita.arrays.functions import Array, logsumexp, namespace
from partita.units.unit import Unit


class Categorical(Unit):
    def __init__(self, width: int) -> None:
        self.width = width
        self.n_states = float(width)

    def log_normaliser(self, field: Array, shape: Array) -> Array:
        return logsumexp(self._by_site(field))

    def mean(self, field: Array, shape: Array) -> Array:
        xp, sites = namespace(field), self._by_site(field)
        odds = xp.exp(sites - xp.max(sites, axis=-1, keepdims=True))
        return xp.reshape(odds / xp.sum(odds, axis=-1, keepdims=True), field.shape)

    def draw(self, field: Array, shape: Array, random: Random) -> Array:
        xp = namespace(field)
        running = xp.cumulative_sum(self._by_site(self.mean(field, shape)), axis=-1)
        # Scaled by the last sum, so that rounding never leaves a site without a state.
        threshold = running[..., -1:] * (1 - random.uniform((*running.shape[:-1], 1), field.dtype))
        reached = xp.astype(running >= threshold, field.dtype)
        first = xp.concat([reached[..., :1], reached[..., 1:] - reached[..., :-1]], axis=-1)
        return xp.reshape(first, field.shape)

    def field_for(self, mean: Array, shape: Array, smoothing: float) -> Array:
        return namespace(mean).log(mean + smoothing)

    def _by_site(self, values: Array) -> Array:
        n_sites = values.shape[-1] // self.width
        return namespace(values).reshape(values, (*values.shape[:-1], n_sites, self.width))
