"""Every verb that an energy model has."""

from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse

from partita.arrays.functions import chunks
from partita.arrays.memory import require_memory
from partita.arrays.rows import Rows
from partita.encoding.sequences import are_sequences, as_strings
from partita.estimators import filling, fitting, scoring, thermal
from partita.estimators.core import Core
from partita.estimators.parameters import COUNT, NATURAL, require
from partita.partition.estimate import Estimate
from partita.partition.survey import distinct_energies_bound


class Estimator(Core):
    def _with_hidden_fixed(self, hidden: Any) -> Any:
        raise ValueError("Only an RBM has hidden units that can be fixed.")

    def partial_fit(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """One pass over ``X`` in minibatches, from the current weights.

        The rate falls as 1 / sqrt(1 + updates / 1000), unless ``schedule="constant"``.
        """
        fitting.partial_fit(self, X, sample_weight)
        return self

    def free_energy(self, X: Any) -> np.ndarray:
        """F(x) = -log p(x) - log Z for each row, with hidden units and missing cells summed out."""
        masses = scoring.log_masses(self._ready, self._encode(X), averages_grey=False)
        return self._energy_shift - masses.values - self.encoding_.log_emission(X)

    def sample(
        self,
        n_samples: int = 1,
        *,
        given: Any = None,
        temperature: float = 1.0,
        hidden: Any = None,
        random_state: Any = None,
        return_diagnostics: bool = False,
    ) -> Any:
        """Equilibrium draws, in the columns, labels and container of the training data.

        Parameters
        ----------
        n_samples : int
        given : dict or row, optional
            ``{column: value}``, or one row with NaN in the cells to draw. A conditional model
            needs all its inputs here.
        temperature : float
            Draw in proportion to p(x)^(1 / temperature). Below 1, likely rows become likelier.
        hidden : dict, optional
            ``{unit: value}``, for hidden units to hold fixed.
        random_state : int or generator, optional
            By default each call continues the model's own stream.
        return_diagnostics : bool
            Also return the ``Diagnostics`` of the chains.
        """
        if temperature != 1 and self._ready.encoding.n_latent:
            self._require_whole("A temperature")
        random = self._random_for(random_state)
        model = None if hidden is None else self._with_hidden_fixed(hidden)
        states, diagnostics = thermal.drawn_states(
            self._ready, n_samples, random, given, temperature, model
        )
        samples = self.encoding_.heated(1 / temperature)[0].decode(states, random.host, given)
        return (samples, diagnostics) if return_diagnostics else samples

    def entropy(self, *, n_samples: int = 4096, random_state: Any = None) -> Estimate:
        """-E[log p(x)] in nats: exact for up to a million states, and otherwise from samples."""
        self._require_whole("entropy")
        fitted, random = self._ready, self._random_for(random_state)
        return thermal.entropy(fitted, fitted.log_partition(), n_samples, random)

    def heat_capacity(
        self, temperatures: Any = 1.0, *, n_samples: int = 4096, random_state: Any = None
    ) -> Any:
        """Var[log p(x)] / T^2 under p(x)^(1/T): an ``Estimate`` for each temperature T."""
        self._require_whole("heat_capacity")
        fitted, random = self._ready, self._random_for(random_state)
        found = [
            thermal.heat_capacity(fitted, t, n_samples, random)
            for t in np.ravel(temperatures).tolist()
        ]
        return found if np.ndim(temperatures) else found[0]

    def impute(self, X: Any, *, n_draws: int | None = None, random_state: Any = None) -> Any:
        """A copy of ``X`` with each missing cell's likeliest label, or a number near its mean.

        With ``n_draws``, a list of that many copies, each filled with a joint draw.
        """
        require("n_draws", n_draws, COUNT.or_none())
        fitted, matrix = self._ready, self._encode(X)
        if n_draws is None:
            return fitted.encoding.fill(X, filling.likeliest_rows(fitted, matrix, matrix.shape[1]))
        size = (matrix.nnz,) if scipy.sparse.issparse(matrix) else matrix.shape
        require_memory((n_draws, *size), 8, "The draws")
        random = self._random_for(random_state)
        draws = filling.drawn_rows(fitted, matrix, n_draws, random)
        return [fitted.encoding.fill(X, states, random.host) for states in draws]

    def impute_proba(self, X: Any) -> pd.DataFrame:
        """The probability of each state of each cell, given the row's known cells.

        Columns are named like "colour=red". A column of numbers holds its conditional mean.
        """
        means = filling.expected_rows(self._ready, self._encode(X), repeats=8)
        require_memory(means.shape, 8, "The probabilities")
        table = self._ready.encoding.probabilities(np.asarray(means), X)
        return table.set_axis(X.index) if isinstance(X, pd.DataFrame) else table

    def gibbs(self, v: Any, n_steps: int = 1) -> Any:
        """Raw MCMC sweeps from the rows of ``v``. Binary arrays come back as booleans.

        A missing cell starts from a draw given the rest of its row. Inputs stay as they are.
        """
        require("n_steps", n_steps, NATURAL)
        if getattr(v, "ndim", 2) == 1 and not are_sequences(v):
            return self.gibbs(np.asarray(v)[None], n_steps)[0]
        fitted, matrix = self._ready, self._encode(v)
        model, random, parts = fitted.model, self._random, []
        require_memory(matrix.shape, 1 if fitted.is_plain_bits else 8, "The chains")
        for chunk in chunks(matrix.shape[0], -(-matrix.shape[1] // model.engine.breadth**2)):
            starts, _, free = Rows(matrix, model.visible.binary).take(chunk, random.host)
            for row, cells in filling.drawn_cells(fitted, starts, free, 1, random):
                starts[row, np.asarray(free)[row]] = cells[0]
            outputs = np.broadcast_to(~fitted.encoding.is_input, starts.shape)
            moved = model.engine.to_numpy(
                model.step(starts, random, n_steps, outputs if fitted.encoding.inputs else None)
            )
            parts.append(moved.astype(np.uint8, copy=False) if fitted.is_plain_bits else moved)
        states = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if fitted.is_plain_bits and not isinstance(v, pd.DataFrame):
            return states.view(bool)
        rows = fitted.encoding.decode(
            states, random.host, v if fitted.encoding.inputs else None, only_inputs=True
        )
        return (
            as_strings(list(map(list, rows)) if isinstance(rows, list) else rows, v)
            if are_sequences(v)
            else rows
        )

    def _require_same_structure(self) -> None:
        for name, before in self._ready.structure.items():
            if getattr(self, name) is not before and not np.array_equal(
                getattr(self, name), before
            ):
                raise ValueError(
                    f"{name} was {before!r} when this model was made, and only fit can change it."
                )

    def _require_whole(self, verb: str) -> None:
        self._require_no_inputs(verb)
        if self._ready.encoding.n_latent:
            raise ValueError(f"{verb} needs log p(x) in closed form, which a deep model lacks.")

    def _witnesses(self, X: Any) -> Any:
        fitted = self._ready
        rows, energies = scoring.witnesses(fitted, self._encode(X))
        if fitted.model.visible.is_discrete:
            fitted.bound = max(fitted.bound, distinct_energies_bound(energies))
        chosen = np.random.default_rng(0).permutation(rows.shape[0])[:1024]
        return fitted.model.engine.asarray(rows[chosen])

    def _complete_rows(self, X: Any, verb: str) -> Any:
        matrix = self._encode(X)
        if Rows(matrix, self._ready.model.visible.binary).has_gaps:
            raise ValueError(
                f"{verb} needs complete rows, but the input contains NaN or unseen values."
            )
        return matrix

    def _log_likelihoods(self, X: Any) -> tuple[scoring.Masses, Estimate]:
        fitted, matrix = self._ready, self._encode(X)
        emission = fitted.encoding.log_emission(X)
        if fitted.encoding.inputs:
            return scoring.conditional_log_likelihoods(fitted, matrix, emission)
        return scoring.log_likelihoods(fitted, matrix, emission, self._energy_shift)
