"""Rules that turn the data's size, and what the user has set, into a plan for training.

Work is counted in nominal seconds, which follow from sizes alone, so a seed fixes the result.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from partita.arrays.rows import Rows
from partita.models.model import Model
from partita.partition.solver import require_enumerable
from partita.training.fills import N_STEPS
from partita.training.phases import PHASES
from partita.training.settings import Settings
from partita.units.layer import Layer

EFFORTS = {"fast": 0.125, "normal": 1.0, "best": 7.0}
_MOST_WORK = 150.0  # At normal effort.
_MOST_WEIGHTS = 20_000_000
_MOST_GRADIENT_COST = 10.0
_PSEUDO_COUNT = 0.2
_BINS_THAT_COUNT, _JUMP_SWEEPS = 5, 2.5
_FEWEST_UPDATES = 5000  # Past these, the first 8 sweeps an update matter more than more updates.
_SLOW_WORK, _SLOW_K = 6.0, 2
_MOST_UPDATES_A_REDRAW, _PLAIN_REDRAW_SHARE = 10, 0.02


def tunes_penalty(asked: dict[str, Any]) -> bool:
    """A rate without an optimiser means plain SGD, as in scikit-learn, and so no penalty."""
    is_plain = "learning_rate" in asked and "optimizer" not in asked
    return not (is_plain or "l1" in asked or "l2" in asked)


def _breadth(layer: Layer) -> int:
    """The statistics that carry information: a number's many bins count as a few."""
    return min(
        2000,
        sum(
            min(site.width, _BINS_THAT_COUNT) if site.levels else site.width for site in layer.sites
        ),
    )


def work_for(rows: Rows, layer: Layer, effort: float) -> float:
    """More data earns more work, but far less than in proportion."""
    cells = len(rows) * _breadth(layer)
    return effort * min(_MOST_WORK, 22 * (cells / 1e6) ** 0.4)


def hidden_size(rows: Rows, asked: dict[str, Any], visible: Layer, binary: bool) -> int:
    """Wide, since the penalty silences the units that the data cannot support."""
    effort = asked["effort"]
    # A run of given length may be the first of many calls to partial_fit.
    n_rows = max(rows.effective_size, 2000 if "n_iter" in asked else 0)
    # A short run does better to give up sweeps than width.
    size = 7.5 * (n_rows * _breadth(visible)) ** 0.25 * effort ** (0.2 if effort < 1 else 0.35)
    # Many bits that vary widely need as many units, or a few large weights stall the chains.
    size *= np.clip(5 * rows.moments[0] @ ((1 - rows.moments[0]) * visible.binary) / 320, 1, 2.5)
    size = min(size, 8 * rows.width * max(1, effort**0.35), max(64, _MOST_WEIGHTS / rows.width))
    if not visible.is_discrete:
        size = min(size, max(2 * rows.width + 4, 4 * rows.width - 24))
    if not binary:
        size = min(size / 2, rows.width)
    step = 64 if size > 48 else 4 if size > 4 else 1  # The kernels work on 64 units at a time.
    return max(1, round(size / step)) * step


