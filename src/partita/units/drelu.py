"""Double-ReLU units (Tubiana, Cocco and Monasson 2019): a truncated normal on each side of 0."""

from partita.arrays.engine import Random
from partita.arrays.functions import Array, namespace, sigmoid, softplus
from partita.units.relu import ReLU
from partita.units.unit import Unit

_HALF = ReLU()
_MOST_PRECISION, _LOWEST_KINK = 10.0, -3.0


class DoubleReLU(Unit):
    """The shape is the precision above 0, the precision below 0, and the kink in ``-kink * |x|``.

    A positive kink makes a sparse unit, and a negative one a unit with two wells.
    """

    first_shape, is_traceable = (1.0, 1.0, 0.0), True

    def log_normaliser(self, field: Array, shape: Array) -> Array:
        above, below = _log_masses(field, shape)
        return below + softplus(above - below)

    def mean(self, field: Array, shape: Array) -> Array:
        (above, _), (below, _) = _moments(field, shape)
        return above - below

    def draw(self, field: Array, shape: Array, random: Random) -> Array:
        xp, (above, below) = namespace(field), _log_masses(field, shape)
        is_above = random.uniform(field.shape, field.dtype) < sigmoid(above - below)
        size = _HALF.draw(xp.where(is_above, *_centres(field, shape)), None, random)
        return size * xp.where(is_above, shape[0] ** -0.5, -(shape[1] ** -0.5))

    def spread(self, shape: Array) -> Array:
        return namespace(shape).minimum(shape[0], shape[1]) ** -0.5

    def statistics(self, states: Array) -> list[Array]:
        size = namespace(states).abs(states)
        return [-0.125 * (size + states) ** 2, -0.125 * (size - states) ** 2, -size]

    def expected_statistics(self, field: Array, shape: Array) -> list[Array]:
        (above, above_square), (below, below_square) = _moments(field, shape)
        return [-0.5 * above_square, -0.5 * below_square, -above - below]

    def step_gradient(self, along_field: Array, gradient: Array, shape: Array) -> list[Array]:
        """The precisions' product stays, since the weights set the scale."""
        skew = 0.5 * (shape[0] * gradient[0] - shape[1] * gradient[1])
        return [skew, -skew, gradient[2]]

    def moved(self, shape: Array, step: Array, min_variance: Array) -> list[Array]:
        """Bounded, or a unit would grow large values to escape the penalty on its weights."""
        xp = namespace(step)
        precisions = xp.clip(shape[:2] * xp.exp(step[:2]), 1 / _MOST_PRECISION, _MOST_PRECISION)
        return [1.0, *precisions, xp.clip(shape[2] + step[2], _LOWEST_KINK, None)]


def _centres(field: Array, shape: Array) -> list[Array]:
    """Each side's field, once it is turned and scaled into a ReLU."""
    return [(field - shape[2]) * shape[0] ** -0.5, (-field - shape[2]) * shape[1] ** -0.5]


def _log_masses(field: Array, shape: Array) -> list[Array]:
    return [
        _HALF.log_normaliser(centre, None) - 0.5 * namespace(field).log(shape[side])
        for side, centre in enumerate(_centres(field, shape))
    ]


def _moments(field: Array, shape: Array) -> list[tuple[Array, Array]]:
    """Each side's part of E|x| and of E[x**2]."""
    (above, below), moments = _log_masses(field, shape), []
    for side, centre in enumerate(_centres(field, shape)):
        share, mean = sigmoid(below - above if side else above - below), _HALF.mean(centre, None)
        moments.append(
            (share * mean * shape[side] ** -0.5, share * (1 + centre * mean) / shape[side])
        )
    return moments
