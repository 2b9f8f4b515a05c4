"""log Z to a tolerance, with checks that can fail."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.models.model import Model
from partita.partition.annealing import log_mean, resample
from partita.partition.estimate import SIGMAS, Estimate
from partita.partition.survey import Survey, broad_route

# All costs are nominal seconds, a count of work.
CHEAP_EXACT_COST = 2.0
MAX_EXACT_COST = 120.0
_PILOT_COST = 0.4
_CHAINS = 256
_CANDIDATES = 8
_MAX_ROUNDS, _POPULATION_ROUNDS = 16, 3
_LARGEST_STDERR = 0.14  # Beyond this, too few chains count for their spread to mean much.
_MAX_STATE_CELLS = 1 << 27


class Evidence(NamedTuple):
    """What data, or the model's own samples, tell the estimate.

    ``typical`` states shape the base, ``starts`` seed the search for modes, and ``bound`` is a
    certain lower bound on log Z.
    """

    typical: Array = None
    starts: Array = None
    bound: float = -math.inf


def exact(model: Model) -> Estimate:
    require_enumerable(model.exact_cost, "The exact log Z")
    return Estimate.exact(model.exact_log_partition())


def require_enumerable(cost: float, what: str, limit: float = MAX_EXACT_COST) -> None:
    if cost > limit:
        raise ValueError(
            f"{what} needs every state of the smaller layer, and this model has too many. "
            "The limit is about 30 binary units in that layer for log Z, and 20 for the gradient."
        )


def single_pass(
    model: Model, evidence: Evidence, n_chains: int, n_steps: int, random: Random
) -> Estimate:
    """One forward pass with even temperatures. Most checks are not run, so it is not reliable."""
    route = broad_route(model, evidence.typical, min(100, n_steps), random)
    value, stderr = log_mean(route.forward(n_chains, n_steps, random).log_weights)
    lower, upper = value - SIGMAS * stderr, value + SIGMAS * stderr
    if evidence.bound > upper:
        lower, upper = evidence.bound, math.inf
    return Estimate(value, stderr, lower, upper, "ais", False)


def explore(model: Model, evidence: Evidence, random: Random) -> Survey:
    """Pilot runs that fit a schedule and find the modes."""
    n_steps = int(np.clip(_PILOT_COST / (_CHAINS * model.sweep_cost), 64, 2000))
    route = broad_route(model, evidence.typical, n_steps // 4, random)
    route.forward(_CHAINS // 2, n_steps // 2, random).forward(_CHAINS, n_steps, random)
    survey = Survey(model, [route], evidence.bound, starts=evidence.starts)
    survey.search(route.states[:64], _CANDIDATES, random)
    return survey


def settle(survey: Survey, tol: float, budget: float, random: Random) -> Estimate:
    """Lengthen the routes until the bounds are within ``tol`` and every check passes.

    Each round replaces the last. When the budget runs out first, the estimate still stands if
    the checks pass and its standard error is within ``tol``.
    """
    tolerable = min(tol, _LARGEST_STDERR)
    goal, floor = min(tol / SIGMAS, 0.8 * tolerable), -math.inf
    # The pilots chose the routes, so their own weights would flatter them.
    growth = _growth(survey, goal, least=1.0)
    for round_number in range(1, _MAX_ROUNDS + 1):
        costs = [len(r.log_weights) * r.n_steps * survey.model.sweep_cost for r in survey.routes]
        planned = float(np.dot(costs, growth))
        last = round_number == _MAX_ROUNDS or 1.5 * planned > budget
        if last:
            growth = np.where(growth > 0, np.clip(growth * budget / planned, 1, 16), 0)
        budget -= planned
        _lengthen(survey, growth, random)
        survey.drop_outdone_routes()
        value, errors = survey.log_partition()
        # An unbiased estimate of Z exceeds 1,000 Z at most once in 1,000 runs.
        stderr, floor = math.hypot(*errors), max(floor, value - math.log(1000))
        if stderr > goal and not last:
            recut = survey.follow_heavy_chains(random)
            growth = np.ones(len(survey.routes)) if recut else _growth(survey, goal, least=0.0)
            continue
        estimate = _checked(survey, floor, tolerable, random)
        if estimate.reliable or last:
            return estimate
        growth = _growth(survey, goal, least=1.0 if len(survey.routes) > len(errors) else 2.5)
    raise AssertionError("The last round returns.")


def _checked(survey: Survey, floor: float, tolerable: float, random: Random) -> Estimate:
    """Put the latest round to every check. ``floor`` is what rounds have shown log Z to exceed."""
    value, errors = survey.log_partition()
    stderr = math.hypot(*errors)
    # Single-precision fields leave an error that no number of chains removes.
    rounding = 1e-4 + 1e-6 * abs(value)
    lower, upper = value - SIGMAS * stderr - rounding, value + SIGMAS * stderr + rounding
    reverse, reverse_error, ceiling = _reverse(survey, random)
    agreed = abs(reverse - value) <= (SIGMAS + 0.5) * math.hypot(stderr, reverse_error) + rounding
    states = survey.population()[0]
    survey.search(states[random.host.permutation(states.shape[0])[:256]], _CANDIDATES, random)
    (found, new_errors), floor = survey.log_partition(), max(floor, survey.bound - rounding)
    noise = max(stderr, 2 * math.hypot(0, *new_errors[len(errors) :]))
    complete = found - value <= min(noise, tolerable) + rounding and floor <= upper
    if agreed and complete and stderr <= tolerable:
        return Estimate(max(value, floor), stderr, max(lower, floor), upper, "ais", True)
    floor = max(floor, found - math.log(1000))
    upper = max(ceiling, upper) if complete else math.inf
    return Estimate(min(upper, max(found, floor)), stderr, floor, upper, "ais", False)


def _growth(survey: Survey, goal: float, least: float) -> np.ndarray:
    """The factor by which to multiply each route's work; 0 leaves a route as it is."""
    errors = survey.log_partition()[1]
    wanted = 1.4 * errors * errors.sum() / goal**2
    return np.where(wanted > 1, np.clip(wanted, 2, 8), least)


