"""How fast a model's chains forget where they began."""

import copy
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from partita.plot.numeric import (
    affordable_rows,
    deviations,
    plain_encoding,
    principal_axes,
    some_rows,
    statistics,
)
from partita.plot.style import DATA, FAINT, MODEL, axes_or_new, label_axes
from partita.sampling.diagnostics import Diagnostics

_CHAINS = 400
_LAGS = 0, 1, 2, 4, 8, 16, 32, 64, 128, 256


def mixing(model: Any, ax: Axes | None = None, *, drawn: Any = None) -> Axes:
    """Draw the autocorrelation of plain Gibbs chains that start in equilibrium.

    The curves follow the samples' first three principal components. The note above gives the
    R-hat of ``sample``'s own chains, and an inset their swap rates if they were tempered.
    ``drawn``, the result of ``sample(n, return_diagnostics=True)``, saves drawing anew.
    """
    encoding = plain_encoding(model)
    count = affordable_rows(encoding, _CHAINS)
    samples, diagnostics = drawn or model.sample(count, random_state=0, return_diagnostics=True)
    states = some_rows(samples, count)
    start = statistics(encoding, states)
    axes = principal_axes(deviations(start, start), 3)
    walker, traces = copy.deepcopy(model), [start @ axes]  # gibbs advances a model's own stream.
    for n_steps in np.diff(_LAGS):
        states = walker.gibbs(states, int(n_steps))
        traces.append(statistics(encoding, states) @ axes)
    centred = np.array(traces) - np.mean(traces, axis=1, keepdims=True)
    unit = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)
    ax = axes_or_new(ax)
    for i, curve in enumerate((unit * unit[0]).sum(axis=1).T):
        colour = (DATA, MODEL, FAINT)[i]
        ax.plot(_LAGS, curve, "o-", color=colour, markersize=3.5, label=f"component {i + 1}")
    ax.axhline(0, color=FAINT, linewidth=0.6)
    ax.set_xscale("symlog", base=2, linthresh=1, linscale=0.5)
    ax.set_xticks(_LAGS, map(str, _LAGS))
    ax.set(xlim=(-0.2, 1.2 * _LAGS[-1]), ylim=(-0.15, 1.05))
    label_axes(ax, "Gibbs sweeps", "autocorrelation")
    ax.legend(frameon=False, fontsize=9, loc="upper left" if diagnostics.swap_rates.size else 0)
    _note_sampler(ax, diagnostics)
    return ax


def _note_sampler(ax: Axes, diagnostics: Diagnostics) -> None:
    note = f"sampler: {diagnostics.method}, R-hat {diagnostics.r_hat:.2f}"
    note = "sampler: exact" if diagnostics.method == "exact" else note
    ax.text(1, 1.02, note, transform=ax.transAxes, ha="right", size=9, color=FAINT)
    if (rates := diagnostics.swap_rates).size:
        ax.set_ylim(top=1.55)
        ax.set_yticks([0, 0.5, 1])
        inset = ax.inset_axes((0.6, 0.77, 0.4, 0.19))
        inset.bar(range(len(rates)), rates, color=FAINT)
        inset.set(ylim=(0, 1), xticks=[], yticks=[0, 1])
        inset.set_xlabel("swap rates, hot to cold", size=8, labelpad=2)
        inset.tick_params(labelsize=8)
        inset.spines[["top", "right"]].set_visible(False)
