"""The command line. Its modules import NumPy and the estimators only once a verb runs."""

import gc
from typing import Annotated

import typer

from partita import __version__
from partita.cli import demo, fit, measure, models, rows, sequences
from partita.cli.verbs import as_command

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _verb in (
    demo.demo,
    fit.fit,
    measure.score,
    measure.logz,
    rows.sample,
    rows.transform,
    rows.impute,
    sequences.contacts,
    sequences.mutations,
    measure.report,
    models.info,
    models.convert,
):
    app.command()(as_command(_verb))


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"partita {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train restricted Boltzmann machines and measure their log-likelihood."""


def main() -> None:
    # Imports make many lasting objects, which the collector would scan again and again.
    gc.set_threshold(200_000)
    try:
        app(prog_name="partita")
    finally:
        gc.freeze()
