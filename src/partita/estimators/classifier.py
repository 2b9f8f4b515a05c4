"""A classifier that is a joint model of the features and the label."""

import os
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.special import log_softmax, logsumexp
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from partita.arrays.functions import chunks
from partita.encoding.column import Column
from partita.encoding.encoding import Encoding
from partita.encoding.tables import LazyRows, Selection, as_table, cells, is_numeric
from partita.estimators import parameters, scoring
from partita.estimators.rbm import RBM
from partita.estimators.trainable import note_features
from partita.partition.estimate import Estimate
from partita.storage import model_file
from partita.training.discriminative import Hybrid

_LABEL = "<label>"
_WEIGHT = parameters.number("a number from 0 to 1", lambda x: 0 <= x <= 1)
_OWN_PARAMETERS = ("generative_weight", "unlabelled")


class JointRBM(RBM):
    """An RBM whose last column is the number of a class."""

    hybrid: Hybrid | None
    joint_encoding: Encoding

    def _infer_encoding(self, X: Any) -> Encoding:
        return self.joint_encoding

    def _may_group_columns(self) -> bool:
        return False

    def _storable(self, given: dict[str, Any]) -> dict[str, Any]:
        return super()._storable(given) | {
            "generative_weight": self.hybrid.weight if self.hybrid else 1
        }


