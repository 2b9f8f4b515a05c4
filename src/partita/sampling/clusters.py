"""k-means on the leading principal components, where clusters that stall chains show."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.cluster.vq import vq

_N_CLUSTERS, _ROUNDS = 8, 20


def principal_axes(values: np.ndarray, count: int) -> np.ndarray:
    """Axes of the leading components of a few hundred rows, each scaled by its spread."""
    centred = values - values.mean(axis=0)
    narrow = centred.shape[1] < len(centred)
    products = centred.T @ centred if narrow else centred @ centred.T
    leading = max(0, len(products) - count), len(products) - 1
    squares, vectors = scipy.linalg.eigh(products, subset_by_index=leading)
    return vectors * np.sqrt(np.abs(squares)) if narrow else centred.T @ vectors


class Clusters(NamedTuple):
    axes: np.ndarray
    centres: np.ndarray

    @classmethod
    def of(cls, states: np.ndarray, generator: np.random.Generator) -> "Clusters":
        axes = principal_axes(states.astype(np.float32), _N_CLUSTERS)
        points = (states @ axes).astype(np.float64)
        # Starts that lie far apart (k-means++) seldom leave one centre between two clusters.
        centres = points[generator.integers(len(points), size=1)]
        while len(centres) < _N_CLUSTERS and (squares := vq(points, centres)[1] ** 2).any():
            chosen = generator.choice(len(points), p=squares / squares.sum())
            centres = np.vstack([centres, points[chosen]])
        for _ in range(_ROUNDS):
            labels = vq(points, centres)[0]
            centres = np.array(
                [points[labels == label].mean(axis=0) for label in np.unique(labels)]
            )
        return cls(axes, centres)

    def labels(self, states: np.ndarray) -> np.ndarray:
        return vq((states @ self.axes).astype(np.float64), self.centres)[0]
