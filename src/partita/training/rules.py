"""Rules that turn the data's size, and what the user has set, into a plan for training.

Work is counted in nominal seconds, which follow from sizes alone, so a seed fixes the result.
"""

import math
from dataclasses import dataclass

import numpy as np

from partita.arrays.rows import Rows
from partita.models.model import Model
from partita.partition.checked import require_enumerable
from partita.training.discriminative import Hybrid
from partita.training.phases import PHASES
from partita.training.settings import Settings

EFFORTS = {"fast": 0.125, "normal": 1.0, "best": 7.0}
_MOST_WORK = 150.0  # At normal effort.
_MOST_WEIGHTS = 20_000_000
_MOST_GRADIENT_COST = 10.0
_PSEUDO_COUNT = 0.2
_FEWEST_UPDATES = 5000  # Past these, the first 8 sweeps an update matter more than more updates.
_MOST_UPDATES_A_REDRAW, _PLAIN_REDRAW_SHARE = 10, 0.02


@dataclass(frozen=True)
class Request:
    """What the user has set; None is left to the rules. ``effort`` multiplies the work."""

    method: str | None = None
    k: int | None = None
    n_chains: int | None = None
    batch_size: int | None = None
    optimizer: str | None = None
    learning_rate: float | None = None
    momentum: float | None = None
    l1: float | None = None
    l2: float | None = None
    centered: bool | None = None
    schedule: str | None = None
    n_iter: int | None = None
    effort: float = 1.0
    hybrid: Hybrid | None = None

    @property
    def tunes_penalty(self) -> bool:
        return self.l1 is None and self.l2 is None


def work_for(rows: Rows, effort: float) -> float:
    """More data earns more work, but far less than in proportion."""
    cells = len(rows) * min(rows.width, 2000)
    return effort * min(_MOST_WORK, 22 * (cells / 1e6) ** 0.4)


def hidden_size(rows: Rows, request: Request, visible_is_discrete: bool, binary: bool) -> int:
    """Wide, since the penalty silences the units that the data cannot support."""
    effort = request.effort
    # A run of given length may be the first of many calls to partial_fit.
    n_rows = rows.effective_size if request.n_iter is None else max(rows.effective_size, 2000)
    # A short run does better to give up sweeps than width.
    size = 7.5 * (n_rows * min(rows.width, 2000)) ** 0.25 * effort ** (0.2 if effort < 1 else 0.35)
    size = min(size, 8 * rows.width * max(1, effort**0.35), max(64, _MOST_WEIGHTS / rows.width))
    if not visible_is_discrete:
        size = min(size, 2 * rows.width + 4)
    if not binary:
        size = min(size / 2, rows.width)
    step = 64 if size > 48 else 4 if size > 4 else 1  # The kernels work on 64 units at a time.
    return max(1, round(size / step)) * step


def plan(request: Request, rows: Rows, model: Model) -> tuple[Settings, int]:
    """The settings, and the number of updates."""
    tuned, n_rows = request.n_iter is None, len(rows)
    work = work_for(rows, request.effort)
    method = request.method or "pcd"
    if method == "exact":
        require_enumerable(model.exact_gradient_cost, 'method="exact"', _MOST_GRADIENT_COST)
    optimizer = request.optimizer or ("adam" if request.learning_rate is None else "sgd")
    # Mixing, noise and the number of updates all limit the fit, and share any extra work.
    update_budget = work / (3000 * work**0.45)
    batch_size = request.batch_size or _batch_size(
        request, n_rows, update_budget / model.sweep_cost
    )
    n_chains = request.n_chains or max(batch_size, 32)
    batch_size = min(batch_size, n_rows)
    n_chains = batch_size if method == "cd" else n_chains

    fixed, per_step = update_costs(model, request, rows, batch_size, n_chains)
    fewest_steps = np.clip((work / _FEWEST_UPDATES - fixed) / per_step, 2, 8)
    k = request.k or (
        int(np.clip((update_budget - fixed) / per_step, fewest_steps, 50)) if tuned else 1
    )
    cost, redraw_every = fixed + k * per_step, 0
    if request.method is None and model.exact_cost < _MOST_UPDATES_A_REDRAW * cost:
        # Who sets the rate and the length expects plain PCD's speed.
        share = 1 if tuned or request.learning_rate is None else _PLAIN_REDRAW_SHARE
        redraw_every = math.ceil((model.exact_cost + 2e-4) / (share * cost))
    if method == "exact":
        cost = fixed + model.exact_gradient_cost + 3e-4
    n_updates = (request.n_iter or 0) * math.ceil(n_rows / batch_size)
    if tuned:
        n_updates = max(200, round(work / cost))

    plain = request.learning_rate is not None or not request.tunes_penalty
    return Settings(
        method=method,
        k=k,
        n_chains=n_chains,
        batch_size=batch_size,
        optimizer=optimizer,
        learning_rate=request.learning_rate or _rate(optimizer, method, rows, batch_size),
        # Momentum makes the weights outrun their chains, so only the exact gradient has any.
        momentum=_given(request.momentum, 0.9 if (method, optimizer) == ("exact", "adam") else 0),
        l1=_given(request.l1, 0.0),
        l2=_given(request.l2, 0.0 if plain else min(1e-3, 0.5 / rows.effective_size)),
        centered=request.centered is not False,
        smoothing=_PSEUDO_COUNT / max(rows.effective_size, 20) if tuned else 0.0,
        redraw_every=redraw_every,
        hybrid=request.hybrid,
    ), n_updates


def update_costs(
    model: Model, request: Request, rows: Rows, batch_size: int, n_chains: int
) -> tuple[float, float]:
    """The nominal seconds of an update with no steps, and of each step of its chains."""
    # The kernels pay for each active unit, and the nominal cost allows for 15% of them.
    crowd = max(0.0, float(rows.moments[0].sum()) - 0.15 * rows.width) if model.is_discrete else 0
    sweep_cost = model.sweep_cost * min(3.0, 1 + crowd / 150)
    n_rows = n_chains + batch_size * (1 + (request.hybrid.n_labels if request.hybrid else 0))
    fixed = model.update_cost + 1.3 * n_rows * sweep_cost
    return fixed, n_chains * sweep_cost * PHASES[request.method or "pcd"].sweeps_per_step


def _batch_size(request: Request, n_rows: int, sweeps_an_update: float) -> int:
    if request.n_iter is not None:  # Small enough for about a thousand updates.
        return int(np.clip(n_rows * request.n_iter // 1000, 16, 128))
    most = min(sweeps_an_update / 10, max(256, n_rows / 200))
    return max([128, *(size for size in (256, 512, 1024) if size <= most)])


def _rate(optimizer: str, method: str, rows: Rows, batch_size: int) -> float:
    """A step moves a hidden unit's input by the rate times the spread of the columns."""
    mean, square = rows.moments
    spread = math.sqrt(max(1.0, float(np.maximum(square - mean**2, 0).sum())))
    rate = 0.07 * math.sqrt(max(batch_size, 16) / 128) / max(spread, 3)
    if method in ("pt", "ptt"):  # Tempering is for staying in equilibrium, which takes small steps.
        rate /= 2
    return float(f"{rate * (1 if optimizer == 'adam' else 8):.2g}")


def _given(value: float | None, default: float) -> float:
    return float(default if value is None else value)
