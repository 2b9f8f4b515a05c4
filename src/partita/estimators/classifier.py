"""A classifier that is a joint model of the features and the label."""

import os
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.special import log_softmax, logsumexp
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from partita.arrays.functions import chunks
from partita.encoding.column import Column
from partita.encoding.encoding import Encoding
from partita.encoding.tables import LazyRows, Selection, as_table, cells, is_numeric
from partita.estimators import filling, fitting, parameters, records, scoring, thermal
from partita.estimators.core import note_features
from partita.estimators.rbm import RBM, RBMParameters
from partita.partition.estimate import Estimate
from partita.storage import model_file
from partita.training.discriminative import Hybrid

_LABEL = "<label>"
_WEIGHT = parameters.number("a number from 0 to 1", lambda x: 0 <= x <= 1)
_OWN_PARAMETERS = ("generative_weight", "unlabelled")


@dataclass(repr=False, eq=False, kw_only=True)
class RBMClassifier(ClassifierMixin, RBMParameters):
    """An RBM over (x, y), trained on log p(y | x) + generative_weight * log p(x).

    Parameters
    ----------
    generative_weight : float
        1 is the joint likelihood and 0 is purely discriminative. Unlabelled rows count through
        the generative term.
    unlabelled : label, None or "auto"
        What marks an unlabelled row, besides None and NaN. "auto" reads -1 so, as scikit-learn
        does, unless another label is negative or there is only one other; the labels -1, 0 and 1
        need a choice.
    n_components, learning_rate, ... :
        As for ``RBM``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    joint_ : RBM
        The model of the features and, in its last column, the position in ``classes_``.
    """

    generative_weight: float = 0.05
    unlabelled: Any = "auto"

    def fit(
        self, X: Any, y: Any, *, sample_weight: Any = None, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Train on labelled and unlabelled rows; ``X_val`` and ``y_val`` are for tuning only."""
        X, weights, y = fitting.weighted(X, sample_weight, _labels(y, X))
        y = self._marked(y)
        draft, encoding = self._unfitted_twin(X, y.dropna(), counts=parameters.counts_in(weights))
        validation = None if X_val is None else draft._joined(X_val, draft._codes(y_val))
        joined = draft._joined(X, draft._codes(y))
        objective = draft._objective(y.notna().all())
        try:
            fitting.fit(draft._joint, joined, weights, validation, None, encoding, **objective)
        finally:  # Ctrl-C leaves the best model so far, and a refusal leaves the last one.
            if draft.joint_.__sklearn_is_fitted__():
                self._adopt(draft.joint_, draft.classes_)
        return self

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, *, sample_weight: Any = None
    ) -> Self:
        """One pass in minibatches. The first call may name ``classes`` that it does not hold."""
        draft, encoding = self, None
        if not hasattr(self, "joint_"):
            X, sample_weight, y = fitting.weighted(X, sample_weight, _labels(y, X))
            labels = self._marked(y).dropna() if classes is None else pd.Series(classes)
            counts = parameters.counts_in(sample_weight)
            draft, encoding = self._unfitted_twin(X, labels, counts=counts, name_unused=True)
        joined = draft._joined(X, draft._codes(y))
        fitting.partial_fit(
            draft._joint, joined, sample_weight, encoding, **draft._objective(False)
        )
        self._adopt(draft.joint_, draft.classes_)
        return self

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """log p(y | x): exact on complete rows, and with missing cells summed out."""
        check_is_fitted(self)
        fitted, matrix = self._joint._ready, self._features.encode(X, type(self).__name__)
        n_classes = len(self.classes_)
        masses = np.empty((matrix.shape[0], n_classes))
        for chunk in chunks(matrix.shape[0], fitted.model.costs.row_size):
            rows = matrix[chunk]
            rows = rows.toarray() if scipy.sparse.issparse(rows) else rows
            for label, one_hot in enumerate(np.eye(n_classes, dtype=np.uint8)):
                joined = np.hstack([rows, np.tile(one_hot, (len(rows), 1))])
                masses[chunk, label] = scoring.log_masses(fitted, joined, False).values
        return log_softmax(masses, axis=1)

    def predict_proba(self, X: Any) -> np.ndarray:
        """p(y | x), with a column for each of ``classes_``."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]

    def score_samples(self, X: Any, y: Any = None) -> np.ndarray:
        """log p(x, y) for each row, or log p(x) without ``y``."""
        check_is_fitted(self)
        if y is not None:
            return self._joint.score_samples(self._joined(X, self._codes(y)))
        each = [
            self._joint.score_samples(self._joined(X, code)) for code in range(len(self.classes_))
        ]
        return logsumexp(each, axis=0)

    def log_partition(self, method: str = "auto", **options: Any) -> Estimate:
        """log Z of the joint model; see ``RBM.log_partition``."""
        check_is_fitted(self)
        if options.get("X") is not None:
            options["X"] = self._joined(options["X"], np.nan)
        return self._joint.log_partition(method, **options)

    def sample(
        self, n_samples: int = 1, *, label: Any = None, random_state: Any = None
    ) -> tuple[Any, np.ndarray]:
        """Equilibrium draws of (X, y), or of X given one ``label``."""
        check_is_fitted(self)
        given = None if label is None else {self._label_key: int(self._codes([label])[0])}
        random = self._joint._random_for(random_state)
        states = thermal.drawn_states(self._joint._ready, n_samples, random, given)[0]
        features, labels = np.split(states, [-len(self.classes_)], axis=1)
        return self._features.decode(features, random.host), self.classes_[labels.argmax(axis=1)]

    def impute(self, X: Any, y: Any = None) -> Any:
        """A copy of ``X`` with its missing cells filled, given the labels if there are any."""
        joint = self._joint
        matrix = joint.encoding_.encode(self._joined(X, np.nan if y is None else self._codes(y)))
        width = matrix.shape[1] - len(self.classes_)
        return self._features.fill(X, filling.likeliest_rows(joint._ready, matrix, width))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one .npz that ``partita.load`` opens."""
        check_is_fitted(self)
        header, arrays = records.record_of(self._joint)
        header["parameters"] |= {name: getattr(self, name) for name in _OWN_PARAMETERS}
        own = {
            "estimator": type(self).__name__,
            "classes": [self.classes_.dtype.str, self.classes_],
        }
        model_file.write(path, header | own, arrays)

    @classmethod
    def _restored(cls, header: dict[str, Any], arrays: dict[str, np.ndarray], **given: Any) -> Self:
        own = {name: header["parameters"].pop(name) for name in _OWN_PARAMETERS}
        joint, (dtype, classes) = records.restored(RBM, header, arrays, **given), header["classes"]
        self = cls(
            **{field.name: getattr(joint, field.name) for field in fields(RBMParameters)}, **own
        )
        self._adopt(joint, np.array(classes, dtype))
        return self

    @property
    def _label_key(self) -> int | str:
        return self._features.n_features if self._features.names is None else _LABEL

    @property
    def _joint(self) -> RBM:
        """The joint model, under this estimator's present parameters."""
        check_is_fitted(self)
        for name in ("_is_clone", *(field.name for field in fields(RBMParameters))):
            setattr(self.joint_, name, getattr(self, name))
        return self.joint_

    def _objective(self, is_labelled: bool) -> dict[str, Any]:
        """The settings that make the joint model a classifier; none for the plain likelihood."""
        parameters.require("generative_weight", self.generative_weight, _WEIGHT)
        if self.generative_weight == 1 and (is_labelled or self.method == "exact"):
            return {}
        if self.method == "exact":
            raise ValueError('method="exact" needs generative_weight=1.')
        return {"hybrid": Hybrid(len(self.classes_), float(self.generative_weight))}

    def _unfitted_twin(self, X: Any, labels: pd.Series, **options: Any) -> tuple[Self, Encoding]:
        """A copy with the classes and an untrained joint model, and that model's encoding."""
        twin = type(self)(**self.get_params(deep=False))
        twin._is_clone, twin.joint_ = self._is_clone, RBM()
        twin._features = features = twin._joint._infer_encoding(X, **options)
        known = np.array(labels.tolist())
        if len(known) == 0:
            raise ValueError("y has no label: every row is NaN or marked as unlabelled.")
        check_classification_targets(known)
        twin.classes_ = np.unique(known)
        if len(twin.classes_) < 2:
            raise ValueError("y has only one class, and a classifier needs two or more.")
        column = Column("categorical", "int64", tuple(range(len(twin.classes_))))
        names = features.names and (*features.names, _LABEL)
        return twin, replace(features, columns=(*features.columns, column), names=names)

    def _adopt(self, joint: RBM, classes: np.ndarray) -> None:
        encoding = joint.encoding_
        self._features: Encoding = replace(
            encoding, columns=encoding.columns[:-1], names=encoding.names and encoding.names[:-1]
        )
        self.joint_: RBM = joint
        self.classes_: np.ndarray = classes
        self.history_, self.settings_, self.n_iter_ = joint.history_, joint.settings_, joint.n_iter_
        note_features(self, self._features)

    def _marked(self, y: np.ndarray) -> pd.Series:
        """The labels, with NA for unlabelled rows."""
        labels = pd.Series(y, dtype=object)
        marker, seen = self.unlabelled, set(labels.dropna())
        if parameters.is_auto(marker):
            if seen == {-1, 0, 1}:
                raise ValueError(
                    "The labels are -1, 0 and 1. Say whether -1 marks unlabelled rows "
                    "(unlabelled=-1) or is a class (unlabelled=None)."
                )
            on_scale = any(isinstance(label, Real) and -1 != label < 0 for label in seen)
            marker = -1 if len(seen) > 2 and not on_scale else None
        return labels.mask(labels == marker)

    def _codes(self, y: Any) -> np.ndarray:
        labels = pd.Series(np.ravel(np.asarray(y, dtype=object)), dtype=object)
        codes = pd.Index(self.classes_.tolist(), dtype=object).get_indexer(labels)
        marker = -1 if parameters.is_auto(self.unlabelled) else self.unlabelled
        unknown = labels[(codes < 0) & labels.notna() & (labels != marker)]
        if len(unknown):
            raise ValueError(
                f"y holds {unknown.iloc[0]!r}, which is not among {self.classes_.tolist()}."
            )
        return np.where(codes < 0, np.nan, codes)

    def _joined(self, X: Any, codes: Any) -> Any:
        """``X`` with the codes as its last column."""
        table = as_table(X)
        self._features.encode(table[:1], type(self).__name__)  # Names a wrong column count.
        if np.ndim(codes) and len(codes) != table.shape[0]:
            raise ValueError(f"X has {table.shape[0]} rows, but y has {len(codes)}.")
        column = np.broadcast_to(np.float32(codes), table.shape[:1])
        if isinstance(table, pd.DataFrame):
            return table.assign(**{_LABEL: column})
        if scipy.sparse.issparse(table):
            return scipy.sparse.hstack(
                [table, scipy.sparse.csr_array(column[:, None])], format="csr"
            )
        labels = (label for own in self._features.columns for label in own.labels)
        fits_floats = is_numeric(table) and not any(
            abs(x) > 2**53 for x in labels if type(x) is int
        )
        dtype = np.result_type(table.dtype, column) if fits_floats else np.dtype(object)

        def compute(rows: Selection) -> np.ndarray:
            return np.column_stack([cells(table, rows).astype(dtype, copy=False), column[rows]])

        return LazyRows((table.shape[0], table.shape[1] + 1), dtype, compute)


def _labels(y: Any, X: Any) -> np.ndarray:
    if y is None:
        raise ValueError("RBMClassifier requires y to be passed, but the target y is None.")
    labels = column_or_1d(np.asarray(y, dtype=object), warn=True)
    if len(labels) != (n_rows := as_table(X).shape[0]):
        raise ValueError(f"X has {n_rows} rows, but y has {len(labels)}.")
    return labels
