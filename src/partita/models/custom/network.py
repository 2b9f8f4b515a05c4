"""A user's energy as a function of the engine's arrays: the only code here that calls PyTorch."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np

try:
    import torch
except ImportError as error:
    raise ImportError(
        "EnergyModel needs PyTorch. Install it with `pip install torch`, or install Partita with "
        "its extra, partita[torch]."
    ) from error

from partita.arrays.engine import Engine
from partita.arrays.functions import Array
from partita.arrays.torch import TorchEngine

Function = Callable[[torch.Tensor], torch.Tensor]


class Network:
    """Takes ``function`` over: its trainable parameters become views of the one ``weights``."""

    def __init__(self, function: Function, engine: Engine, precision: torch.dtype) -> None:
        self.function, self.engine, self.precision = function, engine, precision
        self.on_torch = engine if isinstance(engine, TorchEngine) else TorchEngine()
        self.trained = []
        # cuDNN has no backward pass for recurrent layers in evaluation mode, and would move their
        # weights. A plain function may hide such a layer.
        self.uses_cudnn = isinstance(function, torch.nn.Module) and not any(
            isinstance(part, torch.nn.RNNBase) for part in function.modules()
        )
        if isinstance(function, torch.nn.Module):
            # In training mode, dropout and batch norm are not functions of one row.
            function.to(self.on_torch.device, precision).eval()
            self.trained = [part for part in function.parameters() if part.requires_grad]
        flat, start = self._flat(self.trained), 0
        for part in self.trained:
            part.data = flat[start : start + part.numel()].view(part.shape)
            start += part.numel()
        self.weights = self._array(flat)

    def __reduce__(self) -> tuple[Any, ...]:
        return Network, (self.copied_function(), self.engine, self.precision)

    @classmethod
    def of(cls, energy: Any, engine: Engine, rows: np.ndarray) -> "Network":
        """A copy of the user's energy, checked on some rows."""
        if not callable(energy) or isinstance(energy, type):
            raise ValueError(
                "energy must be a torch module, or a function, from a batch of rows to their "
                f"energies, not {energy!r}."
            )
        # A plain function's precision is that of the tensors it closes over, so try both.
        held = {part.dtype for part in state_of(energy).values() if part.is_floating_point()}
        network = None
        if not held or torch.float64 in held:
            network = cls._in_double(energy, engine, rows)
        network = network or cls(copy.deepcopy(energy), engine, torch.float32)
        network._check(rows)
        return network

    @classmethod
    def _in_double(cls, energy: Function, engine: Engine, rows: np.ndarray) -> "Network | None":
        network = cls(copy.deepcopy(energy), engine, torch.float64)
        with suppress(RuntimeError):
            network.energy(rows)
            return network
        return None

    @property
    def is_double(self) -> bool:
        return self.precision == torch.float64

    def in_double(self, rows: np.ndarray) -> "Network":
        """In double precision, if the function allows it."""
        return self._in_double(self.function, self.engine, rows) or self

    def copied_function(self) -> Function:
        return copy.deepcopy(self.function)

    def with_weights(self, weights: Array) -> "Network":
        network = Network(self.copied_function(), self.engine, self.precision)
        network.weights[:] = weights
        return network

    def clamped(self, state: np.ndarray, free: np.ndarray) -> "Network":
        """The energy of one row's free cells."""
        known, columns = self._tensor(state), self.on_torch.asarray(np.flatnonzero(free))
        function = partial(_with_known_cells, self.function, known, columns)
        network = Network(function, self.engine, self.precision)
        network.uses_cudnn = self.uses_cudnn
        return network

    def scaled(self, factor: float) -> "Network":
        network = Network(partial(_scaled, self.function, factor), self.engine, self.precision)
        network.uses_cudnn = self.uses_cudnn
        return network

    def energy(self, states: Array) -> Array:
        with torch.no_grad(), self._exactly():
            return self._array(self._call(self._tensor(states)))

    def energy_and_gradient(self, states: Array) -> tuple[Array, Array]:
        inputs = self._tensor(states).requires_grad_()
        with torch.enable_grad(), self._exactly():
            energies, gradient = self._call(inputs), None
            if energies.requires_grad:
                ones = torch.ones_like(energies)
                (gradient,) = torch.autograd.grad(energies, inputs, ones, allow_unused=True)
        if gradient is None:
            raise NoGradientError(
                "Autograd finds no path from the rows to their energies. Write the energy in "
                'differentiable torch operations or, on binary rows, use sampler="gibbs".'
            )
        return self._array(energies), self._array(gradient)

    def weight_gradient(self, states: Array, factors: np.ndarray) -> Array:
        """The gradient of ``factors @ energy(states)``, laid out like ``weights``."""
        with torch.enable_grad(), self._exactly():
            energies = self._call(self._tensor(states))
            outer = self.on_torch.asarray(factors, energies.dtype)
            parts = torch.autograd.grad(energies, self.trained, outer, materialize_grads=True)
        return self._array(self._flat(parts))

    def _exactly(self) -> AbstractContextManager[Any]:
        """Without TF32, whose rounding makes a row's energy depend on the size of its batch."""
        if self.on_torch.device == "cpu":
            return nullcontext()
        return torch.backends.cudnn.flags(self.uses_cudnn, deterministic=True, allow_tf32=False)

    def _call(self, inputs: torch.Tensor) -> torch.Tensor:
        energies, count = self.function(inputs), len(inputs)
        is_tensor = isinstance(energies, torch.Tensor)
        if not is_tensor or energies.shape not in ((count,), (count, 1)):
            found = f"shape {tuple(energies.shape)}" if is_tensor else type(energies).__name__
            raise ValueError(
                f"The energy must return a tensor with one number a row, of shape ({count},) or "
                f"({count}, 1), but it returned {found}."
            )
        return (energies if energies.ndim == 1 else energies.squeeze(1)).to(self.precision)

    def _check(self, rows: np.ndarray) -> None:
        try:
            together = self.engine.to_numpy(self.energy(rows))
        except (RuntimeError, IndexError) as error:
            raise ValueError(f"The energy failed on rows of shape {rows.shape}: {error}") from error
        require_finite(self.engine, rows, together)
        apart = [self.engine.to_numpy(self.energy(half)) for half in np.array_split(rows, 2)]
        slack = 1e-4 * (1 + np.abs(together).max())
        if not np.allclose(together, np.concatenate(apart), rtol=0, atol=slack):
            raise ValueError(
                "A row's energy must depend on that row alone, but it is random or changes with "
                "the rest of the batch. Look for dropout or batch statistics that eval() leaves on."
            )

    def _tensor(self, states: Array) -> torch.Tensor:
        # A private copy, and a finite one: a diverged proposal is rejected, and must not raise.
        return self.on_torch.asarray(states, self.precision).nan_to_num()

    def _array(self, tensor: torch.Tensor) -> Array:
        return tensor.detach() if self.engine is self.on_torch else tensor.numpy(force=True)

    def _flat(self, parts: Any) -> torch.Tensor:
        nothing = torch.empty(0, dtype=self.precision, device=self.on_torch.device)
        return torch.cat([nothing, *(part.detach().reshape(-1) for part in parts)])


