"""Data against samples."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection

from partita.encoding.inference import position_of
from partita.plot.numeric import (
    Weighted,
    column_means,
    deviations,
    measured,
    paired,
    plain_encoding,
    principal_axes,
)
from partita.plot.style import DATA, FAINT, LITERAL, MODEL, axes_or_new, label_axes, shortened

_MOST_CORRELATED, _N_BARS = 120, 36


def projection(
    model_or_samples: Any,
    X: Any,
    ax: Axes | None = None,
    *,
    samples: Any = None,
    sample_weight: Any = None,
) -> Axes:
    """Draw the data and samples in the data's first two principal components.

    Labels are one-hot, real columns are standardised, and a gap counts as its column's mean.
    With a model, ``samples`` saves drawing new ones. A row's area follows its ``sample_weight``.
    """
    data, drawn = paired(model_or_samples, X, samples, sample_weight)
    centred = deviations(data.values, *data) * np.sqrt(data.weights)[:, None]
    axes = principal_axes(centred, 2)
    shares = np.square(centred @ axes).sum(axis=0) / (np.square(centred).sum() or 1.0)
    ax = axes_or_new(ax)
    most = max(len(data.values), len(drawn.values))
    for name, (values, weights), colour in (("data", data, DATA), ("samples", drawn, MODEL)):
        x, y = (deviations(values, *data) @ axes).T
        layer = 1 + (len(values) < most)  # Or the larger cloud would bury the smaller.
        areas = 9 * weights / weights.mean()
        ax.scatter(x, y, areas, color=colour, alpha=0.6, linewidths=0, label=name, zorder=layer)
    x_label, y_label = (f"component {i} ({s:.0%} of variance)" for i, s in enumerate(shares, 1))
    label_axes(ax, x_label, y_label)
    legend = ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)
    for marker in legend.findobj(PathCollection):
        marker.set_sizes([36])
    return ax


def moments(
    model_or_samples: Any,
    X: Any,
    ax: Axes | None = None,
    *,
    samples: Any = None,
    sample_weight: Any = None,
) -> Axes:
    """Draw the samples' means and pair correlations against the data's.

    Correlations are Pearson's, over the rows that know both cells, between the 120 statistics
    that vary most. With a model, ``samples`` saves drawing new ones.
    """
    data, drawn = paired(model_or_samples, X, samples, sample_weight)
    spread = data.weights @ np.square(deviations(data.values, *data))
    chosen = np.argsort(-spread, kind="stable")[:_MOST_CORRELATED]
    pairs = np.triu_indices(len(chosen), 1)
    correlations = [_correlations(Weighted(v[:, chosen], w))[pairs] for v, w in (data, drawn)]
    ax = axes_or_new(ax)
    ax.axline((0, 0), slope=1, color=FAINT, linewidth=0.8, zorder=0)
    for name, (x, y), colour in (
        ("pair correlations", correlations, DATA),
        ("means", (column_means(*data), column_means(*drawn)), MODEL),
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


def histogram(
    model: Any,
    X: Any,
    column: Any,
    ax: Axes | None = None,
    *,
    samples: Any = None,
    sample_weight: Any = None,
) -> Axes:
    """Draw the values of one column of numbers, given by name or index, in the data and in samples.

    The end bars also hold the farthest 0.5% of the values. ``samples`` saves drawing new ones.
    """
    encoding = measured(plain_encoding(model))
    position = position_of(column, encoding.names, encoding.n_features)
    described, bins = encoding.columns[position], model.encoding_.columns[position].bins
    if described.kind != "gaussian":
        raise ValueError(f"A histogram needs numbers, but column {column!r} is {described.kind}.")
    pair, place = [], encoding.column_slice(column).start
    for table, weights in paired(model, X, samples, sample_weight):
        known = ~np.isnan(table[:, place])
        pair.append((described.center + described.spread * table[known, place], weights[known]))
    low, high = np.quantile(np.concatenate([values for values, _ in pair]), [0.005, 0.995])
    width = (high - low) / _N_BARS or 1.0
    if step := bins.step if bins else float(described.rounded):  # Each bar holds as many values.
        low, width = bins.origin if bins else 0.0, step * max(1, round(width / step))
        low += step * (np.floor((np.quantile(pair[0][0], 0.005) - low) / step + 0.01) - 0.5)
    edges, ax = low + width * np.arange(max(2, np.ceil((high - low) / width) + 1)), axes_or_new(ax)
    for (values, weights), name, colour in zip(
        pair, ("data", "samples"), (DATA, MODEL), strict=True
    ):
        counts = np.histogram(values.clip(edges[0], edges[-1]), edges, weights=weights)[0]
        look: Any = {"fill": True, "alpha": 0.45} if name == "data" else {"linewidth": 1.5}
        ax.stairs(counts / (counts.sum() or 1), edges, color=colour, label=name, **look)
    label_axes(ax, "", "share of rows")
    ax.set_xlabel(shortened(column), **LITERAL)
    ax.legend(frameon=False)
    return ax


def _correlations(rows: Weighted) -> np.ndarray:
    """Each pair's, over the rows that know both cells; NaN where one of them is constant."""
    known, centred = ~np.isnan(rows.values), deviations(rows.values, *rows)
    weighted = known * rows.weights[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        total = known.T @ weighted
        mean = centred.T @ weighted / total
        variance = np.square(centred).T @ weighted / total - mean**2
        variance[variance < 1e-12] = np.nan
        covariance = centred.T @ (centred * weighted) / total - mean * mean.T
    return covariance / np.sqrt(variance * variance.T)
