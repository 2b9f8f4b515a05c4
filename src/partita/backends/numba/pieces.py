"""Long runs of sweeps as several calls of a kernel, since Ctrl-C waits for a call."""

from collections.abc import Callable

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array, chunks
from partita.backends.numba.layout import pack, unpack


def sweep_in_pieces(
    kernel: Callable[..., np.ndarray],
    states: Array,
    free: np.ndarray | None,
    all_free: np.ndarray,
    betas: np.ndarray,
    random: Random | None,
    most_sweeps: int,
) -> tuple[np.ndarray, np.ndarray]:
    """``kernel(words, mask, betas, keys)`` moves packed states, and gives their log-weights."""
    words, log_weights, most_sweeps = pack(states), np.zeros(states.shape[0]), max(1, most_sweeps)
    for rows in chunks(len(words), 1, most_sweeps):
        block, mask = words[rows], all_free if free is None else pack(free[rows])
        columns = betas if betas.shape[1] == 1 else betas[:, rows]
        for steps in chunks(len(betas) - 1, len(block), most_sweeps):
            piece = np.array(columns[steps.start : steps.stop + 1], np.float32, order="C")
            keys = random.chain_keys(rows) if random else np.zeros(1, np.int64)
            log_weights[rows] += kernel(block, mask, piece, keys)
    return unpack(words, states.shape[1]), log_weights
