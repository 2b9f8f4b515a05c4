"""The estimator's parameters as options, and the estimator that they describe."""

import inspect
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from partita.cli.options import Seed, column_named, given_in, option

CLASSES = {
    "rbm": "RBM",
    "pairwise": "BoltzmannMachine",
    "dbm": "DeepBoltzmannMachine",
    "dbn": "DeepBeliefNetwork",
}
_Text = str | None


@dataclass
class Hyperparameters:
    """Numbers are taken as text, since each may also be "auto"."""

    model: Annotated[
        _Text, option("The kind of model; rbm by default.", "rbm|pairwise|dbm|dbn")
    ] = None
    n_components: Annotated[_Text, option("Hidden units.", "N|auto")] = None
    layer_sizes: Annotated[_Text, option("A deep model's hidden layers.", "N,N,...")] = None
    n_iter: Annotated[_Text, option("Epochs; auto is the self-tuning run.", "N|auto")] = None
    learning_rate: Annotated[_Text, option("Without --optimizer, means SGD.", "X|auto")] = None
    batch_size: Annotated[_Text, option("Rows an update.", "N|auto")] = None
    visible: Annotated[
        list[str] | None,
        option(
            "auto, binary, spin, categorical, numeric, gaussian or ignore, for all columns or for "
            "one. Repeatable.",
            "[COLUMN=]TYPE",
        ),
    ] = None
    hidden: Annotated[_Text, option("Hidden units' type.", "binary|spin|gaussian|relu|drelu")] = (
        None
    )
    sparsity: Annotated[_Text, option("Confine each unit to few columns.", "X|auto")] = None
    given: Annotated[list[str] | None, option("An input column. Repeatable.", "COLUMN")] = None
    graph: Annotated[_Text, option("A table of the pairs of columns that couple.", "FILE")] = None
    fields: Annotated[_Text, option("Whether a pairwise model has fields.", "true|false")] = None
    method: Annotated[_Text, option("cd, pcd, replay, pt, ptt, exact, pseudo or auto.", "NAME")] = (
        None
    )
    k: Annotated[_Text, Option("--k", "-k", help="Sweeps an update.", metavar="N|auto")] = None
    n_chains: Annotated[_Text, option("Persistent chains.", "N|auto")] = None
    optimizer: Annotated[_Text, option("The optimiser.", "adam|sgd|auto")] = None
    momentum: Annotated[_Text, option("For SGD, or Adam's first decay rate.", "X|auto")] = None
    schedule: Annotated[_Text, option("How the rate falls.", "linear|constant|auto")] = None
    validation_fraction: Annotated[_Text, option("The share of rows held out.", "X|auto")] = None
    n_readings: Annotated[_Text, option("Points of the learning curve.", "N|auto")] = None
    centered: Annotated[_Text, option("Take centred steps.", "true|false|auto")] = None
    l1: Annotated[_Text, option("The penalty on |W|.", "X|auto")] = None
    l2: Annotated[_Text, option("The penalty on W^2 / 2.", "X|auto")] = None
    scale: Annotated[float | None, option("Divide the data by this; 255 for images.")] = None
    binarize: Annotated[float | None, option("After scaling, read larger values as 1.")] = None
    random_state: Seed = None

    @property
    def params(self) -> dict[str, Any]:
        params = {name: _typed(value) for name, value in given_in(self).items()}
        if self.layer_sizes:
            params["layer_sizes"] = list(map(_typed, self.layer_sizes.split(",")))
        return params | ({"graph": _edges_in(self.graph)} if self.graph else {})


def _edges_in(path: str) -> list[list[str]]:
    """Two columns' names or positions on each line, with no header."""
    import pandas as pd

    from partita.data.files import read

    pairs = pd.DataFrame(read(path, header=False).X)
    if pairs.shape[1] != 2 or pairs.isna().any(axis=None):
        raise ValueError(f"{path} must hold two columns' names or positions on each line.")
    return pairs.convert_dtypes().astype(str).to_numpy().tolist()


def _typed(value: Any) -> Any:
    """The estimator checks the result, and its error names what is allowed."""
    if not isinstance(value, str):
        return value
    for number in (int, float):
        with suppress(ValueError):
            return number(value)
    return {"true": True, "false": False}.get(value.lower(), value)


def estimator_from(params: dict[str, Any]) -> Any:
    """An estimator with checked parameters, all but ``visible``, which depends on the data."""
    from partita.estimators import loading, parameters

    kind = params.get("model", "rbm")
    if kind not in CLASSES:
        raise ValueError(f"--model must be one of {', '.join(CLASSES)}, not {kind!r}.")
    cls = loading.estimator_class(CLASSES[kind])
    if lacking := sorted(params.keys() - {"model", *inspect.signature(cls).parameters}):
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in lacking)
        raise ValueError(f"--model {kind} does not take {flags}.")
    parameters.check(params)
    return cls(**{name: params[name] for name in params.keys() - {"model", "visible"}})


def params_in(checkpoint: Any) -> dict[str, Any]:
    """The options that would have made a checkpoint from Python."""
    from partita.estimators.parameters import from_json

    name, models = checkpoint.header["estimator"], {cls: model for model, cls in CLASSES.items()}
    if name not in models:
        raise ValueError(f"{checkpoint.path} is a run of {name}, which resumes only in Python.")
    params = from_json(checkpoint.header["parameters"])
    visible = params.pop("visible", "auto")
    if isinstance(visible, dict):
        params["visible"] = [f"{column}={kind}" for column, kind in visible.items()]
    elif isinstance(visible, list):
        params["visible"] = ["ignore", *(f"{i}={kind}" for i, kind in enumerate(visible))]
    elif visible != "auto":
        params["visible"] = [visible]
    return params | {"model": models[name], "random_state": checkpoint.notes.get("seed")}


def for_columns(params: dict[str, Any], X: Any) -> dict[str, Any]:
    """The parameters that name columns, in the terms of this data."""
    from partita.encoding.containers import names_of

    def named(entry: Any) -> Any:
        if isinstance(entry, list):
            return [named(each) for each in entry]
        return column_named(entry, names) if isinstance(entry, str) else entry

    names = names_of(X)
    own = {name: named(params[name]) for name in params.keys() & {"given", "graph"}}
    return own | ({"visible": _column_types(params["visible"], X)} if "visible" in params else {})


def _column_types(entries: list[str], X: Any) -> Any:
    """``visible`` from entries such as "gaussian" and "age=categorical"."""
    from partita.encoding.containers import names_of
    from partita.encoding.inference import position_of

    general = ["auto", *(entry for entry in entries if "=" not in entry)][-1]
    pairs, names = (entry.rsplit("=", 1) for entry in entries if "=" in entry), names_of(X)
    own = {column_named(column, names): kind for column, kind in pairs}
    if general == "auto" or not own:
        return own or general
    kinds = [general] * X.shape[1]
    for column, kind in own.items():
        kinds[position_of(column, names, X.shape[1])] = kind
    return kinds
