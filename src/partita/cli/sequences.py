"""``partita contacts`` and ``partita mutations``."""

import os
from typing import Annotated, Any

from typer import Argument, Option

from partita.cli.options import AsJson, Compute, Force, Model, Output, Reader
from partita.cli.output import claim_table, show, write_table, wrote

_NEIGHBOURS = 5  # Residues nearer than this in the chain touch whatever the fold.


def contacts(
    *,
    model: Model,
    output: Output,
    min_separation: Annotated[
        int | None,
        Option(min=1, help="Leave out nearer columns; 5 for an alignment, and otherwise 1."),
    ] = None,
    compute: Compute,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Write the pairs of columns, with the most strongly coupled first."""
    claim_table(output, force, model)
    import numpy as np
    import pandas as pd

    strengths = compute.load(model, "interactions").interactions()
    names, places, is_numbered = _positions(strengths.index)
    least = min_separation or (_NEIGHBOURS if is_numbered else 1)
    i, j = np.nonzero(np.triu(np.abs(places[:, None] - places) >= least))
    if not len(i):
        raise ValueError(f"No two columns are {least} apart: lower --min-separation.")
    pairs = pd.DataFrame({"i": names[i], "j": names[j], "strength": strengths.to_numpy()[i, j]})
    result = write_table(output, pairs.sort_values("strength", ascending=False, kind="stable"))
    show(as_json, result, [wrote(result)])


def mutations(
    *,
    model: Model,
    sequence: Annotated[
        str, Argument(metavar="SEQUENCE", help="Aligned letters, or a file: its first row counts.")
    ],
    output: Output,
    reader: Reader,
    compute: Compute,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Write log p(mutant) - log p(SEQUENCE) for every change of one position."""
    claim_table(output, force, model, sequence)
    import pandas as pd

    fitted, row = compute.load(model, "mutation_effects"), sequence
    if os.path.exists(os.path.expanduser(sequence)):
        rows: Any = reader.read_for(fitted, sequence).X
        row = rows.iloc[:1] if isinstance(rows, pd.DataFrame) else rows[:1]
    elif len(sequence) < fitted.n_features_in_ or os.sep in sequence:
        raise ValueError(
            f"{sequence} is neither a file nor an aligned sequence of {fitted.n_features_in_} "
            "positions."
        )
    effects, encoding = fitted.mutation_effects(row), fitted.encoding_
    own = encoding.decode_means(encoding.encode_given(row))
    own = list(own[0]) if isinstance(own, list) else pd.DataFrame(own).iloc[0].tolist()
    letters = dict(zip((title for title, *_ in encoding.modelled_columns()), own, strict=True))
    names, _, is_numbered = _positions(effects.index)
    lines = [
        (f"{was}{name}{new}" if is_numbered else f"{name}={new}", name, was, new, effect)
        for name, (title, changes) in zip(names, effects.iterrows(), strict=True)
        for new, effect in changes.dropna().items()
        if new != (was := letters[title])
    ]
    table = pd.DataFrame(lines, columns=["mutant", "position", "from", "to", "effect"])
    result = write_table(output, table)
    show(as_json, result, [wrote(result)])


def _positions(titles: Any) -> tuple[Any, Any, bool]:
    """What to call the columns, their places in the chain, and whether those are residues."""
    import numpy as np

    from partita.encoding.sequences import numbers_in

    if numbers := numbers_in(list(titles)):
        return np.array(numbers), np.array(numbers), True
    return np.array(titles, object), np.arange(len(titles)), False
