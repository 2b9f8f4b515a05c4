"""The log-likelihood along a training run."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from partita.partition.estimate import SIGMAS
from partita.plot.style import DATA, FAINT, LITERAL, MODEL, axes_or_new, label_axes

_OF_DATA = None, 0, "all"


def readings(model: Any, name: str) -> list[dict[str, Any]]:
    """The stages at which the "training" or the "validation" log-likelihood was measured."""
    # A deep model's upper layers model the layer below, and not the data.
    stages = (each for each in getattr(model, "history_", []) if each.get("layer") in _OF_DATA)
    return [entry for entry in stages if entry[name] is not None]


def learning_curve(model: Any, ax: Axes | None = None) -> Axes:
    """Draw training and validation log-likelihood by epoch, with the tuner's events.

    The bands span three standard errors of each stage's log Z.
    """
    check_is_fitted(model)
    if not readings(model, "training"):
        raise ValueError(
            "This model recorded no log-likelihoods. fit records them in a self-tuning run, "
            "or when it is given n_readings or validation rows."
        )
    ax = axes_or_new(ax)
    for name, colour in (("training", DATA), ("validation", MODEL)):
        if entries := readings(model, name):
            epochs, values, stderr = np.array(
                [(entry["epoch"], entry[name], entry["stderr"] or 0.0) for entry in entries]
            ).T
            ax.plot(epochs, values, "o-", color=colour, markersize=3.5, label=name)
            bounds = values - SIGMAS * stderr, values + SIGMAS * stderr
            ax.fill_between(epochs, *bounds, color=colour, alpha=0.18, linewidth=0)
    for entry in model.history_:
        if entry["event"]:
            ax.axvline(entry["epoch"], color=FAINT, linestyle=":", linewidth=1)
            ax.annotate(
                entry["event"],
                (entry["epoch"], 0.02),
                (3, 0),
                xycoords=("data", "axes fraction"),
                textcoords="offset points",
                rotation=90,
                va="bottom",
                size=8,
                color=FAINT,
                **LITERAL,
            )
    label_axes(ax, "epoch", "log-likelihood (nats per row)")
    ax.legend(frameon=False)
    return ax