def _lengthen(survey: Survey, growth: np.ndarray, random: Random) -> None:
    """Mostly more steps while the weights are uneven, and then mostly more chains."""
    most = max(_CHAINS, _MAX_STATE_CELLS // survey.model.width)
    for route, factor in zip(survey.routes, growth, strict=True):
        if factor:
            before, power = len(route.log_weights), 0.85 if route.log_weights.var() < 0.7 else 0.35
            n_chains = min(most, max(_CHAINS // 2, round(before * factor**power)))
            n_steps = max(route.n_steps, round(route.n_steps * factor * before / n_chains))
            route.forward(n_chains, n_steps, random)


def _reverse(survey: Survey, random: Random) -> tuple[float, float, float]:
    """log Z by annealing back from the forward samples, its error, and an upper bound."""
    values, errors, ceilings = [], [], []
    for route, own in zip(survey.routes, survey.own_log_weights(), strict=True):
        if np.isfinite(own).any():
            # From a cell, the mean reverse weight is the share of chains that end there over its Z.
            log_share, share_error = log_mean(np.where(np.isfinite(own), 0.0, -np.inf))
            log_weights = route.backward(
                resample(route.states, own, max(64, len(own) // 4), random), random
            )
            inverse, error = log_mean(log_weights)
            values.append(log_share - inverse)
            errors.append(error)
            spread = math.hypot(share_error, log_weights.std() / math.sqrt(len(log_weights)))
            ceilings.append(log_share - log_weights.mean() + SIGMAS * spread)
    total = float(np.logaddexp.reduce(values))
    error = math.hypot(*(np.array(errors) * np.exp(np.array(values) - total)))
    return total, error, float(np.logaddexp.reduce(ceilings))


def population(survey: Survey, count: int, budget: float, random: Random) -> Array:
    """About equilibrium states: fresh passes along every route, resampled by their weights."""
    for _ in range(_POPULATION_ROUNDS):
        survey = _rerun(survey, max(_CHAINS // 2, 2 * count), budget, random)
        samples = survey.samples(count, random)
        # A chain that holds much of the weight stands for a mode whose share is still a guess.
        if not survey.follow_heavy_chains(random):
            break
    return samples


def _rerun(survey: Survey, n_chains: int, budget: float, random: Random) -> Survey:
    shares = softmax([log_mean(own)[0] for own in survey.own_log_weights()])
    routes, most_steps = [], budget / (n_chains * survey.model.sweep_cost)
    for route, share in zip(survey.routes, shares, strict=True):
        # The variance of the log-weights falls as 1 / steps, and 0.5 leaves most chains useful.
        n_steps = np.clip(min(2 * route.n_steps * route.log_weights.var(), most_steps), 64, None)
        routes.append(
            replace(route).forward(max(32, round(n_chains * share)), int(n_steps), random)
        )
    return replace(survey, routes=routes)
