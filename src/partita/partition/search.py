"""Look for mass that a survey's routes do not reach, and add routes to it."""

from dataclasses import replace

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array, logsumexp
from partita.partition.annealing import Route, log_mean, resample
from partita.partition.survey import Survey
from partita.sampling.modes import Modes

SETTLING_STEPS = 10
_N_OWN, _N_SCATTERED = 64, 384
_LOCAL_CHAINS, _LOCAL_STEPS = 64, 20
_NEGLIGIBLE = 7.0  # Nats below Z at which a cell does not matter.
_LARGE = 5.5  # Nats below Z within which a cell is worth a more precise route.
_SETTLED = 0.15  # The error at which the broad route's estimate of a mode will do.
_HEAVY = 0.05  # The share of Z at which one chain shows a mode that its route rarely reaches.
_FEW = 5  # Chains in a mode, whose weights are then luck.
_BEYOND = 3.0  # Nats by which mass out of a route's reach must trail its own.
_ROUGH = 5
_NEW_MASS = 1.0  # Nats by which a route must outdo the others in its cell.
_WELL_VISITED = 0.08  # The share of the broad route's chains that vouches for a mode.
_UNSEEN, _NEVER = 0.002, 1e-8
_RARE, _FROZEN_CHECKS, _MOST_WITNESSES = 0.15, 8, 32


def search(
    survey: Survey, starts: Array, patience: int, random: Random, share: float = 1.0
) -> None:
    """Climb from these starts and from scattered ones, and add the routes that bring new mass.

    ``patience`` modes are tried, and more once a second route has shown the model to be rough.
    A ``share`` under 1 cuts both the scattered starts and those further tries.
    """
    model, broad, layer = survey.model, survey.routes[0], survey.model.visible
    own = survey.samples(_N_OWN + round(share * _N_SCATTERED), random)
    batches = [
        own[:_N_OWN],
        model.scatter(own[_N_OWN:], random),
        *([] if starts is None else [starts]),
    ]
    settled = model.step(model.engine.joined(batches), random, SETTLING_STEPS)
    tops, bounds = model.climb(settled, random)
    bounds = model.engine.to_numpy(bounds)
    survey.bound = max(survey.bound, float(bounds.max()))
    is_good = bounds > np.quantile(bounds[:_N_OWN], 0.25) - model.climb_slack
    _thaw(survey, tops[np.flatnonzero(is_good)], random)
    for tried in range(round(share * _ROUGH * patience)):
        best = int(bounds.argmax())
        if bounds[best] == -np.inf or (tried >= patience and len(survey.routes) == 1):
            break
        local = _around(survey, tops[best : best + 1], random)
        component = Modes.around(layer, local)
        usual, reached, climbed = (
            component.log_densities(layer, states)[:, 0] for states in (local, broad.states, tops)
        )
        inside = reached >= np.quantile(usual, 0.02)
        error = log_mean(np.where(inside, broad.log_weights, -np.inf))[1]
        vouched = inside.mean() >= _WELL_VISITED and error < _SETTLED
        if not vouched or bounds[best] > survey.log_partition()[0]:
            _offer(survey, local, random)
        # Each candidate stands for all the modes that are about as like it as its own chains.
        bounds = np.where(climbed >= usual.min() - max(10, 3 * usual.std()), -np.inf, bounds)
        bounds[best] = -np.inf


def follow_heavy_chains(survey: Survey, random: Random) -> bool:
    """Offer routes to where single chains hold much of the weight; say if any is adopted."""
    before, (states, log_weights) = len(survey.routes), survey.population()
    for chain in np.argsort(log_weights)[:-4:-1]:
        if log_weights[chain] > logsumexp(log_weights) + np.log(_HEAVY):
            _offer(survey, _around(survey, states[chain : chain + 1], random), random)
    return len(survey.routes) > before


