"""A new structure of weights, or a new unit, needs no change elsewhere."""

import numpy as np
import pytest
import truth
from scipy import integrate, stats

from partita import RBM
from partita.arrays.ascent import Rule
from partita.arrays.engine import Engine
from partita.arrays.rows import Batch, Rows
from partita.models.layered.model import Layered
from partita.models.weights import Dense
from partita.training.optimiser import Optimiser
from partita.training.run import Run
from partita.training.split import Split
from partita.units.drelu import DoubleReLU

BASIS = np.cos(np.outer(np.arange(8) + 0.5, np.arange(3)) * np.pi / 8)
X = truth.clustered_rows(200, 8)


class Smooth(Dense):
    def matrix(self, free):
        return (BASIS @ free).astype(free.dtype)

    def free(self, matrix):
        return (np.linalg.pinv(BASIS) @ matrix).astype(matrix.dtype)

    def free_gradient(self, gradient, free):
        return (BASIS.T @ gradient).astype(gradient.dtype)


def smooth_model():
    free, b, c = truth.random_parameters(3, 4)[0], np.zeros(8), np.zeros(4)
    return Layered(RBM.from_weights(BASIS @ free, b, c)._fitted.model.backend, Smooth()), free


def test_a_step_follows_the_penalised_gradient_of_the_free_parameters():
    model, free = smooth_model()

    def objective(point):
        log_p = truth.log_probabilities(BASIS @ point.reshape(3, 4), np.zeros(8), np.zeros(4))
        return log_p[truth.numbers(X)].mean() - 0.1 * point @ point / 2

    optimiser = Optimiser.start(model, X.mean(axis=0), False, 0.0, exact=True)
    optimiser.ascend(model, Batch(X, np.full(200, 1 / 200)), None, Rule(1.0, l2=0.1))
    step = Smooth().free(model.parts.weights) - free
    np.testing.assert_allclose(
        step.ravel(), truth.finite_differences(objective, free.ravel()), atol=1e-6
    )


def test_a_run_on_the_kernels_keeps_the_structure():
    model, rows = smooth_model()[0].for_training(), Rows(X, np.ones(8, bool))
    split, before = Split(rows, None, rows), -model.energy(X).mean() - model.exact_log_partition()
    run = Run.begin(model, split, {"effort": 0.01}, Engine().random(0))
    list(run.train(split))
    weights = run.best_model().parts.weights
    np.testing.assert_allclose(Smooth().matrix(Smooth().free(weights)), weights, atol=1e-4)
    assert run.history[-1]["training"] > before + 1


@pytest.mark.parametrize("shape", [(1, 1, 0), (4, 0.25, 1.5), (0.5, 2, -2.5)])
@pytest.mark.parametrize("field", [-6.0, 0.3, 4.0])
def test_a_drelu_unit_against_quadrature(shape, field):
    def mass(power, upto=np.inf):
        def integrand(x):
            return x**power * np.exp(field * x - shape[x < 0] * x**2 / 2 - shape[2] * abs(x))

        below = integrate.quad(integrand, -80, min(upto, 0), points=[-30, -10])[0]
        return below + integrate.quad(integrand, 0, np.clip(upto, 0, 80), points=[0])[0]

    unit, parameters, fields = (
        DoubleReLU(),
        np.array(shape, float)[:, None],
        np.full((20_000, 1), field),
    )
    assert unit.log_normaliser(fields[:1], parameters) == pytest.approx(np.log(mass(0)))
    assert unit.mean(fields[:1], parameters) == pytest.approx(mass(1) / mass(0))
    draws = unit.draw(fields, parameters, Engine().random(0)).ravel()
    cuts = np.quantile(draws, [0.1, 0.3, 0.5, 0.7, 0.9])
    chances = np.array([mass(0, cut) for cut in cuts]) / mass(0)
    tolerance = stats.norm.isf(1e-5) * np.sqrt(0.25 / len(draws))
    assert chances == pytest.approx([0.1, 0.3, 0.5, 0.7, 0.9], abs=tolerance)
    assert abs(mass(0, cuts[2] + 0.3 * draws.std()) / mass(0) - 0.5) > tolerance or shape[2] < 0


def test_drelu_units_learn_two_wells_where_gaussian_ones_cannot():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1500, 6)) + 1.5 * rng.choice([-1, 1], (1500, 1))
    double, plain = (
        RBM(1, visible="gaussian", hidden=h, random_state=0).fit(rows[:1000])
        for h in ("drelu", "gaussian")
    )
    assert double.hidden_shape_[2, 0] < -1
    assert double.score(rows[1000:]) > plain.score(rows[1000:]) + 0.2
