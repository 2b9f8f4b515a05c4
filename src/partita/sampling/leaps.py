"""Metropolis moves, proposed from the data, between binary modes that sweeps never leave.

Without them a model can come to favour one such mode by hundreds of nats, unseen by its chains.
"""

from dataclasses import dataclass

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array, logsumexp
from partita.arrays.rows import Rows
from partita.models.model import Model
from partita.sampling.clusters import Clusters

N_FLIPS = 8
_SPARSE = 0.1
_PAUSE = 8  # Updates from an offer to the next, if none was taken.


@dataclass
class Leaps:
    """The moves that suit some data: between its clusters' ``means``, or else flips of its rows."""

    binary: np.ndarray
    means: np.ndarray | None
    pause: int = 0

    @classmethod
    def suiting(cls, rows: np.ndarray, binary: np.ndarray, random: Random) -> "Leaps | None":
        if binary.mean() <= 0.5:
            return None
        bits = rows[:, binary]
        if bits.mean() < _SPARSE:
            return cls(binary, None)
        labels = Clusters.of(rows, random.host).labels(rows)
        members = [bits[labels == label] for label in np.unique(labels)]
        means = [(group.sum(axis=0) + 0.5) / (len(group) + 1) for group in members]
        return cls(binary, np.array(means, np.float32)) if len(means) > 1 else None

    def offer(self, model: Model, chains: Array, rows: Rows, random: Random) -> Array:
        """Also sets ``pause``, the number of updates before the next offer."""
        if self.means is None:
            some = rows.at_most(chains.shape[0], random.host).take(slice(None), random.host).states
            patterns = model.engine.asarray(some) * model.engine.asarray(self.binary)
            chains, moved = flip_patterns(model, chains, patterns, N_FLIPS, random)
        else:
            chains, moved = change_clusters(model, chains, self.means, self.binary, random)
        self.pause = 1 if moved else _PAUSE
        return chains


def flip_patterns(
    model: Model, states: Array, patterns: Array, count: int, random: Random
) -> tuple[Array, bool]:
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


def change_clusters(
    model: Model, states: Array, means: np.ndarray, binary: np.ndarray, random: Random
) -> tuple[Array, bool]:
    """Offer each chain a move to another cluster; also say whether any was taken.

    ``means`` holds each cluster's means of the ``binary`` columns. A chain is given a cluster by
    its responsibilities, and its bits are recut from the same uniform numbers at another's means.
    That changes as few bits as can be, and is reversible under the mixture of the clusters.
    """
    engine, host, n_chains = model.engine, random.host, states.shape[0]
    columns = slice(None) if binary.all() else binary
    slopes, offsets = np.log(means / (1 - means)).T, np.log1p(-means).sum(axis=1)
    offers = np.array(engine.to_numpy(states))
    bits = offers[:, columns].astype(np.float32)
    before = bits @ slopes + offsets
    source = (before + host.gumbel(size=before.shape)).argmax(axis=1)
    target = (source + host.integers(1, len(means), n_chains)) % len(means)
    cut = means[source]
    uniforms = cut + (1 - bits - cut) * (Random(host).uniform(bits.shape, np.float32))
    offers[:, columns] = bits = uniforms < means[target]
    mixture = logsumexp(np.stack([before, bits @ slopes + offsets]))
    energies = (
        engine.to_numpy(model.energy(engine.joined([states, offers]))).reshape(2, -1) + mixture
    )
    taken = host.exponential(size=n_chains) > energies[1] - energies[0]
    return engine.xp.where(engine.asarray(taken)[:, None], engine.asarray(offers), states), bool(
        taken.any()
    )