def plan(asked: dict[str, Any], rows: Rows, model: Model) -> tuple[Settings, int, float]:
    """The settings, the number of updates, and the nominal seconds of each."""
    tuned, n_rows, costs = "n_iter" not in asked, len(rows), model.costs
    work, method = work_for(rows, model.visible, asked["effort"]), asked.get("method", "pcd")
    if method == "exact":
        require_enumerable(costs.exact_gradient, 'method="exact"', _MOST_GRADIENT_COST)
    inputs = asked.get("inputs")
    if inputs is not None and method not in ("cd", "pcd", "pseudo"):
        raise ValueError(
            f'With given=, method must be "auto", "cd", "pcd" or "pseudo", not {method!r}.'
        )
    if method == "pseudo" and not hasattr(model, "pseudo_gradient"):
        raise ValueError('method="pseudo" is for a BoltzmannMachine.')
    is_free_to_move = "method" not in asked and inputs is None
    optimizer = asked.get("optimizer", "sgd" if "learning_rate" in asked else "adam")
    # Mixing, noise and the number of updates all limit the fit, and share any extra work.
    update_budget = work / (3000 * work**0.45)
    batch_size = asked.get("batch_size") or _batch_size(asked, n_rows, update_budget / costs.sweep)
    n_chains = asked.get("n_chains", max(batch_size, 32))
    batch_size = min(batch_size, n_rows)
    n_chains = batch_size if method == "cd" or inputs is not None else n_chains

    sweep, hybrid = _sweep_cost(rows, model), asked.get("hybrid")
    fixed = (
        costs.update
        + 1.3 * (n_chains + batch_size * (1 + (hybrid.n_labels if hybrid else 0))) * sweep
    )
    if is_deep := "deep" in asked:  # Each row's deep layers move too, and are kept in Python.
        fixed += batch_size * (N_STEPS * sweep + 8e-9 * rows.width)
    jumps = is_free_to_move and model.visible.is_ordered and model.visible.is_discrete
    fixed += jumps * _JUMP_SWEEPS * n_chains * sweep
    per_step = n_chains * sweep * PHASES[method].sweeps_per_step
    fewest_steps = np.clip((work / _FEWEST_UPDATES - fixed) / per_step, 2, 8)
    k = asked.get(
        "k", int(np.clip((update_budget - fixed) / per_step, fewest_steps, 50)) if tuned else 1
    )
    cost, redraw_every = fixed + k * per_step, 0
    if is_free_to_move and costs.exact < _MOST_UPDATES_A_REDRAW * cost:
        # Who sets the rate and the length expects plain PCD's speed.
        share = 1 if tuned or "learning_rate" not in asked else _PLAIN_REDRAW_SHARE
        redraw_every = math.ceil((costs.exact + 2e-4) / (share * cost))
    if method == "exact":
        cost = fixed + costs.exact_gradient + 3e-4
    if method == "pseudo":  # Array code, with two products for each row.
        cost = 3e-4 + rows.width**2 * (1e-8 + 5e-11 * batch_size)
    n_updates = (
        max(200, round(work / cost)) if tuned else asked["n_iter"] * math.ceil(n_rows / batch_size)
    )

    is_free = tunes_penalty(asked) and "learning_rate" not in asked
    settings = Settings(
        method=method,
        k=k,
        n_chains=n_chains,
        batch_size=batch_size,
        optimizer=optimizer,
        learning_rate=asked.get("learning_rate")
        or _rate(optimizer, method, rows, model.visible, batch_size, asked.get("pace", 1.0)),
        # Momentum makes the weights outrun their chains, so only methods without any have it.
        momentum=float(
            asked.get("momentum", 0.9 * (method in ("exact", "pseudo") and optimizer == "adam"))
        ),
        l1=float(asked.get("l1", 0)),
        l2=float(asked.get("l2", min(1e-3, 0.5 / rows.effective_size) * is_free)),
        centered=asked.get("centered", True),
        smoothing=_PSEUDO_COUNT / max(rows.effective_size, 20) if tuned else 0.0,
        redraw_every=redraw_every,
        jumps=jumps,
        hybrid=hybrid,
        inputs=inputs,
        is_deep=is_deep,
    )
    if tuned and (breadth := model.engine.breadth) > 1:
        settings = _widened(settings, asked, n_rows, breadth)
    return settings, n_updates, cost


def slowed(
    settings: Settings, n_updates: int, cost: float, rows: Rows, model: Model, effort: float
) -> tuple[Settings, int, float]:
    """The plan for chains that fall behind: more sweeps and a lower rate, with more work."""
    work = min(_SLOW_WORK * n_updates * cost, _MOST_WORK * effort)
    per_step = _sweep_cost(rows, model) * settings.n_chains / model.engine.breadth
    k = int(np.clip(settings.k + (work / n_updates - cost) / per_step, _SLOW_K * settings.k, 50))
    cost += (k - settings.k) * per_step
    slower = replace(settings, k=k, learning_rate=float(f"{settings.learning_rate / 3:.2g}"))
    return slower, round(min(work / cost, 1.5 * n_updates)), cost


def _sweep_cost(rows: Rows, model: Model) -> float:
    """The kernels pay for each active unit, and the nominal cost allows for 15% of them."""
    crowd = max(0.0, rows.moments[0].sum() - 0.15 * rows.width) * model.visible.is_discrete
    return model.costs.sweep * min(3.0, 1 + float(crowd) / 150)


def _widened(settings: Settings, asked: dict[str, Any], n_rows: int, breadth: int) -> Settings:
    """An accelerator makes a CPU's updates and sweeps, on more rows and chains at once."""
    batch_size = min(n_rows, asked.get("batch_size") or settings.batch_size * breadth // 2)
    n_chains = asked.get("n_chains", settings.n_chains * breadth)
    n_chains = batch_size if settings.method == "cd" or settings.inputs is not None else n_chains
    return replace(settings, batch_size=batch_size, n_chains=n_chains)


def _batch_size(asked: dict[str, Any], n_rows: int, sweeps_an_update: float) -> int:
    if "n_iter" in asked:  # Small enough for about a thousand updates.
        return int(np.clip(n_rows * asked["n_iter"] // 1000, 16, 128))
    most = min(sweeps_an_update / 10, max(256, n_rows / 200))
    return max([128, *(size for size in (256, 512, 1024) if size <= most)])


def _rate(
    optimizer: str, method: str, rows: Rows, layer: Layer, batch_size: int, pace: float
) -> float:
    """A step moves a hidden unit's input by the rate times the spread of the columns."""
    mean, square = rows.moments
    # Smooth weights need about the same rate however many columns have them.
    variance = np.maximum(square - mean**2, 0)[~layer.ordered].sum() + 25 * layer.is_ordered
    spread = math.sqrt(max(1.0, float(variance)))
    rate = pace * 0.07 * math.sqrt(max(batch_size, 16) / 128) / max(spread, 3)
    if method in ("pt", "ptt"):  # Tempering is for staying in equilibrium, which takes small steps.
        rate /= 2
    return float(f"{rate * (1 if optimizer == 'adam' else 8):.2g}")
