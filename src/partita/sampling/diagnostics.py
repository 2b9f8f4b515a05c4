"""How well chains mix."""

from dataclasses import dataclass, field

import numpy as np

MIXED_R_HAT = 1.05


@dataclass(frozen=True)
class Diagnostics:
    """How a set of samples was drawn, and how well its chains mixed.

    Attributes
    ----------
    method : {"exact", "gibbs", "annealing", "tempering"}
    autocorrelation_time : float
        In sweeps, for the slowest of a few columns and principal components.
        It is an underestimate while ``r_hat`` is well above 1.
    r_hat : float
        The largest split R-hat of the same quantities.
    swap_rates : ndarray of shape (n_temperatures - 1,)
        The acceptance between neighbouring temperatures; empty without tempering.
    round_trips : int
        Journeys from the hottest temperature to the model and back.
    independent_share : float
        The independent annealed starts, in effect, for each sample.
    """

    method: str
    autocorrelation_time: float = 1.0
    r_hat: float = 1.0
    swap_rates: np.ndarray = field(default_factory=lambda: np.empty(0))
    round_trips: int = 0
    independent_share: float = 1.0

    @property
    def mixed(self) -> bool:
        """Whether the chains agree. If not, the modes' shares rest on the annealed starts."""
        return self.r_hat < MIXED_R_HAT

    @property
    def reliable(self) -> bool:
        """Whether the modes' shares are vouched for, by mixing or by enough annealed starts."""
        return self.independent_share > 0 and (self.mixed or self.independent_share >= 0.5)

    def __str__(self) -> str:
        if self.method == "exact":
            return "The draws are exact and independent."
        facts = (
            f"autocorrelation time {self.autocorrelation_time:.1f} sweeps, R-hat {self.r_hat:.3f}"
        )
        if len(self.swap_rates):
            facts += (
                f", lowest swap rate {min(self.swap_rates):.2f}, {self.round_trips} round trips"
            )
        if self.independent_share == 0:
            verdict = "The annealed starts missed mass that log Z holds, so a mode is missing"
        elif self.mixed:
            verdict = "The chains mixed"
        elif self.reliable:
            verdict = (
                "The chains did not mix, but independent annealed starts give the modes' shares"
            )
        else:
            verdict = (
                "The chains did NOT mix, and the modes' shares rest on only "
                f"{self.independent_share:.2g} independent starts a sample"
            )
        return f"Method: {self.method}; {facts}. {verdict}."


class MixingWarning(UserWarning):
    """The shares of the modes among some draws cannot be vouched for."""


def r_hat(traces: np.ndarray, floor: float = 1e-12) -> float:
    """The largest split R-hat (Gelman et al. 2013) of traces shaped (draws, chains, quantities)."""
    half = len(traces) // 2
    split = np.concatenate([traces[:half], traces[-half:]], axis=1)
    within = split.var(axis=0, ddof=1).mean(axis=0)
    pooled = (half - 1) / half * within + split.mean(axis=0).var(axis=0, ddof=1)
    return float(np.sqrt((pooled + floor) / (within + floor)).max())


def autocorrelation_time(traces: np.ndarray) -> float:
    """The longest integrated time, in draws, summed up to the first lag without correlation."""
    centred = traces - traces.mean(axis=(0, 1))
    power = np.abs(np.fft.rfft(centred, 2 * len(traces), axis=0)) ** 2
    products = np.fft.irfft(power.mean(axis=1), axis=0)[: len(traces)]
    covariance = products / np.arange(len(traces), 0, -1)[:, None]
    correlation = covariance[1:] / (covariance[0] + 1e-12)
    leading = np.logical_and.accumulate(correlation > 0.02, axis=0)
    return float(1 + 2 * (correlation * leading).sum(axis=0).max())
