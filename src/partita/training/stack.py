"""Training a deep belief network: one self-tuning run a layer, and then up-down fine-tuning."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.functions import Array, chunks
from partita.arrays.memory import require_memory
from partita.arrays.rows import Rows
from partita.models.layered.belief import Belief
from partita.models.layered.model import Layered
from partita.models.layered.start import start_from_data
from partita.training.monitor import Monitor
from partita.training.run import Run
from partita.training.settings import Settings
from partita.training.split import Split
from partita.training.trainer import modes_of
from partita.training.updown import UpDown


@dataclass
class Stack:
    """What ``Run`` is for one layer. ``layers`` holds each one's best model so far."""

    layers: list[Any]
    asked: dict[str, Any]
    seed: int
    offset: float = 0.0
    settings: list[Settings] = field(default_factory=list)
    run: Run | None = None
    tuning: UpDown | None = None
    past: list[dict[str, Any]] = field(default_factory=list)
    past_epochs: float = 0.0
    past_updates: int = 0

    @classmethod
    def begin(cls, model: Belief, split: Split, asked: dict[str, Any], random: Random) -> "Stack":
        return cls([*model.downs, Layered(model.backend)], asked, random.key())

    @property
    def templates(self) -> list[Layered]:
        return self.layers

    @property
    def _stage(self) -> Any:
        return self.tuning or self.run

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
        return self.tuning is not None and self.tuning.share_done >= 1

    @property
    def history(self) -> list[dict[str, Any]]:
        """Each layer's entries are of its own RBM, on the layer below."""
        shifts = {"update": self.past_updates, "epoch": self.past_epochs}
        return self.past + [
            entry | {name: entry[name] + by for name, by in shifts.items()} | {"layer": n}
            for n in [len(self.settings)]
            for entry in (self.run.history if self.run else [])
        ]

    @property
    def last_settings(self) -> Settings:
        return self.run.trainer.settings if self.run else self.settings[-1]

    def best_model(self) -> Any:
        if self.tuning:
            return self.tuning.model(self.layers)
        layers = list(self.layers)
        if self.run:
            layers[len(self.settings)] = self.run.best_model()
        return Belief(layers[-1], layers[:-1], layers[:-1])

    def monitor(self, split: Split) -> Monitor:
        """Of the top RBM."""
        model = self.best_model()
        random, rows = model.engine.random(self.seed), split.everything
        states, _, free = rows.sample(2048, random.host)
        tops = model.upward(model.completed(states, free, random), random)[-1]
        rows = Rows(model.engine.on_host(tops, np.uint8), model.visible.binary)
        modes = modes_of(model, rows, random)
        return Monitor.of(model, Split(rows, None, rows), modes, self.last_settings, random)

    def train(self, split: Split) -> Iterator["Stack"]:
        own = split
        for depth in range(0 if self.tuning else len(self.layers)):
            random = self.layers[0].engine.random(self.seed + depth)
            own = _lifted(own, self.layers[depth - 1], random) if depth else own
            if depth == len(self.settings):
                self.run = self.run or self._begin_layer(own, random)
                yield from (self for _ in self.run.train(own))
                self._end_layer(self.run)
        random = self.layers[0].engine.random(self.seed + len(self.layers))
        self.tuning = self.tuning or UpDown.begin(
            self.layers, self.settings, split.everything, self.asked, random
        )
        yield from (self for _ in self.tuning.train(self.layers, split.everything))

    def _begin_layer(self, split: Split, random: Random) -> Run:
        blank, rows = self.layers[len(self.settings)], split.training
        given = rows.moments, rows.effective_size, "n_iter" not in self.asked
        run = Run.begin(
            start_from_data(blank.visible, blank.hidden, *given, random), split, self.asked, random
        )
        run.offset = 0.0 if self.settings else self.offset
        return run

    def _end_layer(self, run: Run) -> None:
        self.past, self.past_epochs, self.past_updates = self.history, self.epochs, self.position
        self.layers[len(self.settings)], self.run = run.best_model().for_training(), None
        self.settings.append(run.trainer.settings)


def _lifted(split: Split, model: Layered, random: Random) -> Split:
    """The same rows as hidden means, from which each visit draws its own bits."""
    lifted: dict[int, Array] = {}
    for rows in filter(None, split):
        if id(rows.matrix) not in lifted:
            lifted[id(rows.matrix)] = _hidden_means(Rows(rows.matrix, rows.binary), model, random)
    parts = {
        id(rows): replace(rows, matrix=lifted[id(rows.matrix)], binary=model.hidden.binary)
        for rows in filter(None, split)
    }
    return Split(*(parts.get(id(rows)) for rows in split))  # type: ignore[arg-type]


def _hidden_means(rows: Rows, model: Layered, random: Random) -> np.ndarray:
    require_memory((len(rows), model.hidden.size), 4, "A hidden layer's means")
    means = np.empty((len(rows), model.hidden.size), np.float32)
    for chunk in chunks(len(rows), model.costs.row_size):
        states, _, free = rows.take(chunk, random.host)
        if free is not None:
            starts = model.ladder().draw_base(len(free), random, states, free)
            states = model.step(starts, random, 20, free)
        means[chunk] = model.engine.to_numpy(model.backend.hidden_means(states))
    return means
