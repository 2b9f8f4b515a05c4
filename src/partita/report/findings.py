"""Measure a model once, for both the verdicts and the pictures."""

from dataclasses import dataclass
from typing import Any

from partita.encoding.encoding import Encoding
from partita.plot.numeric import Weighted, affordable_rows, measured, plain_encoding, statistics
from partita.report import measures, verdicts
from partita.report.misfits import Misfit, misfits
from partita.report.verdicts import Verdict
from partita.sampling.diagnostics import Diagnostics

_MOST_SCORED, _N_SAMPLES = 5000, 1000
_SAMPLED_CELLS = 250_000  # A narrow model gives more samples, which show rarer events.


@dataclass(frozen=True)
class Findings:
    """``rows`` are those of ``X`` that were scored."""

    model: Any
    encoding: Encoding
    rows: Weighted
    samples: Any
    diagnostics: Diagnostics
    distances: measures.Neighbours
    misfits: list[Misfit]
    verdicts: list[Verdict]


def examine(
    model: Any,
    X: Any,
    training_rows: Any = None,
    sample_weight: Any = None,
    training_weight: Any = None,
) -> Findings:
    encoding, has_training = plain_encoding(model), training_rows is not None
    if encoding.inputs:
        raise ValueError("A report needs a model of whole rows, and this one has inputs (given=).")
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
    count = min(_MOST_SCORED, max(_N_SAMPLES, _SAMPLED_CELLS // len(encoding.is_input)))
    samples, diagnostics = model.sample(
        affordable_rows(encoding, count), random_state=0, return_diagnostics=True
    )
    data, drawn = (statistics(measured(encoding), X, _MOST_SCORED) for X in (rows.values, samples))
    differences = misfits(measured(encoding), Weighted(data, rows.weights), Weighted.of(drawn))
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
        verdicts.agreement(differences),
        verdicts.partition(scores.log_z),
        verdicts.mixing(diagnostics),
        verdicts.copying(distances, has_training),
    ]
    if hasattr(model, "transform"):
        found.append(verdicts.dead_units(model.transform(rows.some(_N_SAMPLES).values)))
    return Findings(model, encoding, rows, samples, diagnostics, distances, differences, found)
