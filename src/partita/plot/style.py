"""What the pictures share, set on each one's own axes so that no global style changes."""

from typing import Any

from matplotlib.axes import Axes

DATA, MODEL, FAINT = "#2a6f97", "#e07b1a", "#7a828a"

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For any text that holds a user's names or labels."""


def axes_or_new(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # It picks a backend, which given axes do not need.

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def label_axes(ax: Axes, x: str, y: str) -> None:
    ax.set(xlabel=x, ylabel=y)
    ax.spines[["top", "right"]].set_visible(False)


def shortened(name: Any, length: int = 28) -> str:
    text = " ".join(str(name).split())
    return text if len(text) <= length else f"{text[: length - 9]}…{text[-8:]}"
