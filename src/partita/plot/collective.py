"""What columns do together: their couplings, their count of active units, and their triplets."""

from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from partita.encoding.sequences import numbers_in
from partita.plot.numeric import Weighted, active_counts, deviations, paired
from partita.plot.style import DATA, FAINT, LITERAL, MODEL, axes_or_new, label_axes, shortened

_MOST_IN_TRIPLETS, _MOST_NAMED = 24, 30


def contacts(model: Any, ax: Axes | None = None) -> Axes:
    """Draw ``model.interactions()`` as a map, in which strongly coupled pairs are dark."""
    if not hasattr(model, "interactions"):
        raise TypeError(f"A {type(model).__name__} has no couplings to draw.")
    strengths, ax = model.interactions(), axes_or_new(ax)
    names, values = list(strengths.index), strengths.to_numpy()
    places = np.array(numbers_in(names) or range(len(names)))
    grid = np.zeros((np.ptp(places) + 1,) * 2)
    grid[np.ix_(places - places.min(), places - places.min())] = values
    # A few pairs, often neighbours, would otherwise leave all others pale.
    top = max(np.sort(values, axis=None)[-max(1, len(names) // 2)], values.max() / 3)
    low, high = places.min() - 0.5, places.max() + 0.5
    image = ax.imshow(grid, "Blues", vmin=0, vmax=top or 1, extent=(low, high, high, low))
    ax.figure.colorbar(image, ax=ax, label="strength", shrink=0.8)
    if numbers_in(names) or len(names) > _MOST_NAMED:
        ax.set(xlabel="position", ylabel="position")
        ax.locator_params(integer=True)
    else:
        shown = [shortened(name, 16) for name in names]
        ax.set_xticks(places, shown, rotation=90, size=7, **LITERAL)
        ax.set_yticks(places, shown, size=7, **LITERAL)
    return ax


def activity(
    model_or_samples: Any,
    X: Any,
    ax: Axes | None = None,
    *,
    samples: Any = None,
    sample_weight: Any = None,
) -> Axes:
    """Draw the distribution of the number of binary columns that are on, over rows without gaps."""
    pair = [active_counts(rows) for rows in paired(model_or_samples, X, samples, sample_weight)]
    if not all(len(counts.weights) for counts in pair):
        raise ValueError("Counting active units needs binary columns, and rows without gaps.")
    ax = axes_or_new(ax)
    for (counts, weights), name, colour in zip(
        pair, ("data", "samples"), (DATA, MODEL), strict=True
    ):
        shares = np.bincount(counts, weights) / weights.sum()
        ax.semilogy(np.flatnonzero(shares), shares[shares > 0], ".-", color=colour, label=name)
    label_axes(ax, "active units", "share of rows")
    ax.locator_params("x", integer=True)
    ax.legend(frameon=False)
    return ax


def triplets(
    model_or_samples: Any,
    X: Any,
    ax: Axes | None = None,
    *,
    samples: Any = None,
    sample_weight: Any = None,
) -> Axes:
    """Draw the samples' connected three-point correlations against the data's.

    They are the third central moments of the 24 statistics that vary most. A gap counts as its
    column's mean.
    """
    data, drawn = paired(model_or_samples, X, samples, sample_weight)
    spread = data.weights @ np.square(deviations(data.values, *data))
    chosen = np.argsort(-spread, kind="stable")[:_MOST_IN_TRIPLETS]
    if len(chosen) < 3:
        raise ValueError("Triplets need at least three columns.")
    x, y = (_third_moments(Weighted(v[:, chosen], w)) for v, w in (data, drawn))
    ax = axes_or_new(ax)
    ax.axline((0, 0), slope=1, color=FAINT, linewidth=0.8, zorder=0)
    ax.scatter(x, y, 9, color=DATA, alpha=0.5, linewidths=0)
    label_axes(ax, "data", "samples")
    ax.locator_params(nbins=6)
    return ax


def _third_moments(rows: Weighted) -> np.ndarray:
    centred, shares = deviations(rows.values, *rows), rows.weights / rows.weights.sum()
    moments = np.array([(centred.T * (shares * column)) @ centred for column in centred.T])
    return moments[tuple(np.transpose(list(combinations(range(centred.shape[1]), 3))))]
