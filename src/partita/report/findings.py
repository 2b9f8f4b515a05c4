"""Measure a model once, for both the verdicts and the pictures."""

from dataclasses import dataclass
from typing import Any

from partita.encoding.encoding import Encoding
from partita.encoding.tables import as_table
from partita.plot.numeric import affordable_rows, plain_encoding, some_rows
from partita.report import measures, verdicts
from partita.report.verdicts import Verdict
from partita.sampling.diagnostics import Diagnostics

_MOST_SCORED, _N_SAMPLES = 5000, 1000


@dataclass(frozen=True)
class Findings:
    """``rows`` are those of ``X`` that were scored."""

    model: Any
    encoding: Encoding
    rows: Any
    samples: Any
    diagnostics: Diagnostics
    distances: measures.Neighbours
    verdicts: list[Verdict]


def examine(model: Any, X: Any, training_rows: Any = None) -> Findings:
    encoding, has_training = plain_encoding(model), training_rows is not None
    most = affordable_rows(encoding, _MOST_SCORED)
    rows = some_rows(X, most)
    baseline = measures.independent_scores(encoding, training_rows if has_training else rows, rows)
    scores = measures.scores(model, rows)
    samples, diagnostics = model.sample(
        affordable_rows(encoding, _N_SAMPLES), random_state=0, return_diagnostics=True
    )
    reference = as_table(training_rows if has_training else X)
    distances = measures.neighbours(encoding, reference, samples, rows)
    likelihood, training = verdicts.likelihood(scores, baseline, has_training), None
    if has_training and (X is training_rows or verdicts.were_trained_on(distances)):
        likelihood = likelihood._replace(
            status="unknown" if likelihood.status == "good" else likelihood.status,
            headline=f"{likelihood.headline}, but on rows that it trained on",
        )
    elif has_training:
        training = measures.scores(model, some_rows(reference, most))
    found = [
        likelihood,
        verdicts.overfitting(model, scores, training, baseline.mean()),
        verdicts.partition(scores.log_z),
        verdicts.mixing(diagnostics),
        verdicts.copying(distances, has_training),
    ]
    if hasattr(model, "transform"):
        found.append(verdicts.dead_units(model.transform(some_rows(rows, _N_SAMPLES))))
    return Findings(model, encoding, rows, samples, diagnostics, distances, found)
