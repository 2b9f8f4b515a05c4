"""A number with its uncertainty."""

from dataclasses import dataclass, replace
from typing import Any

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
    method : {"exact", "ais", "sampled"}
    reliable : bool
        Whether every check passed.
    row_stderr : float or None
        For a mean log-likelihood, the standard error that comes from having only these rows.
        The other fields take the rows as given.
    """

    value: float
    stderr: float
    lower: float
    upper: float
    method: str
    reliable: bool
    row_stderr: float | None = None

    @classmethod
    def exact(cls, value: float) -> "Estimate":
        return cls(value, 0.0, value, value, "exact", True)

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        is_exact = self.method == "exact" and self.stderr == 0
        verdict = "" if self.reliable else ", NOT reliable"
        how = f"{self.method}, bounds {self.lower:.3f} to {self.upper:.3f}{verdict}"
        if self.row_stderr is not None:
            own = "(exact)" if is_exact else f"+- {self.stderr:.3f} from log Z ({how})"
            return f"{self.value:.3f} +- {self.row_stderr:.3f} over rows {own}"
        return (
            f"{self.value:.4f} (exact)"
            if is_exact
            else f"{self.value:.3f} +- {self.stderr:.3f} ({how})"
        )

    def plus(self, shift: float) -> "Estimate":
        value, lower, upper = (float(x + shift) for x in (self.value, self.lower, self.upper))
        return replace(self, value=value, lower=lower, upper=upper)

    def negated(self) -> "Estimate":
        return replace(self, value=-self.value, lower=-self.upper, upper=-self.lower)


class UnreliableEstimateError(RuntimeError):
    """log Z could not be settled, so there is no log-likelihood to report.

    Attributes
    ----------
    estimate : Estimate
        log Z, with honest bounds.
    lower, upper : float
        The bounds that follow for the mean log-likelihood.
    """

    log_masses: Any = None
    """Each row's log-likelihood plus log Z."""

    def __init__(self, estimate: Estimate, lower: float, upper: float, what: str = "log Z") -> None:
        super().__init__(estimate, lower, upper, what)
        self.estimate, self.lower, self.upper, self.what = estimate, lower, upper, what

    def __str__(self) -> str:
        return (
            f"{self.what} could not be settled: it lies between {self.estimate.lower:.2f} and "
            f"{self.estimate.upper:.2f}, so the mean log-likelihood lies between {self.lower:.2f} "
            f'and {self.upper:.2f}. Set effort="best", call log_partition() with a larger tol, or '
            "train again with a larger l2."
        )
