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
_MOST_MAPPED = 8000  # Statistics, whose couplings are all held at once.


def sections(found: Findings, shape: Shape | None) -> list[str]:
    shape = shape or _image_shape(found)
    has_units = hasattr(found.model, "components_")
    if shape:
        opening = section("Images", "grid", _images(found, shape, has_units))
    elif _is_alignment(found.encoding) and has_units:
        opening = section("Most important hidden units", "strips", _logos(found.model))
    else:
        lists = [_unit_table(found)] if has_units else []
        opening = section("Columns", "pair", [*lists, *_misfit_table(found)])
    return [
        opening,
        section("Numbers", "grid", [] if shape else _histograms(found)),
        section("Data against samples", "grid", _agreement(found)),
        section("Columns together", "grid", [] if shape else _collective(found)),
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


def _most_important(model: Any) -> np.ndarray:
    if not hasattr(type(model), "importance_"):
        return numeric.strongest_units(numeric.unit_weights(model), _N_LOGOS)
    return np.argsort(-model.importance_, kind="stable")[:_N_LOGOS]


def _logos(model: Any) -> list[str]:
    note = "Letters above the line switch it on, and those below switch it off."
    units = _most_important(model)
    return [
        picture(f"Unit {unit}.", "" if i else note, partial(plot.logo, model, unit), (7, 2.3))
        for i, unit in enumerate(units)
    ]


def _unit_table(found: Findings) -> str:
    weights, names = numeric.unit_weights(found.model), found.encoding.statistic_names

    def largest(row: np.ndarray) -> str:
        return "\n".join(f"{row[i]:+.2f}  {names[i]}" for i in np.argsort(-np.abs(row))[:3])

    rows = [(unit, largest(weights[unit])) for unit in _most_important(found.model)]
    return table("Most important hidden units.", "", ("Unit", "Largest weights"), rows)


def _misfit_table(found: Findings) -> list[str]:
    rows = [(name, f"{x:.3g}", f"{y:.3g}") for name, x, y, _ in found.misfits[:_N_LISTED]]
    note = "What differs by more than chance."
    return [table("Not matched.", note, ("Figure", "Data", "Samples"), rows)] if rows else []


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


def _collective(found: Findings) -> list[str]:
    (rows, weights), sites, parts = found.rows, found.encoding.sites, []
    given = {"samples": found.samples, "sample_weight": weights}
    width = sum(site.width for site in sites)
    if hasattr(found.model, "interactions") and len(sites) > 2 and width <= _MOST_MAPPED:
        note = "Dark pairs are directly coupled."
        parts.append(picture("Contact map.", note, partial(plot.contacts, found.model)))
    bits = numeric.Weighted.of(numeric.statistics(found.encoding, rows))
    if all(site.kind == "binary" for site in sites) and len(numeric.active_counts(bits).weights):
        draw = partial(plot.activity, found.model, rows, **given)
        parts.append(picture("Active units.", "The curves should overlap.", draw))
    if len(sites) > 2:
        draw = partial(plot.triplets, found.model, rows, **given)
        parts.append(picture("Triplet correlations.", "Points should lie near the line.", draw))
    return parts


def _draw_distances(distances: Neighbours, ax: Axes) -> None:
    ax.ecdf(*distances.own, color=DATA, label="rows to each other")
    ax.ecdf(*distances.samples, color=MODEL, label="samples to rows")
    label_axes(ax, "differing columns (squared distance)", "share with a row this near")
    ax.legend(frameon=False, loc="lower right")


def _dynamics(found: Findings) -> list[str]:
    model, drawn = found.model, (found.samples, found.diagnostics)
    note = "Plain Gibbs chains should fall to 0."
    draw = partial(plot.mixing, model, drawn=drawn)
    mixing = [picture("Mixing.", note, draw)] if hasattr(model, "gibbs") else []
    if not readings(model, "training"):
        return mixing
    note = "Bands show the error of log Z."
    return [picture("Learning curve.", note, partial(plot.learning_curve, model)), *mixing]
