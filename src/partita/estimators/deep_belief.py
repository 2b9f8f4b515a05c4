"""The deep belief network as a scikit-learn estimator."""

import warnings
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from partita.arrays.engine import Random
from partita.arrays.functions import chunks
from partita.arrays.memory import require_memory
from partita.arrays.rows import Rows, has_grey, split_gaps
from partita.encoding.encoding import Encoding
from partita.encoding.tables import LazyRows
from partita.estimators import parameters, scoring, terms
from partita.estimators.deep import Deep
from partita.models.layered.belief import Belief
from partita.models.layered.model import Layered
from partita.partition.annealing import log_mean
from partita.partition.estimate import Estimate
from partita.partition.marginal import seed_of_row
from partita.sampling.diagnostics import MixingWarning
from partita.training.updown import BeliefRun
from partita.units.layer import Layer
from partita.units.site import Site

_ROW_COST, _FEWEST_GUESSES, _MOST_GUESSES = 5e-3, 64, 1024  # At normal effort.
_BOUND_GUESSES, _FILLS = 32, 64


class DeepBeliefNetwork(Deep):
    """An RBM on top of layers that each generate the one below (Hinton, Osindero and Teh 2006).

    Each layer is first trained as a self-tuned RBM, and then all are fine-tuned by up-down.
    ``score`` sums out the hidden layers by importance sampling, which on average reads too low.

    Parameters
    ----------
    layer_sizes : sequence of two or more int
        The units of each hidden layer, from the one next to the data.
    learning_rate, effort, visible, ... :
        As for ``RBM``. Each layer gets them all, and so does the fine-tuning.

    Attributes
    ----------
    weights_ : list of ndarray
        The generative weights from each layer to the next, of shape (n_below, n_above).
    intercepts_ : list of ndarray
        Each layer's generative biases, from the data's.
    components_ : ndarray
        The first weights transposed, as in ``RBM``.
    encoding_, settings_, history_
        As for ``RBM``. The settings are the top layer's, and each stage names its ``layer``.
    """

    _run_class = BeliefRun

    @property
    def weights_(self) -> list[np.ndarray]:
        return [self._first.weights, *(own["weights"] for own in self._upper)]

    @property
    def intercepts_(self) -> list[np.ndarray]:
        upper = [own["visible_bias"] for own in self._upper]
        return [self._first.visible_bias, *upper, self._upper[-1]["hidden_bias"]]

    def _witnesses(self, X: Any) -> Any:
        model, random = self._model, self._model.engine.random(0)
        states, _, free = Rows(self._encode(X), model.downs[0].visible.binary).sample(
            1024, random.host
        )
        return model.upward(model.completed(states, free, random), random)[-1]

    def lower_bound(self, X: Any) -> np.ndarray:
        """The variational lower bound on each row's log-likelihood, from 32 guesses a row."""
        masses = self._masses(X, _BOUND_GUESSES)[0][2] + self.encoding_.log_emission(X)
        return masses - scoring.settled(self._ready, masses).value

    def sample(
        self, n_samples: int = 1, *, random_state: Any = None, return_diagnostics: bool = False
    ) -> Any:
        """Equilibrium draws of the top RBM, carried down to the data; see ``RBM.sample``."""
        parameters.require("n_samples", n_samples, parameters.COUNT)
        model, random = self._model, self._random_for(random_state)
        require_memory((n_samples, model.downs[0].costs.row_size), 16, "The samples")
        tops, diagnostics = self._ready.draw(n_samples, random)
        if not diagnostics.reliable:
            warnings.warn(str(diagnostics), MixingWarning, stacklevel=2)
        states = model.engine.to_numpy(model.downward(tops, random)[0])
        samples = self.encoding_.decode(states, random.host)
        return (samples, diagnostics) if return_diagnostics else samples

    def impute(self, X: Any, *, n_draws: int | None = None, random_state: Any = None) -> Any:
        """As for ``RBM``; but unless the network is tiny, from its first layer alone."""
        parameters.require("n_draws", n_draws, parameters.COUNT.or_none())
        matrix, random = self._encode(X), self._random_for(random_state) if n_draws else None
        binary = self._model.downs[0].visible.binary

        def filled(rows: Any) -> np.ndarray:
            states = self._filled(matrix[rows], random)
            return np.where(binary, states > 0.5, states)

        states, host = LazyRows(matrix.shape, np.dtype(float), filled), random and random.host
        copies = [self.encoding_.fill(X, states, host) for _ in range(n_draws or 1)]
        return copies if n_draws else copies[0]

    def _filled(self, values: Any, random: Random | None) -> np.ndarray:
        """The rows with each gap's mean, or with a draw."""
        model, (states, free) = self._model, split_gaps(values)
        states, down = np.array(model.engine.on_host(states), float), model.downs[0]
        for row in () if free is None else np.flatnonzero(free.any(axis=1)):
            assert free is not None
            own = random or model.engine.random(seed_of_row(states[row], free[row]))
            if model.is_listed:
                above, log_weights, _ = model.explanations(states[row], free[row], 0, own)
            else:
                rows, gaps = (np.tile(x[row], (1 if random else _FILLS, 1)) for x in (states, free))
                above = model.upward(model.completed(rows, gaps, own), own)[1]
                log_weights = np.zeros(above.shape[0])
            field, shares = down.backend.visible_field(above), softmax(log_weights)
            if random:
                chosen = int(random.host.choice(len(shares), p=shares))
                values, shares = down.visible.draw(field[chosen : chosen + 1], own), np.ones(1)
            else:
                values = down.visible.mean(field)
            states[row, free[row]] = (shares @ model.engine.to_numpy(values))[free[row]]
        return states

    def _features(self, X: Any, layer: int = -1) -> LazyRows:
        depth, matrix, model = self._depth(layer), self._encode(X), self._model
        backends = [up.backend.in_double() for up in [*model.ups, model][: depth + 1]]

        def compute(rows: Any) -> np.ndarray:
            means = self._filled(matrix[rows], None)
            for backend in backends:
                means = backend.hidden.mean(backend.hidden_field(means))
            return model.engine.to_numpy(means)

        shape, width = (matrix.shape[0], self._sizes[depth]), matrix.shape[1] + max(self._sizes)
        return LazyRows(shape, np.dtype(float), compute, width)

    def _visible_means(self, hidden: np.ndarray, depth: int) -> np.ndarray:
        for down in [*self._model.downs, self._model][depth::-1]:
            hidden = down.visible.mean(down.backend.visible_field(hidden))
        return self._model.engine.to_numpy(hidden)

    def _log_likelihoods(self, X: Any) -> tuple[scoring.Masses, Estimate]:
        model = self._model
        cost = model.costs.sweep + sum(2e-11 * down.parameters.shape[0] for down in model.downs)
        count = self._ready.effort * np.clip(_ROW_COST / cost, _FEWEST_GUESSES, _MOST_GUESSES)
        (values, stderr, _), is_grey = self._masses(X, max(_BOUND_GUESSES, int(count)))
        if is_grey:
            scoring.warn_of_grey()
        values = values + self.encoding_.log_emission(X)
        log_z = scoring.settled(self._ready, values)
        return scoring.Masses(values - log_z.value, stderr, stderr == 0, is_grey), log_z

    def _masses(self, X: Any, count: int) -> tuple[np.ndarray, bool]:
        """The rows' log-masses, their errors and their bounds; and whether any row is grey."""
        matrix, binary = self._encode(X), self._model.downs[0].visible.binary
        parts, is_grey = [], False
        for chunk in chunks(*matrix.shape):
            states, free = split_gaps(self._model.engine.on_host(matrix[chunk]))
            free = np.zeros(states.shape, bool) if free is None else free
            is_grey |= has_grey(states, binary)
            parts.append(
                scoring.over_binarisations(
                    lambda rows, free=free: np.array([*self._of_rows(rows, free, count)]).T,  # type: ignore[misc]
                    states,
                    binary,
                )
            )
        return np.hstack(parts), is_grey

    def _of_rows(self, states: np.ndarray, free: np.ndarray, count: int) -> Iterator[Any]:
        model = self._model
        for state, gaps in zip(states, free, strict=True):
            random = model.engine.random(seed_of_row(state, gaps))
            _, joints, guesses = model.explanations(state, gaps, count, random)
            if model.is_listed:
                yield logsumexp(joints), 0.0, np.exp(guesses) @ (joints - guesses)
            else:
                yield *log_mean(joints - guesses), np.mean(joints - guesses)

    @property
    def _model(self) -> Belief:
        return self._ready.model  # type: ignore[return-value]

    @property
    def _first(self) -> terms.Terms:
        return terms.in_user_terms(self._model.downs[0], self.encoding_, False)

    @property
    def _upper(self) -> list[dict[str, np.ndarray]]:
        return [terms.arrays_of(layer) for layer in [*self._model.downs[1:], self._model]]

    def _layers(self, encoding: Encoding, sizes: Any) -> list[Layer]:
        sites = [encoding.sites, *([Site("binary")] * size for size in sizes)]
        engine = parameters.engine_of(self)
        return [Layer(each, engine) for each in sites]

    def _start_model(
        self, encoding: Encoding, rows: Rows, asked: dict[str, Any], random: Random
    ) -> Any:
        """Blank: each layer starts from the one below, once that is trained."""
        layers = self._layers(encoding, self.layer_sizes)
        require_memory(
            [sum(a.size * b.size for a, b in pairwise(layers))], 80, "Training this model"
        )
        *lower, top = Layered.blank_stack(layers)
        return Belief(top, lower, lower)

    def _model_arrays(self) -> dict[str, np.ndarray]:
        model, arrays = self._model, terms.arrays_of(self._model)
        for way, layers in (("down", model.downs), ("up", model.ups)):
            for depth, own in enumerate(map(terms.arrays_of, layers)):
                arrays |= {f"{way}{depth}_{name}": array for name, array in own.items()}
        return arrays

    def _model_from(
        self, arrays: dict[str, np.ndarray], encoding: Encoding, settings: dict[str, Any]
    ) -> Any:
        *lower, top = pairwise(self._layers(encoding, settings["layer_sizes"]))
        downs, ups = (
            [terms.model_of(*pair, arrays, f"{way}{depth}_") for depth, pair in enumerate(lower)]
            for way in ("down", "up")
        )
        return Belief(terms.model_of(*top, arrays), downs, ups)
