"""A user's energy on real states, with step sizes that only pilot runs change."""

from typing import Self

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array, row_sums
from partita.arrays.rows import Batch
from partita.models.custom import moves
from partita.models.custom.model import Custom, Path, quietly
from partita.models.custom.moves import Point, Target
from partita.models.custom.network import Network
from partita.models.geometric import Normal

_ACCEPTANCE = {"mala": 0.65, "hmc": 0.75}
_UPDATES_PER_GRADIENT = 4  # Updates between pilot moves, for each gradient that a move takes.
_PILOT_CHAINS, _PILOT_GRADIENTS, _MOST_PILOT_ROUNDS = 256, 150, 40
_FARTHEST, _LARGEST = 1e4, 1e12  # In spreads from the centre, and outright.
_FLAT_BOX = 1e-4  # In steps: so small that the energy is as good as constant across it.
_RUNAWAY = (
    "The chains ran away, so Z is probably infinite: the energy must rise in every direction. "
    "Add a confining term; or, in training, set base_scale or lower learning_rate."
)


class RealEnergy(Custom):
    """The network's energy, plus that of the ``frame`` widened by any ``base_scale``.

    ``frame`` is about where the states lie. The step sizes ride along in ``parameters``.
    """

    kind = "gaussian"

    def __init__(
        self,
        network: Network,
        frame: Normal,
        base_scale: float | None,
        sampler: str,
        n_leapfrog: int,
    ) -> None:
        sampler = "hmc" if sampler == "auto" else sampler
        self.n_leapfrog, self.base_scale = n_leapfrog if sampler == "hmc" else 1, base_scale
        super().__init__(network, frame.centre.shape[0], sampler, self.n_leapfrog)
        self._set_frame(frame)
        self.log_steps = self.engine.xp.log(self.frame.spread)

    @property
    def parameters(self) -> Array:
        return self.engine.xp.concat([self.network.weights, self.log_steps])

    def with_parameters(self, parameters: Array) -> Self:
        other = super().with_parameters(parameters)
        other.log_steps = 1 * self.floats(parameters)[self.n_weights :]
        return other

    def on(self, network: Network) -> Self:
        other = super().on(network)
        other._set_frame(self.frame)
        other.log_steps = other.floats(self.log_steps)
        return other

    def heated(self, beta: float) -> Self:
        other = super().heated(beta)
        other._set_frame(Normal(self.frame.centre, self.frame.spread * beta**-0.5))
        other.log_steps = self.log_steps - 0.5 * float(np.log(beta))
        return other

    def energy(self, states: Array) -> Array:
        energies = super().energy(states)
        if self.term is None:
            return energies
        return energies + row_sums(self.term.energies(self.floats(states)))

    def point(self, states: Array) -> Point:
        energy, gradient = self.network.energy_and_gradient(states)
        if self.term is None:
            return Point(states, energy, gradient)
        offset = states - self.term.centre
        pull = offset * self._stiffness
        return Point(states, energy + 0.5 * self.engine.xp.vecdot(offset, pull), gradient + pull)

    def checked(self, point: Point) -> Point:
        xp, (centre, spread) = self.engine.xp, self.frame
        if xp.any(xp.abs(point.states - centre) > xp.clip(_FARTHEST * spread, None, _LARGEST)):
            raise ValueError(_RUNAWAY)
        return super().checked(point)

    def move(self, target: Target, point: Point, random: Random) -> Point:
        return moves.hamiltonian(target, point, random)[0]

    def ladder(self, states: Array = None) -> Path:
        return Path(self, self.frame if states is None else self._around(self.floats(states)))

    def scatter(self, states: Array, random: Random) -> Array:
        reach = self.floats(np.linspace(0.5, 4, states.shape[0])[:, None])
        centre = self.frame.centre
        return centre + reach * (self.frame.draw(states.shape[0], random) - centre)

    def climb(self, states: Array, random: Random) -> tuple[Array, Array]:
        tops, heights = super().climb(states, random)
        return tops, heights + row_sums(self.log_steps + float(np.log(_FLAT_BOX))) - 1

    def conditioned(self, state: np.ndarray, free: np.ndarray) -> tuple["RealEnergy", float]:
        mask = self.engine.asarray(free)
        frame = Normal(self.frame.centre[mask], self.frame.spread[mask])
        network = self.network.clamped(state, free)
        rest = RealEnergy(network, frame, self.base_scale, self.sampler, self.n_leapfrog)
        rest.log_steps, rest.n_weights = self.log_steps[mask], self.n_weights
        if self.term is None:
            return rest, 0.0
        return rest, -float(row_sums(self.term.energies(self.floats(state))[~mask]))

    def updated(self, fantasy: Batch | None, count: int) -> None:
        super().updated(fantasy, count)
        if fantasy and count % (_UPDATES_PER_GRADIENT * (self.n_leapfrog + 1)) == 0:
            self.adapt(fantasy.states, self.engine.random(count), 1, 0.7)

    def adapt(self, states: Array, random: Random, n_moves: int, gain: float = 1.0) -> None:
        """Fit the step sizes on a copy of these chains, which is then thrown away."""
        point = self.start(states)
        for _ in range(n_moves):
            point = self._adapting_move(point, random, gain)

    def locate(self, random: Random) -> Array:
        """Find the frame and the step sizes without data; return the pilot's last states."""
        point = self.start(self.frame.draw(_PILOT_CHAINS, random))
        xp, level, n_calm = self.engine.xp, np.inf, 0
        for number in range(_MOST_PILOT_ROUNDS):
            for _ in range(max(20, _PILOT_GRADIENTS // self.n_leapfrog)):
                point = self._adapting_move(point, random, 0.3 if number else 1.0)
                if not xp.max(xp.abs(point.states)) < _LARGEST:
                    raise ValueError(_RUNAWAY)
                self._set_frame(self._around(point.states))
            previous, level = level, np.median(self.engine.to_numpy(point.energy))
            # In equilibrium, one chain's energy swings by about the root of the width.
            n_calm = n_calm + 1 if previous - level < 1 + self.width**0.5 / 4 else 0
            if n_calm == 2:
                return self.checked(point).states
        raise ValueError(_RUNAWAY)

    @quietly
    def _adapting_move(self, point: Point, random: Random, gain: float) -> Point:
        """The acceptance sets the steps' size, and the spread of the gradient their shape."""
        xp, spread = self.engine.xp, self.frame.spread
        point, moved = moves.hamiltonian(Target(self), point, random)
        excess = xp.mean(self.floats(moved)) - _ACCEPTANCE[self.sampler]
        # For a Gaussian this is its own spread, however far the chains are from equilibrium.
        shape = xp.sqrt(spread / (xp.std(point.gradient, axis=0) + 0.1 / spread))
        misfit = xp.log(shape) - self.log_steps
        misfit = xp.where(xp.isfinite(misfit), misfit, 0.0)
        change = gain * (excess + 0.3 * (misfit - xp.mean(misfit)))
        self.log_steps = xp.minimum(self.log_steps + change, xp.log(3 * spread))
        return point

    def _around(self, states: Array) -> Normal:
        """The states' own Gaussian, but no narrower than the step sizes show the target to be."""
        xp = self.engine.xp
        spread = xp.maximum(xp.std(states, axis=0), 0.25 * xp.exp(self.log_steps))
        return Normal(xp.mean(states, axis=0), spread)

    def _set_frame(self, frame: Normal) -> None:
        self.frame, self.term = Normal(*map(self.floats, frame)), None
        if self.base_scale is not None:
            self.term = Normal(self.frame.centre, float(self.base_scale) * self.frame.spread)
            self._stiffness = self.term.spread**-2
