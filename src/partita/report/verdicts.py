"""Plain judgements of a model, each with the numbers behind it."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from partita.partition.estimate import Estimate
from partita.plot.curve import readings
from partita.plot.numeric import Weighted
from partita.report.measures import Neighbours, Scores
from partita.report.misfits import Misfit
from partita.sampling.diagnostics import MIXED_R_HAT, Diagnostics

_LEAST_NATS = 0.05
"""Smaller differences in log-likelihood are of no account."""
_DEAD_RANGE, _MOST_DEAD_SHARE = 0.05, 0.25


class Verdict(NamedTuple):
    topic: str
    status: Literal["good", "warning", "unknown"]
    headline: str
    detail: str


def likelihood(scores: Scores, baseline: np.ndarray, has_training_rows: bool) -> Verdict:
    """Compare row by row, allowing for the bounds of log Z and for the choice of rows."""
    rows, log_z = scores
    gains = Weighted(rows.values - baseline, rows.weights)
    mean, margin, base = rows.mean, 2 * gains.error, rows.mean - gains.mean
    lower, upper = mean + log_z.value - log_z.upper, mean + log_z.value - log_z.lower
    score = f"{mean:.2f}" if log_z.reliable else _between(lower, upper)
    source = "the training rows" if has_training_rows else "these same rows, which favours them"
    detail = (
        f"The model scores {score} nats per row on {len(baseline):,} rows. Independent columns, "
        f"fitted to {source}, score {base:.2f}. "
        "These rows count as held-out only if the model never trained on them."
    )
    if lower - margin > base + _LEAST_NATS:
        gain = f"{gains.mean:.2f}" if log_z.reliable else f"{lower - base:.2f} or more"
        return Verdict("Likelihood", "good", f"Beats independent columns by {gain} nats", detail)
    if upper + margin < base - _LEAST_NATS:
        return Verdict("Likelihood", "warning", "Worse than independent columns", detail)
    if not log_z.reliable:
        return Verdict("Likelihood", "unknown", "The bounds are too wide to tell", detail)
    return Verdict("Likelihood", "warning", "No clear gain over independent columns", detail)


def overfitting(model: Any, held_out: Scores, training: Scores | None, baseline: float) -> Verdict:
    """Warn when the training rows' lead exceeds the gain over independent columns."""
    gain = held_out.rows.mean - baseline
    if training is not None:
        gap = training.rows.mean + training.log_z.value - held_out.rows.mean - held_out.log_z.value
        noise, where = 2 * math.hypot(training.rows.error, held_out.rows.error), "these rows"
    elif validated := readings(model, "validation"):
        best, last = max(validated, key=lambda entry: entry["validation"]), validated[-1]
        # A self-tuning run returns its best stage, and a run of fixed length its last.
        kept = best if getattr(model, "n_iter", None) == "auto" else last
        gap, noise = kept["training"] - kept["validation"], 2 * held_out.rows.error
        where = f"the validation rows at epoch {kept['epoch']:.0f}"
        # The rows given may be training rows.
        gain = min(gain, kept["validation"] - baseline)
    else:
        detail = "This needs the training rows and other rows, or a fit with validation rows."
        return Verdict("Overfitting", "unknown", "Not checked", detail)
    detail = (
        f"Training rows score {abs(gap):.2f} nats {'more' if gap >= 0 else 'less'} than {where}. "
        f"The limit is the model's gain over independent columns, {max(gain, 0):.2f}."
    )
    if gap - noise > max(gain, _LEAST_NATS):
        advice = " Try a larger l2, fewer parameters or more rows."
        return Verdict("Overfitting", "warning", "Much of the fit is memorised", detail + advice)
    headline = "Most of the fit carries over" if gap < gain else "No clear sign of overfitting"
    return Verdict("Overfitting", "good", headline, detail)


def agreement(misfits: list[Misfit]) -> Verdict:
    if not misfits:
        detail = (
            "No column's mean or frequency, nor the share of rows with any number of active units, "
            "differs by more than chance and by enough to matter."
        )
        return Verdict("Fit", "good", "Samples match the data", detail)
    detail = " ".join(
        f"{name}: {data:.3g} in the data, but {drawn:.3g} in samples."
        for name, data, drawn, _ in misfits[:3]
    )
    return Verdict("Fit", "warning", f"Samples miss {len(misfits)} of the data's figures", detail)


