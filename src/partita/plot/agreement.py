"""Data against samples."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from partita.plot.numeric import column_means, deviations, paired, principal_axes
from partita.plot.style import DATA, FAINT, MODEL, axes_or_new, label_axes

_MOST_CORRELATED = 120


def projection(
    model_or_samples: Any, X: Any, ax: Axes | None = None, *, samples: Any = None
) -> Axes:
    """Draw the data and samples in the data's first two principal components.

    Labels are one-hot, real columns are standardised, and a gap counts as its column's mean.
    With a model, ``samples`` saves drawing new ones.
    """
    data, drawn = paired(model_or_samples, X, samples)
    centred = deviations(data, data)
    axes = principal_axes(centred, 2)
    shares = np.square(centred @ axes).sum(axis=0) / (np.square(centred).sum() or 1.0)
    ax = axes_or_new(ax)
    for name, values, colour in (("data", data, DATA), ("samples", drawn, MODEL)):
        x, y = (deviations(values, data) @ axes).T
        on_top = len(values) < max(len(data), len(drawn))  # Or the larger cloud would bury it.
        ax.scatter(x, y, 9, color=colour, alpha=0.6, linewidths=0, label=name, zorder=1 + on_top)
    x_label, y_label = (f"component {i} ({s:.0%} of variance)" for i, s in enumerate(shares, 1))
    label_axes(ax, x_label, y_label)
    ax.legend(markerscale=2, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)
    return ax


def moments(model_or_samples: Any, X: Any, ax: Axes | None = None, *, samples: Any = None) -> Axes:
    """Draw the samples' means and pair correlations against the data's.

    Correlations are Pearson's, over the rows that know both cells, between the 120 statistics
    that vary most. With a model, ``samples`` saves drawing new ones.
    """
    data, drawn = paired(model_or_samples, X, samples)
    spread = np.square(deviations(data, data)).mean(axis=0)
    chosen = np.argsort(-spread, kind="stable")[:_MOST_CORRELATED]
    pairs = np.triu_indices(len(chosen), 1)
    correlations = [pd.DataFrame(v[:, chosen]).corr().to_numpy()[pairs] for v in (data, drawn)]
    ax = axes_or_new(ax)
    ax.axline((0, 0), slope=1, color=FAINT, linewidth=0.8, zorder=0)
    for name, (x, y), colour in (
        ("pair correlations", correlations, DATA),
        ("means", (column_means(data), column_means(drawn)), MODEL),
    ):
        known = np.isfinite(x + y)
        if known.any():
            x, y = x[known], y[known]
            label = f"{name} (RMS error {np.sqrt(np.mean((x - y) ** 2)):.3f})"
            ax.scatter(x, y, 9, color=colour, alpha=0.5, linewidths=0, label=label)
    label_axes(ax, "data", "samples")
    ax.locator_params(nbins=6)
    ax.legend(markerscale=2, loc="upper left", frameon=False, fontsize=9)
    return ax
