"""``partita demo``."""

from itertools import count
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from partita.cli.options import AsJson, Force
from partita.cli.output import claim, say, show
from partita.data.atomic import replacing

_SHAPE, _N_HIDDEN, _N_HELD_OUT = (8, 8), 20, 300


def demo(
    output: Annotated[
        Path | None, Option("--output", "-o", help="The picture; partita-demo.png by default.")
    ] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Train on scikit-learn's digits, score held-out ones and draw samples."""
    if output is None:
        names = (Path(f"partita-demo{f'-{n}' if n > 1 else ''}.png") for n in count(1))
        output = next(name for name in names if force or not name.exists())
    if output.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"{output}: the name must end in .png, .pdf or .svg.")
    claim(output, force)
    import numpy as np
    from sklearn.datasets import load_digits

    from partita import RBM

    digits = np.random.default_rng(0).permutation(load_digits().data >= 8)
    held_out, training = digits[:_N_HELD_OUT], digits[_N_HELD_OUT:]
    say(f"Training {_N_HIDDEN} hidden units on {len(training):,} binarised 8 x 8 digits")
    rbm = RBM(_N_HIDDEN, visible="binary", effort="fast", random_state=0).fit(training)
    mass = -rbm.free_energy(held_out).mean()
    annealed, exact = (rbm.log_partition(way).negated().plus(mass) for way in ("ais", "exact"))
    _draw(rbm, output)
    lines = [
        f"Log-likelihood of {_N_HELD_OUT} held-out digits, in nats per digit",
        f"  by enumeration: {exact}",
        f"  by AIS:         {annealed}",
        f"Wrote filters and samples to {output}",
    ]
    show(as_json, {"exact": exact, "ais": annealed, "output": output}, lines)


def _draw(rbm: Any, output: Path) -> None:
    from matplotlib.figure import Figure

    from partita import plot

    figure = Figure((9, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    plot.filters(rbm, ax=left, shape=_SHAPE)
    plot.images(rbm.sample(72, random_state=0), ax=right, shape=_SHAPE)
    left.set_title("Filters")
    right.set_title("Samples")
    with replacing(output) as temporary:
        figure.savefig(temporary, dpi=120)
