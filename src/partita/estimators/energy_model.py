"""A user's own energy as a scikit-learn estimator."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from partita.arrays.engine import Random
from partita.arrays.rows import Rows
from partita.encoding.encoding import Encoding
from partita.estimators import parameters
from partita.estimators.base import Estimator
from partita.estimators.core import STRUCTURE
from partita.estimators.fitted import Fitted
from partita.estimators.parameters import COUNT, POSITIVE, one_of, require
from partita.models.custom import network
from partita.models.custom.binary import BinaryEnergy
from partita.models.custom.network import Network
from partita.models.custom.real import RealEnergy
from partita.models.geometric import Normal
from partita.sampling.modes import Modes

_SAMPLERS = {"real": ("hmc", "mala"), "binary": ("gibbs", "flips")}
_KINDS = {"real": "gaussian", "binary": "binary"}
_WEIGHTS = "energy."
_EFFORT = 4.0  # An update costs far more than an RBM's, and a network needs as many.


@dataclass(repr=False, eq=False)
class EnergyModel(Estimator):
    """p(x) = exp(-energy(x)) / Z for your own energy, trained by maximum likelihood.

    Parameters
    ----------
    energy : torch.nn.Module or callable
        From a float tensor of shape (n, n_features), in the data's own coordinates, to n
        energies. A copy is used, in evaluation mode. A plain function has nothing to train.
    domain : {"real", "binary"}
    n_features : int, optional
        Lets the energy be used without ``fit``, exactly as it is.
    base_scale : float or None
        ``fit`` adds to a real energy that of a Gaussian with the data's means, and with this many
        times their standard deviations, so that Z is finite. None adds nothing.
    sampler : {"auto", "hmc", "mala", "gibbs", "flips"}
        Hamiltonian or Metropolis-adjusted Langevin moves for real rows; "auto" is "hmc". Gibbs
        sweeps or gradient-informed flips for binary rows; "auto" is "flips" above 32 columns.
    n_leapfrog : int
        Gradients in one Hamiltonian move.
    method : {"replay", "pcd", "cd", "pt", "ptt", "exact"}
        The negative phase. "replay" is persistent chains with a replay buffer.
    k : int or "auto"
        Moves an update.
    learning_rate, momentum : float
        The defaults suit small networks on columns of spread about 1.
    optimizer : {"adam", "sgd"}
    l1, l2 : float or "auto"
        Penalties on all of the module's trainable parameters.
    batch_size, n_iter, n_chains, schedule, validation_fraction, effort, checkpoint
        As for ``RBM``.
    device : str
        Where the energy and the chains run: "cpu", or any PyTorch device.
    n_jobs : int, optional
        Has no effect on the energy, whose threads ``torch.set_num_threads`` sets.
    verbose, random_state
        As for ``RBM``. The starting weights are the module's own.

    Attributes
    ----------
    energy_ : torch.nn.Module
        A copy of the fitted module, without the base term; ``free_energy`` includes that.
    base_mean_, base_std_ : ndarray of shape (n_features,), or None
        The base term is sum(((x - base_mean_) / base_std_)**2) / 2.
    encoding_, settings_, history_
        As for ``RBM``.
    """

    energy: Any
    domain: str = "real"
    _: KW_ONLY
    n_features: int | None = None
    base_scale: float | None = 2.0
    sampler: str = "auto"
    n_leapfrog: int = 5
    method: str = "replay"
    k: int | str = 2
    learning_rate: float | str = 0.02
    optimizer: str = "adam"
    momentum: float | str = 0.7
    l1: float | str = 0.0
    l2: float | str = 0.0

    _is_fixed = False

    @property
    def energy_(self) -> Any:
        return self._model.network.copied_function()

    @property
    def base_mean_(self) -> np.ndarray | None:
        return self._base_term[0]

    @property
    def base_std_(self) -> np.ndarray | None:
        return self._base_term[1]

    def partial_fit(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """One pass over ``X`` in minibatches. The first call's rows set the base term."""
        self._forget_fixed()
        return super().partial_fit(X, sample_weight=sample_weight)

    def set_params(self, **params: Any) -> Self:
        if any(name.startswith((*STRUCTURE, "random_state")) for name in params):
            self._forget_fixed()
        return super().set_params(**params)

    @property
    def _model(self) -> BinaryEnergy | RealEnergy:
        return self._ready.model  # type: ignore[return-value]

    @property
    def _base_term(self) -> list[Any]:
        term = getattr(self._model, "term", None) or (None, None)
        return [part if part is None else self._model.engine.to_numpy(part).copy() for part in term]

    @property
    def _ready(self) -> Fitted:
        if not hasattr(self, "_fitted"):
            if self.n_features is None:
                raise NotFittedError(
                    "This EnergyModel is not fitted yet: call fit, or give n_features to use the "
                    "energy as it is."
                )
            self._adopt_fixed(self.n_features)
        return super()._ready

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted") or self.n_features is not None

    def _adopt(self, *model: Any, **known: Any) -> None:
        super()._adopt(*model, **known)
        self._is_fixed = False

    def _adopt_fixed(self, width: int) -> None:
        self._check_parameters()
        centre = np.full(width, 0.5 if self.domain == "binary" else 0.0)
        model = self._assemble(self.energy, Normal(centre, np.ones(width)), None, self.sampler)
        known = {}
        if isinstance(model, RealEnergy):
            random = model.engine.random(parameters.seed_of(self.random_state or 0))
            located = model.locate(random)
            known["modes"] = Modes.of_rows(model.visible, located, None, 0)
        self._adopt(model, Encoding.uniform(_KINDS[self.domain], width), None, **known)
        self._is_fixed = True

    def _forget_fixed(self) -> None:
        if self._is_fixed:
            del self._fitted, self._is_fixed

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require("domain", self.domain, one_of(*_SAMPLERS))
        require(
            f"On {self.domain} rows, sampler", self.sampler, one_of("auto", *_SAMPLERS[self.domain])
        )
        require("n_features", self.n_features, COUNT.or_none())
        require("n_leapfrog", self.n_leapfrog, COUNT)
        require("base_scale", self.base_scale, POSITIVE.or_none())

    def _assemble(
        self, energy: Any, frame: Normal, base_scale: float | None, sampler: str
    ) -> BinaryEnergy | RealEnergy:
        engine, rows = parameters.engine_of(self), frame.draw(8, Random(np.random.default_rng(0)))
        if self.domain == "binary":
            bits = (rows > frame.centre).astype(np.float64)
            return BinaryEnergy(Network.of(energy, engine, bits), frame.centre, sampler)
        return RealEnergy(
            Network.of(energy, engine, rows), frame, base_scale, sampler, self.n_leapfrog
        )

    def _choices(self) -> dict[str, Any]:
        base_scale = getattr(self._model, "base_scale", None)
        return {"sampler": self._model.sampler, "base_scale": base_scale}

    def _infer_encoding(self, X: Any, **options: Any) -> Encoding:
        if self.domain == "real" and self.method == "exact":
            raise ValueError('method="exact" enumerates states, so it needs domain="binary".')
        encoding = Encoding.infer(X, _KINDS[self.domain], **options)
        if self.n_features not in (None, encoding.n_features):
            raise ValueError(
                f"X has {encoding.n_features} columns, but n_features={self.n_features}."
            )
        if self.domain == "binary":
            return encoding
        # The energy sees the user's own coordinates, and its samples are never whole numbers.
        plain = Encoding.uniform("gaussian", 1).columns[0]
        columns = (
            plain._replace(dtype="float32") if column.dtype == "float32" else plain
            for column in encoding.columns
        )
        return replace(encoding, columns=tuple(columns))

    def _adjusted(self, asked: dict[str, Any], encoding: Encoding, rows: Rows) -> dict[str, Any]:
        return asked | {"effort": _EFFORT * asked["effort"]}

    def _start_model(
        self, encoding: Encoding, rows: Rows, asked: dict[str, Any], random: Random
    ) -> BinaryEnergy | RealEnergy:
        mean, square = rows.moments
        variance = square - mean**2
        spread = np.sqrt(np.where(variance > 1e-14 * square, variance, 1))
        model = self._assemble(self.energy, Normal(mean, spread), self.base_scale, self.sampler)
        if not model.n_weights:
            raise ValueError(
                "This energy has no trainable parameters. Give a torch module that has some, or "
                "leave out fit and give n_features."
            )
        if isinstance(model, RealEnergy):
            model.adapt(rows.sample(128, random.host).states, random, 20)
        return model

    def _storable_parameters(self, seed: int, **changes: Any) -> dict[str, Any]:
        """A module is code, which no file of ours holds; its shapes identify it."""
        state = network.state_of(changes.get("energy", self.energy))
        shapes = {name: list(part.shape) for name, part in state.items()}
        return super()._storable_parameters(seed, **changes | {"energy": shapes})

    def _model_arrays(self) -> dict[str, np.ndarray]:
        model = self._model
        weights = network.arrays_of(model.network.function)
        arrays = {_WEIGHTS + name: part for name, part in weights.items()}
        if isinstance(model, BinaryEnergy):
            return arrays | {"centre": model.mean, "spread": np.ones(model.width)}
        own = model.frame._asdict() | {"log_steps": model.log_steps}
        return arrays | {name: model.engine.to_numpy(part) for name, part in own.items()}

    def _model_from(
        self, arrays: dict[str, np.ndarray], encoding: Encoding, settings: dict[str, Any]
    ) -> BinaryEnergy | RealEnergy:
        if isinstance(self.energy, dict):
            raise ValueError(
                "This file holds an EnergyModel's weights, but not its code: open it with "
                "partita.load(path, energy=module)."
            )
        weights = {
            name.removeprefix(_WEIGHTS): part
            for name, part in arrays.items()
            if name.startswith(_WEIGHTS)
        }
        energy, frame = (
            network.with_arrays(self.energy, weights),
            Normal(arrays["centre"], arrays["spread"]),
        )
        model = self._assemble(energy, frame, settings["base_scale"], settings["sampler"])
        if isinstance(model, RealEnergy):
            model.log_steps = model.floats(arrays["log_steps"])
        return model