class RBMClassifier(ClassifierMixin, BaseEstimator):
    """An RBM over (x, y), trained on log p(y | x) + generative_weight * log p(x).

    Parameters
    ----------
    generative_weight : float
        1 is the joint likelihood and 0 is purely discriminative. Unlabelled rows count through
        the generative term.
    unlabelled : label, None or "auto"
        What marks an unlabelled row, besides None and NaN. "auto" reads -1 so, as scikit-learn
        does, unless there is only one other label; the labels -1, 0 and 1 need a choice.
    n_components, learning_rate, ... :
        As for ``RBM``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    joint_ : RBM
        The model of the features and, in its last column, the position in ``classes_``.
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        generative_weight: float = 0.05,
        unlabelled: Any = "auto",
        learning_rate: float | str = "auto",
        batch_size: int | str = "auto",
        n_iter: int | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        visible: Any = "auto",
        hidden: str = "binary",
        method: str = "auto",
        k: int | str = "auto",
        n_chains: int | str = "auto",
        optimizer: str = "auto",
        momentum: float | str = "auto",
        schedule: str = "auto",
        validation_fraction: float | str = "auto",
        centered: bool | str = "auto",
        l1: float | str = "auto",
        l2: float | str = "auto",
        effort: str = "normal",
        scale: float | None = None,
        binarize: float | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        device: str = "cpu",
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.generative_weight = generative_weight
        self.unlabelled = unlabelled
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.n_iter = n_iter
        self.verbose = verbose
        self.random_state = random_state
        self.visible = visible
        self.hidden = hidden
        self.method = method
        self.k = k
        self.n_chains = n_chains
        self.optimizer = optimizer
        self.momentum = momentum
        self.schedule = schedule
        self.validation_fraction = validation_fraction
        self.centered = centered
        self.l1 = l1
        self.l2 = l2
        self.effort = effort
        self.scale = scale
        self.binarize = binarize
        self.checkpoint = checkpoint
        self.device = device
        self.n_jobs = n_jobs

    def fit(
        self, X: Any, y: Any, *, sample_weight: Any = None, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Train on labelled and unlabelled rows; ``X_val`` and ``y_val`` are for tuning only."""
        y = self._marked(y)
        draft = self._unfitted_twin(X, y.dropna())
        validation = None if X_val is None else draft._joined(X_val, draft._codes(y_val))
        try:
            draft.joint_.fit(
                draft._joined(X, draft._codes(y)), sample_weight=sample_weight, X_val=validation
            )
        finally:  # Ctrl-C leaves the best model so far, and a refusal leaves the last one.
            if draft.joint_.__sklearn_is_fitted__():
                self._adopt(draft.joint_, draft.classes_)
        return self

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, *, sample_weight: Any = None
    ) -> Self:
        """One pass in minibatches. The first call may name ``classes`` that it does not hold."""
        draft = self
        if not hasattr(self, "joint_"):
            draft = self._unfitted_twin(
                X, self._marked(y).dropna() if classes is None else pd.Series(classes)
            )
        draft.joint_.partial_fit(draft._joined(X, draft._codes(y)), sample_weight=sample_weight)
        self._adopt(draft.joint_, draft.classes_)
        return self

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """log p(y | x): exact on complete rows, and with missing cells summed out."""
        check_is_fitted(self)
        fitted, matrix = self.joint_._ready, self._features.encode(X, type(self).__name__)
        n_classes, no_grey = len(self.classes_), np.zeros_like(fitted.binary)
        masses = np.empty((matrix.shape[0], n_classes))
        for chunk in chunks(matrix.shape[0], fitted.model.row_footprint):
            rows = matrix[chunk]
            rows = rows.toarray() if scipy.sparse.issparse(rows) else rows
            for label, one_hot in enumerate(np.eye(n_classes, dtype=np.uint8)):
                joined = np.hstack([rows, np.tile(one_hot, (len(rows), 1))])
                masses[chunk, label] = scoring.log_masses(fitted.precise, joined, no_grey).values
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
            return self.joint_.score_samples(self._joined(X, self._codes(y)))
        each = [
            self.joint_.score_samples(self._joined(X, code)) for code in range(len(self.classes_))
        ]
        return logsumexp(each, axis=0)

    def log_partition(self, method: str = "auto", **options: Any) -> Estimate:
        """log Z of the joint model; see ``RBM.log_partition``."""
        check_is_fitted(self)
        if options.get("X") is not None:
            options["X"] = self._joined(options["X"], np.nan)
        return self.joint_.log_partition(method, **options)

    def sample(
        self, n_samples: int = 1, *, label: Any = None, random_state: Any = None
    ) -> tuple[Any, np.ndarray]:
        """Equilibrium draws of (X, y), or of X given one ``label``."""
        check_is_fitted(self)
        given = None if label is None else {self._label_key: int(self._codes([label])[0])}
        rows = self.joint_.sample(n_samples, given=given, random_state=random_state)
        states = np.asarray(self.joint_.encoding_.encode(rows))
        features, labels = np.split(states, [-len(self.classes_)], axis=1)
        return self._features.decode(features), self.classes_[labels.argmax(axis=1)]

    def impute(self, X: Any, y: Any = None) -> Any:
        """A copy of ``X`` with its missing cells filled, given the labels if there are any."""
        check_is_fitted(self)
        joined = self._joined(X, np.nan if y is None else self._codes(y))
        width = self.joint_._ready.model.width - len(self.classes_)
        return self._features.fill(X, self.joint_._likeliest_rows(joined, width))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one .npz that ``partita.load`` opens."""
        check_is_fitted(self)
        header, arrays = self.joint_._record()
        header["parameters"] |= {name: getattr(self, name) for name in _OWN_PARAMETERS}
        own = {
            "estimator": type(self).__name__,
            "classes": [self.classes_.dtype.str, self.classes_],
        }
        model_file.write(path, header | own, arrays)

    @classmethod
    def _restored(cls, header: dict[str, Any], arrays: dict[str, np.ndarray], **given: Any) -> Self:
        own = {name: header["parameters"].pop(name) for name in _OWN_PARAMETERS}
        joint, (dtype, classes) = JointRBM._restored(header, arrays, **given), header["classes"]
        self = cls(**joint.get_params(), **own)
        joint.hybrid, joint.joint_encoding = self._hybrid(len(classes)), joint.encoding_
        self._adopt(joint, np.array(classes, dtype))
        return self

    @property
    def _label_key(self) -> int | str:
        return self._features.n_features if self._features.names is None else _LABEL

    def _hybrid(self, n_classes: int) -> Hybrid | None:
        parameters.require("generative_weight", self.generative_weight, _WEIGHT)
        if self.method == "exact" and self.generative_weight < 1:
            raise ValueError('method="exact" needs generative_weight=1.')
        return (
            Hybrid(n_classes, float(self.generative_weight)) if self.generative_weight < 1 else None
        )

    def _unfitted_twin(self, X: Any, labels: pd.Series) -> Self:
        """A copy with the classes, the encodings and a joint model yet to be trained."""
        given = self.get_params(deep=False)
        twin = type(self)(**given)
        twin._features = Encoding.infer(X, self.visible, scale=self.scale, binarize=self.binarize)
        known = np.array(labels.tolist())
        if len(known) == 0:
            raise ValueError("y has no label: every row is NaN or marked as unlabelled.")
        check_classification_targets(known)
        twin.classes_ = np.unique(known)
        if len(twin.classes_) < 2:
            raise ValueError("y has only one class, and a classifier needs two or more.")
        names = twin._features.names
        column = Column("categorical", "int64", tuple(range(len(twin.classes_))))
        twin.joint_ = JointRBM(**{name: given[name] for name in given.keys() - _OWN_PARAMETERS})
        twin.joint_.hybrid = self._hybrid(len(twin.classes_))
        twin.joint_.joint_encoding = replace(
            twin._features,
            columns=(*twin._features.columns, column),
            names=names and (*names, _LABEL),
        )
        return twin

    def _adopt(self, joint: JointRBM, classes: np.ndarray) -> None:
        encoding = joint.encoding_
        self._features: Encoding = replace(
            encoding, columns=encoding.columns[:-1], names=encoding.names and encoding.names[:-1]
        )
        self.joint_: JointRBM = joint
        self.classes_: np.ndarray = classes
        self.history_, self.settings_, self.n_iter_ = joint.history_, joint.settings_, joint.n_iter_
        note_features(self, self._features)

    def _marked(self, y: Any) -> pd.Series:
        """The labels, with NA for unlabelled rows."""
        if y is None:
            raise ValueError("RBMClassifier requires y to be passed, but the target y is None.")
        labels = pd.Series(column_or_1d(np.asarray(y, dtype=object), warn=True), dtype=object)
        marker, seen = self.unlabelled, set(labels.dropna())
        if parameters.is_auto(marker):
            if seen == {-1, 0, 1}:
                raise ValueError(
                    "The labels are -1, 0 and 1. Say whether -1 marks unlabelled rows "
                    "(unlabelled=-1) or is a class (unlabelled=None)."
                )
            marker = -1 if len(seen) > 2 else None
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
        dtype = np.result_type(table.dtype, column) if is_numeric(table) else np.dtype(object)

        def compute(rows: Selection) -> np.ndarray:
            return np.column_stack([cells(table, rows).astype(dtype, copy=False), column[rows]])

        return LazyRows((table.shape[0], table.shape[1] + 1), dtype, compute)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = RBM().__sklearn_tags__().input_tags
        return tags
