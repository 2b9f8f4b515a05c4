"""What models with nothing hidden share, and their exact answers over binary states."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from partita.arrays.engine import Engine, Random
from partita.arrays.functions import Array, chunks, logsumexp
from partita.arrays.rows import Batch
from partita.units.layer import Layer

_MOST_LOW_BITS = 12
_BLOCK_STATES = 1 << 16


class Observed:
    """A state is numbered ``high * 2**low_bits + low``, and its first column is the lowest bit."""

    engine: Engine
    visible: Layer
    dtype: Any
    hidden = updater = None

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
        return self.floats(bits_of(numbers, self.visible.size))

    def exact_mean(self) -> Array:
        return self.floats(self.exact_products().diagonal().copy())

    def exact_products(self) -> np.ndarray:
        """E[x x'], whose diagonal is E[x]."""
        products, cut = np.zeros((self.visible.size, self.visible.size)), self._low_bits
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
            bits_of(np.arange(len(masses)), self.visible.size), np.exp(masses - logsumexp(masses))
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
    def _low_bits(self) -> int:
        return min(_MOST_LOW_BITS, (self.visible.size + 1) // 2)

    def _high_log_masses(self) -> np.ndarray:
        return np.concatenate([logsumexp(block) for *_, block in self._blocks()])

    def _blocks(
        self, highs: np.ndarray | None = None
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
        low, high_bits = _all_bits(self._low_bits), self.visible.size - self._low_bits
        highs = np.arange(1 << high_bits) if highs is None else highs
        for chunk in chunks(len(highs), len(low), _BLOCK_STATES):
            high = bits_of(highs[chunk], high_bits)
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


def bits_of(numbers: np.ndarray, width: int) -> np.ndarray:
    return (numbers[:, None] >> np.arange(width) & 1).astype(np.float64)


@cache
def _all_bits(width: int) -> np.ndarray:
    return bits_of(np.arange(1 << width), width)
