"""Show a run on stderr: a line for each stage, over a moving bar in a terminal or notebook."""

import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from partita.training.state import Training

Show = Callable[[Training, str], None]
"""Takes the state, and the line for a stage that has just ended or else ""."""

_BAR_WIDTH = 30


def say(text: str) -> None:
    if sys.stderr.isatty():  # A terminal would break lines inside words.
        text = textwrap.fill(text, Console(stderr=True).width)
    print(text, file=sys.stderr, flush=True)


def describe(choices: dict[str, Any]) -> str:
    shown = {k: f"{v:.2g}" if isinstance(v, float) else v for k, v in choices.items()}
    return ", ".join(f"{name}={value}" for name, value in shown.items())


def shown(states: Iterator[Training]) -> Iterator[Training]:
    """Pass the states through, showing each."""
    last = None
    with _display() as show:
        for training in states:
            latest = training.history[-1] if training.history else None
            show(training, "" if latest is last else _stage_line(training))
            last = latest
            yield training


def _display() -> AbstractContextManager[Show]:
    console = Console(stderr=True)
    if console.is_jupyter:
        return _notebook()
    # Rich alone would take a log file for a terminal when FORCE_COLOR is set.
    if console.file.isatty() and console.is_interactive:
        return _terminal(console)
    return _log()


@contextmanager
def _terminal(console: Console) -> Iterator[Show]:
    columns = TaskProgressColumn(), BarColumn(_BAR_WIDTH), TimeRemainingColumn(), TextColumn("left")
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("")

        def show(training: Training, line: str) -> None:
            bar.update(task, completed=training.position, total=training.n_updates)
            if line:
                console.print(line, markup=False, highlight=False, soft_wrap=True)

        yield show


@contextmanager
def _notebook() -> Iterator[Show]:
    """Rich's bar needs ipywidgets here, but every front end redraws after a carriage return."""
    drawn = ""

    def redraw(text: str, end: str = "") -> None:
        nonlocal drawn
        if text != drawn:
            print(f"\r{text:{len(drawn)}}", end=end, file=sys.stderr, flush=True)
            drawn = "" if end else text

    def show(training: Training, line: str) -> None:
        share = _share(training)
        if line:
            redraw(line, "\n")
        else:
            redraw(f"{share:4.0%}  [{'#' * round(share * _BAR_WIDTH):.<{_BAR_WIDTH}}]")

    try:
        yield show
    finally:
        redraw("", "\r")


@contextmanager
def _log() -> Iterator[Show]:
    """A run of few stages also gets a line whenever it has been silent for a fifth of its work."""
    reported = 0.0

    def show(training: Training, line: str) -> None:
        nonlocal reported
        if line or _share(training) >= reported + 0.2:
            reported = _share(training)
            say(line or _position(training))

    yield show


def _share(training: Training) -> float:
    return training.position / training.n_updates


def _position(training: Training) -> str:
    return f"{_share(training):4.0%}  epoch {training.epochs:<5.{int(training.epochs < 10)}f}"


def _stage_line(training: Training) -> str:
    entry = training.history[-1]
    known = [name for name in ("training", "validation") if entry[name] is not None]
    scores = ", ".join(f"{name} {entry[name]:.2f}" for name in known)
    return f"{_position(training)} {scores and 'log p: '}{scores}  {entry['event']}".rstrip()
