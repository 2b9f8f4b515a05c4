"""``partita fit``."""

import os
import secrets
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from partita.cli.hyperparameters import Hyperparameters, estimator_from, for_columns, params_in
from partita.cli.models import summary_of
from partita.cli.options import AsJson, Compute, Data, Force, Output, Reader, given_in, option
from partita.cli.output import claim, say, show

Options = dict[str, Any]
_READING = {field.name for field in fields(Reader)}
_START_AGAIN = "start again with --force and without --resume"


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
    options = hyperparameters.params | compute.params | given_in(reader)
    if valid:
        options["valid"] = os.path.abspath(os.path.expanduser(valid))
    claim(output, True, data, valid)
    if not no_checkpoint:
        checkpoint = checkpoint or Path(f"{output}.checkpoint")
        if checkpoint.resolve() == output.resolve():
            raise ValueError("--checkpoint needs a file of its own.")
        claim(checkpoint, True, data, valid)
    if not resume:
        _begin(options, output, checkpoint, force)
    try:
        with compute.cluster():
            if resume and not (checkpoint and checkpoint.exists()):
                record = _finished(options, data, output)
                model = compute.load(str(output), "save")
            else:
                if resume and checkpoint:
                    options = _resumed(options, output, checkpoint, force)
                model, record = _trained(options, data, output, checkpoint, quiet)
            _settle(model, record, output, quiet)
    except Exception:
        from partita.storage.checkpoint import Checkpoint

        if checkpoint and not resume and not Checkpoint(checkpoint).has_state:
            checkpoint.unlink(missing_ok=True)
        raise
    if checkpoint:
        checkpoint.unlink(missing_ok=True)
    result, lines = summary_of(model)
    show(as_json, {"output": output, **result}, [*lines, f"Wrote {output}"])


def _begin(options: Options, output: Path, path: Path | None, force: bool) -> None:
    """Fix the seed and keep the options, so that even a restart is the same run."""
    if path and path.exists() and not force:
        raise ValueError(
            f"{path} holds an unfinished run. Use --resume to go on with it, or --force to start "
            "again."
        )
    claim(output, force)
    options.setdefault("random_state", secrets.randbits(31))
    if path:
        from partita.storage.checkpoint import Checkpoint

        path.unlink(missing_ok=True)
        checkpoint = Checkpoint(path)
        checkpoint.notes |= {"options": options, "output": os.path.realpath(output)}
        checkpoint.save()


def _resumed(asked: Options, output: Path, path: Path, force: bool) -> Options:
    """The options of a stopped run. One from Python knows only its estimator's parameters."""
    from partita.storage.checkpoint import Checkpoint

    checkpoint = Checkpoint(path)
    claim(output, force or checkpoint.notes.get("output") == os.path.realpath(output))
    if "options" in checkpoint.notes:
        return _unchanged(checkpoint.notes["options"], asked)
    return _unchanged(params_in(checkpoint) | _only(asked, {*_READING, "valid"}), asked)


def _finished(asked: Options, data: str, output: Path) -> Options:
    """The record in a model file, if it shows that this very run made the model."""
    from partita.storage import model_file

    if not output.exists():
        raise ValueError(
            f"There is no run of {output} to resume: give its --checkpoint, if it had one of its "
            "own, or start it without --resume."
        )
    arrays = model_file.read_arrays(output)
    record = model_file.is_ours(arrays) and model_file.header_of(output, arrays).get("run")
    if not record:
        raise ValueError(
            f"{output} does not record a finished run on any data, and there is no checkpoint. "
            f"Give the run's --checkpoint, or {_START_AGAIN}."
        )
    options = _unchanged(record["options"] | _only(asked, {"valid"}), asked)
    for name, digest in _digests(options, *_read(options, data, True)).items():
        if digest != record["digests"].get(name):
            raise ValueError(f"{output} was trained with other {name}: {_START_AGAIN}.")
    say(f"{output} has finished training.")
    return record


def _unchanged(before: Options, asked: Options) -> Options:
    for name, value in asked.items():
        if name != "n_jobs" and value != before.get(name, "auto"):
            was = f"was {before[name]}" if name in before else "was not given"
            raise ValueError(
                f"--{name.replace('_', '-')} {was} in the run to resume. Leave it out, or "
                f"{_START_AGAIN}."
            )
    return before | _only(asked, {"n_jobs"})


def _only(options: Options, names: set[str]) -> Options:
    return {name: value for name, value in options.items() if name in names}


def _read(options: Options, data: str, quiet: bool) -> tuple[Any, Any]:
    """The training set, and the validation rows if there are any."""
    reader = Reader(**_only(options, _READING))
    rows = reader.read(data, quiet)
    if "valid" not in options:
        return rows, None
    types = getattr(rows.X, "dtypes", {}).items()  # An alignment's hold its alphabet.
    labels = {name: tuple(getattr(dtype, "categories", ())) for name, dtype in types}
    known = {"n_features": rows.X.shape[1], "columns": labels or None, "identity": None}
    return rows, reader.read(options["valid"], quiet, **known).X


def _digests(options: Options, rows: Any, held_out: Any) -> dict[str, str]:
    """Salted with the seed, and cut to 32 bits: enough to tell other data, and no more."""
    from partita.storage.checkpoint import fingerprint

    named, salt = {"data": rows.X, "validation rows": held_out}, options["random_state"]
    return {name: fingerprint([salt, X])[:8] for name, X in named.items() if X is not None}


def _trained(
    options: Options, data: str, output: Path, checkpoint: Path | None, quiet: bool
) -> tuple[Any, Options]:
    """The saved model, and the record by which ``--resume`` knows it."""
    public = _only(options, options.keys() - {"valid"})  # A path tells of its owner.
    params, model = _only(public, public.keys() - _READING), None
    try:
        model = estimator_from(params | {"verbose": int(not quiet), "checkpoint": checkpoint})
        rows, held_out = _read(options, data, quiet)
        record = {"options": public, "digests": _digests(options, rows, held_out)}
        model.set_params(**for_columns(params, rows.X))
        model.fit(rows.X, sample_weight=rows.sample_weight, X_val=held_out, families=rows.families)
    except KeyboardInterrupt:
        if model is not None and model.__sklearn_is_fitted__():
            _save(model, output)
            say(f"Wrote the best model so far to {output}")
        say("Interrupted. Add --resume to go on." if checkpoint else "Interrupted.")
        raise
    _save(model, output, record)
    return model, record


def _save(model: Any, output: Path, record: Options | None = None) -> None:
    from partita.storage import model_file

    model.verbose, model.checkpoint = 0, None
    model.save(output)
    if record:
        model_file.amend(output, {"run": record})


def _settle(model: Any, record: Options, output: Path, quiet: bool) -> None:
    """Store log Z with the model, unless that could take far longer than a short, fixed run."""
    fitted = model._ready
    is_costly = model.n_iter != "auto" and not fitted.is_cheap_to_enumerate
    if fitted.estimate or fitted.encoding.inputs or is_costly:
        return
    if not quiet:
        say(f"Saved {output}; working out log Z")
    if not model.log_partition().reliable:
        say(f"warning: log Z is not reliable. Try: partita logz {output} --effort best")
    _save(model, output, record)
