"""One HTML page that says how good a model is, and shows it."""

from partita.report.page import write_report

__all__ = ["write_report"]
