"""Annealing routes to the parts of a model's mass, and the estimate of Z that they give.

Annealing from one broad base can miss a mode altogether. So state space is cut into cells, one a
route, and Z is the sum of each route's unbiased estimate for its own cell.
"""

from dataclasses import dataclass, replace

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array, chunks, logsumexp
from partita.models.model import Model
from partita.partition.annealing import Route, log_mean, resample
from partita.sampling.modes import Modes


@dataclass
class Survey:
    """Routes, the broad one first, and a certain lower bound on log Z.

    A state belongs to the route whose component of ``cells`` gives it the highest density.
    ``stiff`` marks the columns that chains were seen to keep frozen.
    """

    model: Model
    routes: list[Route]
    bound: float = -np.inf
    cells: Modes | None = None
    stiff: np.ndarray | bool = False

    def copy(self) -> "Survey":
        return replace(self, routes=[replace(route) for route in self.routes])

    def thin(self, n_chains: int) -> None:
        for route in self.routes:
            route.states, route.log_weights = (
                1 * route.states[:n_chains],
                route.log_weights[:n_chains],
            )

    def cells_of(self, states: Array) -> np.ndarray:
        if self.cells is None:
            return np.zeros(states.shape[0], int)
        layer, parts = self.model.visible, chunks(*states.shape)
        return np.concatenate([self.cells.nearest(layer, states[part]) for part in parts])

    def own_log_weights(self) -> list[np.ndarray]:
        """Each route's log-weights, with the chains that left its cell counted as zero."""
        return [
            np.where(self.cells_of(route.states) == cell, route.log_weights, -np.inf)
            for cell, route in enumerate(self.routes)
        ]

    def masses(self) -> tuple[np.ndarray, np.ndarray]:
        """The log of each cell's part of Z, and its standard error."""
        values, errors = np.array([log_mean(weights) for weights in self.own_log_weights()]).T
        return values, errors

    def log_partition(self) -> tuple[float, np.ndarray]:
        """log Z, and each route's part of its standard error."""
        values, errors = self.masses()
        total = float(logsumexp(values))
        return total, errors * np.exp(values - total)

    def population(self) -> tuple[Array, np.ndarray]:
        """All chains, with log-weights that sum to Z."""
        weights = [own - np.log(len(own)) for own in self.own_log_weights()]
        states = self.model.engine.joined([route.states for route in self.routes])
        return states, np.concatenate(weights)

    def samples(self, count: int, random: Random) -> Array:
        return resample(*self.population(), count, random)

    def drop_outdone_routes(self) -> bool:
        """Give up a local route when another's chains find clearly more mass in its cell."""
        before = len(self.routes)
        while len(self.routes) > 1:
            cells = [self.cells_of(route.states) for route in self.routes]
            shortfalls, (values, errors) = np.zeros(len(self.routes)), self.masses()
            for cell in range(1, len(self.routes)):
                for route, landed in zip(self.routes, cells, strict=True):
                    # Without its best chain, so that one lucky weight decides nothing.
                    rival, doubt = log_mean(
                        np.sort(np.where(landed == cell, route.log_weights, -np.inf))[:-1]
                    )
                    if rival - 2 * np.hypot(errors[cell], doubt) > values[cell]:
                        shortfalls[cell] = max(shortfalls[cell], rival - values[cell])
            if not shortfalls.any():
                break
            assert self.cells is not None
            kept = np.delete(np.arange(len(self.routes)), shortfalls.argmax())
            self.routes, self.cells = [self.routes[n] for n in kept], self.cells[kept]
        return len(self.routes) < before


def distinct_rows_bound(model: Model, states: np.ndarray) -> float:
    """Z is at least the sum of exp(-energy) over any distinct discrete states."""
    if not model.visible.is_discrete:
        return -np.inf
    precise = model.for_scoring()
    parts = [precise.energy(states[part]) for part in chunks(states.shape[0], model.costs.row_size)]
    return distinct_energies_bound(np.concatenate([[], *map(model.engine.to_numpy, parts)]))


def distinct_energies_bound(energies: np.ndarray) -> float:
    """Equal states have equal energies; unequal ones that share an energy only weaken the bound."""
    energies = np.sort(energies)
    distinct = energies[np.diff(energies, prepend=-np.inf) > 1e-9]
    return float(logsumexp(-distinct)) if len(distinct) else -np.inf
