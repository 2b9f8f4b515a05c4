"""How much of the gap between training and validation scores is overfitting, and not luck."""

import numpy as np


def gap_and_luck(
    scores: np.ndarray, controls: np.ndarray, training: np.ndarray, validation: np.ndarray
) -> tuple[float, float]:
    """The gap in ``scores``, and the part of it that the rows' own difficulty explains.

    The training rows come first; ``training`` and ``validation`` are the two sets' weights. Each
    column of ``controls`` holds the rows' scores under a model that cannot have overfitted. Within
    a set, a regression finds how the scores follow those, as in an analysis of covariance.
    """
    # Where the rows do not tell, the scores are taken to follow the first control exactly.
    table, means, scaled = np.column_stack([scores - controls[:, 0], controls]), [], []
    for rows, weights in zip(np.split(table, [len(training)]), (training, validation), strict=True):
        means.append(np.average(rows, axis=0, weights=weights))
        scaled.append((rows - means[-1]) * np.sqrt(weights / weights.mean())[:, None])
    within, gaps = np.concatenate(scaled), means[0] - means[1]
    slopes = np.linalg.lstsq(within[:, 1:], within[:, 0], rcond=1e-4)[0]
    return float(gaps[0] + gaps[1]), float(gaps[1] + gaps[1:] @ slopes)
