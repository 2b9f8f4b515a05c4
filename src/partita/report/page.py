"""Assemble the report and write it."""

import os
from importlib.resources import files
from typing import Any

from partita import __version__
from partita.data.atomic import replacing
from partita.estimators.progress import describe
from partita.plot.tiles import Shape
from partita.report import gallery
from partita.report.findings import Findings, examine
from partita.report.markup import card, element, section
from partita.report.verdicts import Verdict

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
{title}
<style>
{style}</style>
</head>
<body><main>
{body}
</main></body>
</html>
"""


def write_report(
    model: Any,
    X: Any,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    shape: Shape | None = None,
    training_rows: Any = None,
    sample_weight: Any = None,
    training_weight: Any = None,
) -> list[Verdict]:
    """Write one self-contained HTML page of verdicts and pictures, and return the verdicts.

    Parameters
    ----------
    model : fitted estimator
    X : table
        Rows to judge it on, best ones that it never trained on. At most 5,000 are scored.
    path : path
        Replaced in one step.
    title : str, optional
    shape : (height, width), optional
        Draw the rows as images. Square images are recognised without it.
    training_rows : table, optional
        For the independent baseline, overfitting and copying. Otherwise these rest on ``X``
        and on the model's ``history_``.
    sample_weight, training_weight : array, optional
        One weight for each row of ``X`` and of ``training_rows``, as in ``fit``.
    """
    with replacing(path) as temporary:  # First, so that a bad path fails before the work.
        found = examine(model, X, training_rows, sample_weight, training_weight)
        page = _page(found, title or f"{type(model).__name__} report", shape)
        temporary.write_text(page, encoding="utf-8", errors="replace")
    return found.verdicts


def _page(found: Findings, title: str, shape: Shape | None) -> str:
    settings = describe(found.model.settings_)
    body = [
        element("h1", title),
        element("p", found.model.encoding_.describe(), "columns"),
        section(_summary(found.verdicts), "grid", [card(each) for each in found.verdicts]),
        *gallery.sections(found, shape),
        element("footer", f"{type(found.model).__name__}({settings}). Partita {__version__}."),
    ]
    style = files("partita.report").joinpath("style.css").read_text(encoding="utf-8")
    return _PAGE.format(title=element("title", title), style=style, body="\n".join(body))


def _summary(verdicts: list[Verdict]) -> str:
    statuses = [verdict.status for verdict in verdicts]
    counts = {
        "passed": statuses.count("good"),
        "with a warning": statuses.count("warning"),
        "undecided": statuses.count("unknown"),
    }
    if counts["passed"] == len(statuses):
        return f"All {len(statuses)} checks passed"
    parts = ", ".join(f"{count} {name}" for name, count in counts.items() if count)
    return f"{len(statuses)} checks: {parts}"