class NoGradientError(ValueError):
    """The energy cannot be differentiated with respect to its input."""


def require_finite(engine: Engine, states: Array, values: Array, what: str = "energy") -> None:
    """``values`` has one entry, or one row, for each state."""
    if not engine.xp.all(engine.xp.isfinite(engine.asarray(values))):
        row = int(np.argwhere(~np.isfinite(engine.to_numpy(values)))[0, 0])
        state = engine.to_numpy(engine.asarray(states))[row]
        raise ValueError(
            f"The {what} is not finite at x = {np.array2string(state, precision=4, threshold=12)}. "
            "It must be finite on the whole domain. If this came in training, lower learning_rate."
        )


def state_of(energy: Any) -> dict[str, torch.Tensor]:
    """A module's parameters and buffers; a plain function has none."""
    return energy.state_dict() if isinstance(energy, torch.nn.Module) else {}


def arrays_of(energy: Any) -> dict[str, np.ndarray]:
    return {name: part.numpy(force=True) for name, part in state_of(energy).items()}


def with_arrays(energy: Any, arrays: dict[str, np.ndarray]) -> Any:
    """A copy of the energy that holds these parameters and buffers, in their own precision."""
    ours, theirs = (
        {name: tuple(part.shape) for name, part in parts.items()}
        for parts in (state_of(energy), arrays)
    )
    if ours != theirs:
        raise ValueError(f"This energy has the weights {ours}, but the file holds {theirs}.")
    energy = copy.deepcopy(energy)
    if arrays:
        energy.to(
            torch.float64 if any(a.dtype == float for a in arrays.values()) else torch.float32
        )
        energy.load_state_dict({name: torch.tensor(part) for name, part in arrays.items()})
    return energy


def _scaled(function: Function, factor: float, rows: torch.Tensor) -> torch.Tensor:
    return factor * function(rows)


def _with_known_cells(
    function: Function, known: torch.Tensor, columns: torch.Tensor, cells: torch.Tensor
) -> torch.Tensor:
    return function(known.expand(len(cells), -1).index_copy(1, columns, cells))
