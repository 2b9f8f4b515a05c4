"""A hidden unit as a sequence logo."""

import math
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Bbox, BboxTransform

from partita.encoding.sequences import numbers_in
from partita.plot.numeric import plain_encoding, unit_weights
from partita.plot.style import FAINT, LITERAL, axes_or_new, label_axes, shortened

# Amino acids by chemistry: hydrophobic, aromatic, basic, acidic, polar, and the special ones.
_FAMILIES = {
    "AVILM": "#33383d",
    "FWY": "#c9a400",
    "KRH": "#2468c8",
    "DE": "#d63a2f",
    "STNQ": "#2e9a52",
    "CGP": "#9350b8",
    "-": FAINT,
}
_RESIDUES = {letter: colour for family, colour in _FAMILIES.items() for letter in family}
_THINNEST = 0.004
"""Of the tallest stack; thinner letters are under a pixel high."""


def logo(model: Any, unit: int, ax: Axes | None = None) -> Axes:
    """Draw one hidden unit's weights as stacked labels, each as high as its weight.

    Each column's weights are shifted to sum to zero, which the unit's bias can absorb.
    Labels above the axis switch the unit on, and those below switch it off.
    """
    weights, encoding = unit_weights(model), plain_encoding(model)
    if not isinstance(unit, Integral) or not 0 <= unit < len(weights):
        raise ValueError(f"unit must be a number from 0 to {len(weights) - 1}, not {unit!r}.")
    if {"numeric", "gaussian"} & set(encoding.kinds):
        raise ValueError("A logo needs columns of labels, but some hold numbers: use filters.")
    positions = [j for j, kind in enumerate(encoding.kinds) if kind != "ignore"]
    stacks, start = [], 0
    for position, site in zip(positions, encoding.sites, strict=True):
        heights, start = weights[unit, start : start + site.width], start + site.width
        column = encoding.columns[position]
        if site.kind == "binary":
            heights = heights * [-0.5, 0.5]
        stacks.append(dict(zip(map(str, column.labels or (0, 1)), heights, strict=True)))
    reach = max(sum(map(abs, stack.values())) / 2 for stack in stacks) or 1.0
    ax, colours = axes_or_new(ax, (9, 2.6)), _colours(stacks)
    outlines = {label: _outline(label) for label in colours}
    for x, stack in enumerate(stacks, 1):
        ends = {True: 0.0, False: 0.0}
        for label, height in sorted(stack.items(), key=lambda item: abs(item[1])):
            base = ends[height > 0]
            ends[height > 0] += height
            if abs(height) > _THINNEST * reach:
                outline, box = outlines[label]
                place = Bbox.from_bounds(x - 0.46, min(base, base + height), 0.92, abs(height))
                path = outline.transformed(BboxTransform(box, place))
                # Unlike add_patch, this does not solve every curve for the limits.
                ax.add_artist(PathPatch(path, facecolor=colours[label], linewidth=0, gid=label))
    ax.axhline(0, color=FAINT, linewidth=0.6)
    ax.set(xlim=(0.4, len(stacks) + 0.6), ylim=(-1.04 * reach, 1.04 * reach))
    names = encoding.names or range(encoding.n_features)
    _name_positions(ax, [names[j] for j in positions])
    return ax


def _outline(label: str) -> tuple[Path, Bbox]:
    font = FontProperties(family="DejaVu Sans", weight="bold")
    vertices, codes = text_to_path.get_text_path(font, shortened(label, 16) or "_", ismath=False)
    path = Path(vertices, codes) if len(vertices) else Path.unit_rectangle()
    box = path.get_extents()
    # Stretched to a full cell, an I or a dash would be a plain block.
    if label in ("I", "-"):
        box = box.expanded(3, 1) if label == "I" else box.expanded(1.3, 3)
    return path, box


def _colours(stacks: list[dict[str, float]]) -> dict[str, Any]:
    labels = sorted({label for stack in stacks for label in stack})
    if len(labels) > 6 and set(labels) <= set(_RESIDUES):
        return {label: _RESIDUES[label] for label in labels}
    return {label: colormaps["tab10"](i % 10) for i, label in enumerate(labels)}


def _name_positions(ax: Axes, names: list[Any]) -> None:
    places, numbers = np.arange(1, len(names) + 1), numbers_in(names)
    if numbers or names == list(places - 1):
        shown, step = np.array(numbers or places), 5 * math.ceil(len(names) / 80)
        is_round = shown % (step if len(names) > 15 else 1) == 0
        ax.set_xticks(places[is_round], shown[is_round])
        label_axes(ax, "position", "weight")
    else:
        step = math.ceil(len(names) / 50)
        titles = [shortened(name, 20) for name in names[::step]]
        ax.set_xticks(places[::step], titles, rotation=90, size=7, **LITERAL)
        label_axes(ax, "", "weight")
