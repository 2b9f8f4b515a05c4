"""Where arrays live, and the random streams that fill them."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import joblib
import numba
import numpy as np
import scipy.sparse

from partita.arrays.cpu import noise
from partita.arrays.functions import Array
from partita.arrays.rows import Rows


@dataclass
class Random:
    """A seeded stream. ``host`` serves decisions made in Python, such as shuffles."""

    host: np.random.Generator

    def uniform(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """Draws from [0, 1)."""
        return noise.uniform(shape, self.key()) if dtype == np.float32 else self.host.random(shape)

    def normal(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """Standard normal draws."""
        if dtype == np.float32:
            return noise.normal(shape, self.key())
        return self.host.standard_normal(shape)

    def key(self) -> int:
        """A seed for a kernel or for another stream."""
        return int(self.host.bit_generator.random_raw()) >> 1

    def keys(self, count: int) -> np.ndarray:
        return self.host.bit_generator.random_raw(count).view(np.int64)

    @property
    def state(self) -> dict[str, Any]:
        return {"host": self.host.bit_generator.state}

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        self.host.bit_generator.state = state["host"]


@dataclass
class Engine:
    """NumPy arrays. ``n_jobs`` counts threads as in joblib, so -1 is all cores."""

    n_jobs: int = 1

    @property
    def n_threads(self) -> int:
        return self.n_jobs if self.n_jobs > 0 else max(1, _n_cores() + 1 + self.n_jobs)

    @property
    def xp(self) -> Any:
        return np

    def asarray(self, values: Any, dtype: Any = None) -> Array:
        """``values`` as a dense array of this engine."""
        return np.asarray(values.toarray() if scipy.sparse.issparse(values) else values, dtype)

    def to_numpy(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def on_host(self, states: Array, dtype: Any = None) -> np.ndarray:
        """States of any kind as a dense NumPy array."""
        dense = states.toarray() if scipy.sparse.issparse(states) else self.to_numpy(states)
        return np.asarray(dense, dtype)

    def random(self, seed: int) -> Random:
        return Random(np.random.default_rng(seed))

    def joined(self, batches: list[Array]) -> Array:
        """Batches of states as one array, in a type that holds them all."""
        return self.xp.concat([self.asarray(batch) for batch in batches])

    def hold(self, rows: Rows) -> Rows:
        """The same rows, kept where this engine reads batches fastest."""
        return rows


@cache
def _n_cores() -> int:
    """This process's share: joblib's workers lower Numba's count."""
    return min(numba.config.NUMBA_NUM_THREADS, joblib.cpu_count())  # type: ignore[attr-defined]
