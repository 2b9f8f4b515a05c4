"""The one account of where mass lies: a mixture of components whose sites are independent.

It is fitted to rows and grown by the search for modes. It proposes leaps, gives annealing its
bases, starts samples and the fills of gaps, and cuts state space into cells.
"""

import warnings
import zlib
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import scipy.sparse
from scipy.special import softmax

from partita.arrays.engine import Random
from partita.arrays.functions import CELLS_IN_CACHE, chunks
from partita.arrays.tasks import one_thread
from partita.backends.common import Mixture
from partita.units.layer import Layer

FEWEST_SHARED = 10
"""The distinct rows that a component must stand for, before a model file may hold it."""

_MOST_COMPONENTS, _ROWS_A_COMPONENT, _N_AXES = 16, 30, 12
_MOST_ORDERED, _EM_STEPS = 63, 15


@dataclass(frozen=True)
class Modes:
    """Each component's means, its variances where columns are real, and its share.

    ``n_rows`` is the number of distinct rows that it stands for, in effect: a row that repeats
    often is nearly all of its component.
    """

    means: np.ndarray
    variances: np.ndarray
    shares: np.ndarray
    n_rows: np.ndarray

    @classmethod
    def none(cls, layer: Layer) -> "Modes":
        return cls(np.empty((0, layer.size)), np.empty((0, layer.real.sum())), *np.empty((2, 0)))

    @classmethod
    def around(cls, layer: Layer, states: Any) -> "Modes":
        """One component like these chains."""
        states = layer.engine.on_host(states)
        return cls(*_moments(layer, states, None, 0.25, None), *np.zeros((2, 1)))

    @classmethod
    def of_rows(cls, layer: Layer, states: Any, free: np.ndarray | None, seed: int) -> "Modes":
        """k-means on the leading principal components, where clusters that stall chains show."""
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning

        states = layer.engine.on_host(states)
        whole = cls(*_moments(layer, states, free, 0.25, None), *np.zeros((2, 1)))
        labels = np.zeros(len(states), int)
        most = _MOST_ORDERED if layer.is_ordered else _MOST_COMPONENTS
        if (count := min(most, len(states) // _ROWS_A_COMPONENT)) > 1:
            centred = np.subtract(states, whole.means, out=np.empty(states.shape, np.float32))
            if free is not None:
                centred[free] = 0
            with (
                one_thread(),
                warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
            ):
                if layer.is_ordered:
                    centred = centred @ _blur(layer, 0.15) / np.sqrt(np.float32(3))
                points = centred @ principal_axes(centred, _N_AXES)
                labels = KMeans(count, random_state=seed % 2**32).fit_predict(points)
        clusters, sizes = np.unique(labels, return_counts=True)
        parts = [
            _moments(layer, states[members], None if free is None else free[members], 0.5, whole)
            for members in labels == clusters[:, None]
        ]
        means, variances = map(np.vstack, zip(*parts, strict=True))
        kinds = np.unique([zlib.crc32(row.tobytes()) for row in states], return_inverse=True)[1]
        squares = np.bincount(labels, np.bincount(kinds)[kinds])[clusters]
        found = cls(means, variances, sizes / len(states), sizes**2 / squares)
        return found._refined(layer, states, free, whole) if layer.is_ordered else found

    def _refined(self, layer: Layer, states: np.ndarray, free: Any, whole: "Modes") -> "Modes":
        """By EM, with each component's counts spread over the neighbouring bins."""
        modes, blur, rows = self, _blur(layer, 0.04), scipy.sparse.csr_array(states)
        for _ in range(_EM_STEPS):
            with one_thread():
                chances = softmax(
                    modes.log_densities(layer, states, free) + np.log(modes.shares), 1
                )
            sizes, sums = chances.sum(axis=0), (rows.T @ chances).T
            known = sizes[:, None] - (
                0 if free is None else (scipy.sparse.csr_array(free).T @ chances).T
            )
            means = (sums @ blur + 0.5 * whole.means) / (known + 0.5)
            shares = (sizes + 0.5) / (sizes + 0.5).sum()
            modes = replace(
                modes, means=means, shares=shares, n_rows=sizes * self.n_rows.sum() / len(states)
            )
        return modes

    def mixture(self, layer: Layer) -> Mixture:
        """As a proposal for discrete states: the largest components, and one like their sum."""
        if "_mixture" not in vars(self):
            some = self[np.argsort(-self.shares)[:_MOST_ORDERED]]
            shares = some.shares / some.shares.sum()
            means, shares = np.vstack([some.means, shares @ some.means]), np.r_[shares, 0.05]
            off = np.log1p(-means * layer.binary)
            vars(self)["_mixture"] = Mixture(
                np.log(means) - off, -off, np.log(shares) + off.sum(axis=1), {}
            )
        return vars(self)["_mixture"]

    @property
    def parts(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, which: Any) -> "Modes":
        return Modes(*(part[which] for part in self.parts.values()))

    def __add__(self, other: "Modes") -> "Modes":
        pairs = zip(self.parts.values(), other.parts.values(), strict=True)
        return Modes(*map(np.concatenate, pairs))

    @property
    def shareable(self) -> "Modes":
        """The components that give no row away."""
        return self[self.n_rows >= FEWEST_SHARED]

    @property
    def total_rows(self) -> float:
        """The distinct rows that the whole mixture stands for, in effect."""
        return float(1 / np.sum(self.shares**2 / self.n_rows))

    def restricted_to(self, layer: Layer, free: np.ndarray) -> "Modes":
        """The mixture over one row's free cells."""
        return replace(
            self, means=self.means[:, free], variances=self.variances[:, free[layer.real]]
        )

    def log_densities(self, layer: Layer, states: Any, free: Any = None) -> np.ndarray:
        """Of each row's known cells under each component. Free cells must hold 0."""
        real, on_host = layer.real, layer.engine.on_host
        chances = np.where(real, 1, self.means)
        off = np.log1p(-chances * layer.binary)
        slopes = (np.log(chances) - off).T.astype(np.float32)
        parts = chunks(states.shape[0], layer.size, CELLS_IN_CACHE * 4)
        total = np.concatenate([on_host(states[part], np.float32) @ slopes for part in parts])
        states = states if layer.is_discrete else on_host(states)
        total = total + (off.sum(axis=1) if free is None else ~free @ off.T)
        for number in range(0 if layer.is_discrete else len(self)):
            variance = self.variances[number]
            terms = (states[:, real] - self.means[number, real]) ** 2 / variance + np.log(variance)
            total[:, number] -= 0.5 * (terms if free is None else terms * ~free[:, real]).sum(
                axis=1
            )
        return total

    def nearest(self, layer: Layer, states: Any) -> np.ndarray:
        """The component under which each row is likeliest."""
        if len(self) < 2:
            return np.zeros(states.shape[0], int)
        return self.log_densities(layer, states).argmax(axis=1)

    def rare_cells(self, layer: Layer, states: np.ndarray, chance: float) -> np.ndarray:
        """Which cells hold a value that every component gives less than this chance."""
        on, real = states > 0, layer.real
        rare = on & (self.means < chance).all(axis=0)
        rare |= ~on & layer.binary & (self.means > 1 - chance).all(axis=0)
        if not layer.is_discrete:
            squares = (states[:, None, real] - self.means[:, real]) ** 2 / self.variances
            rare[:, real] = (squares > -4 * np.log(chance)).all(axis=1)
        return rare

    def draw(self, layer: Layer, which: np.ndarray, random: Random, free: Any = None) -> np.ndarray:
        """A state from each of these components."""
        means = self.means.astype(np.float32)[which]
        states = (Random(random.host).uniform(means.shape, np.float32) < means).view(np.uint8)
        if layer.one_hot.any():
            states = np.where(layer.one_hot, draw_one_hot(layer, means, random, free), states)
        if not layer.is_discrete:
            states, spreads = states.astype(np.float64), np.sqrt(self.variances[which])
            states[:, layer.real] = random.host.normal(self.means[:, layer.real][which], spreads)
        return states

    def sample(self, layer: Layer, count: int, random: Random) -> Any:
        """From the whole mixture; from a layer's own biases if it has no component."""
        if not len(self):
            return layer.draw(layer.engine.xp.broadcast_to(layer.bias, (count, layer.size)), random)
        return self.draw(
            layer, random.host.choice(len(self), count, p=self.shares / self.shares.sum()), random
        )

    def fill(
        self, layer: Layer, states: np.ndarray, free: np.ndarray, random: Random
    ) -> np.ndarray:
        """The rows with a draw in their gaps, from a component that suits their known cells."""
        scores = self.log_densities(layer, states, free) + np.log(self.shares)
        which = (scores + random.host.gumbel(size=scores.shape)).argmax(axis=1)
        return np.where(free, self.draw(layer, which, random, free), states)


def draw_one_hot(layer: Layer, odds: np.ndarray, random: Random, free: Any = None) -> np.ndarray:
    """One state at each one-hot site, in proportion to these odds. Other columns are junk."""
    engine, field = layer.engine, np.log(np.where(layer.one_hot, odds, 1) + 1e-30)
    drawn = layer.draw(engine.asarray(field, layer.table.dtype), random, free)
    return (engine.to_numpy(drawn) > 0).view(np.uint8)


def principal_axes(centred: np.ndarray, count: int) -> np.ndarray:
    from sklearn.utils.extmath import randomized_svd

    options = {"n_iter": 2, "power_iteration_normalizer": "LU", "random_state": 0}
    return randomized_svd(centred, count, **options)[2].T


def _blur(layer: Layer, width: float) -> Any:
    """A matrix that spreads each bin's count over the bins within about this width of its place."""
    blocks = []
    for site in layer.sites:
        kernel = np.eye(site.width)
        if site.levels:
            places, shares = np.array(site.levels.places), np.array(site.levels.shares)
            kernel = np.exp(-0.5 * ((places[:, None] - places) / width) ** 2) * shares
        blocks.append(scipy.sparse.coo_array(kernel / kernel.sum(axis=1, keepdims=True)))
    return scipy.sparse.block_diag(blocks, "csr", np.float32)


def _moments(
    layer: Layer, states: np.ndarray, free: Any, pseudo_count: float, prior: Modes | None
) -> tuple[np.ndarray, np.ndarray]:
    """The means and variances of the known cells, pulled towards the prior's or towards even."""
    counts = np.full(layer.size, len(states)) - (0 if free is None else free.sum(axis=0))
    sums, real = states.sum(axis=0, dtype=np.float64), layer.real
    if prior is None:
        means = np.where(real, sums, sums + pseudo_count) / np.maximum(counts + 0.5 * ~real, 0.5)
    else:
        means = (sums + pseudo_count * prior.means[0]) / (counts + pseudo_count)
    totals = np.repeat(np.add.reduceat(means, layer.bounds[:-1]), layer.widths)
    means /= np.where(layer.one_hot, totals, 1)
    squares = (states[:, real] - means[real]) ** 2 * (1 if free is None else ~free[:, real])
    least = 1e-12 + 1e-14 * means[real] ** 2 if prior is None else pseudo_count * prior.variances[0]
    return means[None], ((squares.sum(axis=0) + least) / (counts[real] + pseudo_count))[None]
