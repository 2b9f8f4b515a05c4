"""Metropolis moves to fresh draws from a mixture, given each chain's clamped cells."""

from typing import NamedTuple

import numpy as np
from numba import types

from partita.arrays.cpu import lanes
from partita.arrays.cpu.compiler import allocating, helper, kernel
from partita.arrays.cpu.lanes import LANES, Lanes, Memory, lanewise
from partita.arrays.cpu.primitives import hashed, softplus_sum, sum_where
from partita.backends.common import Mixture
from partita.backends.numba.gibbs import Sites, Workspace, chain_key, draw_visible, make_workspace
from partita.backends.numba.layout import OFF, padded, scratch, tiled
from partita.backends.numba.sums import count_blocks, update_fields
from partita.backends.numba.threads import Tasks, claim, finish, run_tasks


class Components(NamedTuple):
    """A ``Mixture`` in the kernels' layouts, with its fields both by component and as tiles."""

    fields: np.ndarray
    tiles: np.ndarray
    lifts: np.ndarray
    offsets: np.ndarray
    zeros: np.ndarray

    @classmethod
    def of(cls, mixture: Mixture) -> "Components":
        fields = np.array([padded(row) for row in mixture.fields])
        tiles, lifts = tiled(mixture.fields.T), tiled(mixture.lifts.T)
        return cls(fields, tiles, lifts, padded(mixture.offsets, OFF), 0 * fields[0])


def jump(
    states: np.ndarray,
    free: np.ndarray,
    keys: np.ndarray,
    sites: Sites,
    parameters: tuple[np.ndarray, ...],
    components: Components,
    n_threads: int,
) -> None:
    """Move packed states in place. ``parameters`` are the tiles of weights and the two biases."""
    n_tasks = count_blocks(len(states), sum(map(len, parameters[1:])), n_threads)
    run_tasks(_jump, n_tasks, n_threads, states, free, keys, sites, parameters, components)


@allocating
def jump_block(
    visible: np.ndarray,
    first: int,
    free: np.ndarray,
    keys: np.ndarray,
    sites: Sites,
    parameters: tuple[np.ndarray, ...],
    components: Components,
    workspace: Workspace,
) -> None:
    """For the chains that are numbered from ``first``, as in ``sweep_block``."""
    (n_chains, n_words), n_components = visible.shape, len(components.fields)
    offers, width = workspace.old_visible[:n_chains], len(components.offsets)
    scores, excess = scratch((n_chains + 1) * width), np.zeros(n_chains)
    lifts = workspace.visible_fields
    for chain in range(n_chains):
        for word in range(n_words):
            offers[chain, word] = (
                free[min(first + chain, len(free) - 1), word] & ~sites.one_hot[word]
            )
    update_fields(
        lifts,
        offers,
        offers,
        n_chains > 0,
        components.lifts,
        np.float32(1),
        components.zeros[:width],
        workspace.lists,
    )
    for chain in range(n_chains):
        for word in range(n_words):
            offers[chain, word] = (
                visible[chain, word] & ~free[min(first + chain, len(free) - 1), word]
            )
    _score(scores, offers, components, workspace)
    for chain in range(n_chains):
        stream, at = hashed(chain_key(keys, first + chain), -1), chain * width
        for lane in range(at, at + width):
            scores[lane] += lifts[lane]
        _exponentiate(scores, at)
        left, chosen = _total(scores, at) * _uniform(stream, -1), 0
        while chosen < n_components - 1 and left > scores[at + chosen]:
            left -= scores[at + chosen]
            chosen += 1
        draw_visible(
            offers, chain, free, min(first + chain, len(free) - 1), sites, components.fields,
            chosen * n_words * LANES, components.zeros, np.float32(1), stream, 0, workspace.noisy,
        )  # fmt: skip
    _add_log_ratios(excess, 1.0, offers, parameters, components, scores, workspace)
    _add_log_ratios(excess, -1.0, visible, parameters, components, scores, workspace)
    for chain in range(n_chains):
        if excess[chain] > np.log(_uniform(chain_key(keys, first + chain), -2)):
            for word in range(n_words):
                visible[chain, word] = offers[chain, word]


@helper
def _score(
    scores: np.ndarray, states: np.ndarray, components: Components, workspace: Workspace
) -> None:
    update_fields(
        scores,
        states,
        states,
        len(states) > 0,
        components.tiles,
        np.float32(1),
        components.offsets,
        workspace.lists,
    )


@helper
def _add_log_ratios(
    excess: np.ndarray,
    sign: float,
    states: np.ndarray,
    parameters: tuple[np.ndarray, ...],
    components: Components,
    scores: np.ndarray,
    workspace: Workspace,
) -> None:
    """Of the model's mass to the mixture's."""
    (weights, own_bias, bias), fields = parameters, workspace.hidden_fields
    n_words, width = states.shape[1], len(components.offsets)
    update_fields(
        fields, states, states, len(states) > 0, weights, np.float32(1), bias, workspace.lists
    )
    _score(scores, states, components, workspace)
    for chain in range(len(states)):
        mass = sum_where(own_bias, states, chain * n_words, n_words)
        mass += softplus_sum(fields, chain * len(bias), len(bias))
        top = _exponentiate(scores, chain * width)
        excess[chain] += sign * (mass - top - np.log(_total(scores, chain * width)))


@lanewise(types.float32)
def _exponentiate(scores: Memory, at: Lanes) -> Lanes:
    """Replace 64 scores by exp(score - largest), and return the largest."""
    top = scores.load(at).total(Lanes.at_least)
    scores.store(at, lanes.exp_of_minus_abs(scores.load(at) - top))
    return top


@lanewise(types.float32)
def _total(scores: Memory, at: Lanes) -> Lanes:
    return scores.load(at).total()


@helper
def _uniform(key: int, counter: int) -> float:
    return hashed(key, counter) * 2.0**-64 + 0.5


@kernel
def _jump(
    tasks: Tasks,
    states: np.ndarray,
    free: np.ndarray,
    keys: np.ndarray,
    sites: Sites,
    parameters: tuple[np.ndarray, ...],
    components: Components,
) -> None:
    n_chains, n_tasks = len(states), tasks.total
    space = make_workspace(-(-n_chains // n_tasks), len(parameters[1]), len(parameters[2]))
    task = claim(tasks)
    while task >= 0:
        first = task * n_chains // n_tasks
        block = states[first : (task + 1) * n_chains // n_tasks]
        jump_block(block, first, free, keys, sites, parameters, components, space)
        finish(tasks)
        task = claim(tasks)
