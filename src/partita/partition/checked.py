"""log Z to a tolerance: plan the routes, freeze them, measure afresh, and check the result."""

import math
from collections.abc import Callable

import numpy as np

from partita.arrays.engine import Random
from partita.partition.annealing import log_mean, resample
from partita.partition.estimate import SIGMAS, Estimate
from partita.partition.search import follow_heavy_chains
from partita.partition.survey import Survey

_FEWEST_CHAINS, _MAX_STATE_CELLS = 128, 1 << 27
_MAX_ATTEMPTS, _MAX_ROUNDS = 16, 8
_LARGEST_STDERR = 0.14  # Beyond this, too few chains count for their spread to mean much.
_EVEN_VARIANCE = 0.4  # Of the log-weights.
_PLANNING_SLACK = 2.2  # The error, in goals, from which the last pass can be sized.


def settle(
    survey: Survey, tol: float, budget: float, random: Random, search: Callable[[Survey], None]
) -> Estimate:
    """Work until the bounds are within ``tol`` and every check passes, in nominal seconds.

    When the budget runs out first, the estimate still stands if the checks pass and its standard
    error is within ``tol``. ``search`` adds any routes that the survey still lacks.
    """
    tolerable = min(tol, _LARGEST_STDERR)
    goal, floor, least = min(tol / SIGMAS, 0.8 * tolerable), -math.inf, 1.0
    for _ in range(_MAX_ATTEMPTS):
        budget -= _plan(survey, _PLANNING_SLACK * goal, budget / 4, random)
        # The passes so far chose the routes and their lengths, so their weights would flatter them.
        growth = np.maximum(_growth(survey, goal, 16), least)
        budget -= _lengthen(survey, growth, 0.6 * budget, random)
        routes = survey.routes
        # A pass that needs more than as much again was too short, and is better planned anew.
        spent = _top_up(survey, goal, min(_cost(survey), 0.8 * budget), random)
        # An unbiased estimate of Z exceeds 1,000 Z at most once in 1,000 runs.
        floor, cost = max(floor, survey.log_partition()[0] - math.log(1000)), _cost(survey)
        budget -= spent + cost / 4
        is_spent = budget < cost / 2
        if not is_spent and (survey.routes is not routes or _stderr(survey) > goal):
            continue
        estimate = _checked(survey, floor, tolerable, random, search)
        if estimate.reliable or is_spent:
            return estimate
        least = 1.0 if survey.routes is not routes else 2.5
    return _checked(survey, floor, 0.0, random, search)


def _cost(survey: Survey) -> float:
    return sum(route.cost for route in survey.routes)


def _stderr(survey: Survey) -> float:
    return math.hypot(*survey.log_partition()[1])


def _plan(survey: Survey, goal: float, budget: float, random: Random) -> float:
    """Lengthen, add and drop routes until the error is roughly known; returns the cost."""
    spent = 0.0
    for _ in range(_MAX_ROUNDS):
        if _stderr(survey) <= goal or spent + 2 * _cost(survey) > budget:
            break
        follow_heavy_chains(survey, random)
        spent += _lengthen(survey, _growth(survey, goal, 6), budget - spent, random)
        survey.drop_outdone_routes()
    return spent


def _top_up(survey: Survey, goal: float, budget: float, random: Random) -> float:
    """Add chains to a pass that fell short, since replacing it would shun its heavy weights.

    It ends at once if the routes have to change. Returns the cost.
    """
    start = _cost(survey)
    for _ in range(_MAX_ROUNDS):
        spent, extra = _cost(survey) - start, np.maximum(_growth(survey, goal, 4) - 1, 0)
        if survey.drop_outdone_routes() or _stderr(survey) <= goal:
            break
        wanted = float(extra @ [route.cost for route in survey.routes])
        if spent >= 0.9 * budget or follow_heavy_chains(survey, random):
            break
        for route, share in zip(
            survey.routes, extra * min(1, (budget - spent) / wanted), strict=True
        ):
            count = round(share * len(route.log_weights))
            if count and len(route.log_weights) + count <= 4 * _most_chains(survey):
                route.extend(count, random)
    return max(0.0, _cost(survey) - start)


def _growth(survey: Survey, goal: float, most: float) -> np.ndarray:
    """The factor on each route's work that meets the goal most cheaply; 0 where none is needed."""
    errors, roots = survey.log_partition()[1], np.sqrt([route.cost for route in survey.routes])
    wanted = 1.3 * errors / roots * (errors @ roots) / goal**2
    return np.where(wanted > 1, np.minimum(wanted, most), 0)


def _lengthen(survey: Survey, growth: np.ndarray, budget: float, random: Random) -> float:
    """Fresh passes: more steps until the weights are even, and then mostly more chains."""
    errors, owns = survey.log_partition()[1], survey.own_log_weights()
    variances = [np.var(own[np.isfinite(own)]) if np.isfinite(own).any() else 0 for own in owns]
    # Uneven weights understate their own error, however small that looks. Steps even them out.
    roughness = np.clip(np.array(variances) / _EVEN_VARIANCE, 1, 4)
    growth = np.where(
        (growth > 0) & (errors > errors.max() / 3), np.maximum(growth, roughness), growth
    )
    planned, spent = float(growth @ [route.cost for route in survey.routes]), 0.0
    for route, factor, rough in zip(survey.routes, growth, roughness, strict=True):
        if factor:
            factor, before = max(1, factor * min(1, budget / planned)), len(route.log_weights)
            wanted = before * factor / np.clip(rough, factor**0.15, factor)
            n_chains = int(
                np.clip(wanted, _FEWEST_CHAINS * survey.model.engine.breadth, _most_chains(survey))
            )
            n_steps = max(route.n_steps, round(route.n_steps * factor * before / n_chains))
            spent += route.forward(n_chains, n_steps, random).cost
    return spent


def _most_chains(survey: Survey) -> int:
    return max(2 * _FEWEST_CHAINS, _MAX_STATE_CELLS // survey.model.visible.size)


def _checked(
    survey: Survey, floor: float, tolerable: float, random: Random, search: Callable[[Survey], None]
) -> Estimate:
    """Put the latest pass to every check. ``floor`` is what passes have shown log Z to exceed."""
    value, errors = survey.log_partition()
    stderr = math.hypot(*errors)
    # Single-precision fields leave an error that no number of chains removes.
    rounding = 1e-4 + 1e-6 * abs(value)
    lower, upper = value - SIGMAS * stderr - rounding, value + SIGMAS * stderr + rounding
    reverse, reverse_error, ceiling = _reverse(survey, random)
    agreed = abs(reverse - value) <= (SIGMAS + 0.5) * math.hypot(stderr, reverse_error) + rounding
    search(survey)
    (found, new_errors), floor = survey.log_partition(), max(floor, survey.bound - rounding)
    noise = max(stderr, 2 * math.hypot(0, *new_errors[len(errors) :]))
    complete = found - value <= min(noise, tolerable) + rounding and floor <= upper
    if agreed and complete and stderr <= tolerable:
        return Estimate(max(value, floor), stderr, max(lower, floor), upper, "ais", True)
    floor = max(floor, found - math.log(1000))
    upper = max(ceiling, upper) if complete else math.inf
    return Estimate(min(upper, max(found, floor)), stderr, floor, upper, "ais", False)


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
