"""The deep Boltzmann machine: an RBM between its odd layers and its even ones."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from partita.arrays.engine import Random
from partita.arrays.memory import require_memory
from partita.arrays.rows import Rows, split_gaps
from partita.encoding.encoding import Encoding
from partita.encoding.tables import LazyRows
from partita.estimators import parameters, scoring, terms
from partita.estimators.base import Estimator
from partita.estimators.deep import Deep
from partita.models.layered.mean_field import mean_field
from partita.models.layered.model import Layered
from partita.models.masked import Masked
from partita.training.joint import Joint
from partita.units.layer import Layer
from partita.units.site import Site

_MEAN_FIELD_STEPS = 50


class DeepBoltzmannMachine(Deep, Estimator):
    """Layers of binary units, each coupled to the next, trained jointly by maximum likelihood.

    Training starts from a stack of RBMs.
    ``score`` is log p(x) with every hidden layer summed out, and ``lower_bound`` is mean field's.

    Parameters
    ----------
    layer_sizes : sequence of two or more int
        The units of each hidden layer, from the one next to the data.
    learning_rate, effort, visible, ... :
        As for ``RBM``.

    Attributes
    ----------
    weights_ : list of ndarray
        From each layer to the next, of shape (n_below, n_above).
    intercepts_ : list of ndarray
        Each layer's biases, from the data's.
    components_ : ndarray
        The first weights transposed, as in ``RBM``.
    encoding_, settings_, history_
        As for ``RBM``. The history holds lower bounds.
    """

    _run_class = Joint

    @property
    def weights_(self) -> list[np.ndarray]:
        weights, places = self._terms.weights, self._places(self.encoding_.affine()[0].shape[0])
        return [
            weights[below, above] if depth % 2 == 0 else weights[above, below].T
            for depth, (below, above) in enumerate(pairwise(places))
        ]

    @property
    def intercepts_(self) -> list[np.ndarray]:
        biases, places = self._terms[1:3], self._places(self.encoding_.affine()[0].shape[0])
        return [biases[depth % 2][own] for depth, own in enumerate(places)]

    @property
    def partial_fit(self) -> Any:
        raise AttributeError("A deep model has no partial_fit: each row keeps its own deep layers.")

    def lower_bound(self, X: Any) -> np.ndarray:
        """Mean field's lower bound on each row's log-likelihood, at the estimate of log Z."""
        fitted, backend, matrix = self._ready, self._backend, self._encode(X)

        def bounds(states: Any, free: np.ndarray) -> np.ndarray:
            return backend.engine.to_numpy(mean_field(backend, states, free, _MEAN_FIELD_STEPS)[2])

        parts = [
            scoring.over_binarisations(partial(bounds, free=free), states, backend.visible.binary)
            for _, states, free in scoring.row_chunks(fitted, matrix)
        ]
        log_z = scoring.settled(
            fitted, masses := np.concatenate(parts) + self.encoding_.log_emission(X)
        )
        return masses - log_z.value

    def _features(self, X: Any, layer: int = -1) -> LazyRows:
        depth, matrix, backend = self._depth(layer), self._encode(X), self._backend
        own = self._places(backend.visible.size)[depth + 1]

        def compute(rows: Any) -> np.ndarray:
            states, free = split_gaps(matrix[rows])
            assert free is not None
            means = mean_field(backend, states, free, _MEAN_FIELD_STEPS)[(depth + 1) % 2]
            return backend.engine.to_numpy(means)[:, own]

        shape = matrix.shape[0], self._sizes[depth]
        return LazyRows(shape, np.dtype(float), compute, backend.costs.row_size)

    def _visible_means(self, hidden: np.ndarray, depth: int) -> np.ndarray:
        """Mean field in the layers below, with this one held."""
        backend, places = self._backend, self._places(self._backend.visible.size)
        layers = backend.visible, backend.hidden
        means = [backend.floats(np.zeros((len(hidden), layer.size))) for layer in layers]
        means[(depth + 1) % 2][:, places[depth + 1]] = backend.floats(hidden)
        means[0][:, places[0]] = layers[0].mean(layers[0].table[:1])[:, places[0]]
        for _ in range(_MEAN_FIELD_STEPS if depth else 1):
            for lower in range(depth, -1, -1):
                side, own = lower % 2, places[lower]
                field = (backend.hidden_field if side else backend.visible_field)(means[1 - side])
                means[side][:, own] = layers[side].mean(field)[:, own]
        return backend.engine.to_numpy(means[0])

    @property
    def _backend(self) -> Any:
        return self._ready.precise.backend.in_double()

    @property
    def _terms(self) -> terms.Terms:
        return terms.in_user_terms(self._ready.model, self.encoding_, False)  # type: ignore[arg-type]

    def _places(self, n_even: int) -> list[slice]:
        """Each layer's place among the even or the odd layers' units, from the data's."""
        sizes, ends, places = self._sizes, [0, 0], []
        for depth, size in enumerate([n_even - sum(sizes[1::2]), *sizes]):
            places.append(slice(ends[depth % 2], ends[depth % 2] + size))
            ends[depth % 2] += size
        return places

    def _infer_encoding(self, X: Any, **options: Any) -> Encoding:
        n_latent = int(sum(self.layer_sizes[1::2]))
        return replace(super()._infer_encoding(X, **options), n_latent=n_latent)

    def _layers(self, encoding: Encoding, sizes: Any) -> tuple[Layer, Layer]:
        engine, n_odd = parameters.engine_of(self), sum(sizes[::2])
        return Layer(encoding.sites, engine), Layer([Site("binary")] * n_odd, engine)

    def _start_model(
        self, encoding: Encoding, rows: Rows, asked: dict[str, Any], random: Random
    ) -> Layered:
        visible, hidden = self._layers(encoding, self.layer_sizes)
        require_memory((visible.size, hidden.size), 60, "Training this model")
        return self._masked(Layered.blank_stack([visible, hidden])[0], self.layer_sizes)

    def _adjusted(self, asked: dict[str, Any], encoding: Encoding, rows: Rows) -> dict[str, Any]:
        return asked | {"deep": [int(size) for size in self.layer_sizes]}

    def _masked(self, model: Layered, sizes: Any) -> Layered:
        if len(sizes) == 2:
            return model
        counts = [len(model.visible.sites) - sum(sizes[1::2]), *sizes]
        depths = np.repeat(range(len(counts)), counts)
        even, odd = depths[depths % 2 == 0], depths[depths % 2 == 1]
        return Layered(model.backend, Masked(model.structure, model.visible, even, odd))

    def _model_arrays(self) -> dict[str, np.ndarray]:
        return terms.arrays_of(self._ready.model)  # type: ignore[arg-type]

    def _model_from(
        self, arrays: dict[str, np.ndarray], encoding: Encoding, settings: dict[str, Any]
    ) -> Layered:
        sizes = settings["layer_sizes"]
        return self._masked(terms.model_of(*self._layers(encoding, sizes), arrays), sizes)
