"""Find where a model's mass lies, and an annealing route to each part of it.

Annealing from one broad base can miss a mode altogether. The survey climbs to modes from many
starts, anneals from a base fitted to each promising one, and keeps the routes that bring new
mass. State space is then cut into cells, one a route, and Z is the sum of each route's unbiased
estimate for its own cell.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import logsumexp

from partita.arrays.engine import Random
from partita.arrays.functions import Array, chunks
from partita.models.model import Ladder, Model
from partita.partition.annealing import Route, log_mean, resample

_SETTLING_STEPS = 10
_LOCAL_CHAINS, _LOCAL_STEPS = 64, 20
_NEGLIGIBLE = 7.0  # Nats below Z at which a cell does not matter.
_LARGE = 3.0  # Nats below Z within which a cell is worth a more precise route.
_SETTLED = 0.15  # The error at which the broad route's estimate of a mode will do.
_HEAVY = 0.05  # The share of Z at which one chain shows a mode that its route rarely reaches.
_ALONE = 0.1  # Nats that all other chains add to a mass which rests on one.
_ROUGH = 5
_NEW_MASS = 1.0  # Nats by which a route must outdo the others in its cell.
_WELL_VISITED = 0.08  # The share of the broad route's chains that vouches for a mode.


@dataclass
class Survey:
    """Routes, the broad one first, and a certain lower bound on log Z.

    A state belongs to the route whose ``signature``, a product distribution fitted to where
    that route's chains ended, gives it the highest density.
    """

    model: Model
    routes: list[Route]
    bound: float = -np.inf
    signatures: list[Ladder] = field(default_factory=list)
    starts: Array = None

    def cells(self, states: Array) -> np.ndarray:
        if len(self.signatures) < 2:
            return np.zeros(states.shape[0], int)
        to_numpy = self.model.engine.to_numpy
        return np.argmax([to_numpy(s.base_log_density(states)) for s in self.signatures], axis=0)

    def own_log_weights(self) -> list[np.ndarray]:
        """Each route's log-weights, with the chains that left its cell counted as zero."""
        return [
            np.where(self.cells(route.states) == cell, route.log_weights, -np.inf)
            for cell, route in enumerate(self.routes)
        ]

    def log_partition(self) -> tuple[float, np.ndarray]:
        """log Z, and each route's part of its standard error."""
        values, errors = np.array([log_mean(weights) for weights in self.own_log_weights()]).T
        total = float(logsumexp(values))
        return total, errors * np.exp(values - total)

    def population(self) -> tuple[Array, np.ndarray]:
        """All chains, with log-weights that sum to Z."""
        weights = [own - np.log(len(own)) for own in self.own_log_weights()]
        return self.model.engine.joined([route.states for route in self.routes]), np.concatenate(
            weights
        )

    def samples(self, count: int, random: Random) -> Array:
        return resample(*self.population(), count, random)

    def search(self, starts: Array, patience: int, random: Random) -> None:
        """Climb from these and the model's own starts, and add the routes that bring new mass.

        ``patience`` modes are tried, and more once a second route has shown the model to be rough.
        """
        model, broad = self.model, self.routes[0]
        to_numpy = model.engine.to_numpy
        given = [states for states in (starts, self.starts) if states is not None]
        batches = [*given, *model.search_starts(random)]
        tops, bounds = model.climb(
            model.step(self.model.engine.joined(batches), random, _SETTLING_STEPS), random
        )
        bounds = to_numpy(bounds)
        self.bound = max(self.bound, float(bounds.max()))
        for tried in range(_ROUGH * patience):
            best = int(bounds.argmax())
            if bounds[best] == -np.inf or (tried >= patience and len(self.routes) == 1):
                break
            local, ladder = self._around(tops[best : best + 1], random)
            own = to_numpy(ladder.base_log_density(local))
            inside = to_numpy(ladder.base_log_density(broad.states)) >= np.quantile(own, 0.02)
            error = log_mean(np.where(inside, broad.log_weights, -np.inf))[1]
            vouched = inside.mean() >= _WELL_VISITED and error < _SETTLED
            if not vouched or bounds[best] > self.log_partition()[0]:
                self._offer(ladder, random)
            # Each candidate stands for all the modes that are about as like it as its own chains.
            alike = to_numpy(ladder.base_log_density(tops)) >= own.min() - max(10, 3 * own.std())
            bounds = np.where(alike, -np.inf, bounds)
            bounds[best] = -np.inf

    def drop_outdone_routes(self) -> None:
        """Give up a local route when another's chains find clearly more mass in its cell."""
        while len(self.routes) > 1:
            cells = [self.cells(route.states) for route in self.routes]
            shortfalls = np.zeros(len(self.routes))
            for cell, own in enumerate(self.own_log_weights()[1:], start=1):
                value, error = log_mean(own)
                for route, landed in zip(self.routes, cells, strict=True):
                    # Without its best chain, so that one lucky weight decides nothing.
                    rival, doubt = log_mean(
                        np.sort(np.where(landed == cell, route.log_weights, -np.inf))[:-1]
                    )
                    if rival - 2 * np.hypot(error, doubt) > value:
                        shortfalls[cell] = max(shortfalls[cell], rival - value)
            if not shortfalls.any():
                return
            worst = int(shortfalls.argmax())
            self.routes = self.routes[:worst] + self.routes[worst + 1 :]
            self.signatures = self.signatures[:worst] + self.signatures[worst + 1 :]

    def follow_heavy_chains(self, random: Random) -> bool:
        """Offer routes to where single chains hold much of the weight; say if any is adopted."""
        before, (states, log_weights) = len(self.routes), self.population()
        for chain in np.argsort(log_weights)[:-4:-1]:
            if log_weights[chain] > logsumexp(log_weights) + np.log(_HEAVY):
                self._offer(self._around(states[chain : chain + 1], random)[1], random)
        return len(self.routes) > before

    def _around(self, state: Array, random: Random) -> tuple[Array, Ladder]:
        local = self.model.step(state[np.zeros(_LOCAL_CHAINS, int)], random, _LOCAL_STEPS)
        return local, self.model.ladder(local)

    def _offer(self, ladder: Ladder, random: Random) -> None:
        """Adopt a route that finds more mass in its cell, or measures a large cell far better."""
        most = self.routes[0].n_steps
        route = Route(ladder, self.model).forward(
            _LOCAL_CHAINS, int(np.clip(most // 4, min(most, 64), 1000)), random
        )
        known = self.signatures or [self._signature(self.routes[0], random)]
        own = self._signature(route, random)
        wider = Survey(self.model, [*self.routes, route], signatures=[*known, own])
        # Without its best chain, so that one lucky weight is not taken for a mode.
        offered, error = log_mean(np.sort(wider.own_log_weights()[-1])[:-1])
        states, log_weights = self.population()
        in_cell = np.where(wider.cells(states) == len(self.routes), log_weights, -np.inf)
        best, to_numpy = int(in_cell.argmax()), self.model.engine.to_numpy
        least = np.quantile(to_numpy(own.base_log_density(route.states)), 0.02)
        # Nor may one lucky chain veto the route to the very mode that it has reached.
        is_alone = in_cell[best] > logsumexp(in_cell) - _ALONE
        if is_alone and error < _SETTLED and own.base_log_density(states[best : best + 1]) >= least:
            in_cell[best] = -np.inf
        held, held_error = log_mean(in_cell)
        held, total = held + np.log(len(log_weights)), logsumexp(log_weights)
        more = offered > max(held + _NEW_MASS, total - _NEGLIGIBLE)
        better = error < held_error / 3 and offered > max(held - 2 * held_error, total - _LARGE)
        if more or better:
            self.routes, self.signatures = wider.routes, wider.signatures

    def _signature(self, route: Route, random: Random) -> Ladder:
        """Fitted after further moves, or it would claim its own chains by their noise alone."""
        states = resample(route.states, route.log_weights / 2, 256, random)
        return self.model.ladder(self.model.step(states, random, _SETTLING_STEPS))


def broad_route(model: Model, typical: Array, n_steps: int, random: Random) -> Route:
    """A route from a base like the ``typical`` states, or else like a short annealing's."""
    if typical is None:
        typical = Route(model.ladder(), model).forward(128, n_steps, random).states
    return Route(model.ladder(typical), model)


def distinct_rows_bound(model: Model, states: np.ndarray) -> float:
    """Z is at least the sum of exp(-energy) over any distinct discrete states."""
    if not model.is_discrete:
        return -np.inf
    precise = model.for_scoring()
    parts = [
        precise.energy(states[chunk]) for chunk in chunks(states.shape[0], model.row_footprint)
    ]
    return distinct_energies_bound(np.concatenate([[], *map(model.engine.to_numpy, parts)]))


def distinct_energies_bound(energies: np.ndarray) -> float:
    """Equal states have equal energies; unequal ones that share an energy only weaken the bound."""
    energies = np.sort(energies)
    distinct = energies[np.diff(energies, prepend=-np.inf) > 1e-9]
    return float(logsumexp(-distinct)) if len(distinct) else -np.inf
