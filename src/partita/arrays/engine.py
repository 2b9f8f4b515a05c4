"""Where arrays live, and the random streams that fill them."""

from dataclasses import dataclass
from typing import Any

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


@dataclass(frozen=True)
class Engine:
    """NumPy arrays. With ``fused``, discrete models run on the kernels, on ``n_threads``."""

    n_threads: int = 1
    fused: bool = True

    @property
    def xp(self) -> Any:
        return np

    def asarray(self, values: Any, dtype: Any = None) -> Array:
        """``values`` as a dense array of this engine."""
        return np.asarray(values.toarray() if scipy.sparse.issparse(values) else values, dtype)

    def to_numpy(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def random(self, seed: int) -> Random:
        return Random(np.random.default_rng(seed))

    def joined(self, batches: list[Array]) -> Array:
        """Batches of states as one array, in a type that holds them all."""
        return self.xp.concat([self.asarray(batch) for batch in batches])

    def hold(self, rows: Rows) -> Rows:
        """The same rows, kept where this engine reads batches fastest."""
        return rows
