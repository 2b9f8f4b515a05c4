"""Show a run on stderr: a line for each stage, over a moving bar in a terminal or notebook."""

import shutil
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

from partita.data.console import printable
from partita.training.run import Run

_BAR = "{percentage:3.0f}%  {bar:30} {remaining} left"
_LONGEST_SILENCE = 0.2  # As a share of the run, where there is no bar.


def say(text: str) -> None:
    text = printable(text, sys.stderr)
    if sys.stderr.isatty():  # A terminal would break lines inside words.
        text = textwrap.fill(text, shutil.get_terminal_size().columns)
    tqdm.write(text, sys.stderr)
    sys.stderr.flush()


def describe(choices: dict[str, Any]) -> str:
    shown = {k: f"{v:.2g}" if isinstance(v, float) else v for k, v in choices.items()}
    return ", ".join(f"{name}={value}" for name, value in shown.items())


def shown(states: Iterator[Run]) -> Iterator[Run]:
    """Pass the states through, showing each."""
    is_log = not (sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel"))
    last, reported = None, 0.0
    with tqdm(total=1, disable=is_log, leave=False, miniters=0, bar_format=_BAR) as bar:
        for state in states:
            share = state.share_done
            bar.update(share - bar.n)
            latest = state.history[-1] if state.history else None
            if latest != last or (is_log and share >= reported + _LONGEST_SILENCE):
                place = f"{share:4.0%}  epoch {state.epochs:<5.{int(state.epochs < 10)}f}"
                say(place if latest == last else f"{place} {_scores(state.history[-1])}".rstrip())
                last, reported = latest, share
            yield state


def _scores(stage: dict[str, Any]) -> str:
    known = [name for name in ("training", "validation") if stage[name] is not None]
    scores = ", ".join(f"{name} {stage[name]:.2f}" for name in known)
    layer = f"layer {stage['layer']}, " if "layer" in stage else ""
    return f"{layer}{scores and 'log p: '}{scores}  {stage['event']}"
