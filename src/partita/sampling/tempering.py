"""Non-reversible parallel tempering (Syed et al. 2022) on any ladder."""

from dataclasses import dataclass

import numpy as np

from partita.arrays.engine import Engine, Random
from partita.arrays.functions import Array
from partita.models.model import Ladder


@dataclass
class Replicas:
    """Chains at each of ``betas``, rung after rung, with the record of their swaps.

    ``heading`` is 1 for a state that last touched the base, -1 for one that has since touched
    the target, and 0 before either; a round trip ends when -1 comes back to the base.
    """

    engine: Engine
    states: Array
    betas: np.ndarray
    heading: Array
    accepted: Array
    offered: np.ndarray
    round_trips: Array = 0
    rounds: int = 0

    @classmethod
    def start(
        cls, ladder: Ladder, top: Array, betas: np.ndarray, engine: Engine, random: Random
    ) -> "Replicas":
        """Fill the lower rungs by warming the states ``top``."""
        rungs = [top]
        for cooler, warmer in zip(betas[:0:-1], betas[-2::-1], strict=True):
            rungs.append(
                ladder.anneal(rungs[-1], np.linspace(cooler, warmer, 9)[:, None], random)[0]
            )
        states = engine.joined(rungs[::-1])
        heading = engine.asarray(np.zeros(states.shape[0], np.int8))
        n_gaps = len(betas) - 1
        return cls(
            engine, states, betas, heading, engine.asarray(np.zeros(n_gaps)), np.zeros(n_gaps)
        )

    @property
    def n_chains(self) -> int:
        return self.states.shape[0] // len(self.betas)

    @property
    def top(self) -> Array:
        """The chains at the target."""
        return self.states[-self.n_chains :]

    @property
    def swap_rates(self) -> np.ndarray:
        return self.engine.to_numpy(self.accepted) / np.maximum(self.offered, 1)

    def advance(self, ladder: Ladder, n_steps: int, random: Random) -> None:
        """Offer swaps across the even or the odd gaps, in turn, then move on every rung."""
        xp, n_chains, n_rungs = self.engine.xp, self.n_chains, len(self.betas)
        asarray = self.engine.asarray
        lower = np.arange(self.rounds % 2, n_rungs - 1, 2)
        partner = np.arange(n_rungs)
        partner[lower], partner[lower + 1] = lower + 1, lower
        own = np.repeat(self.betas, n_chains)
        gain = ladder.log_ratio(self.states, own, np.repeat(self.betas[partner], n_chains))
        gain = xp.reshape(gain, (n_rungs, n_chains))
        leader = asarray(np.minimum(partner, np.arange(n_rungs)))
        partner, gaps = asarray(partner), asarray(lower)
        chance = xp.exp(xp.clip(gain + gain[partner], None, 0))
        draws = random.uniform((n_rungs, n_chains), chance.dtype)
        swapped = draws[leader] < chance
        rows = asarray(np.arange(n_rungs * n_chains).reshape(n_rungs, n_chains))
        order = xp.reshape(xp.where(swapped, rows[partner], rows), (-1,))
        self.accepted[gaps] += xp.mean(chance[gaps], axis=1)
        self.offered[lower] += 1
        self.rounds += 1
        self._follow(order)
        betas = np.broadcast_to(own, (n_steps + 1, len(own)))
        self.states = ladder.anneal(self.states[order], betas, random)[0]

    def respace(self) -> None:
        """Move the betas so that every gap rejects equally often, and start a new record."""
        barrier = np.concatenate([[0], np.cumsum(1.02 - self.swap_rates)])
        self.betas = np.interp(np.linspace(0, barrier[-1], len(self.betas)), barrier, self.betas)
        self.accepted, self.offered = 0 * self.accepted, 0 * self.offered

    def _follow(self, order: Array) -> None:
        xp, heading, n_chains = self.engine.xp, self.heading[order], self.n_chains
        self.round_trips = self.round_trips + xp.count_nonzero(heading[:n_chains] < 0)
        heading[:n_chains] = 1
        heading[-n_chains:] = -xp.abs(heading[-n_chains:])
        self.heading = heading
