"""Fixed lists of launches, replayed from CUDA graphs.

A launch from Python costs more than a small sweep. So whatever changes between two runs of a
program lives in device memory, and its tensors are only ever changed in place.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeVar

import torch

TILE = 64
_MOST_KEPT = 6

Kept = TypeVar("Kept")


class Launch(NamedTuple):
    kernel: Any
    grid: tuple[int, ...]
    arguments: tuple[Any, ...]
    n_warps: int = 4
    n_stages: int = 3

    def __call__(self) -> None:
        self.kernel[self.grid](*self.arguments, num_warps=self.n_warps, num_stages=self.n_stages)


class Program:
    """Its first run compiles the kernels, and its second captures the graph."""

    def __init__(self, launches: list[Launch], device: torch.device) -> None:
        self.launches, self.device, self.has_run = launches, device, False
        self.graph: Any = None

    def run(self, times: int = 1) -> None:
        with self._on_device():
            for _ in range(times):
                if self.graph is None and self.has_run and self.device.type == "cuda":
                    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(self.device)
                    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                        self._launch()
                    self.graph = graph
                if self.graph is None:
                    self._launch()
                else:
                    self.graph.replay()
                self.has_run = True

    def _launch(self) -> None:
        for launch in self.launches:
            launch()

    def _on_device(self) -> AbstractContextManager[Any]:
        """Triton launches on the current device, whichever holds the tensors."""
        return torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()


class Recent(threading.local):
    """The last few things that a thread has built."""

    def __init__(self) -> None:
        self.kept: OrderedDict[Hashable, Any] = OrderedDict()

    def get(self, key: Hashable, build: Callable[[], Kept]) -> Kept:
        self.kept[key] = self.kept.pop(key) if key in self.kept else build()
        if len(self.kept) > _MOST_KEPT:
            self.kept.popitem(last=False)
        return self.kept[key]


def padded(size: int) -> int:
    return -(-size // TILE) * TILE


def capacity_for(n_rows: int) -> int:
    """Room for these rows, from few enough sizes that programs get reused."""
    unit = max(16, 1 << n_rows.bit_length() >> 3)
    return -(-n_rows // unit) * unit
