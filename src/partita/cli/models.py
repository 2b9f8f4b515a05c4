"""``partita info`` and ``partita convert``."""

from typing import Annotated, Any

from partita.cli.options import AsJson, Force, Model, Output, option
from partita.cli.output import claim, show


def info(model: Model, as_json: AsJson = False) -> None:
    """Describe a model: its columns, settings and stored log Z."""
    from partita import load

    show(as_json, *summary_of(load(model)))


def convert(
    model: Model,
    output: Output,
    to: Annotated[
        str | None,
        option(
            "partita or plain (.npz), hinton or deeplearntoolbox (.mat), rbms (.h5), adabmdca "
            "(.dat). By default the first that suits the extension.",
            "LAYOUT",
        ),
    ] = None,
    alphabet: Annotated[
        str | None, option("Name the states of an rbms Potts model.", "protein|dna|rna")
    ] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Write a model in Partita's format or another tool's."""
    claim(output, force, model)
    from partita import load
    from partita.estimators.exchange import export
    from partita.storage.foreign import layout_for

    layout = layout_for(output, to)
    export(load(model, alphabet=alphabet), output, layout)
    show(as_json, {"output": output, "layout": layout}, [f"Wrote {output} ({layout} layout)"])


def summary_of(model: Any) -> tuple[dict[str, Any], list[str]]:
    """What is known of a model with no further work, for ``--json`` and as text."""
    from partita.estimators.progress import describe

    name, model = type(model).__name__, getattr(model, "joint_", model)  # A classifier's RBM.
    encoding, kept = model.encoding_, model._ready.estimate
    log_z = kept and kept.plus(-model._energy_shift)
    result = {
        "estimator": name,
        "n_features": encoding.n_features,
        "columns": dict(
            zip(encoding.names or range(encoding.n_features), encoding.kinds, strict=True)
        ),
        "settings": model.settings_,
        "random_state": model._ready.seed,
        "n_iter": model.n_iter_,
        "log_partition": log_z,
        "history": model.history_,
    }
    return result, [
        f"{name} of {encoding.describe()}",
        f"Settings: {describe(model.settings_)}",
        f"Epochs: {model.n_iter_}, from seed {model._ready.seed}",
        f"log Z: {log_z or ('one for each input' if encoding.inputs else 'not worked out yet')}",
    ]
