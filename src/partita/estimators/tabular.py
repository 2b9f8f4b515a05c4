"""The verbs of the estimators whose columns have types: the RBM and the pairwise model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from partita.arrays.functions import softplus
from partita.encoding.encoding import Encoding
from partita.estimators import interactions, scoring
from partita.estimators.base import Estimator


@dataclass(repr=False, eq=False, kw_only=True)
class Inputs:
    given: Any = None


class TableEstimator(Estimator):
    def _log_gains(self, states: np.ndarray) -> np.ndarray:
        """As ``Bipartite.log_gains`` gives them."""
        raise NotImplementedError

    def _pair_couplings(self) -> np.ndarray:
        """Between the statistics of the encoding without groups."""
        raise NotImplementedError

    def _infer_encoding(self: Any, X: Any, **options: Any) -> Encoding:
        encoding = super()._infer_encoding(X, **options)
        return encoding if self.given is None else encoding.with_inputs(self.given)

    def pseudo_likelihood(self, X: Any) -> np.ndarray:
        """sum_i log p(x_i | all other columns) for each row, which needs no log Z."""
        fitted, matrix = (
            self._discrete("pseudo_likelihood"),
            self._complete_rows(X, "pseudo_likelihood"),
        )
        layer, firsts = fitted.model.visible, fitted.model.visible.bounds[:-1]

        def of_states(states: Any) -> np.ndarray:
            gains = self._log_gains(fitted.model.engine.on_host(states))
            if not layer.is_binary:
                gains = np.logaddexp.reduceat(gains, firsts, axis=1)
            # A one-hot site's gains include staying as it is; a binary site's do not.
            terms = np.where(layer.binary[firsts], softplus(gains), gains)
            return -(terms * ~fitted.encoding.is_input[firsts]).sum(axis=1)

        parts = [
            scoring.over_binarisations(of_states, states, layer.binary)
            for _, states, _ in scoring.row_chunks(fitted, matrix)
        ]
        return np.concatenate(parts) + fitted.encoding.log_emission(X)

    def mutation_effects(self, sequence: Any) -> pd.DataFrame:
        """log p(mutant) - log p(sequence) for every change of one column.

        Parameters
        ----------
        sequence : str, or one row of the data

        Returns
        -------
        DataFrame with a row for each column of the data and a column for each label. For a numeric
        column the labels are its bins, and the effect is on the density at the bin's mean.
        """
        encoding = self._discrete("mutation_effects").encoding
        if encoding.is_merged:
            raise ValueError('Columns were merged into groups: fit with visible="binary".')
        state = encoding.encode_given(sequence)
        if len(state) != 1 or np.isnan(state).any():
            raise ValueError("mutation_effects takes one sequence, with no missing value.")
        gains, effects = self._log_gains(state)[0], {}
        for title, column, own in encoding.modelled_columns():
            values, labels = gains[own], column.states
            if column.bins:
                within = column.bins.log_densities(column.bins.means)
                values = values + within - within @ state[0, own]
            elif column.kind != "categorical":
                values = values * np.concatenate([state[0, own], 1 - state[0, own]])
            if not encoding.is_input[own.start]:
                effects[title] = dict(zip(labels, values, strict=True))
        return pd.DataFrame.from_dict(effects, orient="index")

    def interactions(self) -> pd.DataFrame:
        """The strength of each pair of columns' direct coupling, as columns x columns.

        It is the Frobenius norm of the pair's couplings, less the average-product correction. In
        an alignment the strongest pairs that lie apart in the sequence tend to touch.
        """
        return interactions.strengths(self._pair_couplings, self.encoding_)

    def _discrete(self, verb: str) -> Any:
        if not self._ready.model.visible.is_discrete:
            raise ValueError(f"{verb} needs discrete columns, and this model has Gaussian ones.")
        return self._ready
