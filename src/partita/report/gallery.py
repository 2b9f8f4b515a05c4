"""The pictures and tables that suit a model's data."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from partita import plot
from partita.encoding.encoding import Encoding
from partita.plot import numeric
from partita.plot.curve import readings
from partita.plot.style import DATA, MODEL, label_axes, shortened
from partita.plot.tiles import Shape, square
from partita.report.findings import Findings
from partita.report.markup import picture, section, table
from partita.report.measures import Neighbours

_N_TILES, _N_LOGOS, _N_LISTED, _N_HISTOGRAMS = 64, 4, 8, 60


def sections(found: Findings, shape: Shape | None) -> list[str]:
    shape = shape or _image_shape(found)
    has_units = hasattr(found.model, "components_")
    if shape:
        opening = section("Images", "grid", _images(found, shape, has_units))
    elif _is_alignment(found.encoding) and has_units:
        opening = section("Strongest hidden units", "strips", _logos(found.model))
    else:
        lists = [_unit_table(found)] if has_units else []
        opening = section("Columns", "pair", [*lists, _mismatch_table(found)])
    return [
        opening,
        section("Numbers", "grid", [] if shape else _histograms(found)),
        section("Data against samples", "grid", _agreement(found)),
        section("Training and mixing", "grid", _dynamics(found)),
    ]


def _image_shape(found: Findings) -> Shape | None:
    """A square, if columns that would lie one above the other are alike, and others are not."""
    shape = square(found.encoding.n_features)
    if shape is None or shape[0] < 8 or "ignore" in found.encoding.kinds:
        return None
    if not numeric.is_numeric(found.encoding):
        return None
    pixels = numeric.pixels_of(found.rows.some(500).values, 500)
    centred = numeric.deviations(pixels, pixels)
    itself, above, apart = (
        (centred * np.roll(centred, lag, axis=1)).mean() for lag in (0, shape[0], shape[0] * 5 // 2)
    )
    return shape if above - apart > 0.2 * itself else None


def _is_alignment(encoding: Encoding) -> bool:
    columns = [column for column in encoding.columns if column.kind != "ignore"]
    labels = {label for column in columns for label in column.labels}
    are_letters = all(isinstance(label, str) and len(label) == 1 for label in labels)
    return are_letters and len(labels) >= 4 and all(column.labels for column in columns)


def _images(found: Findings, shape: Shape, has_units: bool) -> list[str]:
    rows = found.rows.some(_N_TILES).values
    grids: list[tuple[str, str, Any, Any]] = [
        ("Data.", "Some of the rows given.", plot.images, rows),
        ("Samples.", "Drawn from the model.", plot.images, found.samples),
    ]
    if has_units:
        grids.append(("Filters.", "Red is positive.", plot.filters, found.model))
    return [
        picture(title, note, partial(draw, source, shape=shape, count=_N_TILES), (4.4, 4.4))
        for title, note, draw, source in grids
    ]


def _logos(model: Any) -> list[str]:
    note = "Letters above the line switch it on, and those below switch it off."
    units = numeric.strongest_units(numeric.unit_weights(model), _N_LOGOS)
    return [
        picture(f"Unit {unit}.", "" if i else note, partial(plot.logo, model, unit), (7, 2.3))
        for i, unit in enumerate(units)
    ]


def _unit_table(found: Findings) -> str:
    weights, names = numeric.unit_weights(found.model), found.encoding.statistic_names

    def largest(row: np.ndarray) -> str:
        return "\n".join(f"{row[i]:+.2f}  {names[i]}" for i in np.argsort(-np.abs(row))[:3])

    rows = [(unit, largest(weights[unit])) for unit in numeric.strongest_units(weights, 4)]
    return table("Strongest hidden units.", "", ("Unit", "Largest weights"), rows)


def _mismatch_table(found: Findings) -> str:
    pair = numeric.paired(found.model, found.rows.values, found.samples, found.rows.weights)
    means = np.array([numeric.column_means(*rows) for rows in pair])
    worst = np.argsort(-np.abs(means[0] - means[1]), kind="stable")[:_N_LISTED]
    shown = numeric.measured(found.encoding).probabilities(means).iloc[:, worst]
    rows = [(name, *(f"{mean:.3g}" for mean in pair)) for name, pair in shown.items()]
    note = "The frequencies and means that differ most."
    return table("Least well matched.", note, ("Column", "Data", "Samples"), rows)


def _histograms(found: Findings) -> list[str]:
    encoding, (rows, weights) = found.encoding, found.rows
    titles = zip(encoding.names or range(encoding.n_features), encoding.kinds, strict=True)
    names = [name for name, kind in titles if kind in ("numeric", "gaussian")]
    more = f"The first {_N_HISTOGRAMS} of {len(names)} columns." * (len(names) > _N_HISTOGRAMS)
    draw = partial(plot.histogram, found.model, rows, samples=found.samples, sample_weight=weights)
    return [
        picture(f"{shortened(name)}.", "" if i else more, partial(draw, name), (4.4, 2.6))
        for i, name in enumerate(names[:_N_HISTOGRAMS])
    ]


def _agreement(found: Findings) -> list[str]:
    rows, weights = found.rows
    projection, moments = (
        partial(draw, found.model, rows, samples=found.samples, sample_weight=weights)
        for draw in (plot.projection, plot.moments)
    )
    distances = partial(_draw_distances, found.distances)
    return [
        picture("Principal components.", "The clouds should overlap.", projection),
        picture("Moments.", "Points should lie near the line.", moments),
        picture("Nearest rows.", "Copies would crowd the left edge.", distances),
    ]


def _draw_distances(distances: Neighbours, ax: Axes) -> None:
    ax.ecdf(*distances.own, color=DATA, label="rows to each other")
    ax.ecdf(*distances.samples, color=MODEL, label="samples to rows")
    label_axes(ax, "differing columns (squared distance)", "share with a row this near")
    ax.legend(frameon=False, loc="lower right")


def _dynamics(found: Findings) -> list[str]:
    model, drawn = found.model, (found.samples, found.diagnostics)
    note = "Plain Gibbs chains should fall to 0."
    mixing = picture("Mixing.", note, partial(plot.mixing, model, drawn=drawn))
    if not readings(model, "training"):
        return [mixing]
    note = "Bands show the error of log Z."
    return [picture("Learning curve.", note, partial(plot.learning_curve, model)), mixing]
