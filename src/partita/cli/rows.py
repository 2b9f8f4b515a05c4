"""``partita sample``, ``transform`` and ``impute``: the verbs that write rows."""

import secrets
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Any

from typer import Option

from partita.cli.options import (
    AsJson,
    Compute,
    Data,
    Force,
    Model,
    Output,
    Reader,
    Seed,
    column_named,
    option,
    require_options,
)
from partita.cli.output import claim_table, show, write_table, wrote


def sample(
    *,
    model: Model,
    output: Output,
    n_samples: Annotated[int, Option("--n-samples", "-n", help="Rows to draw.")] = 100,
    given: Annotated[list[str] | None, option("Fix a column. Repeatable.", "COLUMN=VALUE")] = None,
    temperature: Annotated[float, Option(help="Draw in proportion to p(x)^(1/T).")] = 1.0,
    random_state: Seed = None,
    compute: Compute,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Draw rows from a model."""
    claim_table(output, force, model)
    fitted = compute.load(model, "sample")
    fixed = dict(_condition(entry, fitted.encoding_) for entry in given or ())
    # A loaded model's own stream starts in the same place every time.
    seed = secrets.randbits(31) if random_state is None else random_state
    options = {"given": fixed} if fixed else {}
    options |= {} if temperature == 1 else {"temperature": temperature}  # type: ignore[dict-item]
    require_options(fitted.sample, options)
    with compute.cluster():
        samples, chains = fitted.sample(
            n_samples,
            random_state=seed,
            return_diagnostics=True,
            **options,
        )
    result = write_table(output, samples)
    result |= {
        "random_state": seed,
        "diagnostics": asdict(chains) | {"mixed": chains.mixed, "reliable": chains.reliable},
    }
    show(as_json, result, [wrote(result), str(chains)])


def transform(
    *,
    model: Model,
    data: Data,
    output: Output,
    layer: Annotated[int | None, option("Of a deep model, from 0; by default the top.")] = None,
    reader: Reader,
    compute: Compute,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Write the hidden units' means for each row of DATA."""
    claim_table(output, force, model, data)
    fitted = compute.load(model, "transform")
    require_options(fitted._features, options := {} if layer is None else {"layer": layer})
    X = reader.read_for(fitted, data, empty_rows=True).X
    with compute.cluster():
        # The features are computed as they are written, so they need not fit in memory.
        result = write_table(output, fitted._features(X, **options))
    show(as_json, result, [wrote(result)])


def impute(
    *,
    model: Model,
    data: Data,
    output: Output,
    draws: Annotated[
        int | None, Option(min=1, help="Write this many copies in turn, each a joint draw.")
    ] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Write each state's probability instead.")
    ] = False,
    random_state: Seed = None,
    reader: Reader,
    compute: Compute,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Copy DATA with its gaps filled by their likeliest values."""
    if draws and probabilities:
        raise ValueError("Give --draws or --probabilities, not both.")
    claim_table(output, force, model, data, original=None if probabilities else data)
    from partita.data.filled import write_filled

    fitted = compute.load(model, "impute_proba" if probabilities else "impute")
    rows = reader.read_for(fitted, data, empty_rows=True, keep_origin=True)
    with compute.cluster():
        if probabilities:
            result = write_table(output, fitted.impute_proba(rows.X))
        else:
            more = {"n_draws": draws, "random_state": random_state} if draws else {}
            filled = fitted.impute(rows.X, **more)
            n_rows, n_columns = write_filled(output, rows, filled if draws else [filled])
            result = {"output": output, "n_rows": n_rows, "n_columns": n_columns}
    show(as_json, result, [wrote(result)])


def _condition(entry: str, encoding: Any) -> tuple[str | int, Any]:
    name, equals, text = entry.partition("=")
    if not equals or not text:
        raise ValueError(f"--given takes COLUMN=VALUE, not {entry!r}.")
    column = column_named(name, encoding.names)
    labels = {str(label): label for label in encoding.column_labels(column)}
    if text not in labels:
        with suppress(ValueError):
            return column, float(text)
    return column, labels.get(text, text)
