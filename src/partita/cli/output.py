"""What a command prints, and which files it may write."""

import json
import math
import os
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

import typer

from partita.data.atomic import exclusive
from partita.data.console import printable

CLAIMS = ExitStack()
"""The locks on the running command's outputs."""


def say(text: str, *, err: bool = True) -> None:
    typer.echo(printable(text, sys.stderr if err else sys.stdout), err=err)


def show(as_json: bool, result: dict[str, Any], lines: Iterable[str]) -> None:
    """Put the result on stdout."""
    if as_json:
        typer.echo(json.dumps(_strict(result), allow_nan=False))
    else:
        say("\n".join(lines), err=False)


def _strict(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def claim(path: Path, force: bool, *inputs: str | None) -> None:
    """Raise, before any work is done, unless ``path`` may be written; then lock it."""
    if path.exists():
        if not path.is_file():
            raise ValueError(f"{path} is not a regular file: give the name of a file to write.")
        # An input may be written as file:key.
        names = [os.path.expanduser(n) for s in inputs if s for n in (s, s.rpartition(":")[0])]
        if any(os.path.exists(name) and path.samefile(name) for name in names):
            raise ValueError(f"{path} is also an input: choose another name for the output.")
    folder = path.resolve().parent
    if not folder.is_dir():
        raise ValueError(f"Cannot write {path}: there is no folder {folder}.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise ValueError(f"Cannot write {path}: the folder {folder} is read-only.")
    CLAIMS.enter_context(exclusive(path))
    if path.exists() and not force:
        raise ValueError(f"{path} exists. Use --force to replace it.")


def claim_table(path: Path, force: bool, *inputs: str | None, original: str | None = None) -> None:
    """The same, for a file whose extension must name a format for data."""
    claim(path, force, *inputs)
    from partita.data.files import check_writable

    check_writable(path, original)


def write_table(path: Path, table: Any) -> dict[str, Any]:
    """Write rows, and return what ``--json`` says of them."""
    from partita.data.files import write

    write(path, table)
    return {"output": path, "n_rows": table.shape[0], "n_columns": table.shape[1]}


def wrote(result: dict[str, Any]) -> str:
    return f"Wrote {result['n_rows']:,} x {result['n_columns']:,} to {result['output']}"
