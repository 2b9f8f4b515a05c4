"""Compile kernels on first use, say so, and cache them."""

import contextlib
import hashlib
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
from numba.core import codegen, event

# Numba's cache ignores edits to callees in other files, so a cache entry's name covers them all.
_FOLDERS = "arrays/cpu/*.py", "arrays/ascent.py", "backends/numba/*.py"
_SOURCES = sorted(path for files in _FOLDERS for path in Path(__file__).parents[2].glob(files))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:10]

# The features that Numba compiles for, which are also part of its cache's key.
_FEATURES = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
HAS_WIDE_REGISTERS = "+avx512f" in (
    codegen.get_host_cpu_features() if _FEATURES is None else _FEATURES
)

_njit: Any = partial(numba.njit, error_model="numpy")

helper: Callable[[Callable[..., Any]], Any] = _njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""Compile a function that only kernels call."""


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a serial function that releases the GIL."""
    function.__qualname__ += f"_{_DIGEST}"
    compiled = _njit(nogil=True, no_cfunc_wrapper=True)(function)
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in each process.
        compiled.enable_caching()
    return compiled


class _Announcer(event.Listener):
    announced = False

    def on_start(self, happening: event.Event) -> None:
        name = happening.data["dispatcher"].py_func.__qualname__
        if name.endswith(_DIGEST) and not self.announced:
            self.announced = True
            print("partita: compiling kernels for this CPU (first use only)", file=sys.stderr)

    def on_end(self, happening: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())
