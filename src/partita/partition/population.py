"""Annealed chains enough to give the modes their shares, whether or not moves would."""

import numpy as np
from scipy.special import softmax

from partita.arrays.engine import Random
from partita.partition.annealing import effective_size
from partita.partition.search import follow_heavy_chains
from partita.partition.survey import Survey
from partita.sampling.equilibrium import probe

_FIRST_CHAINS, _FEWEST_CHAINS, _FEWEST_STEPS = 1024, 64, 64
_MOST_CELLS, _MAX_ROUNDS = 1 << 25, 64
_USEFUL = 0.25  # The share of chains that count, below which longer runs beat more of them.


def restart(survey: Survey, wanted: int, budget: float, random: Random) -> float:
    """Replace the passes that chose the routes by fresh ones of a fitting length; the cost."""
    follow_heavy_chains(survey, random)
    model, owns = survey.model, survey.own_log_weights()
    if len(owns) > 1 and len(inside := np.flatnonzero(np.isfinite(owns[0]))) > 16:
        # A base for one mode is far more efficient, but would lose any other in the broad cell.
        states, found = probe(model, survey.routes[0].states[inside], 4, 32, random)
        if found.mixed:
            survey.routes[0].ladder = model.ladder(states)
    for route, own, share in zip(survey.routes, owns, softmax(survey.masses()[0]), strict=True):
        n_chains = min(2 * wanted, _FIRST_CHAINS, _MOST_CELLS // model.visible.size)
        n_chains = max(_FEWEST_CHAINS, round(n_chains * share))
        # The variance of the log-weights falls as 1 / steps, and 0.7 leaves half the chains useful.
        n_steps = route.n_steps * min(4, np.var(own[np.isfinite(own)]) / 0.7 if share else 1)
        affordable = budget / (len(survey.routes) * n_chains * model.costs.sweep)
        route.forward(n_chains, int(max(_FEWEST_STEPS, min(n_steps, affordable))), random)
    return sum(route.cost for route in survey.routes)


def grow(survey: Survey, wanted: int, budget: float, random: Random) -> float:
    """Anneal until the chains count as ``wanted`` independent ones; returns what they count as."""
    sweep, most = (
        survey.model.costs.sweep,
        max(_FEWEST_CHAINS, _MOST_CELLS // survey.model.visible.size),
    )
    for _ in range(_MAX_ROUNDS):
        size = effective_size(survey.population()[1])
        if size >= wanted or budget <= 0:
            return size
        # A chain that holds much of the weight stands for a mode whose share is still a guess.
        if follow_heavy_chains(survey, random):
            budget -= restart(survey, wanted, budget / 3, random)
            continue
        shares, owns = softmax(survey.masses()[0]), survey.own_log_weights()
        sizes = np.array([max(1, effective_size(own)) for own in owns])
        worst = int(np.argmax(shares**2 / sizes))
        route, n_chains = survey.routes[worst], len(survey.routes[worst].log_weights)
        is_rough = sizes[worst] < _USEFUL * np.isfinite(owns[worst]).sum()
        if is_rough and n_chains <= _FIRST_CHAINS and 8 * route.cost < budget:
            budget -= route.forward(n_chains, 3 * route.n_steps, random).cost
        else:
            lacking = n_chains * max(0.25, 1.1 * wanted * shares[worst] / sizes[worst] - 1)
            count = max(_FEWEST_CHAINS, int(min(lacking, most, budget / (route.n_steps * sweep))))
            route.extend(count, random)
            budget -= count * route.n_steps * sweep
    return effective_size(survey.population()[1])
