"""``partita score``, ``logz`` and ``report``."""

import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from partita.cli.options import AsJson, Compute, Data, Force, Model, Output, Reader, Seed, option
from partita.cli.output import claim, claim_table, say, show, write_table


def score(
    *,
    model: Model,
    data: Data,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write each row's log-likelihood here.")
    ] = None,
    against: Annotated[str | None, option("Compare with this model.", "MODEL")] = None,
    reader: Reader,
    compute: Compute,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """The mean log-likelihood of DATA, in nats per row."""
    if output:
        claim_table(output, force, model, data, against)
    import pandas as pd

    from partita import UnreliableEstimateError, compare
    from partita.estimators.scoring import GreyLevelsWarning

    fitted = compute.load(model, "log_likelihood")
    other = against and compute.load(against, "log_likelihood")
    rows = reader.read_for(fitted, data, weighted=True)
    X, weights = rows.X, rows.sample_weight
    with compute.cluster(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            mean = fitted.log_likelihood(X, weights)
            difference = compare(fitted, other, X, weights) if other else None
        except UnreliableEstimateError as error:
            raise RuntimeError(
                f"{error.what} could not be settled, so the mean log-likelihood lies "
                f"between {error.lower:.2f} and {error.upper:.2f}. Try --effort best, or train "
                "again with a larger --l2."
            ) from error
        if output:
            # Rows without a known cell keep their place, so that the lines match the input's.
            every_row = reader.read_for(fitted, data, quiet=True, empty_rows=True).X
            values, stderr = fitted.score_samples(every_row, return_stderr=True)
            columns = {"log_likelihood": values} | ({"stderr": stderr} if stderr.any() else {})
            write_table(output, pd.DataFrame(columns))
    notes = list(dict.fromkeys(str(warning.message) for warning in caught))
    for note in notes:
        say(note)
    is_grey = any(warning.category is GreyLevelsWarning for warning in caught)
    result: dict[str, Any] = asdict(mean)
    result = {"log_likelihood": result.pop("value"), **result, "n_rows": X.shape[0]}
    result["mean_over_binarisations"] = is_grey
    label = "Log-likelihood, as a mean over fixed binarisations" if is_grey else "Log-likelihood"
    lines = [f"{label}, in nats per row on {X.shape[0]:,} rows: {mean}"]
    if difference is not None:
        better = model if difference.lower > 0 else against if difference.upper < 0 else None
        result |= {"difference": difference, "better": better}
        lines.append(f"Less that of {against}: {difference}")
        lines.append(f"{better} is better." if better else "Neither is clearly better.")
    show(as_json, result, lines)


def logz(
    *,
    model: Model,
    method: Annotated[str, option("auto enumerates if that is quick.", "auto|exact|ais")] = "auto",
    tol: Annotated[float, Option(help="Anneal until each bound is this close.")] = 0.1,
    data: Annotated[str | None, option("Rows to check the estimate against.", "FILE")] = None,
    n_chains: Annotated[int | None, option("One unchecked pass with this many chains.")] = None,
    n_steps: Annotated[int | None, option("One unchecked pass with this many steps.")] = None,
    random_state: Seed = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write the model with its checked log Z here.")
    ] = None,
    reader: Reader,
    compute: Compute,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """The log partition function, with its bounds."""
    if output:
        claim(output, force, model, data)
    fitted = compute.load(model, "log_partition")
    X = reader.read_for(fitted, data).X if data else None
    with compute.cluster():
        estimate = fitted.log_partition(
            method, X=X, tol=tol, n_chains=n_chains, n_steps=n_steps, random_state=random_state
        )
    if output:
        fitted.save(output)
    show(as_json, asdict(estimate), [f"log Z: {estimate}"])


def report(
    *,
    model: Model,
    data: Data,
    output: Output,
    train: Annotated[str | None, option("The rows that it was trained on.", "FILE")] = None,
    title: Annotated[str | None, option("By default the model's file name.", "TEXT")] = None,
    reader: Reader,
    compute: Compute,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """One HTML page that judges a model on held-out DATA."""
    if output.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"{output}: the name must end in .html.")
    claim(output, force, model, data, train)
    from partita.report import write_report

    fitted = compute.load(model, "log_likelihood")
    rows = reader.read_for(fitted, data, weighted=True)
    seen = reader.read_for(fitted, train, weighted=True) if train else None
    with compute.cluster():
        write_report(
            fitted,
            rows.X,
            output,
            title=title or Path(model).name,
            shape=rows.sample_shape,
            sample_weight=rows.sample_weight,
            training_rows=seen and seen.X,
            training_weight=seen and seen.sample_weight,
        )
    show(as_json, {"output": output}, [f"Wrote {output}"])
