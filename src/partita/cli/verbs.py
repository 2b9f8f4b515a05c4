"""Turn a function into a command: spread its groups of options, and report its failures."""

import inspect
import os
import warnings
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any

import typer

from partita.cli.output import CLAIMS, say

INTERRUPTED = 130
_EXPLAINED = (ArithmeticError, ImportError, MemoryError, RuntimeError, ValueError)


def as_command(verb: Callable[..., None]) -> Callable[..., None]:
    """Each field of a dataclass parameter becomes an option of its own."""
    own = inspect.signature(verb).parameters
    groups: dict[str, Any] = {n: p.annotation for n, p in own.items() if is_dataclass(p.annotation)}

    def command(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        try:
            with CLAIMS, warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
                verb(**given)
        except KeyboardInterrupt:
            raise typer.Exit(INTERRUPTED) from None
        except Exception as error:
            if isinstance(error, BrokenPipeError) or os.environ.get("PARTITA_TRACEBACK"):
                raise
            say(f"error: {_message(error)}")
            raise typer.Exit(1) from None

    spread = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for name in own
        for parameter in (
            inspect.signature(groups[name]).parameters.values() if name in groups else [own[name]]
        )
    ]
    command.__name__, command.__doc__ = verb.__name__, verb.__doc__
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in spread}
    command.__signature__ = inspect.Signature(spread)  # type: ignore[attr-defined]
    return command


def _message(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else str(error)
    if isinstance(error, _EXPLAINED):
        return str(error) or type(error).__name__
    return f"{type(error).__name__}: {error} (set PARTITA_TRACEBACK=1 to see where)."
