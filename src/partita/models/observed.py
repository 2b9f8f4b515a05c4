"""What models with nothing hidden share, and their exact answers over discrete states."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from partita.arrays.engine import Engine, Random
from partita.arrays.functions import Array, chunks, logsumexp
from partita.arrays.rows import Batch
from partita.units.layer import Layer
from partita.units.site import Site

_MOST_LOW_BITS = 12
_BLOCK_STATES = 1 << 16


class Observed:
    """The first sites make the low part of a state's number, and the rest its high part."""

    engine: Engine
    visible: Layer
    dtype: Any
    hidden: Any = None
    updater: Any = None

    def floats(self, values: Array) -> Array:
        """``values`` as a dense array in the model's precision."""
        return self.engine.asarray(values, self.dtype)

    def block_log_masses(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """-energy, in double precision, with a row for each high part and a column for each low."""
        raise NotImplementedError

    def conditioned(self, state: np.ndarray, free: np.ndarray) -> tuple[Any, float]:
        raise NotImplementedError

    def scatter(self, states: Array, random: Random) -> Array:
        return disturbed(self.visible, self.floats(states), random)

    def exact_log_partition(self) -> float:
        return float(logsumexp(self._high_log_masses()))

    def exact_samples(self, count: int, random: Random) -> Array:
        """Draw the high part from its marginal, and then the low part."""
        masses = self._high_log_masses()
        chances = np.exp(masses - logsumexp(masses))
        highs, which = np.unique(
            random.host.choice(len(chances), count, p=chances), return_inverse=True
        )
        numbers = np.empty(count, np.int64)
        for chunk, _, _, block in self._blocks(highs):
            rows = np.flatnonzero((which >= chunk.start) & (which < chunk.stop))
            # Each row of the block sums to 1, so one search serves them all.
            running = np.cumsum(np.exp(block - logsumexp(block)[:, None]))
            targets = which[rows] - chunk.start + random.host.random(len(rows))
            high, low = np.divmod(np.searchsorted(running[:-1], targets), block.shape[1])
            numbers[rows] = highs[chunk][high] * block.shape[1] + low
        return self.floats(self.visible.states(numbers))

    def exact_mean(self) -> Array:
        return self.floats(self.exact_products().diagonal().copy())

    def exact_products(self) -> np.ndarray:
        """E[x x'], whose diagonal is E[x]."""
        products, cut = np.zeros((self.visible.size, self.visible.size)), self._low_states.shape[1]
        top, total = -np.inf, 0.0
        for _, low, high, block in self._blocks():
            previous, top = top, max(top, block.max())
            shrink, masses = np.exp(previous - top), np.exp(block - top)
            total = total * shrink + masses.sum()
            products *= shrink
            products[:cut, :cut] += (low.T * masses.sum(axis=0)) @ low
            products[cut:, cut:] += (high.T * masses.sum(axis=1)) @ high
            products[cut:, :cut] += high.T @ (masses @ low)
        products[:cut, cut:] = products[cut:, :cut].T
        return products / total

    def all_states(self) -> Batch:
        """Every state, weighted by its probability."""
        masses = np.concatenate([block.ravel() for *_, block in self._blocks()])
        return Batch(
            self.visible.states(np.arange(len(masses))).astype(float),
            np.exp(masses - logsumexp(masses)),
        )

    def completed(self, data: Batch) -> Batch:
        """The batch with each gappy row's weight shared among all its completions."""
        if data.free is None:
            return data
        gappy = data.free.any(axis=1)
        states, weights = [data.states[~gappy]], [data.weights[~gappy]]
        for row in np.flatnonzero(gappy):
            state, free = data.states[row], data.free[row]
            cells, chances, _ = self.conditioned(state, free)[0].all_states()
            states.append(np.tile(state, (len(cells), 1)))
            states[-1][:, free] = cells
            weights.append(data.weights[row] * chances)
        return Batch(np.concatenate(states), np.concatenate(weights))

    @property
    def _low_states(self) -> np.ndarray:
        return _low_states(self.visible.sites)

    def _high_log_masses(self) -> np.ndarray:
        return np.concatenate([logsumexp(block) for *_, block in self._blocks()])

    def _blocks(
        self, highs: np.ndarray | None = None
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
        layer, low = self.visible, self._low_states
        highs = np.arange(layer.n_states // len(low)) if highs is None else highs
        for chunk in chunks(len(highs), len(low), _BLOCK_STATES):
            high = layer.states(highs[chunk] * len(low))[:, low.shape[1] :].astype(float)
            yield chunk, low, high, self.block_log_masses(low, high)


def disturbed(layer: Layer, states: Array, random: Random) -> Array:
    """The states with a share of their sites redrawn: from 2% in the first to all in the last half.

    Each row's new values lean its own way, from nearly all off to nearly all on.
    """
    count, host, asarray = states.shape[0], random.host, layer.engine.asarray
    shares = np.geomspace(0.02, 50, count)[:, None]
    redrawn = np.repeat(host.random((count, len(layer.sites))) < shares, layer.widths, axis=1)
    field = host.uniform(-4, 4, (count, 1)) + host.standard_normal((count, layer.size), np.float32)
    drawn = layer.draw(asarray(field, states.dtype), random)
    return layer.engine.xp.where(asarray(redrawn), drawn, states)


@lru_cache(64)
def _low_states(sites: tuple[Site, ...]) -> np.ndarray:
    """Every state of the first sites, which have about the root of the number of all states."""
    bits = np.cumsum([np.log2(2 if site.kind == "binary" else site.width) for site in sites])
    count = max(1, int(np.sum(bits <= min(_MOST_LOW_BITS, (bits[-1] + 1) / 2))))
    low = Layer(sites[:count], Engine())
    return low.states(np.arange(low.n_states)).astype(float)
