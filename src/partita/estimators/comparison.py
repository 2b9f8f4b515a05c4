"""Which of two models is better on the same rows."""

import math
from typing import Any

from partita.encoding.encoding import Encoding
from partita.estimators.core import Core
from partita.estimators.scoring import mean_of, summary
from partita.partition.estimate import SIGMAS, Estimate


def compare(first: Core, second: Core, X: Any, sample_weight: Any = None) -> Estimate:
    """The mean log-likelihood of ``first`` less that of ``second``, in nats per row.

    The standard error combines the spread of the paired rows with the errors of both log Z.
    ``first`` is the better model if ``lower`` is above 0, and ``second`` if ``upper`` is below.
    """
    encodings = first._ready.encoding, second._ready.encoding
    by_name = all(encoding.names is not None for encoding in encodings)
    one, other = (_measures(encoding, by_name) for encoding in encodings)
    for column in one | other:
        if one.get(column) != other.get(column):
            first_gives, second_gives = (each.get(column, "nothing") for each in (one, other))
            raise ValueError(
                f"For column {column!r}, one model gives {first_gives} and the other "
                f"{second_gives}: they do not compare."
            )
    (ours, _), (theirs, _) = both = [model._log_likelihoods(X) for model in (first, second)]
    if ours.has_grey != theirs.has_grey:
        raise ValueError("Only one model reads these columns as grey levels: they do not compare.")
    value, rows = mean_of(ours.values - theirs.values, sample_weight)
    means = [summary(*found, sample_weight) for found in both]
    stderr = math.hypot(rows, *(mean.stderr for mean in means))
    method = "exact" if all(mean.method == "exact" for mean in means) else "ais"
    return Estimate(value, stderr, value - SIGMAS * stderr, value + SIGMAS * stderr, method, True)


def _measures(encoding: Encoding, by_name: bool) -> dict[Any, str]:
    """What a likelihood measures of each modelled column."""
    measures, scale = {}, encoding.scale or 1
    for place, column in enumerate(encoding.columns):
        # On whole numbers, a numeric column's density is its probability.
        is_whole = (
            column.bins and column.bins.step > 0 == column.bins.step % 1 == column.bins.origin % 1
        )
        is_density = column.kind == "gaussian" or (column.bins and not is_whole)
        measure = "densities" if is_density else "probabilities"
        if column.kind == "binary" and not column.labels and encoding.binarize is not None:
            threshold = encoding.binarize * scale
            measure += "" if scale == 1 and threshold == 0.5 else f" of exceeding {threshold:g}"
        elif column.kind == "binary" and not column.labels and scale != 1:
            measure += f" of grey levels up to {scale:g}"
        if place in encoding.inputs:
            measure = "it as an input"
        if column.kind != "ignore":
            measures[encoding.names[place] if by_name and encoding.names else place] = measure
    return measures
