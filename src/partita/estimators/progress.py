"""Show a run on stderr: a bar in a terminal or notebook, and plain lines in a log file."""

from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from partita.training.state import Training


def say(text: str) -> None:
    Console(stderr=True).print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)


def describe(choices: dict[str, Any]) -> str:
    shown = {k: f"{v:.2g}" if isinstance(v, float) else v for k, v in choices.items()}
    return ", ".join(f"{name}={value}" for name, value in shown.items())


def shown(states: Iterator[Training]) -> Iterator[Training]:
    """Pass the states through, showing each."""
    console = Console(stderr=True)
    live = console.is_jupyter or (console.is_terminal and not console.is_dumb_terminal)
    columns = BarColumn(24), TaskProgressColumn(), TimeRemainingColumn(elapsed_when_finished=True)
    with Progress(
        *columns, TextColumn("{task.description}"), console=console, disable=not live
    ) as bar:
        task, n_shown = bar.add_task(""), 0
        for training in states:
            latest = _summary(training.history[-1]) if training.history else ""
            bar.update(
                task, completed=training.position, total=training.n_updates, description=latest
            )
            if not live and len(training.history) > n_shown:
                n_shown = len(training.history)
                say(f"{training.position / training.n_updates:4.0%}  {latest}")
            yield training


def _summary(entry: dict[str, Any]) -> str:
    scores = [
        f"{name} {entry[name]:.3f}"
        for name in ("training", "validation")
        if entry[name] is not None
    ]
    return "  ".join([f"epoch {entry['epoch']:.0f}", *scores, entry["event"]]).strip()
