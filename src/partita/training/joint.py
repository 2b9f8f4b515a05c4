"""Training a deep Boltzmann machine: stacked RBMs start one run of all its layers together."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.rows import Rows
from partita.models.layered.model import Layered
from partita.training.monitor import Monitor
from partita.training.run import Run
from partita.training.split import Split
from partita.training.stack import Greedy, each_matrix, hidden_means
from partita.units.layer import Layer
from partita.units.site import Site

_GREEDY_SHARE = 0.5  # Of the joint run's work, for all the layers.
_SHRINK = 0.7  # A layer between two others would otherwise count its prior twice.


@dataclass(kw_only=True)
class Joint(Greedy):
    """``folded`` is the blank model, with the even layers on one side and the odd on the other."""

    folded: Layered

    @classmethod
    def begin(cls, model: Layered, split: Split, asked: dict[str, Any], random: Random) -> "Joint":
        sizes, sites = asked["deep"], model.visible.sites
        layers = [sites[: -sum(sizes[1::2])], *([Site("binary")] * size for size in sizes)]
        blanks = Layered.blank_stack([Layer(each, model.engine) for each in layers])
        return cls(blanks, asked, random.key(), folded=model)

    @property
    def templates(self) -> list[Layered]:
        return [*self.layers, self.folded]

    def best_model(self) -> Any:
        if self.final:
            return self.final.best_model()
        # Until the layers are joined, the first one is a model of the data by itself.
        first = self.best_layers()[0]
        model, (weights, below, above) = self.folded.for_training(), first.parts
        rows, columns = map(slice, weights.shape)
        model.parts.weights[rows, columns], model.parts.visible[:, rows] = weights, below
        model.parts.hidden[:, columns] = above
        return model

    def monitor(self, split: Split) -> Monitor:
        model, random = self.best_model(), self.side_random()
        return self._monitor_of(model, split, random)

    def _greedy(self, split: Split) -> tuple[Split, dict[str, Any]]:
        asked = {name: value for name, value in self.asked.items() if name != "deep"}
        asked["effort"] *= _GREEDY_SHARE / len(self.layers)
        return each_matrix(split, lambda rows: rows.matrix.known, self.layers[0].visible), asked

    def _finish(self, split: Split, random: Random) -> Iterator[Any]:
        means = self._means(self._greedy(split)[0].training, random)
        guesses = np.concatenate(means[::2])
        own = {id(rows): replace(rows, guesses=guesses) for rows in split if rows is not None}
        split = Split(*(own.get(id(rows)) for rows in split))  # type: ignore[arg-type]
        if self.final is None:
            self.final = run = Run.begin(self._joined(means), split, self.asked, random)
            trainer, run.offset, run.schedule.warms_up = run.trainer, self.offset, True
            known = run.monitor(split).completed_by(trainer.model, random)
            chosen = np.arange(trainer.settings.n_chains) % len(known.typical)
            trainer.modes, trainer.phase.chains = known.modes, known.typical[chosen]
        return self.final.train(split)

    def _means(self, rows: Rows, random: Random) -> list[np.ndarray]:
        """Of each layer, from the data's."""
        means = [rows.moments[0]]
        rows = Rows(rows.values(np.unique(random.host.choice(len(rows), 4096))), rows.binary)
        for layer in self.layers:
            rows = Rows(hidden_means(rows, layer, random), layer.hidden.binary)
            means.append(rows.moments[0].clip(1e-3, 1 - 1e-3))
        return means

    def _joined(self, means: list[np.ndarray]) -> Layered:
        """Each unit keeps the mean field that it had in the RBM where it was first trained."""
        model, ends = self.folded.for_training(), [0, 0]
        (weights, *tables), floats, places = model.parts, model.backend.floats, []
        for depth, mean in enumerate(means):
            places.append(slice(ends[depth % 2], ends[depth % 2] + len(mean)))
            ends[depth % 2] += len(mean)
        first = self.layers[0]
        tables[0][:, places[0]] = first.visible.table
        tables[0][0, places[0]] = first.backend.visible_field(means[1][None])[0]
        for depth, layer in enumerate(self.layers):
            (below, above), own = places[depth : depth + 2], _SHRINK * layer.parts.weights
            (weights.T if depth % 2 else weights)[below, above] = own
            tables[1 - depth % 2][0, above] = layer.backend.hidden_field(means[depth][None])[0]
        even, odd = (floats(np.concatenate(means[side::2])) for side in (0, 1))
        tables[0][0] -= weights @ odd
        tables[1][0] -= even @ weights
        return model
