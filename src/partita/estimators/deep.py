"""What the deep estimators share: their parameters, their layers and their features."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from partita.arrays.memory import require_memory
from partita.encoding.tables import LazyRows
from partita.estimators import parameters
from partita.estimators.core import Core


@dataclass(repr=False, eq=False)
class DeepParameters(parameters.TableParameters):
    layer_sizes: Any = (128, 128)


class Deep(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DeepParameters, Core):
    """Hidden layers are numbered from 0, next to the data, as in ``layer_sizes``."""

    def _features(self, X: Any, layer: int = -1) -> LazyRows:
        raise NotImplementedError

    def _visible_means(self, hidden: np.ndarray, depth: int) -> np.ndarray:
        raise NotImplementedError

    @property
    def weights_(self) -> list[np.ndarray]:
        raise NotImplementedError

    @property
    def components_(self) -> np.ndarray:
        return self.weights_[0].T

    def transform(self, X: Any, layer: int = -1) -> np.ndarray:
        """The means of one hidden layer, by default the top one, given each row."""
        features = self._features(X, layer)
        require_memory(features.shape, features.dtype.itemsize, "The features")
        return np.asarray(features)

    def inverse_transform(self, H: Any, layer: int = -1) -> Any:
        """The data that this layer's values stand for; a labelled column's likeliest label."""
        depth, hidden = self._depth(layer), check_array(H, dtype=np.float64, input_name="H")
        if hidden.shape[1] != (size := self._sizes[depth]):
            raise ValueError(f"H has {hidden.shape[1]} columns, but that layer has {size} units.")
        return self.encoding_.decode_means(self._visible_means(hidden, depth))

    @property
    def _sizes(self) -> list[int]:
        check_is_fitted(self)
        return self.settings_["layer_sizes"]

    @property
    def _n_features_out(self) -> int:
        return self._sizes[-1]

    def _depth(self, layer: int) -> int:
        count = len(self._sizes)
        allowed = parameters.number(
            f"a number from 0 to {count - 1}, or -1", lambda x: -count <= x < count, Integral
        )
        parameters.require("layer", layer, allowed)
        return layer % count

    def _choices(self) -> dict[str, Any]:
        return {"layer_sizes": [int(size) for size in self.layer_sizes]}
