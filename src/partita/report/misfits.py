"""Where samples differ from the data by more than chance, and by enough to matter."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from partita.encoding.encoding import Encoding
from partita.plot.numeric import Weighted, active_counts, column_means, deviations

_FALSE_ALARMS = 0.005  # The chance that a true model is given any misfit of one kind.
_LEAST_SPREADS, _LEAST_RATIO = 0.1, 1.4
_SMALLEST_BAND, _RAREST_SILENCE = 0.08, 0.005


class Misfit(NamedTuple):
    """A mean or a share of rows, in the data and in the samples."""

    name: str
    data: float
    samples: float
    sigmas: float


def misfits(encoding: Encoding, data: Weighted, drawn: Weighted) -> list[Misfit]:
    """Of the columns' means and the count of active units, from statistics; the surest first."""
    means, sigmas, spreads = _compared(data, drawn)
    shown = encoding.probabilities(means)
    found = [
        Misfit(str(shown.columns[j]), *shown.iloc[:, j], sigmas[j])  # type: ignore[call-arg]
        for j in np.flatnonzero(sigmas * (np.abs(means[0] - means[1]) > _LEAST_SPREADS * spreads))
    ]
    if all(site.kind == "binary" for site in encoding.sites):
        found += _of_counts(active_counts(data), active_counts(drawn))
    return sorted(found, key=lambda misfit: -misfit.sigmas)


def _of_counts(data: Weighted, drawn: Weighted) -> list[Misfit]:
    """In bands that each hold a fair share of the rows, with silence apart."""
    if not len(data.weights):
        return []
    length = 1 + max(data.values.max(), drawn.values.max())
    pooled = sum(np.bincount(v, w, length) / w.sum() for v, w in (data, drawn)) / 2
    lows, held = [0], 0.0
    for count, share in enumerate(np.asarray(pooled)[:-1], start=1):
        held += share
        if held >= (_RAREST_SILENCE if count == 1 else _SMALLEST_BAND):
            lows, held = [*lows, count], 0.0
    bands = (
        Weighted(np.eye(len(lows))[np.searchsorted(lows, v, "right") - 1], w)
        for v, w in (data, drawn)
    )
    shares, sigmas, _ = _compared(*bands)
    names = [
        f"Rows with {low if high == low + 1 else f'{low} to {high - 1}'} active units"
        for low, high in zip(lows, [*lows[1:], length], strict=True)
    ]
    is_large = shares.max(axis=0) > _LEAST_RATIO * shares.min(axis=0)
    return [
        Misfit(names[j], shares[0, j], shares[1, j], sigmas[j])
        for j in np.flatnonzero(sigmas * is_large)
    ]


def _compared(data: Weighted, drawn: Weighted) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Both means; their gap in standard errors, or 0 where chance explains it; their spread."""
    means = np.array([column_means(*rows) for rows in (data, drawn)])
    # The larger variance serves both, since a value that one side never shows has none there.
    variance = np.maximum(
        *(column_means(deviations(v, v, w) ** 2 + 0 * v, w) for v, w in (data, drawn))
    )
    known = np.maximum(1, data.size * np.average(~np.isnan(data.values), 0, data.weights))
    errors = np.sqrt(variance * (1 / known + 1 / drawn.size)) + 1e-12
    sigmas = np.nan_to_num(np.abs(means[0] - means[1]) / errors)
    is_sure = sigmas > -ndtri(_FALSE_ALARMS / (2 * len(sigmas)))
    return means, sigmas * is_sure, np.sqrt(variance)
