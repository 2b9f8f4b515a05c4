"""Measure a model once, for both the verdicts and the pictures."""

from dataclasses import dataclass
from typing import Any

from partita.encoding.encoding import Encoding
from partita.plot.numeric import Weighted, affordable_rows, measured, plain_encoding
from partita.report import measures, verdicts
from partita.report.verdicts import Verdict
from partita.sampling.diagnostics import Diagnostics

_MOST_SCORED, _N_SAMPLES = 5000, 1000


@dataclass(frozen=True)
class Findings:
    """``rows`` are those of ``X`` that were scored."""

    model: Any
    encoding: Encoding
    rows: Weighted
    samples: Any
    diagnostics: Diagnostics
    distances: measures.Neighbours
    verdicts: list[Verdict]


def examine(
    model: Any,
    X: Any,
    training_rows: Any = None,
    sample_weight: Any = None,
    training_weight: Any = None,
) -> Findings:
    encoding, has_training = plain_encoding(model), training_rows is not None
    if training_weight is not None and not has_training:
        raise ValueError("training_weight needs training_rows.")
    most, given = affordable_rows(encoding, _MOST_SCORED), Weighted.of(X, sample_weight)
    rows = given.some(most)
    reference = (
        Weighted.of(training_rows, training_weight, "training_weight") if has_training else given
    )
    baseline = measures.independent_scores(
        encoding, reference if has_training else rows, rows.values
    )
    scores = measures.scores(model, rows)
    samples, diagnostics = model.sample(
        affordable_rows(encoding, _N_SAMPLES), random_state=0, return_diagnostics=True
    )
    distances = measures.neighbours(measured(encoding), reference, samples, rows)
    likelihood, training = verdicts.likelihood(scores, baseline, has_training), None
    if has_training and (X is training_rows or verdicts.were_trained_on(distances)):
        likelihood = likelihood._replace(
            status="unknown" if likelihood.status == "good" else likelihood.status,
            headline=f"{likelihood.headline}, but on rows that it trained on",
        )
    elif has_training:
        training = measures.scores(model, reference.some(most))
    found = [
        likelihood,
        verdicts.overfitting(model, scores, training, Weighted(baseline, rows.weights).mean),
        verdicts.partition(scores.log_z),
        verdicts.mixing(diagnostics),
        verdicts.copying(distances, has_training),
    ]
    if hasattr(model, "transform"):
        found.append(verdicts.dead_units(model.transform(rows.some(_N_SAMPLES).values)))
    return Findings(model, encoding, rows, samples, diagnostics, distances, found)
