"""How well chains mix."""

from dataclasses import dataclass, field

import numpy as np

MIXED_R_HAT = 1.05


@dataclass(frozen=True)
class Diagnostics:
    """How a set of samples was drawn, and how well its chains mixed.

    Attributes
    ----------
    method : {"exact", "gibbs", "tempering"}
    autocorrelation_time : float
        In sweeps, for the slowest of the energy and the first principal components.
        It is an underestimate while ``r_hat`` is well above 1.
    r_hat : float
        The largest split R-hat of the same quantities.
    swap_rates : ndarray of shape (n_temperatures - 1,)
        The acceptance between neighbouring temperatures; empty without tempering.
    round_trips : int
        Journeys from the hottest temperature to the model and back.
    """

    method: str
    autocorrelation_time: float = 1.0
    r_hat: float = 1.0
    swap_rates: np.ndarray = field(default_factory=lambda: np.empty(0))
    round_trips: int = 0

    @property
    def mixed(self) -> bool:
        """Whether the chains agree. If not, the modes' shares rest on the annealed start."""
        return self.r_hat < MIXED_R_HAT


def r_hat(traces: np.ndarray) -> float:
    """The largest split R-hat (Gelman et al. 2013) of traces shaped (draws, chains, quantities)."""
    half = len(traces) // 2
    split = np.concatenate([traces[:half], traces[-half:]], axis=1)
    within = split.var(axis=0, ddof=1).mean(axis=0)
    pooled = (half - 1) / half * within + split.mean(axis=0).var(axis=0, ddof=1)
    return float(np.sqrt((pooled + 1e-12) / (within + 1e-12)).max())


def autocorrelation_time(traces: np.ndarray) -> float:
    """The longest integrated time, in draws, summed up to the first lag without correlation."""
    centred = traces - traces.mean(axis=(0, 1))
    power = np.abs(np.fft.rfft(centred, 2 * len(traces), axis=0)) ** 2
    products = np.fft.irfft(power.mean(axis=1), axis=0)[: len(traces)]
    covariance = products / np.arange(len(traces), 0, -1)[:, None]
    correlation = covariance[1:] / (covariance[0] + 1e-12)
    leading = np.logical_and.accumulate(correlation > 0.02, axis=0)
    return float(1 + 2 * (correlation * leading).sum(axis=0).max())
