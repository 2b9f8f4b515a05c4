"""A user's energy on 0/1 states."""

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array, chunks
from partita.models.custom import moves
from partita.models.custom.model import Custom, Path
from partita.models.custom.moves import Point, Target
from partita.models.custom.network import Network, NoGradientError
from partita.models.geometric import Bits

_MOST_GIBBS_COLUMNS = 32


class BinaryEnergy(Custom):
    """``mean`` shapes the base when no states do."""

    kind = "binary"

    def __init__(self, network: Network, mean: np.ndarray, sampler: str) -> None:
        width, self.mean = len(mean), mean
        if sampler == "auto":
            sampler = "flips" if width > _MOST_GIBBS_COLUMNS else "gibbs"
            try:
                network.energy_and_gradient(np.zeros((2, width)))
            except NoGradientError:
                sampler = "gibbs"
        calls = moves.n_flips(width) if sampler == "flips" else (width + 1) // 2
        super().__init__(network, width, sampler, calls)

    def energy(self, states: Array) -> Array:
        if self.network.is_double:
            return super().energy(states)
        # The bound on log Z tells rows apart by their energies, so equal rows must round alike.
        rows = np.ascontiguousarray(self.engine.to_numpy(self.floats(states)))
        keys = rows.view(f"V{rows.itemsize * self.width}")[:, 0]
        _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
        return super().energy(rows[firsts])[self.engine.asarray(which)]

    def point(self, states: Array) -> Point:
        if self.sampler == "gibbs":
            return Point(states, self.network.energy(states), None)
        return Point(states, *self.network.energy_and_gradient(states))

    def move(self, target: Target, point: Point, random: Random) -> Point:
        move = moves.gibbs if self.sampler == "gibbs" else moves.informed_flips
        return move(target, point, random)

    def ladder(self, states: Array = None) -> Path:
        if states is not None:
            return Path(self, Bits.resembling(self.floats(states)))
        return Path(self, Bits(self.floats(np.log((self.mean + 0.01) / (1.01 - self.mean)))))

    def conditioned(self, state: np.ndarray, free: np.ndarray) -> tuple["BinaryEnergy", float]:
        rest = BinaryEnergy(self.network.clamped(state, free), self.mean[free], self.sampler)
        rest.n_weights = self.n_weights  # They count towards its costs.
        return rest, 0.0

    def block_log_masses(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        states = np.hstack([np.tile(low, (len(high), 1)), np.repeat(high, len(low), axis=0)])
        precise, to_numpy = self.for_scoring(), self.engine.to_numpy
        parts = [
            to_numpy(Custom.energy(precise, states[chunk]))
            for chunk in chunks(len(states), self.costs.row_size)
        ]
        return -np.concatenate(parts).reshape(len(high), len(low))
