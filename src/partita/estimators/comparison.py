"""Which of two models is better on the same rows."""

import math
from typing import Any

import numpy as np

from partita.estimators.density import DensityEstimator
from partita.partition.estimate import SIGMAS, Estimate


def compare(first: DensityEstimator, second: DensityEstimator, X: Any) -> Estimate:
    """The mean log-likelihood of ``first`` less that of ``second``, in nats per row.

    The standard error combines the spread of the paired rows with the errors of both log Z.
    ``first`` is the better model if ``lower`` is above 0, and ``second`` if ``upper`` is below.
    """
    if first._ready.model.is_discrete != second._ready.model.is_discrete:
        raise ValueError(
            "One model gives probabilities and the other densities: they do not compare."
        )
    (ours, _, our_log_z), (theirs, _, their_log_z) = (
        m._log_likelihoods(X) for m in (first, second)
    )
    differences = ours - theirs
    rows = differences.std(ddof=1) / np.sqrt(len(differences)) if len(differences) > 1 else math.inf
    value, stderr = (
        float(differences.mean()),
        math.hypot(rows, our_log_z.stderr, their_log_z.stderr),
    )
    method = "exact" if our_log_z.method == their_log_z.method == "exact" else "ais"
    return Estimate(value, stderr, value - SIGMAS * stderr, value + SIGMAS * stderr, method, True)
