"""The values in the training rows' gaps, which each row keeps between its visits."""

from dataclasses import dataclass

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.arrays.rows import Batch
from partita.models.model import Model
from partita.sampling.modes import Modes

N_STEPS = 3


@dataclass
class Fills:
    """Each row's gaps are a persistent chain, and a draw of them makes the gradient the marginal's.

    Row n's lie in ``cells`` from ``starts[n]``, which is -1 until its first visit.
    """

    starts: np.ndarray
    cells: np.ndarray
    n_used: int = 0

    @classmethod
    def empty(cls, n_rows: int, is_discrete: bool) -> "Fills":
        return cls(np.full(n_rows, -1), np.empty(0, np.uint8 if is_discrete else np.float32))

    def completed(
        self,
        model: Model,
        modes: Modes | None,
        numbers: np.ndarray,
        batch: Batch,
        random: Random,
        n_steps: int = N_STEPS,
    ) -> Array:
        """The batch's rows, which have these numbers, with their gaps moved on.

        A row's first visit starts from the ``modes``, or without any from the batch's own values.
        """
        assert batch.free is not None
        free, counts, states = batch.free, batch.free.sum(axis=1), np.array(batch.states)
        is_new = self.starts[numbers] < 0
        if is_new.any():
            self._reserve(*np.unique(np.c_[numbers, counts][is_new], axis=0).T)
        places = np.repeat(self.starts[numbers] - np.cumsum(counts) + counts, counts)
        places += np.arange(len(places))
        states[free] = self.cells[places]
        if is_new.any():
            first = batch.states[is_new]
            states[is_new] = (
                first if modes is None else modes.fill(model.visible, first, free[is_new], random)
            )
        moved = model.step(states, random, n_steps, free)
        self.cells[places] = model.engine.to_numpy(moved)[free]
        return moved

    def _reserve(self, numbers: np.ndarray, counts: np.ndarray) -> None:
        self.starts[numbers] = self.n_used + np.cumsum(counts) - counts
        self.n_used += int(counts.sum())
        if self.n_used > len(self.cells):
            self.cells = np.resize(self.cells, self.n_used * 3 // 2)
