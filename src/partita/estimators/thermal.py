"""Draws under conditions and at any temperature, and the entropy and heat capacity."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import softmax

from partita.arrays.engine import Random
from partita.arrays.functions import chunks
from partita.arrays.memory import require_memory
from partita.arrays.rows import split_gaps
from partita.encoding.encoding import Encoding
from partita.estimators.fitted import Fitted
from partita.estimators.parameters import COUNT, number, require
from partita.partition.estimate import SIGMAS, Estimate
from partita.partition.marginal import seed_of_row
from partita.partition.solver import Solver
from partita.sampling.diagnostics import Diagnostics, MixingWarning

_TEMPERATURE = number("a number from 0.01 to 1000", lambda x: 0.01 <= x <= 1000)
_MOST_LISTED_BITS = 20


def drawn_states(
    fitted: Fitted,
    count: int,
    random: Random,
    given: Any = None,
    temperature: float = 1.0,
    model: Any = None,
) -> tuple[np.ndarray, Diagnostics]:
    """From the fitted model, or from another ``model`` of the same columns."""
    require("n_samples", count, COUNT)
    require("temperature", temperature, _TEMPERATURE)
    layer, encoding = fitted.model.visible, fitted.encoding
    require_memory((count, layer.size), 16, "The samples")
    if given is None and temperature == 1 and model is None and not encoding.inputs:
        states, diagnostics = fitted.draw(count, random)
    else:
        state, free = split_gaps(encoding.encode_given({} if given is None else given))
        if len(state) != 1:
            raise ValueError(f"given must be one row, not {len(state)}; impute takes many.")
        states, diagnostics = np.repeat(state, count, axis=0), Diagnostics("exact")
        if free is not None:
            model = _heated(model or fitted.precise, encoding, temperature, state[0], free[0])
            modes, seed = fitted.modes.restricted_to(layer, free[0]), seed_of_row(state[0], free[0])
            solver = Solver(model, seed, modes, effort=fitted.effort)
            states[:, free[0]], diagnostics = solver.draw(count, random)
    if not diagnostics.reliable:
        warnings.warn(str(diagnostics), MixingWarning, stacklevel=3)
    return states, diagnostics


def with_hidden_fixed(model: Any, kind: str, hidden: Any) -> Any:
    """An RBM's visible layer, given the user's ``{unit: value}``."""
    size, states = model.hidden.size, {"binary": (0, 1), "spin": (-1, 1)}.get(kind)
    is_unit = number(f"a number from 0 to {size - 1}", lambda x: 0 <= x < size, Integral)
    least = 0 if kind == "relu" else -np.inf
    if not isinstance(hidden, Mapping):
        raise ValueError(f"hidden must be a dict from units to their values, not {hidden!r}.")
    for unit, value in hidden.items():
        require("Each key of hidden", unit, is_unit)
        if not (value in states if states else least <= value and np.isfinite(value)):
            raise ValueError(f"A {kind} unit cannot be fixed at {value!r}.")
    values = np.array(list(hidden.values()), float)
    values = (values + 1) / 2 if kind == "spin" else values
    return model.with_hidden_fixed(np.array(list(hidden), int), values)


def entropy(fitted: Fitted, log_z: Estimate, count: int, random: Random) -> Estimate:
    energies, chances, size, is_reliable = _energies(fitted, 1.0, count, random)
    mean = float(chances @ energies)
    return _estimate(mean, energies, chances, size, is_reliable, log_z)


def heat_capacity(fitted: Fitted, temperature: float, count: int, random: Random) -> Estimate:
    energies, chances, size, is_reliable = _energies(fitted, temperature, count, random)
    squares = ((energies - chances @ energies) / temperature) ** 2
    return _estimate(
        float(chances @ squares), squares, chances, size, is_reliable, Estimate.exact(0)
    )


def _heated(
    model: Any, encoding: Encoding, temperature: float, state: np.ndarray, free: np.ndarray
) -> Any:
    """The model of a row's free cells at this temperature."""
    if temperature != 1 and "numeric" in encoding.kinds:  # A bin's own density is heated too.
        model, lifts = model.with_parameters(model.parameters), encoding.heated(1 / temperature)[1]
        model.parts.visible[0] += model.engine.asarray(temperature * lifts, model.parameters.dtype)
    model = model if free.all() else model.conditioned(state, free)[0]
    return model if temperature == 1 else model.heated(1 / temperature)


def _energies(
    fitted: Fitted, temperature: float, count: int, random: Random
) -> tuple[np.ndarray, np.ndarray, float, bool]:
    """-log p - log Z of all states or of draws; their chances; their worth in independent draws."""
    require("temperature", temperature, _TEMPERATURE)
    model, encoding, layer = fitted.precise, fitted.encoding.closed(), fitted.model.visible

    def energy(states: np.ndarray) -> np.ndarray:
        return model.engine.to_numpy(model.energy(states))

    if layer.log2_states <= _MOST_LISTED_BITS and not layer.is_ordered:
        parts = chunks(layer.n_states, model.costs.row_size)
        energies = np.concatenate([energy(layer.states(np.arange(p.start, p.stop))) for p in parts])
        return energies, softmax(-energies / temperature), math.inf, True
    states, diagnostics = drawn_states(fitted, count, random, temperature=temperature)
    energies = energy(states)
    if layer.is_ordered or not layer.is_discrete:
        energies -= encoding.log_emission(
            encoding.heated(1 / temperature)[0].decode(states, random.host)
        )
    size = count * (
        1.0 if diagnostics.mixed else min(1.0, max(diagnostics.independent_share, 1e-3))
    )
    return energies, np.full(count, 1 / count), size, diagnostics.reliable


def _estimate(
    mean: float,
    terms: np.ndarray,
    chances: np.ndarray,
    size: float,
    is_reliable: bool,
    added: Estimate,
) -> Estimate:
    if size == math.inf:
        return added.plus(mean)
    error, found = math.sqrt(chances @ (terms - mean) ** 2 / size), added.plus(mean)
    return replace(
        found,
        stderr=math.hypot(error, added.stderr),
        lower=found.lower - SIGMAS * error,
        upper=found.upper + SIGMAS * error,
        method="sampled",
        reliable=is_reliable and added.reliable,
    )
