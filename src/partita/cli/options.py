"""The arguments and options that verbs share."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from partita.cli.output import say

if TYPE_CHECKING:
    from partita.data.files import Dataset


def option(words: str, metavar: str | None = None) -> Any:
    return typer.Option(help=words, metavar=metavar, show_default=False)


Model = Annotated[str, Argument(metavar="MODEL", help="A model file, or another tool's weights.")]
Data = Annotated[str, Argument(metavar="DATA", help="A data file; FILE:NAME picks one array.")]
Output = Annotated[Path, Option("--output", "-o", help="The file to write.")]
Force = Annotated[bool, Option("--force", help="Replace an existing file.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Seed = Annotated[
    int | None, Option("--random-state", "--seed", help="Makes the result repeatable.")
]


def given_in(options: Any) -> dict[str, Any]:
    """The fields of a group of options that the user set."""
    return {name: value for name, value in asdict(options).items() if value not in (None, [])}


def require_options(verb: Any, options: dict[str, Any]) -> None:
    """Refuse what this kind of model's method does not take."""
    if lacking := options.keys() - inspect.signature(verb).parameters.keys():
        raise ValueError(f"A {type(verb.__self__).__name__} does not take --{min(lacking)}.")


def column_named(text: str, names: Sequence[Any] | None) -> str | int:
    """A column's name, or else its position."""
    is_position = (names is None or text not in names) and text.lstrip("-").isdecimal()
    return int(text) if is_position else text


@dataclass
class Reader:
    """How to read DATA."""

    transpose: Annotated[bool | None, option("Whether the file's columns are the samples.")] = None
    header: Annotated[bool | None, option("Whether the first row holds names.")] = None
    sep: Annotated[str | None, option(r"The separator: \t is a tab, ' ' any space.", "CHAR")] = None
    decimal: Annotated[str | None, option("The decimal mark.", "CHAR")] = None
    encoding: Annotated[str | None, option("The text encoding; UTF-8 by default.", "NAME")] = None
    skip: Annotated[int | None, option("The number of lines above the table.")] = None
    units: Annotated[bool | None, option("Whether a row of units follows the header.")] = None
    footer: Annotated[int | None, option("The number of last rows that are not data.")] = None
    missing: Annotated[list[str] | None, option("Marks a gap. Repeatable.", "TEXT")] = None
    label: Annotated[
        list[str] | None, option("Is a label, not a gap. Repeatable.", "[COLUMN=]TEXT")
    ] = None
    alphabet: Annotated[str | None, option("Of an alignment.", "protein|dna|rna")] = None
    insertions: Annotated[
        bool | None, option("Whether an alignment's lower case and dots are left out.")
    ] = None
    drop: Annotated[
        list[str] | None, option("Leave out a column, by name or from 0. Repeatable.", "COLUMN")
    ] = None

    def read(self, spec: str, quiet: bool = False, **more: Any) -> "Dataset":
        from partita.data.files import read

        dataset = read(spec, **given_in(self), **more)
        for note in () if quiet else dataset.notes:
            say(note)
        return dataset

    def read_for(self, model: Any, spec: str, weighted: bool = False, **more: Any) -> "Dataset":
        """Read rows in a model's terms. ``weighted`` weights an alignment as ``fit`` does."""
        # A classifier keeps its encoding in the joint model.
        encoding = getattr(model, "joint_", model).encoding_
        names = encoding.names or range(encoding.n_features)
        columns = {names[j]: encoding.columns[j].labels for j in range(model.n_features_in_)}
        more |= {} if weighted else {"identity": None}
        return self.read(spec, n_features=model.n_features_in_, columns=columns, **more)


@dataclass
class Compute:
    """How hard to work, and where."""

    effort: Annotated[str | None, option("How much work to do.", "fast|normal|best")] = None
    n_jobs: Annotated[int | None, option("Threads; all cores by default.")] = None
    device: Annotated[str | None, option("cpu, or a PyTorch device such as cuda.", "NAME")] = None
    scheduler: Annotated[str | None, option("Run on this Dask cluster.", "ADDRESS")] = None

    @property
    def params(self) -> dict[str, Any]:
        return {name: value for name, value in given_in(self).items() if name != "scheduler"}

    def load(self, spec: str, needs: str) -> Any:
        """Open a model that has the method ``needs``."""
        from partita import load

        model = load(spec, **self.params)
        if not hasattr(model, needs):
            raise ValueError(f"{spec} holds a {type(model).__name__}, which has no {needs}.")
        return model

    @contextmanager
    def cluster(self) -> Iterator[None]:
        if self.scheduler is None:
            yield
            return
        try:
            import distributed
        except ImportError as error:
            raise ImportError("--scheduler needs Dask: install partita[dask].") from error
        import joblib

        with distributed.Client(self.scheduler), joblib.parallel_config("dask"):
            yield
