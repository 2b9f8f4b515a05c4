"""Many rows' masses by Bennett's bridge, between each row's chains and independent cells like them.

It needs no annealing, and so is far cheaper wherever the two overlap.
"""

import numpy as np
from scipy.special import expit

_BISECTIONS = 24


def bridged(of_chains: np.ndarray, of_guesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's log-mass and its standard error.

    Both arguments hold log p* - log q, and have the shape (n_rows, n_chains, n_draws): at draws
    from p, in which a chain's may be alike, and at independent draws from q.
    """
    both = np.concatenate([of_chains, of_guesses], axis=1)
    low, high = both.min(axis=(1, 2), keepdims=True), both.max(axis=(1, 2), keepdims=True)
    for _ in range(_BISECTIONS):
        value = (low + high) / 2
        is_low = expit(both - value).mean(axis=(1, 2), keepdims=True) > 0.5
        low, high = np.where(is_low, value, low), np.where(is_low, high, value)
    theirs, ours = expit(of_guesses - value), expit(value - of_chains)
    variance = theirs.var(axis=(1, 2)) / theirs[0].size
    variance += ours.mean(axis=2).var(axis=1, ddof=1) / ours.shape[1]
    slope = sum((part * (1 - part)).mean(axis=(1, 2)) for part in (theirs, ours))
    return value.ravel(), np.sqrt(variance) / (slope + 1e-300)
