"""``partita fit``."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from partita.cli.hyperparameters import Hyperparameters, column_types, estimator_from, params_in
from partita.cli.models import summary_of
from partita.cli.options import AsJson, Compute, Data, Force, Output, Reader, given_in, option
from partita.cli.output import claim, say, show
from partita.cli.plan import Plan


def fit(
    *,
    data: Data,
    output: Output,
    hyperparameters: Hyperparameters,
    valid: Annotated[str | None, option("Rows to tune on, never trained on.", "FILE")] = None,
    reader: Reader,
    compute: Compute,
    checkpoint: Annotated[Path | None, option("By default OUTPUT.checkpoint.", "FILE")] = None,
    no_checkpoint: Annotated[bool, Option("--no-checkpoint", help="Keep none.")] = False,
    resume: Annotated[bool, Option("--resume", help="Go on with a stopped run.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show no progress.")] = False,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Train a model on DATA. What is not set is chosen from the data."""
    if checkpoint and no_checkpoint:
        raise ValueError("Give --checkpoint or --no-checkpoint, not both.")
    plan = Plan(
        hyperparameters.params | compute.params,
        given_in(reader),
        valid and os.path.abspath(os.path.expanduser(valid)),
        os.path.abspath(checkpoint) if checkpoint else None,
    )
    if resume:
        plan = _resumed(plan, output, data, force)
    else:
        if not no_checkpoint:
            plan.checkpoint = plan.checkpoint or os.path.abspath(f"{output}.checkpoint")
        _begin(plan, output, data, force)
    try:
        with compute.cluster():
            if plan.saved:
                say(f"{output} has finished training.")
                model = compute.load(str(output), "save")
            else:
                model = _trained(plan, data, output, quiet)
            plan.drop_checkpoint()
            if Plan.path_for(output).exists():
                _settle(model, output, quiet)
                Plan.path_for(output).unlink()
    except Exception:
        if not (resume or plan.saved or (plan.checkpoint and os.path.exists(plan.checkpoint))):
            Plan.path_for(output).unlink(missing_ok=True)
        raise
    result, lines = summary_of(model)
    show(as_json, {"output": output, **result}, [*lines, f"Wrote {output}"])


def _begin(plan: Plan, output: Path, data: str, force: bool) -> None:
    if plan.checkpoint:
        checkpoint = Path(plan.checkpoint)
        if checkpoint.resolve() in (output.resolve(), Plan.path_for(output).resolve()):
            raise ValueError("--checkpoint needs a file of its own.")
        claim(checkpoint, True, data, plan.valid)
        if checkpoint.exists() and not force:
            raise ValueError(
                f"{checkpoint} holds an unfinished run. Use --resume to go on with it, or --force "
                "to start again."
            )
    claim(output, force, data, plan.valid)
    claim(Plan.path_for(output), True, data, plan.valid)
    plan.drop_checkpoint()
    plan.remember(output)


def _resumed(asked: Plan, output: Path, data: str, force: bool) -> Plan:
    claim(output, True, data, asked.valid)
    checkpoint = os.path.abspath(asked.checkpoint or f"{output}.checkpoint")
    plan = Plan.recalled(output)
    if plan is None and os.path.exists(checkpoint):
        claim(output, force)
        plan = Plan(params_in(checkpoint), asked.reader, asked.valid, checkpoint)
    if plan is not None:
        plan.accept(asked)
        return plan
    if not output.exists():
        raise ValueError(f"There is no run of {output} to resume: start it without --resume.")
    asked.saved = True
    return asked


def _trained(plan: Plan, data: str, output: Path, quiet: bool) -> Any:
    model = None
    try:
        model = estimator_from(plan.params | {"verbose": int(not quiet)})
        _train(model, plan, data, quiet)
    except KeyboardInterrupt:
        if model is not None and model.__sklearn_is_fitted__():
            _save(model, output)
            say(f"Wrote the best model so far to {output}")
        say("Interrupted. Add --resume to go on.")
        raise
    _save(model, output)
    plan.saved = True
    plan.remember(output)
    return model


def _train(model: Any, plan: Plan, data: str, quiet: bool) -> None:
    reader = Reader(**plan.reader)
    rows, held_out = reader.read(data, quiet), None
    if plan.valid:
        held_out = reader.read(plan.valid, quiet, n_features=rows.X.shape[1], identity=None).X
    if "visible" in plan.params:
        model.set_params(visible=column_types(plan.params["visible"], rows.X))
    if plan.checkpoint:
        model.set_params(checkpoint=plan.checkpoint)
    model.fit(rows.X, sample_weight=rows.sample_weight, X_val=held_out, families=rows.families)


def _save(model: Any, output: Path) -> None:
    model.verbose, model.checkpoint = 0, None
    model.save(output)


def _settle(model: Any, output: Path, quiet: bool) -> None:
    """Store log Z with the model, unless that could take far longer than a short, fixed run."""
    if model.n_iter != "auto" and not model._ready.is_cheap_to_enumerate:
        return
    if not quiet:
        say(f"Saved {output}; working out log Z")
    if not model.log_partition().reliable:
        say(f"warning: log Z is not reliable. Try: partita logz {output} --effort best")
    model.save(output)
