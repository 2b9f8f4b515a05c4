"""Where arrays live, and the random streams that fill them."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import joblib
import numba
import numpy as np
import scipy.sparse
from scipy.special import ndtri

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

    def chain_keys(self, chains: slice) -> np.ndarray:
        """Seeds for a kernel's moves of these chains: one for all, or one for each."""
        return np.array([self.key()])

    def keys(self, count: int) -> np.ndarray:
        return self.host.bit_generator.random_raw(count).view(np.int64)

    @property
    def state(self) -> dict[str, Any]:
        return {"host": self.host.bit_generator.state}

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        self.host.bit_generator.state = state["host"]


@dataclass
class RowRandom(Random):
    """A stream for each chain, so that what it draws does not depend on the other chains."""

    engine: "Engine"
    seeds: np.ndarray

    @classmethod
    def of(cls, engine: "Engine", seeds: np.ndarray, n_chains: int) -> "RowRandom":
        """For ``n_chains`` in turn from each seed."""
        return cls(np.random.default_rng(0), engine, _hashed(seeds, n_chains).ravel())

    def of_chains(self, which: np.ndarray) -> "RowRandom":
        return RowRandom(self.host, self.engine, self.seeds[which])

    def chain_keys(self, chains: slice) -> np.ndarray:
        self.seeds[chains], keys = _hashed(self.seeds[chains], 2).T
        return np.ascontiguousarray(keys).view(np.int64)

    def uniform(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return self.engine.asarray(self._uniform(shape), dtype)

    def normal(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return self.engine.asarray(ndtri(self._uniform(shape) + 2.0**-25), dtype)

    def _uniform(self, shape: tuple[int, ...]) -> np.ndarray:
        bits = _hashed(self.chain_keys(slice(None)), math.prod(shape[1:]))
        return (bits >> 40).reshape(shape) * 2.0**-24


def _hashed(seeds: np.ndarray, count: int) -> np.ndarray:
    """The first outputs of SplitMix64 from each seed."""
    bits = (
        seeds.view(np.uint64)[:, None]
        + np.arange(1, count + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15
    )
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


@dataclass
class Engine:
    """NumPy arrays. ``n_jobs`` counts threads as in joblib, so -1 is all cores."""

    n_jobs: int = 1
    device: str = "cpu"

    @property
    def breadth(self) -> int:
        """How many times a CPU's chains it takes to keep this device busy."""
        return 1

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