def _thaw(survey: Survey, tops: Array, random: Random) -> None:
    """Offer one route for all values that good states keep, and the broad route seldom reaches.

    A few stiff units among many loose ones hardly change a state's density, and m sets of them
    make 2**m modes. So this route's base has each set either way, and its cell is every state
    with any of those values.
    """
    model, layer, on_host = survey.model, survey.model.visible, survey.model.engine.on_host
    broad = survey.routes[0]
    reached = Modes.around(layer, broad.states)
    frozen = reached.rare_cells(layer, on_host(tops), _RARE)
    for _ in range(_FROZEN_CHECKS):
        if not len(left := np.flatnonzero(frozen.any(axis=1))):
            return
        tops = model.step(tops[left], random, 4)
        frozen = frozen[left] & reached.rare_cells(layer, on_host(tops), _RARE)
    sites = np.repeat(
        np.logical_or.reduceat(frozen, layer.bounds[:-1], axis=1), layer.widths, axis=1
    )
    states, thawed = on_host(broad.states[:256]).copy(), np.zeros(layer.size, bool)
    n_witnesses = 0
    for top in np.argsort(frozen.sum(axis=1), kind="stable"):
        if (frozen[top] & ~thawed).any() and n_witnesses < _MOST_WITNESSES:
            new, chosen = sites[top] & ~thawed, random.host.random(len(states)) < 0.5
            states[np.ix_(chosen, new)] = on_host(tops[top])[new]
            thawed, n_witnesses = thawed | sites[top], n_witnesses + 1
    if not n_witnesses:
        return
    cells = survey.cells or reached
    own, survey.stiff = Modes.around(layer, states), survey.stiff | thawed & ~layer.real
    # Elsewhere the two components agree, so that loose units cannot blur the border.
    own.means[:, ~thawed] = cells.means[0, ~thawed]
    own.variances[:, ~thawed[layer.real]] = cells.variances[0, ~thawed[layer.real]]
    _offer(survey, model.engine.asarray(states), random, cells + own)


def _around(survey: Survey, state: Array, random: Random) -> Array:
    return survey.model.step(state[np.zeros(_LOCAL_CHAINS, int)], random, _LOCAL_STEPS)


def _offer(survey: Survey, like: Array, random: Random, cells: Modes | None = None) -> None:
    """Adopt a route from a base like these states, if it finds more mass or measures it better."""
    model, most = survey.model, survey.routes[0].n_steps
    is_thawed = cells is not None  # Then its base is as far from the model as the broad one.
    n_steps = min(most, 2000) if is_thawed else int(np.clip(most // 4, min(most, 64), 1000))
    route = Route(model.ladder(like), model).forward(min(like.shape[0], 128), n_steps, random)
    if cells is None:
        known = survey.cells or _signature(survey, survey.routes[0], random)
        cells = known + _signature(survey, route, random)
    # No route may claim states with a frozen value that its own chains never show.
    means = np.where(survey.stiff & (cells.means < _UNSEEN), _NEVER, cells.means)
    means = np.where(survey.stiff & model.visible.binary & (means > 1 - _UNSEEN), 1 - _NEVER, means)
    cells = replace(cells, means=means)
    wider = Survey(model, [*survey.routes, route], cells=cells)
    # Without its best chain, so that one lucky weight is not taken for a mode.
    offered, error = log_mean(np.sort(wider.own_log_weights()[-1])[:-1])
    states, log_weights = survey.population()
    in_cell = np.where(wider.cells_of(states) == len(survey.routes), log_weights, -np.inf)
    usual, theirs = (
        cells[-1:].log_densities(model.visible, x)[:, 0] for x in (route.states, states)
    )
    is_usual, log_count = theirs >= np.quantile(usual, 0.02), np.log(len(log_weights))
    beyond = log_mean(np.where(is_usual, -np.inf, in_cell))[0] + log_count
    if np.count_nonzero(is_usual & np.isfinite(in_cell)) <= _FEW and error < _SETTLED:
        # Nor may a few lucky chains veto the route to the very mode that they have reached.
        in_cell[is_usual] = -np.inf
    (held, held_error), total = log_mean(in_cell), logsumexp(log_weights)
    more = offered > max(held + log_count + _NEW_MASS, total - _NEGLIGIBLE)
    # Others reach a thawed cell by luck alone, so their errors there are understated.
    is_sharper = error < held_error * (1.5 if is_thawed else 1 / 3)
    better = is_sharper and offered > max(held + log_count - 2 * held_error, total - _LARGE)
    # A local route must not take over mass in its cell that lies beyond its own reach.
    if (more or better) and (is_thawed or beyond < offered - _BEYOND):
        survey.routes, survey.cells = wider.routes, wider.cells


def _signature(survey: Survey, route: Route, random: Random) -> Modes:
    """Fitted after further moves, or it would claim its own chains by their noise alone."""
    states = resample(route.states, route.log_weights / 2, 256, random)
    return Modes.around(survey.model.visible, survey.model.step(states, random, SETTLING_STEPS))
