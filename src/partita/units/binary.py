"""Units that are 0 or 1."""

from partita.arrays.engine import Random
from partita.arrays.functions import Array, namespace, sigmoid, softplus
from partita.units.unit import Unit


class Binary(Unit):
    n_states, is_traceable = 2.0, True

    def log_normaliser(self, field: Array, shape: Array) -> Array:
        return softplus(field)

    def mean(self, field: Array, shape: Array) -> Array:
        return sigmoid(field)

    def draw(self, field: Array, shape: Array, random: Random) -> Array:
        on = random.uniform(field.shape, field.dtype) < sigmoid(field)
        return namespace(field).astype(on, field.dtype)

    def field_for(self, mean: Array, shape: Array, smoothing: float) -> Array:
        xp = namespace(mean)
        return xp.log(mean + smoothing) - xp.log(xp.abs(1 - mean) + smoothing)
