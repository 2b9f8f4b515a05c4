"""Metropolis moves between modes that sweeps never leave.

Without them a model can come to favour one such mode by hundreds of nats, unseen by its chains.
"""

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array, logsumexp
from partita.models.model import Model
from partita.sampling.modes import Modes, draw_one_hot


def leap(model: Model, modes: Modes, states: Array, random: Random) -> tuple[Array, float]:
    """Offer each chain a move to another component; also give the share that took it.

    A chain is given a component by its responsibilities, and carried to another with as few
    changes as can be. That is reversible under the mixture.
    """
    engine, layer, host, count = model.engine, model.visible, random.host, states.shape[0]
    old = engine.on_host(states)
    before = modes.log_densities(layer, old)
    source = (before + host.gumbel(size=before.shape)).argmax(axis=1)
    target = (source + host.integers(1, len(modes), count)) % len(modes)
    means = modes.means.astype(np.float32)
    ours, theirs, uniforms = (
        means[source],
        means[target],
        Random(host).uniform(old.shape, np.float32),
    )
    # Bits are recut from the same uniform numbers at the new means.
    offers = (ours + (1 - old - ours) * uniforms < theirs).astype(old.dtype)
    if layer.one_hot.any():
        kept = np.logical_or.reduceat((old > 0) & (ours * uniforms < theirs), layer.bounds[:-1], 1)
        others = draw_one_hot(layer, np.maximum(theirs - ours, 0), random)
        moved = np.where(np.repeat(kept, layer.widths, axis=1), old, others)
        offers = np.where(layer.one_hot, moved, offers)
    if not layer.is_discrete:
        centres, stretch = (
            modes.means[:, layer.real],
            modes.variances[target] / modes.variances[source],
        )
        offers[:, layer.real] = (
            centres[target] + (old[:, layer.real] - centres[source]) * stretch**0.5
        )
    mixture = logsumexp(np.stack([before, modes.log_densities(layer, offers)]))
    excess = engine.to_numpy(model.energy(engine.joined([old, offers]))).reshape(2, -1) + mixture
    taken = host.exponential(size=count) > excess[1] - excess[0]
    return engine.asarray(np.where(taken[:, None], offers, old)), float(taken.mean())


def flip_patterns(
    model: Model, states: Array, patterns: Array, count: int, random: Random
) -> tuple[Array, float]:
    """Offer each chain ``count`` flips of a random pattern; also say whether any was taken.

    In sparse data, blocks of columns are on together, and a row is a pattern of such blocks.
    """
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
