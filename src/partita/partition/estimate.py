"""A number with its uncertainty."""

from dataclasses import dataclass

SIGMAS = 3.0
"""Standard errors between an estimate and each of its statistical bounds."""


@dataclass(frozen=True)
class Estimate:
    """A value in nats, and how far it can be trusted.

    Attributes
    ----------
    value, stderr : float
        The estimate and its standard error, which is 0 for an exact value.
    lower, upper : float
        Three standard errors either side, narrowed by any certain bound. When a check has
        failed they are wider, and may be infinite.
    method : {"exact", "ais"}
    reliable : bool
        Whether every check passed.
    """

    value: float
    stderr: float
    lower: float
    upper: float
    method: str
    reliable: bool

    @classmethod
    def exact(cls, value: float) -> "Estimate":
        return cls(value, 0.0, value, value, "exact", True)

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        if self.method == "exact" and self.stderr == 0:
            return f"{self.value:.4f} (exact)"
        verdict = "" if self.reliable else ", NOT reliable"
        bounds = f"bounds {self.lower:.3f} to {self.upper:.3f}"
        return f"{self.value:.3f} +- {self.stderr:.3f} ({self.method}, {bounds}{verdict})"

    def plus(self, shift: float) -> "Estimate":
        value, lower, upper = (float(x + shift) for x in (self.value, self.lower, self.upper))
        return Estimate(value, self.stderr, lower, upper, self.method, self.reliable)

    def negated(self) -> "Estimate":
        return Estimate(
            -self.value, self.stderr, -self.upper, -self.lower, self.method, self.reliable
        )


class UnreliableEstimateError(RuntimeError):
    """log Z could not be settled, so there is no log-likelihood to report.

    Attributes
    ----------
    estimate : Estimate
        log Z, with honest bounds.
    lower, upper : float
        The bounds that follow for the mean log-likelihood.
    """

    def __init__(self, estimate: Estimate, lower: float, upper: float) -> None:
        super().__init__(estimate, lower, upper)
        self.estimate, self.lower, self.upper = estimate, lower, upper

    def __str__(self) -> str:
        return (
            f"log Z could not be settled: it lies between {self.estimate.lower:.2f} and "
            f"{self.estimate.upper:.2f}, so the mean log-likelihood lies between {self.lower:.2f} "
            f"and {self.upper:.2f}. Call log_partition() with a larger tol or after setting "
            'effort="best", or train again with a larger l2.'
        )
