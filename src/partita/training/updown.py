"""Up-down fine-tuning of a deep belief network (Hinton, Osindero and Teh 2006).

Going up from data, each layer learns to generate the one below, and the top RBM to model what
reaches it. Going down from the top's chains, each layer learns to guess the one above.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from partita import backends
from partita.arrays.engine import Random
from partita.arrays.functions import Array
from partita.arrays.rows import Rows
from partita.backends.common import Parts
from partita.models.layered.belief import Belief
from partita.models.layered.model import Layered
from partita.training import rules
from partita.training.monitor import Monitor
from partita.training.optimiser import Optimiser
from partita.training.settings import Settings
from partita.training.split import Split
from partita.training.stack import Greedy
from partita.training.trainer import Trainer, chains_from_data

_PACE, _WARM_UP, _YIELD_EVERY = 0.2, 50, 8


class BeliefRun(Greedy):
    @classmethod
    def begin(cls, model: Belief, split: Split, asked: dict[str, Any], random: Random) -> Self:
        return cls([*model.downs, Layered(model.backend)], asked, random.key())

    def best_model(self) -> Any:
        *lower, top = self.best_layers()
        return self.final.model(self.layers) if self.final else Belief(top, lower, lower)

    def monitor(self, split: Split) -> Monitor:
        """Of the top RBM."""
        model, random = self.best_model(), self.side_random()
        rows = _top_rows(model, split.everything, random)[0]
        return self._monitor_of(model, Split(rows, None, rows), random)

    def _finish(self, split: Split, random: Random) -> Iterator[Any]:
        rows = split.everything
        self.final = self.final or UpDown.begin(
            self.layers, self.settings, rows, self.asked, random
        )
        return self.final.train(self.layers, rows)


def _top_rows(model: Belief, rows: Rows, random: Random) -> tuple[Rows, list[np.ndarray]]:
    """Some rows as they reach the top RBM, and the mean of each layer under it."""
    states, _, free = rows.sample(2048, random.host)
    *lower, top = map(
        model.engine.on_host, model.upward(model.completed(states, free, random), random)
    )
    return Rows(top.astype(np.uint8), model.visible.binary), [each.mean(axis=0) for each in lower]


@dataclass
class UpDown:
    """``parameters`` and ``optimisers`` list the layers going down, and then those going up."""

    parameters: list[Array]
    optimisers: list[Optimiser]
    settings: list[Settings]
    top: Trainer
    n_updates: int
    position: int = 0
    epochs: float = 0.0

    @classmethod
    def begin(
        cls,
        layers: list[Layered],
        settings: list[Settings],
        rows: Rows,
        asked: dict[str, Any],
        random: Random,
    ) -> "UpDown":
        """With each layer's own rate and penalty, and as much work as the first layer had."""
        *lower, top = layers
        tops, means = _top_rows(Belief(top, lower, lower), rows, random)
        optimisers = [
            Optimiser.start(layer, mean, own.centered, own.smoothing, True)
            for layer, mean, own in [*zip(lower, means, settings, strict=False)] * 2
        ]
        size, last = min(len(rows), settings[0].batch_size), settings[-1]
        last = replace(last, batch_size=size, method="pcd", redraw_every=0)
        chains = chains_from_data(top, tops, last.n_chains, random)
        trainer = Trainer.start(top.for_training(), tops, last, random, chains)
        cost = top.costs.update + (size + (last.k + 1) * last.n_chains) * top.costs.sweep
        cost += sum(1e-3 + layer.parameters.shape[0] * (1e-8 + 1e-10 * size) for layer in lower)
        count = rules.work_for(rows, lower[0].visible, asked["effort"]) / cost
        if "n_iter" in asked:
            count = asked["n_iter"] * len(rows) / size
        parameters = [1 * layer.parameters for layer in lower * 2]
        return cls(parameters, optimisers, settings[:-1] * 2, trainer, math.ceil(count))

    @property
    def history(self) -> list[dict[str, Any]]:
        return []

    @property
    def last_settings(self) -> Settings:
        return self.top.settings

    @property
    def is_finished(self) -> bool:
        return self.position >= self.n_updates

    @property
    def share_done(self) -> float:
        return self.position / self.n_updates if self.n_updates else 1.0

    def model(self, layers: list[Layered]) -> Belief:
        """It shares these parameters, and has the shape of these layers."""
        own = [
            Layered(backends.bipartite(layer.visible, layer.hidden, parameters))
            for layer, parameters in zip(layers[:-1] * 2, self.parameters, strict=True)
        ]
        return Belief(self.top.model, own[: len(own) // 2], own[len(own) // 2 :])  # type: ignore[arg-type]

    def train(self, layers: list[Layered], rows: Rows) -> Iterator["UpDown"]:
        model = self.model(layers)
        while self.position < self.n_updates:
            self.position += 1
            left = 1 - (self.position - 1) / self.n_updates
            self._update(model, rows, _PACE * min(left, self.position / _WARM_UP))
            if self.position % _YIELD_EVERY == 0 and self.position < self.n_updates:
                yield self
        yield self

    def _update(self, model: Belief, rows: Rows, pace: float) -> None:
        random, size = self.top.random, self.top.settings.batch_size
        states, weights, free = rows.sample(size, random.host)
        self.epochs += size / len(rows)
        awake = model.upward(model.completed(states, free, random), random)
        tops = model.engine.on_host(awake[-1], np.uint8)
        self.top.advance(Rows(tops, model.visible.binary, None, weights), [pace])
        asleep = model.downward(self.top.phase.chains, random)
        gradients = [
            _generative(down, awake[n], awake[n + 1], weights / weights.sum(), None if n else free)
            for n, down in enumerate(model.downs)
        ]
        gradients += map(_recognising, model.ups, asleep, asleep[1:])
        for layer, gradient, optimiser, settings in zip(
            model.downs + model.ups, gradients, self.optimisers, self.settings, strict=True
        ):
            optimiser.follow(layer, *gradient, settings.rule(self.position, pace, 1.0))
            layer.updated(None, self.position)


def _generative(
    layer: Layered, below: Array, above: Array, weights: np.ndarray, free: Any
) -> tuple[Parts, Array]:
    """The gradient of log p(below | above) over the known cells, and the mean above."""
    backend, visible = layer.backend, layer.visible
    expected = visible.expected_statistics(backend.visible_field(above))
    known = 1 if free is None else backend.floats(~free)
    misses = [
        (x - mean) * known for x, mean in zip(visible.statistics(below), expected, strict=True)
    ]
    pairs, table, mean = backend.summed(misses, [above], weights)
    return Parts(pairs, table, 0 * mean), mean[0]


def _recognising(layer: Layered, below: Array, above: Array) -> tuple[Parts, Array]:
    """The same for log q(above | below)."""
    backend, count = layer.backend, below.shape[0]
    misses = above - layer.hidden.mean(backend.hidden_field(below))
    pairs, _, table = backend.summed([below], [misses], np.full(count, 1 / count))
    return Parts(pairs, 0 * layer.visible.table, table), layer.engine.xp.mean(above, axis=0)
