"""Units with one of several states, as one-hot columns."""

from partita.arrays.engine import Random
from partita.arrays.functions import Array, logsumexp, namespace
from partita.units import fused
from partita.units.unit import Unit


class _Gumbel(Unit):
    """Fields plus noise, such that a site's largest is a draw from their softmax."""

    is_traceable = True

    def draw(self, field: Array, shape: Array, random: Random) -> Array:
        xp, share = namespace(field), random.uniform(field.shape, field.dtype)
        return field - xp.log(xp.clip(-xp.log(share + 1e-30), 2.0**-25, None))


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
        noisy = self._by_site(fused.call(_Gumbel(), "draw", field, shape, random))
        chosen, states = xp.argmax(noisy, axis=-1), xp.reshape(xp.zeros_like(field), (-1,))
        starts = xp.arange(0, states.shape[0], self.width, device=field.device)
        states[starts + xp.reshape(chosen, (-1,))] = 1
        return xp.reshape(states, field.shape)

    def field_for(self, mean: Array, shape: Array, smoothing: float) -> Array:
        return namespace(mean).log(mean + smoothing)

    def _by_site(self, values: Array) -> Array:
        n_sites = values.shape[-1] // self.width
        return namespace(values).reshape(values, (*values.shape[:-1], n_sites, self.width))
