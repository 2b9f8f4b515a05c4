"""Metropolis moves that flip whole patterns, which single sweeps cannot.

Sparse data holds blocks of columns that are on together. Gibbs sweeps never switch such a block
on, so a model can come to favour it, unseen, by many nats. Flipping the columns that are on in a
data row is its own inverse, and so leaves the model's distribution unchanged.
"""

import numpy as np

from partita.engine.arrays import Array
from partita.engine.device import Random
from partita.models.model import Model


def leap(
    model: Model, states: Array, patterns: Array, count: int, random: Random
) -> tuple[Array, bool]:
    """Offer each chain ``count`` flips of a random pattern; also say whether any was taken."""
    engine, n_chains = model.engine, states.shape[0]
    states, patterns = 1 * states, engine.asarray(patterns, states.dtype)
    energies, moved = engine.to_numpy(model.energy(states)), False
    for _ in range(count):
        flips = patterns[random.host.integers(patterns.shape[0], size=n_chains)]
        offers = states + flips * (1 - 2 * states)
        offered = engine.to_numpy(model.energy(offers))
        taken = np.flatnonzero(random.host.exponential(size=n_chains) > offered - energies)
        states[taken], energies[taken] = offers[taken], offered[taken]
        moved |= len(taken) > 0
    return states, moved
