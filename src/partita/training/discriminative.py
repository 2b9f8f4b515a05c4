"""The hybrid objective log p(y | x) + weight * log p(x), where the last columns are a label."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from partita.arrays.functions import Array, chunks
from partita.arrays.rows import Batch
from partita.models.model import Model

_NEGLIGIBLE = 1e-4  # A rival label this unlikely is not worth a row in the batch.


@dataclass(frozen=True)
class Hybrid:
    """A weight of 1 is the joint likelihood, and 0 is purely discriminative."""

    n_labels: int
    weight: float

    def batches(self, model: Model, data: Batch, fantasy: Batch) -> tuple[Batch, Batch]:
        """The two phases of the objective's gradient, from those of the joint likelihood."""
        states, labels, labelled = self._parts(model, data)
        chances = np.exp(self._log_chances(model, states))
        if not labelled.all():
            # Drawn labels would be noise enough to drown the few that are known.
            chains = model.engine.on_host(fantasy.states)
            fantasy = self._variants(
                chains, fantasy.weights, np.exp(self._log_chances(model, chains))
            )
            labels = np.where(labelled[:, None], labels, chances)
        rivals = np.where(labelled[:, None] & (labels == 0) & (chances > _NEGLIGIBLE), chances, 0)
        rivals *= 1 - self.weight
        masses = self.weight + rivals.sum(axis=1, keepdims=True)
        others = self._variants(states, data.weights, rivals)
        return self._variants(states, data.weights, labels * masses), Batch(
            model.engine.joined([fantasy.states, others.states]),
            np.concatenate([self.weight * fantasy.weights, others.weights]),
        )

    def _variants(self, states: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> Batch:
        """Each row with each label that has a share."""
        rows, columns = np.nonzero(shares > _NEGLIGIBLE * shares.max(axis=1, keepdims=True))
        variants = states[rows]
        variants[:, -self.n_labels :] = columns[:, None] == np.arange(self.n_labels)
        return Batch(variants, weights[rows] * shares[rows, columns])

    def log_chances(self, model: Model, data: Batch) -> np.ndarray:
        """Each row's log p(y | x), or 0 if it has no label."""
        states, labels, labelled = self._parts(model, data)
        return (self._log_chances(model, states) * labels).sum(axis=1) * labelled

    def _parts(self, model: Model, data: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        states = model.engine.on_host(data.states)
        labelled = np.ones(len(states), bool) if data.free is None else ~data.free[:, -1]
        return states, states[:, -self.n_labels :], labelled

    def _log_chances(self, model: Model, states: Array) -> np.ndarray:
        energies = np.empty((len(states), self.n_labels))
        for chunk in chunks(len(states), self.n_labels * model.visible.size):
            variants = np.repeat(states[chunk, None], self.n_labels, axis=1)
            variants[:, :, -self.n_labels :] = np.eye(self.n_labels)
            flat = model.energy(variants.reshape(-1, model.visible.size))
            energies[chunk] = model.engine.to_numpy(flat).reshape(-1, self.n_labels)
        return log_softmax(-energies, axis=1)
