"""Give far-apart clusters the data's shares, which chains that never cross cannot teach.

Each cluster's mass is measured by annealing into it, and a small linear tilt of the energy, along
the differences between the clusters, then moves the masses to the data's shares.
"""

from typing import Protocol, runtime_checkable

import numpy as np
from scipy.optimize import root
from scipy.sparse.csgraph import connected_components
from scipy.special import log_softmax, logsumexp

from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.arrays.rows import Batch
from partita.models.model import Model
from partita.partition.annealing import Route, log_mean
from partita.partition.survey import Survey
from partita.sampling.clusters import Clusters

SHARE = 0.08
"""Of the training's work, where there are such clusters."""

_FEWEST_ROWS = 100
_TEST_STEPS, _CROSSING = 100, 0.02
_SMALLEST_SHARE = 0.02
_CHAINS, _ROUNDS = 256, 3
_LARGEST_STDERR = 0.5


@runtime_checkable
class Tiltable(Protocol):
    def tilted(self, slope: np.ndarray) -> Model:
        """The model with the energy E(x) - slope . x."""


def balanced(
    model: Model, data: Batch, typical: Array, budget: float, random: Random
) -> tuple[Model, Array] | None:
    """The tilted model and samples of it; None if chains mix or the masses cannot be measured."""
    if not isinstance(model, Tiltable) or typical.shape[0] < _FEWEST_ROWS:
        return None
    groups = separate_groups(model, typical, random)
    if len(groups) < 2:
        return None
    to_numpy = model.engine.to_numpy
    centres = np.array([to_numpy(group).mean(axis=0, dtype=np.float64) for group in groups])
    axes = np.linalg.pinv(centres[1:] - centres[0])  # Each lifts one cluster by a nat.
    signatures = [model.ladder(group) for group in groups]
    rows = data.states if data.free is None else model.step(data.states, random, 10, data.free)
    cells = Survey(model, [], signatures=signatures).cells(rows)
    shares = np.bincount(cells, data.weights, len(groups)) + 1e-3 * data.weights.mean()
    n_steps = max(32, int(budget / (_ROUNDS * len(groups) * _CHAINS * model.sweep_cost)))
    for _ in range(_ROUNDS):
        routes = [
            Route(model.ladder(group), model).forward(_CHAINS, n_steps, random) for group in groups
        ]
        survey = Survey(model, routes, signatures=signatures)
        log_weights = np.array(survey.own_log_weights())
        masses, errors = np.array([log_mean(each) for each in log_weights]).T
        if not (np.isfinite(masses).all() and errors.max() < _LARGEST_STDERR):
            return None
        misfits = log_softmax(masses) - np.log(shares / shares.sum())
        if np.ptp(misfits) < 2 * np.hypot.reduce(errors):  # A tilt would only add the noise.
            break
        heights = np.array([to_numpy(route.states) @ axes for route in routes])
        assert isinstance(model, Tiltable)
        model = model.tilted(axes @ _lifts(log_weights, heights, shares))
    return model, model.engine.joined(
        [
            route.states[: max(16, round(_CHAINS * share))]
            for route, share in zip(routes, shares / shares.sum(), strict=True)
        ]
    )


def separate_groups(model: Model, typical: Array, random: Random) -> list[Array]:
    """Chains from the data, in groups between which they do not travel both ways."""
    engine = model.engine
    rows, chains = (
        engine.to_numpy(engine.asarray(typical)),
        model.step(typical, random, _TEST_STEPS),
    )
    clusters = Clusters.of(rows, random.host)
    before, after = clusters.labels(rows), clusters.labels(engine.to_numpy(chains))
    flow = np.zeros((len(clusters.centres),) * 2)
    np.add.at(flow, (before, after), 1)
    labels = connected_components(
        flow > _CROSSING * flow.sum(axis=1, keepdims=True), connection="strong"
    )[1][after]
    kept = np.flatnonzero(np.bincount(labels) > _SMALLEST_SHARE * len(labels))
    groups = [chains[labels == label] for label in kept]
    if len(groups) < 2:
        return groups
    # Two modes that share a cluster stand apart once the others are out of the way.
    return [
        part
        for group in groups
        for part in (
            separate_groups(model, group, random) if group.shape[0] >= _FEWEST_ROWS else [group]
        )
    ]


def _lifts(log_weights: np.ndarray, heights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The tilt along each axis at which the reweighted chains give each cell its share."""

    def excess(lifts: np.ndarray) -> np.ndarray:
        masses = logsumexp(log_weights + heights @ lifts, axis=1) - np.log(shares)
        return masses[1:] - masses[0]

    first_guess = -excess(np.zeros(len(shares) - 1))
    solution = root(excess, first_guess)
    return solution.x if solution.success else first_guess
