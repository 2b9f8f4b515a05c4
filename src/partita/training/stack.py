"""Training a deep model: one self-tuning run a layer, and then a final stage for them all."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import chunks
from partita.arrays.memory import require_memory
from partita.arrays.rows import Rows
from partita.models.layered.model import Layered
from partita.models.layered.start import start_from_data
from partita.training.monitor import Monitor
from partita.training.run import Run
from partita.training.settings import Settings
from partita.training.split import Split
from partita.training.trainer import modes_of
from partita.units.layer import Layer


@dataclass
class Greedy:
    """What ``Run`` is for one layer. ``layers`` holds each one's best model so far."""

    layers: list[Any]
    asked: dict[str, Any]
    seed: int
    offset: float = 0.0
    settings: list[Settings] = field(default_factory=list)
    run: Run | None = None
    final: Any = None
    past: list[dict[str, Any]] = field(default_factory=list)
    past_epochs: float = 0.0
    past_updates: int = 0

    def _finish(self, split: Split, random: Random) -> Iterator[Any]:
        """Begin the ``final`` stage, unless it has begun, and return its states."""
        raise NotImplementedError

    def _greedy(self, split: Split) -> tuple[Split, dict[str, Any]]:
        """The first layer's rows, and every layer's settings."""
        return split, self.asked

    @property
    def templates(self) -> list[Layered]:
        return self.layers

    @property
    def _stage(self) -> Any:
        return self.final or self.run

    @property
    def position(self) -> int:
        return self.past_updates + (self._stage.position if self._stage else 0)

    @property
    def share_done(self) -> float:
        return (len(self.settings) + self._stage.share_done) / (len(self.layers) + 1)

    @property
    def epochs(self) -> float:
        return self.past_epochs + (self._stage.epochs if self._stage else 0)

    @property
    def is_finished(self) -> bool:
        return self.final is not None and self.final.is_finished

    @property
    def history(self) -> list[dict[str, Any]]:
        """Each layer's entries are of its own RBM, on the layer below."""
        shifts = {"update": self.past_updates, "epoch": self.past_epochs}
        layer = {"layer": "all" if self.final else len(self.settings)}
        return self.past + [
            entry | {name: entry[name] + by for name, by in shifts.items()} | layer
            for entry in (self._stage.history if self._stage else [])
        ]

    @property
    def last_settings(self) -> Settings:
        return self._stage.last_settings if self._stage else self.settings[-1]

    def side_random(self) -> Random:
        return self.layers[0].engine.random(self.seed - 1)

    def best_layers(self) -> list[Any]:
        return [
            self.run.best_model() if self.run and depth == len(self.settings) else layer
            for depth, layer in enumerate(self.layers)
        ]

    def train(self, split: Split) -> Iterator[Any]:
        own, asked = self._greedy(split)
        for depth in range(0 if self.final else len(self.layers)):
            random, blank = self.layers[0].engine.random(self.seed + depth), self.layers[depth]
            if depth:
                lift = partial(hidden_means, model=self.layers[depth - 1], random=random)
                own = each_matrix(own, lift, blank.visible)
            if depth == len(self.settings):
                if self.run is None:
                    given = own.training.moments, own.training.effective_size, "n_iter" not in asked
                    model = start_from_data(blank.visible, blank.hidden, *given, random)
                    self.run = Run.begin(model, own, asked, random)
                    self.run.offset = 0.0 if depth else self.offset
                yield from (self for _ in self.run.train(own))
                self._end_layer(self.run)
        random = self.layers[0].engine.random(self.seed + len(self.layers))
        yield from (self for _ in self._finish(split, random))

    def _end_layer(self, run: Run) -> None:
        self.past, self.past_epochs, self.past_updates = self.history, self.epochs, self.position
        self.layers[len(self.settings)], self.run = run.best_model().for_training(), None
        self.settings.append(run.last_settings)

    def _monitor_of(self, model: Any, split: Split, random: Random) -> Monitor:
        modes = modes_of(model, split.training, random)
        return Monitor.of(model, split, modes, self.last_settings, random)


def each_matrix(split: Split, function: Callable[[Rows], Any], layer: Layer) -> Split:
    """The same rows of other matrices, which hold this layer's states."""
    known = [rows for rows in split if rows is not None]
    wholes = {id(rows.matrix): Rows(rows.matrix, rows.binary) for rows in known}
    matrices = {key: function(whole) for key, whole in wholes.items()}
    own = {id(r): replace(r, matrix=matrices[id(r.matrix)], binary=layer.binary) for r in known}
    return Split(*(own.get(id(rows)) for rows in split))  # type: ignore[arg-type]


def hidden_means(rows: Rows, model: Layered, random: Random) -> np.ndarray:
    """As data for the next layer, from which each visit draws its own bits."""
    require_memory((len(rows), model.hidden.size), 4, "A hidden layer's means")
    means = np.empty((len(rows), model.hidden.size), np.float32)
    for chunk in chunks(len(rows), model.costs.row_size):
        states, _, free = rows.take(chunk, random.host)
        if free is not None:
            starts = model.ladder().draw_base(len(free), random, states, free)
            states = model.step(starts, random, 20, free)
        means[chunk] = model.engine.to_numpy(model.backend.hidden_means(states))
    return means
