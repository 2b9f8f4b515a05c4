"""The same algorithms on any PyTorch device."""

from dataclasses import dataclass, field
from typing import Any

import array_api_compat.torch as xp
import numpy as np
import torch

from partita.arrays.engine import Engine, Random
from partita.arrays.functions import Array, chunks
from partita.arrays.rows import Batch, Rows, has_grey, split_gaps

_RESIDENT_BYTES, _BREADTH = 1 << 31, 8


@dataclass
class TorchRandom(Random):
    generator: torch.Generator

    def uniform(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return torch.rand(
            shape, dtype=dtype, generator=self.generator, device=self.generator.device
        )

    def normal(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return torch.randn(
            shape, dtype=dtype, generator=self.generator, device=self.generator.device
        )

    @property
    def state(self) -> dict[str, Any]:
        return {"host": self.host.bit_generator.state, "device": self.generator.get_state().numpy()}

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        self.host.bit_generator.state = state["host"]
        self.generator.set_state(torch.tensor(state["device"], device="cpu"))


@dataclass
class TorchEngine(Engine):
    def __post_init__(self) -> None:
        try:
            torch.zeros(1, dtype=torch.float64, device=self.device)
        except (AssertionError, RuntimeError, TypeError) as error:
            raise ValueError(f"PyTorch cannot use device={self.device!r}: {error}") from error

    @property
    def breadth(self) -> int:
        return 1 if self.device == "cpu" else _BREADTH

    @property
    def xp(self) -> Any:
        return xp

    def asarray(self, values: Any, dtype: Any = None) -> Array:
        if not isinstance(values, torch.Tensor):
            # PyTorch shares only memory that is writable and in order.
            values = torch.from_numpy(np.require(super().asarray(values), requirements=["C", "W"]))
        return values.to(self.device, dtype, non_blocking=self.device != "cpu")

    def to_numpy(self, array: Array) -> np.ndarray:
        return array.numpy(force=True) if isinstance(array, torch.Tensor) else np.asarray(array)

    def random(self, seed: int) -> Random:
        generator = torch.Generator(self.device).manual_seed(seed % 2**63)
        return TorchRandom(np.random.default_rng(seed), generator)

    def hold(self, rows: Rows) -> Rows:
        """Complete rows without grey levels go to the device, in bytes if they are discrete."""
        (n_rows, width), parts = rows.matrix.shape, []
        if self.device == "cpu" or n_rows * width > _RESIDENT_BYTES:
            return rows
        for chunk in chunks(n_rows, width):
            values = super().asarray(rows.matrix[chunk])
            if split_gaps(values)[1] is not None or has_grey(values, rows.binary):
                return rows
            bits = values.astype(np.uint8) if values.min() >= 0 and values.max() <= 1 else None
            is_discrete = bits is not None and np.array_equal(bits, values)
            if not is_discrete and 4 * n_rows * width > _RESIDENT_BYTES:
                return rows
            parts.append(self.asarray(bits) if is_discrete else self.asarray(values, torch.float32))
        return HeldRows(
            rows.matrix, rows.binary, rows.numbers, rows.weights, self, torch.cat(parts)
        )


@dataclass(frozen=True)
class HeldRows(Rows):
    """Rows whose batches come from a copy on the device."""

    engine: Engine = field(default_factory=Engine)
    copy: Array = None

    def take(self, positions: slice | np.ndarray, generator: np.random.Generator) -> Batch:
        numbers = self.numbers_of(positions)
        index = numbers if isinstance(numbers, slice) else self.engine.asarray(numbers)
        return Batch(self.copy[index], self.weights_of(positions))
