"""Weights between real units, which keep Z finite whatever the step."""

from partita.arrays.ascent import Rule
from partita.arrays.functions import Array, namespace
from partita.models.weights import Dense
from partita.units.layer import Layer

LARGEST_COUPLING = 1 - 1e-5
"""Z is finite while the standardised weights' singular values are under 1."""


class Contracted(Dense):
    """The real columns' standardised weights are L (I + L'L)^(-1/2), for free loadings L.

    With Gaussian hidden units these are factor analysis's loadings, in units of the noise. Steps
    in the weights themselves would overshoot, since a strong factor lies just short of the limit.
    """

    def __init__(self, visible: Layer, hidden: Layer) -> None:
        self.real, self.hidden = visible.engine.asarray(visible.real)[:, None], hidden

    @property
    def spread(self) -> Array:
        return self.hidden.spread()

    def matrix(self, free: Array) -> Array:
        loadings, axes, shrink = self._of_free(free)
        return self._joined((loadings @ axes * shrink) @ axes.T, free)

    def free(self, matrix: Array) -> Array:
        xp, weights = namespace(matrix), self._real_part(matrix)
        squares, axes = xp.linalg.eigh(weights.T @ weights)
        stretch = (1 - xp.clip(squares, 0, LARGEST_COUPLING**2)) ** -0.5
        return self._joined((weights @ axes * stretch) @ axes.T, matrix)

    def free_gradient(self, gradient: Array, free: Array) -> Array:
        (loadings, axes, shrink), slope = (
            self._of_free(free),
            self._real_part(gradient) / self.spread**2,
        )
        loadings, slope = loadings @ axes, slope @ axes
        # The divided differences of (1 + x)^(-1/2), between the eigenvalues of L'L.
        inner = (loadings.T @ slope) * (shrink[:, None] * shrink) ** 2 / (shrink[:, None] + shrink)
        total = (slope * shrink - loadings @ (inner + inner.T)) @ axes.T
        return self._joined(total * self.spread**2, gradient)

    def penalised(self, rule: Rule, gradient: Array, free: Array) -> Array:
        """The penalty is on the weights, as loadings grow without bound where noise is slight."""
        pull = super().penalised(rule, 0 * free, self.matrix(free))
        return gradient + self.free_gradient(pull, free)

    def norms(self, free: Array, scales: Array = 1.0) -> tuple[float, float]:
        return super().norms(self.matrix(free))

    def change(self, step: Array, free: Array, matrix: Array) -> Array:
        return self.matrix(free + step) - matrix

    def rescaled(self, matrix: Array, factors: Array) -> Array:
        return self.matrix(self.free(matrix) * factors[:, None])

    def _of_free(self, free: Array) -> tuple[Array, Array, Array]:
        xp, loadings = namespace(free), self._real_part(free)
        squares, axes = xp.linalg.eigh(loadings.T @ loadings)
        return loadings, axes, (1 + xp.abs(squares)) ** -0.5

    def _real_part(self, matrix: Array) -> Array:
        xp = namespace(matrix)
        return xp.astype(matrix, xp.float64) * self.real * self.spread

    def _joined(self, real_part: Array, rest: Array) -> Array:
        xp = namespace(rest)
        return xp.where(self.real, xp.astype(real_part / self.spread, rest.dtype), rest)
