"""The map between a user's table and the statistics that a model sees."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from partita.arrays.functions import chunks
from partita.encoding import containers, records
from partita.encoding.column import Column, Label
from partita.encoding.inference import infer_columns, position_of
from partita.encoding.layout import Layout
from partita.encoding.merging import checked_merges
from partita.encoding.plain import columns_of_kinds, uniform_columns
from partita.encoding.sequences import are_sequences, as_frame, as_strings
from partita.encoding.tables import as_table
from partita.encoding.ties import NO_TIES, Ties
from partita.units.site import Site


@dataclass(frozen=True, repr=False)
class Encoding:
    """Turns tables into a matrix of statistics, and statistics back into tables.

    A binary column is one 0/1 statistic, a categorical or numeric column a one-hot block and a
    Gaussian column one standardised number, in the user's order. A gap is NaN in all of its
    statistics. Build one with `infer`, `uniform` or `from_dict`.
    """

    columns: tuple[Column, ...]
    names: tuple[Label, ...] | None = None
    container: str = "array"
    scale: float | None = None
    binarize: float | None = None
    groups: tuple[tuple[int, ...], ...] = ()
    inputs: tuple[int, ...] = ()
    ties: Ties = NO_TIES
    n_latent: int = 0
    """Binary sites after the user's, which are always missing: a deep model's even layers."""

    def __post_init__(self) -> None:
        _check_transform(self.scale, self.binarize)

    @classmethod
    def infer(
        cls,
        X: Any,
        visible: Any = "auto",
        *,
        scale: float | None = None,
        binarize: float | None = None,
        counts: Any = None,
        name_unused: bool = False,
    ) -> "Encoding":
        """Choose each column's type from the data.

        Parameters
        ----------
        X : array, memory map, HDF5 dataset, sparse matrix or DataFrame, (n_samples, n_features)
        visible : str, sequence of str, or dict from column name or index to str
            "auto", "binary", "spin", "categorical", "numeric", "gaussian" or "ignore".
        scale : float, optional
            Divides the numeric binary columns.
        binarize : float, optional
            After scaling, values above this become 1 and the others 0.
        counts : array of positive int, (n_samples,), optional
            How often each row repeats. Identifiers are recognised on the rows as given.
        name_unused : bool
            Give a state, and so a name, to the declared categories that no row holds, as a first
            batch must for later ones.
        """
        _check_transform(scale, binarize)
        scale, binarize = (None if value is None else float(value) for value in (scale, binarize))
        table = as_table(X)
        names = containers.names_of(table)
        counts = (
            np.broadcast_to(1.0, table.shape[0]) if counts is None else np.asarray(counts, float)
        )
        if counts.shape != table.shape[:1] or not counts.min() >= 1:
            raise ValueError(f"counts needs a number from 1 up for each of {table.shape[0]} rows.")
        columns = infer_columns(table, names, visible, scale, binarize, counts, name_unused)
        return cls(tuple(columns), names, containers.container_of(X), scale, binarize)

    @classmethod
    def uniform(cls, kind: str, n_features: int, n_states: int | None = None) -> "Encoding":
        """Return the encoding of columns of one kind, with no standardising."""
        return cls(uniform_columns(kind, n_features, n_states))

    @classmethod
    def of_kinds(
        cls, visible: Any, n_statistics: int, n_states: Any, scale: Any, binarize: Any
    ) -> "Encoding":
        """Return the unstandardised encoding of one kind, or one a column; "auto" is binary."""
        columns = columns_of_kinds(visible, n_statistics, n_states, scale)
        return cls(columns, scale=scale, binarize=binarize)

    def with_groups(self, groups: Sequence[Sequence[int]], ties: Any = NO_TIES) -> "Encoding":
        """Return an encoding in which each group of K binary sites is one site of K + 1 states.

        Each set of ``Ties`` becomes one binary site. Both index the statistics of the unmerged
        encoding, and replace any present. Members that are not binary sites are left out.
        """
        groups, ties = checked_merges(self._layout.is_bit, groups, Ties(*ties))
        return replace(self, groups=groups, ties=ties)

    @property
    def is_merged(self) -> bool:
        return bool(self.groups or self.ties.sets)

    def unmerged(self) -> "Encoding":
        """Return the encoding whose statistics follow the user's columns."""
        return replace(self, groups=(), ties=NO_TIES, n_latent=0)

    def with_inputs(self, columns: Any) -> "Encoding":
        """Return an encoding in which these columns, by name or index, are given and not scored."""
        columns = [columns] if isinstance(columns, str | Real) else columns
        inputs = tuple(sorted({self._modelled_position(column) for column in columns}))
        if len(inputs) == len(self._layout.modelled):
            raise ValueError("given names every column, which leaves none to model.")
        return replace(self, inputs=inputs)

    def closed(self) -> "Encoding":
        """Return an encoding in which an unseen value is an error."""
        columns = tuple(column._replace(stray=0.0) for column in self.columns)
        return self if columns == self.columns else replace(self, columns=columns)

    def heated(self, beta: float) -> tuple["Encoding", np.ndarray]:
        """Return the encoding for p(x)^beta, and what that adds to each statistic's field."""
        columns, lifts = list(self.columns), np.zeros(self._layout.width)
        for j, column in enumerate(self.columns):
            if column.bins:
                bins, lifts[self._layout.statistics_of(j)] = column.bins.heated(beta)
                columns[j] = column._replace(bins=bins)
        return replace(self, columns=tuple(columns)) if lifts.any() else self, lifts

    def to_dict(self) -> dict[str, Any]:
        """Return a JSON-safe description, which holds no rows and no identifiers."""
        return records.to_record(self)

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> "Encoding":
        """Check and rebuild what `to_dict` returned."""
        try:
            encoding = cls(**records.fields_of(record))
            groups, ties = record["groups"], Ties(*record.get("ties", ()))
            return encoding.with_groups(groups, ties) if groups or ties.sets else encoding
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise ValueError(f"The description of the columns is damaged: {error!r}.") from error

    @cached_property
    def _layout(self) -> Layout:
        own = self.columns, self.names, self.scale, self.binarize
        return Layout(*own, self.groups, self.inputs, self.ties, self.n_latent)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __repr__(self) -> str:
        return f"<Encoding of {self.describe()}>"

    @property
    def n_features(self) -> int:
        """The number of the user's columns, ignored ones included."""
        return len(self.columns)

    @property
    def feature_names(self) -> list[str] | None:
        """The column names, if the data had names and all are strings."""
        if self.names is None or not all(isinstance(name, str) for name in self.names):
            return None
        return [str(name) for name in self.names]

    @property
    def kinds(self) -> list[str]:
        """Each column's type: binary, spin, categorical, numeric, gaussian or ignore."""
        return [column.kind for column in self.columns]

    @property
    def sites(self) -> list[Site]:
        """The model's variables, in the order of the statistics."""
        return list(self._layout.sites)

    @property
    def statistic_names(self) -> list[str]:
        """One name per statistic, such as "age" or "colour=red"."""
        return self._layout.statistic_names()

    @property
    def is_identity(self) -> bool:
        """Whether numeric input is its own statistics: binary, or Gaussian and unscaled."""
        return self._layout.is_unchanged and not self.n_latent

    def column_slice(self, column: Any) -> slice:
        """Return the statistics of a column, given by name or index."""
        return self._layout.statistics_of(self._modelled_position(column))

    def column_labels(self, column: Any) -> list[Label]:
        """Return a column's labels: one per statistic, (off, on) if binary, none for numbers."""
        chosen = self.columns[self._modelled_position(column)]
        return [] if chosen.bins else chosen.states

    def modelled_columns(self) -> list[tuple[Label, Column, slice]]:
        """Return each modelled column's name or index, its description and its statistics."""
        layout, coder = self._layout, self._layout.coder
        places = map(layout.statistics_of, layout.modelled.tolist())
        return list(zip(coder.titles, coder.columns, places, strict=True))

    @property
    def is_input(self) -> np.ndarray:
        """For each statistic."""
        return self._layout.is_input

    def _modelled_position(self, column: Any) -> int:
        position = position_of(column, self.names, self.n_features)
        if self.columns[position].kind == "ignore":
            raise ValueError(f"Column {column!r} is ignored: the model knows nothing of it.")
        return position

    def describe(self) -> str:
        """Return one line that says which types were chosen."""
        parts = []
        for kind, count in Counter(self.kinds).items():
            part = f"{count} {'ignored' if kind == 'ignore' else kind}"
            if count < self.n_features and (count <= 4 or kind == "ignore"):
                titles = zip(self.names or range(self.n_features), self.kinds, strict=True)
                shown = [str(title) for title, its_kind in titles if its_kind == kind][:8]
                part += f" ({', '.join(shown + ['...'] * (count > 8))})"
            parts.append(part)
        notes = [f"{self.n_features} columns: {', '.join(parts)}"]
        if self.scale is not None:
            notes.append(f"divided by {self.scale:g}")
        if self.binarize is not None:
            notes.append(f"on above {self.binarize:g}")
        if self.inputs:
            notes.append(f"{len(self.inputs)} given")
        if self.groups:
            notes.append(f"{sum(map(len, self.groups))} merged into {len(self.groups)} group(s)")
        if self.ties.sets:
            notes.append(f"{len(self.ties.followers)} tied to another")
        return "; ".join(notes)

    def encode(self, X: Any, owner: str = "RBM") -> Any:
        """Validate ``X`` and return its statistics; ``owner`` is named in errors.

        Returns
        -------
        ndarray, csr_array or LazyRows, (n_samples, n_statistics)
            ``X`` itself if it is binary and in bytes, on disk or large; CSR if it is sparse and
            binary. Otherwise uint8, float32 (with gaps or grey levels) or float64 (with Gaussian
            sites), computed on demand if over 256 MB.
        """
        return self._layout.encode(*self._locate(X, owner))

    def given_rows(self, given: Any) -> Any:
        """Return {column: value}, a row or some columns of rows as a table with gaps."""
        if isinstance(given, str):
            return given
        if isinstance(given, pd.Series):
            given = given.to_dict()
        if isinstance(given, Mapping):
            row = np.full((1, self.n_features), None)
            for column, value in given.items():
                if np.ndim(value):
                    raise ValueError(f"Give one value for column {column!r}, not {value!r}.")
                row[0, self._modelled_position(column)] = value
            return row
        if isinstance(given, pd.DataFrame):
            has_own = self.names is not None and set(given.columns) <= set(self.names)
            return given.reindex(columns=list(self.names or ())) if has_own else given
        is_one_string = are_sequences(given) and len(given) == 1 < self.n_features
        return [list(given)] if np.ndim(given) == 1 and not is_one_string else given

    def encode_given(self, given: Any) -> np.ndarray:
        """Return float statistics for what `given_rows` takes; NaN where not given."""
        # Nothing can be conditioned on an unseen value.
        statistics = self.closed().encode(self.given_rows(given))
        return np.array(statistics.toarray() if sparse.issparse(statistics) else statistics, float)

    def log_emission(self, X: Any) -> np.ndarray | float:
        """Return what turns log p(statistics) into log p(row): one value per row, or 0.0.

        It is each number's log-density within its bin, or its log Jacobian, plus the terms of
        groups and of unseen values.
        """
        if not self._layout.has_emission:
            return 0.0
        return self._layout.log_emission(*self._locate(X))

    def decode(
        self,
        states: np.ndarray,
        generator: Any = None,
        given: Any = None,
        only_inputs: bool = False,
    ) -> Any:
        """Return states in the training data's container, labels, scales and dtypes.

        ``generator`` draws the values within bins, but for those that are ``given``, or with
        ``only_inputs`` for the inputs among them. Ignored columns are left out.
        """
        statistics, coder = self._layout.split(states), self._layout.coder
        if self._layout.is_plain_binary and self._layout.is_unchanged:
            return self._pack(statistics, cast=True)
        values = coder.values(statistics, generator)
        for j, known in self._numbers(None if given is None else self.given_rows(given)).items():
            if not (only_inputs and self._layout.is_scored[j]):
                values[:, j] = np.where(np.isnan(known), values[:, j], known)
        return self._pack(values, cast=True)

    def decode_means(self, means: np.ndarray) -> Any:
        """Return numbers' means in the user's scale, and other columns' likeliest labels."""
        values = self._layout.coder.values(self._layout.split(means), None, means=True)
        return self._pack(values, cast=False)

    def probabilities(self, means: np.ndarray, X: Any = None) -> pd.DataFrame:
        """Return expected statistics by name. Numbers give their mean, or their value in ``X``."""
        if self.ties.sets or self.n_latent:
            return self.unmerged().probabilities(self._layout.split(means), X)
        coder, destination, known = self._layout.coder, self._layout.destination, self._numbers(X)
        values, names = np.array(means, np.float64), self.statistic_names
        where, kept = destination[coder.starts[coder.gaussian]], np.ones(len(names), bool)
        values[:, where] *= coder.spread[coder.gaussian]
        values[:, where] += coder.center[coder.gaussian]
        for j, bins in coder.bins.items():
            own = self._layout.statistics_of(self._layout.modelled[j])
            given, kept[own.start + 1 : own.stop] = known.get(j, np.nan), False
            values[:, own.start] = np.where(np.isnan(given), values[:, own] @ bins.means, given)
            names[own.start] = names[own.start].rpartition("=")[0]
        return pd.DataFrame(values, columns=names).loc[:, kept]

    def _numbers(self, X: Any) -> dict[int, np.ndarray]:
        return {} if X is None else self._layout.coder.numbers(*self._locate(X), slice(None))

    def fill(self, X: Any, states: Any, generator: Any = None) -> Any:
        """Return a copy of ``X`` in which only the missing cells are taken from ``states``.

        Only the rows with gaps are read from ``states``, a few at a time. Numbers are drawn
        with the ``generator``, or else guessed from their bins' probabilities.
        """
        table, positions = self._locate(X)
        if len(states) != table.shape[0]:
            raise ValueError(f"X has {table.shape[0]} rows, but there are {len(states)} states.")
        rows, places = containers.find_gaps(table, positions)
        gappy, owners = np.unique(rows, return_inverse=True)
        values = [np.empty(0)]
        for chunk in chunks(len(gappy), self._layout.width):
            block = self._layout.coder.values(self._layout.split(states[gappy[chunk]]), generator)
            inside = slice(*np.searchsorted(owners, [chunk.start, chunk.stop]))
            values.append(block[owners[inside] - chunk.start, places[inside]])
        filled = containers.fill_gaps(table, rows, positions[places], np.concatenate(values))
        if are_sequences(X):
            return as_strings(filled, X)
        return type(X)(filled) if sparse.issparse(X) else filled

    def affine(self) -> tuple[sparse.csr_array, np.ndarray]:
        """Return (A, shift) such that statistics = public statistics @ A + shift.

        Public statistics are the modelled columns in the user's terms: spins as +-1, Gaussians
        unstandardised, binaries as 0/1, categoricals one-hot and groups as their own columns.
        """
        return self._layout.affine()

    def _locate(self, X: Any, owner: str = "RBM") -> tuple[Any, np.ndarray]:
        if are_sequences(X):
            labels = set(self._layout.coder.labels) or {0, 1}
            return as_frame(X, labels, len(self._layout.modelled)), np.arange(
                len(self._layout.modelled)
            )
        table = as_table(X)
        return table, containers.locate_columns(
            table, self.names, self.n_features, self._layout.modelled, owner
        )

    def _pack(self, values: np.ndarray, *, cast: bool) -> Any:
        coder = self._layout.coder
        return containers.pack(values, self.container, coder.columns, coder.titles, cast=cast)


def _check_transform(scale: Any, binarize: Any) -> None:
    if scale is not None and not (isinstance(scale, Real) and 0 < float(scale) < math.inf):
        raise ValueError(f"scale must be a positive number, not {scale!r}.")
    if binarize is not None and (
        isinstance(binarize, bool) or not isinstance(binarize, Real) or not math.isfinite(binarize)
    ):
        raise ValueError(f"binarize must be a threshold such as 0.5, not {binarize!r}.")
