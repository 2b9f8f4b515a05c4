"""Rows and hidden units as a grid of images."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from partita.encoding.encoding import Encoding
from partita.plot.numeric import (
    is_numeric,
    pixels_of,
    plain_encoding,
    strongest_units,
    unit_weights,
)
from partita.plot.style import LITERAL, axes_or_new, shortened

Shape = tuple[int, ...]

_MOST_NAMED = 30
_INK = LinearSegmentedColormap.from_list("ink", ["#eef0f3", "#14202b"])


def images(
    rows: Any, ax: Axes | None = None, shape: Shape | None = None, *, count: int = 100
) -> Axes:
    """Draw the first ``count`` rows as images, dark where they are high. Gaps are pale blue.

    Parameters
    ----------
    rows : table of shape (n, n_pixels), or array of shape (n, height, width)
    shape : (height, width), optional
        By default a square.
    """
    if getattr(rows, "ndim", 2) == 3:
        shape, rows = shape or rows.shape[1:], np.asarray(rows[:count])
        rows = rows.reshape(len(rows), -1)
    pixels = pixels_of(rows, count)
    return _draw_grid(pixels, shape or square(pixels.shape[1]), ax, _INK)


def filters(
    model: Any, ax: Axes | None = None, shape: Shape | None = None, *, count: int = 100
) -> Axes:
    """Draw the weights of the ``count`` strongest hidden units: red above 0, and blue below.

    Each unit is an image on its own scale. Without ``shape``, columns that have names or make
    no square give a heat map instead, with a column for each unit.
    """
    weights, encoding = unit_weights(model), plain_encoding(model)
    units = strongest_units(weights, count)
    if shape is None and encoding.feature_names is None and is_numeric(encoding):
        shape = square(len(encoding.sites))
    if shape is None:
        return _draw_heat_map(weights[units], units, encoding, axes_or_new(ax))
    pixels = _per_pixel(weights[units], encoding)
    pixels /= np.maximum(np.abs(pixels).max(axis=1, keepdims=True), 1e-12)
    return _draw_grid(pixels, shape, ax, "RdBu_r", vmin=-1, vmax=1)


def square(n_pixels: int) -> Shape | None:
    side = math.isqrt(n_pixels)
    return (side, side) if side * side == n_pixels else None


def _per_pixel(weights: np.ndarray, encoding: Encoding) -> np.ndarray:
    """One number a column. For one-hot grey levels it is the weights' trend with the level."""
    if not is_numeric(encoding):
        raise ValueError("Images need numbers, but this model's columns hold labels.")
    pixels, start = np.zeros((len(weights), encoding.n_features)), 0
    for position, column in enumerate(encoding.columns):
        if column.kind != "ignore":
            levels = np.array(column.labels if column.kind == "categorical" else [1], float)
            if column.bins:  # The slope, with each bin weighted by its share.
                shares, means = np.array(column.bins.shares), column.bins.means
                offsets = means - np.average(means, weights=shares)
                levels = shares * offsets / (np.sqrt(shares @ offsets**2) or 1)
            pixels[:, position] = weights[:, start : start + len(levels)] @ levels
            start += len(levels)
    return pixels


def _draw_grid(
    pixels: np.ndarray, shape: Shape | None, ax: Axes | None, colours: Any, **limits: Any
) -> Axes:
    count, size = pixels.shape
    if shape is None or len(shape) != 2 or min(shape) < 1 or math.prod(shape) != size:
        raise ValueError(f"Give shape=(height, width) with a product of {size}, not {shape}.")
    height, width = shape
    across = math.ceil(math.sqrt(count))
    grid = np.full((math.ceil(count / across) * (height + 1) - 1, across * (width + 1) - 1), np.nan)
    backing = np.full(grid.shape, np.nan)
    for i, tile in enumerate(pixels):
        top, left = i // across * (height + 1), i % across * (width + 1)
        where = np.s_[top : top + height, left : left + width]
        grid[where], backing[where] = tile.reshape(shape), 0.3
    ax = axes_or_new(ax)
    ax.imshow(grid, colours, interpolation="nearest", **limits)
    if np.isnan(pixels).any():
        ax.imshow(backing, "Blues", vmin=0, vmax=1, interpolation="nearest", zorder=-1)
    ax.set_axis_off()
    return ax


def _draw_heat_map(weights: np.ndarray, units: np.ndarray, encoding: Encoding, ax: Axes) -> Axes:
    chosen = np.sort(strongest_units(weights.T, _MOST_NAMED))
    shown, names = weights[:, chosen].T, encoding.statistic_names
    limit = np.abs(shown).max() or 1.0
    image = ax.imshow(shown, "RdBu_r", aspect="auto", vmin=-limit, vmax=limit)
    ax.set_yticks(range(len(chosen)), [shortened(names[i]) for i in chosen], size=7, **LITERAL)
    ticks = np.arange(0, len(units), math.ceil(len(units) / 16))
    ax.set_xticks(ticks, units[ticks], size=7)
    ax.set_xlabel("hidden unit, strongest first")
    ax.figure.colorbar(image, cax=ax.inset_axes((1.02, 0, 0.025, 1)), label="weight")
    return ax