def partition(log_z: Estimate) -> Verdict:
    if log_z.method == "exact":
        return Verdict("log Z", "good", "Exact", f"log Z is {log_z.value:.4f}.")
    bounds = _between(log_z.lower, log_z.upper)
    if log_z.reliable:
        detail = f"Annealing gives {log_z.value:.2f}, and puts it {bounds}."
        return Verdict("log Z", "good", "Estimated, and every check passed", detail)
    detail = f'A check failed, so log Z is known only to be {bounds}. Try effort="best".'
    return Verdict("log Z", "warning", "Not settled", detail)


def mixing(diagnostics: Diagnostics) -> Verdict:
    if diagnostics.method == "exact":
        detail = "The model is small enough to sample without chains."
        return Verdict("Mixing", "good", "Samples are exact", detail)
    detail = f"{diagnostics} An R-hat under {MIXED_R_HAT} is mixed."
    if not diagnostics.reliable:
        return Verdict("Mixing", "warning", "The chains mix slowly", detail)
    headline = "The chains agree" if diagnostics.mixed else "Annealing gives the modes' shares"
    return Verdict("Mixing", "good", headline, detail)


def dead_units(activations: np.ndarray) -> Verdict:
    n_rows, n_units = activations.shape
    n_dead = int((np.ptp(activations, axis=0) < _DEAD_RANGE).sum())
    detail = (
        f"A unit is dead if its mean activation varies by under {_DEAD_RANGE} "
        f"over these {n_rows:,} rows."
    )
    if n_dead > _MOST_DEAD_SHARE * n_units:
        headline, advice = f"{n_dead} of {n_units} are dead", " Fewer units may do as well."
        return Verdict("Hidden units", "warning", headline, detail + advice)
    return Verdict("Hidden units", "good", f"{n_units - n_dead} of {n_units} respond", detail)


def copying(distances: Neighbours, has_training_rows: bool) -> Verdict:
    """Count near-copies against the rows' own, since simple data repeats itself anyway."""
    rows = "training rows" if has_training_rows else "rows given"
    notes, is_undue = [], False
    median = np.quantile(
        distances.own.values, 0.5, weights=distances.own.weights, method="inverted_cdf"
    )
    for radius in (0, median / 2):
        drawn, own = _within(distances.samples, radius), _within(distances.own, radius)
        is_undue |= drawn.mean - 3 * math.hypot(drawn.error, own.error) > 0.02 + 1.5 * own.mean
        notes.append((f"{drawn.mean:.1%}", f"{own.mean:.1%}"))
    (exact, own_exact), (near, own_near) = notes
    detail = (
        f"{exact} of samples equal one of {distances.n_reference:,} {rows}, and {near} come close. "
        f"Among those rows themselves it is {own_exact} and {own_near}."
    )
    if not has_training_rows:
        detail += " Copies of any other training rows would go unseen."
    if is_undue:
        return Verdict("Copying", "warning", f"Samples copy the {rows}", detail)
    return Verdict("Copying", "good", f"No undue copying of the {rows}", detail)


def were_trained_on(distances: Neighbours) -> bool:
    """Whether the rows recur among the training rows far more than those repeat each other."""
    own, given = _within(distances.own, 0), _within(distances.rows, 0)
    return given.mean - own.mean > max(0.2, 3 * math.sqrt(0.25 / own.size + 0.25 / given.size))


def _within(distances: Weighted, radius: float) -> Weighted:
    return Weighted(distances.values <= radius, distances.weights)


def _between(lower: float, upper: float) -> str:
    if math.isinf(lower) and math.isinf(upper):
        return "any value"
    if math.isinf(lower) or math.isinf(upper):
        return f"at most {upper:.2f}" if math.isinf(lower) else f"at least {lower:.2f}"
    return f"between {lower:.2f} and {upper:.2f}"
