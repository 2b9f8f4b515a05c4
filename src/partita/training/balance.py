"""Give far-apart clusters the data's shares, which chains that never cross cannot teach.

Each cluster's mass is measured by annealing into it, and a small linear tilt of the energy, along
the differences between the clusters, then moves the masses to the data's shares.
"""

import numpy as np
from scipy.optimize import root
from scipy.sparse.csgraph import connected_components
from scipy.special import log_softmax, logsumexp

from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.models.model import Model, Trainable
from partita.partition.annealing import Route
from partita.partition.survey import Survey
from partita.sampling.modes import Modes
from partita.training.monitor import Monitor

SHARE = 0.08
"""Of the training's work, where there are such clusters."""

_TEST_STEPS, _CROSSING = 100, 0.07
_SMALLEST_SHARE = 0.03
_CHAINS, _ROUNDS = 256, 4
_LARGEST_STDERR = 0.5


def balanced(model: Trainable, monitor: Monitor, budget: float, random: Random) -> Trainable | None:
    """The tilted model; None if chains mix, or no tilt is measured to help."""
    has_fields = model.parts.visible is not None and model.structure.origin is None
    groups = separate_groups(model, monitor, random) if has_fields else []
    if len(groups) < 2:
        return None
    layer, to_numpy, (rows, weights, free) = model.visible, model.engine.to_numpy, monitor.training
    cells = sum((Modes.around(layer, group) for group in groups), Modes.none(layer))
    axes = np.linalg.pinv(cells.means[1:] - cells.means[0])  # Each lifts one cluster by a nat.
    shares = np.bincount(
        cells.log_densities(layer, rows, free).argmax(axis=1), weights, len(groups)
    )
    shares += 1e-3 * weights.mean()
    n_steps = max(32, int(budget / (_ROUNDS * len(groups) * _CHAINS * model.costs.sweep)))
    best, least_misfit, floor = None, np.inf, None
    for _ in range(_ROUNDS):
        routes = [
            Route(model.ladder(group), model).forward(_CHAINS, n_steps, random) for group in groups
        ]
        survey = Survey(model, routes, cells=cells)
        (masses, errors), (log_z, parts) = survey.masses(), survey.log_partition()
        if not (np.isfinite(masses).all() and errors.max() < _LARGEST_STDERR):
            break
        # A tilt also changes each cluster within itself, which must not cost likelihood.
        score, noise = (
            monitor.objective(model, monitor.training, log_z, random),
            np.hypot.reduce(parts),
        )
        misfit = np.ptp(log_softmax(masses) - np.log(shares))
        if floor is None:
            floor, least_misfit = score - 2 * noise, misfit
        elif score + 2 * noise > floor and misfit < least_misfit:
            best, least_misfit = model, misfit
        if misfit < 2 * np.hypot.reduce(errors):  # A tilt would only add the noise.
            break
        heights = np.array([to_numpy(route.states) @ axes for route in routes])
        tilt = axes @ _lifts(np.array(survey.own_log_weights()), heights, shares)
        model = model.with_parameters(model.parameters)
        model.parts.visible[0] += model.engine.asarray(tilt, model.parameters.dtype)
    return best


def separate_groups(model: Model, monitor: Monitor, random: Random) -> list[Array]:
    """Chains from the data, in groups of components between which they do not travel both ways."""
    modes, chains = monitor.modes, model.step(monitor.typical, random, _TEST_STEPS)
    before, after = (modes.nearest(model.visible, states) for states in (monitor.typical, chains))
    flow = np.zeros((len(modes),) * 2)
    np.add.at(flow, (before, after), 1)
    is_open = flow > np.maximum(1, _CROSSING * flow.sum(axis=1, keepdims=True))
    labels = connected_components(is_open, connection="strong")[1][after]
    kept = np.flatnonzero(np.bincount(labels) > _SMALLEST_SHARE * len(labels))
    return [chains[labels == label] for label in kept]


def _lifts(log_weights: np.ndarray, heights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The tilt along each axis at which the reweighted chains give each cell its share."""

    def excess(lifts: np.ndarray) -> np.ndarray:
        masses = logsumexp(log_weights + heights @ lifts, axis=1) - np.log(shares)
        return masses[1:] - masses[0]

    first_guess = -excess(np.zeros(len(shares) - 1))
    solution = root(excess, first_guess)
    return solution.x if solution.success else first_guess
