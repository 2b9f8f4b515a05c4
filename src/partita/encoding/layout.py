"""Where each column's statistics lie, and how whole tables are turned into them."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from partita.arrays.functions import chunks
from partita.encoding.coder import Coder
from partita.encoding.column import Column, Label
from partita.encoding.merging import Merger
from partita.encoding.tables import (
    LazyRows,
    Padded,
    Selection,
    Table,
    as_bits,
    cells,
    holds_only_probabilities,
    is_numeric,
    shared_number_type,
)
from partita.encoding.ties import Ties
from partita.units.site import Site

LAZY_BYTES = 256_000_000
_KEPT_CODES = 1 << 22


class Layout:
    """Everything that an `Encoding` derives from its fields: coding, then merging."""

    def __init__(
        self,
        columns: Sequence[Column],
        names: Sequence[Label] | None,
        scale: float | None,
        binarize: float | None,
        groups: Sequence[Sequence[int]],
        inputs: Sequence[int],
        ties: Ties,
        n_latent: int,
    ) -> None:
        modelled = [j for j, column in enumerate(columns) if column.kind != "ignore"]
        titles = modelled if names is None else [names[j] for j in modelled]
        self.modelled, self.groups = np.array(modelled), groups
        self.coder = coder = Coder([columns[j] for j in modelled], titles, scale, binarize)
        self.merger = Merger(groups, ties, len(coder.owner)) if groups or ties.sets else None
        self.destination = self.merger.destination if self.merger else np.arange(len(coder.owner))
        self.n_known = self.merger.width if self.merger else len(coder.owner)
        self.width, self.n_latent = self.n_known + n_latent, n_latent
        self.is_scored = ~np.isin(self.modelled, inputs)
        self.is_input = np.zeros(self.width, bool)
        self.is_input[self.destination] = ~self.is_scored[coder.owner]
        self.has_inputs = bool(inputs)
        self.is_bit = np.isin(coder.kinds, ("binary", "spin"))[coder.owner]
        self.has_strays = bool(self.merger) or bool(coder.strays.any())
        self.has_emission = self.has_strays or bool(coder.bins) or len(coder.gaussian) > 0
        unlabelled = not (self.has_strays or coder.bins or len(coder.labelled))
        unlabelled &= len(modelled) == len(columns)
        self.is_plain_binary = unlabelled and not len(coder.gaussian)
        unscaled = bool((coder.center == 0).all() and (coder.spread == 1).all())
        self.is_unchanged = unlabelled and unscaled and binarize is None

    @cached_property
    def sites(self) -> tuple[Site, ...]:
        starts = self.destination[self.coder.starts].tolist()
        by_start = dict(zip(starts, (column.site for column in self.coder.columns), strict=True))
        for group in self.groups:
            for member in group:
                del by_start[self.destination[member]]
            by_start[self.destination[group[0]]] = Site("categorical", len(group) + 1)
        return *(by_start[start] for start in sorted(by_start)), *[Site("binary")] * self.n_latent

    def statistic_names(self) -> list[str]:
        plain = []
        for column, title in zip(self.coder.columns, self.coder.titles, strict=True):
            name = title if isinstance(title, str) else f"x{title}"
            labels = column.labels if column.kind == "categorical" else column.labels[1:]
            labels = tuple(column.bins.names) if column.bins else labels
            plain += [f"{name}={label}" for label in labels] or [name]
        names = np.array([f"deep{n - self.n_known}" for n in range(self.width)], object)
        names[self.destination[::-1]] = plain[::-1]  # A leader comes before its followers.
        if self.merger:
            names[self.merger.none] = [
                f"none of {plain[g[0]]}..{plain[g[-1]]}" for g in self.groups
            ]
        return names.tolist()

    def statistics_of(self, position: int) -> slice:
        j = np.searchsorted(self.modelled, position)
        start = int(self.destination[self.coder.starts[j]])
        return slice(start, start + int(self.coder.widths[j]))

    def split(self, statistics: np.ndarray) -> np.ndarray:
        """Undo the merging."""
        statistics = np.asarray(statistics)
        if statistics.ndim != 2 or statistics.shape[1] != self.width:
            raise ValueError(f"Expected rows of {self.width} statistics, not {statistics.shape}.")
        return self.merger.split(statistics) if self.merger else statistics[:, : self.n_known]

    def affine(self) -> tuple[sparse.csr_array, np.ndarray]:
        coder = self.coder
        kinds = [coder.kinds == "gaussian", coder.kinds == "spin"]
        slope = np.select(kinds, [1 / coder.spread, 0.5], 1.0)[coder.owner]
        shift = np.select(kinds, [-coder.center / coder.spread, 0.5], 0.0)[coder.owner]
        slope, shift = np.r_[slope, np.ones(self.n_latent)], np.r_[shift, np.zeros(self.n_latent)]
        matrix = sparse.diags_array(slope, format="csr")
        if not self.merger:
            return matrix, shift
        merging, offset = self.merger.affine()
        return matrix @ merging, shift @ merging + offset

    def encode(self, X: Table, positions: np.ndarray) -> Any:
        known = self._known_statistics(X, positions)
        return Padded.of(known, self.width) if self.n_latent else known

    def _known_statistics(self, X: Table, positions: np.ndarray) -> Any:
        for rows in chunks(*X.shape) if self.has_inputs else ():
            if (gaps := pd.isna(cells(X, rows, positions[~self.is_scored]))).any():
                title = self.coder.titles[
                    np.flatnonzero(~self.is_scored)[gaps.any(axis=0).argmax()]
                ]
                raise ValueError(
                    f"The input {title!r} has a missing value. Fill it, or drop those rows."
                )
        if isinstance(X, pd.DataFrame) and (dtype := shared_number_type(X)) is not None:
            X = X.to_numpy(dtype)
            if self.is_plain_binary and (np.diff(positions) < 0).any():
                X, positions = X[:, positions], np.arange(len(positions))
        if self.is_plain_binary and is_numeric(X):
            if not isinstance(X, np.ndarray) and sparse.issparse(X):
                if (bits := self._sparse_bits(sparse.csr_array(X))) is not None:
                    return bits
            elif self.is_unchanged and X.dtype.isnative:
                narrows = type(X) is np.ndarray and X.itemsize > 1 and X.size <= LAZY_BYTES
                if narrows and (bits := as_bits(X)) is not None:
                    return bits
                if holds_only_probabilities(X):
                    return X
        n_rows = X.shape[0]
        parts = list(chunks(n_rows, max(self.width, X.shape[1])))
        codes: Callable[[Selection], np.ndarray] = partial(self.coder.codes, X, positions)
        # Frames and text are slow to index, and their codes are no larger than they are.
        if n_rows * len(positions) <= _KEPT_CODES or not is_numeric(X):
            found = [codes(rows) for rows in parts]
            codes = (found[0] if len(found) == 1 else np.concatenate(found)).__getitem__
        dtype = np.result_type(*{self._checked_dtype(codes(rows)) for rows in parts})
        if dtype.kind == "f":
            self.coder.warn_of_strangers(X, positions, parts[0], codes(parts[0]))
        lazy = LazyRows((n_rows, self.n_known), dtype, partial(self._statistics, codes, dtype))
        return lazy if n_rows * self.width * dtype.itemsize > LAZY_BYTES else np.asarray(lazy)

    def _sparse_bits(self, X: sparse.csr_array) -> sparse.csr_array | None:
        """Return None where the dense route must mark gaps, turn zeros on or raise an error."""
        data, scale, threshold = X.data, self.coder.scale, self.coder.binarize
        if not np.isfinite(data).all() or (threshold is not None and threshold < 0):
            return None
        if threshold is not None:
            data = (data / (scale or 1) > threshold).astype(np.uint8)
        elif scale is not None:
            data = (data / scale).astype(np.float32)
        if not holds_only_probabilities(data[:, None]):
            return None
        if data is X.data:
            return X
        bits = sparse.csr_array((data, X.indices, X.indptr), shape=X.shape, copy=True)
        bits.eliminate_zeros()
        return bits

    def _checked_dtype(self, codes: np.ndarray) -> np.dtype:
        if self.merger:
            self.merger.check(codes[:, self.coder.owner[self.merger.members]])
        return self.coder.narrowest_dtype(codes)

    def _statistics(
        self, codes: Callable[[Selection], np.ndarray], dtype: np.dtype, rows: Selection
    ) -> np.ndarray:
        statistics = self.coder.statistics(codes(rows), dtype)
        if self.has_inputs:  # An unseen value of an input adds nothing.
            statistics = np.where(self.is_input & np.isnan(statistics), 0, statistics)
        return self.merger.merge(statistics) if self.merger else statistics

    def log_emission(self, X: Table, positions: np.ndarray) -> np.ndarray:
        coder, total = self.coder, np.empty(X.shape[0])
        log_jacobian = -np.log(coder.spread[coder.gaussian]) * self.is_scored[coder.gaussian]
        for rows in chunks(*X.shape):
            is_plain = is_numeric(X) and not (self.has_strays or coder.bins)
            if is_plain and not np.isnan(cells(X, rows)).any():
                total[rows] = log_jacobian.sum()
                continue
            codes = coder.codes(X, positions, rows)
            # A row sum, unlike a matrix product, does not depend on the row's neighbours.
            observed = np.ascontiguousarray(~np.isnan(codes[:, coder.gaussian]))
            total[rows] = (observed * log_jacobian).sum(axis=1)
            if coder.strays.any():
                terms = coder.log_strays(X, positions, rows, codes)
                total[rows] += (terms * self.is_scored[coder.strays > 0]).sum(axis=1)
            for j, values in coder.numbers(X, positions, rows).items():
                total[rows] += coder.bins[j].log_densities(values) * self.is_scored[j]
            if self.merger:
                total[rows] += self.merger.log_emission(codes[:, coder.owner[self.merger.members]])
        return total
