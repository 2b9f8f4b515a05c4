"""Compile kernels on first use, say so, and cache them."""

import contextlib
import hashlib
import pickle
import sys
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, codegen, event, serialize

# Numba's cache ignores edits to callees in other files, so a cache entry's name covers them all.
_FOLDERS = "arrays/cpu/*", "arrays/ascent", "arrays/functions", "units/*", "backends/numba/*"
_SOURCES = sorted(
    path for files in _FOLDERS for path in Path(__file__).parents[2].glob(f"{files}.py")
)
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:10]

# The features that Numba compiles for, which are also part of its cache's key.
_FEATURES = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
HAS_WIDE_REGISTERS = "+avx512f" in (
    codegen.get_host_cpu_features() if _FEATURES is None else _FEATURES
)

_njit: Any = partial(numba.njit, error_model="numpy")

_Decorator = Callable[[Callable[..., Any]], Any]
_inner: Any = partial(_njit, no_cpython_wrapper=True, no_cfunc_wrapper=True)

helper: _Decorator = _inner(_nrt=False)
"""Compile a function that only kernels call, and that neither makes nor returns an array.

It then counts no references, whose atomic steps can take a fifth of an update.
"""

allocating: _Decorator = _inner()
"""A helper that makes arrays."""

inlined: _Decorator = _njit(inline="always")
"""A helper for an inner loop, where a call would copy the description of each array."""


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a serial function that releases the GIL."""
    function.__qualname__ += f"_{_DIGEST}"
    compiled = _njit(nogil=True, no_cfunc_wrapper=True)(function)
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in each process.
        compiled._cache = _Cache(function)
    return compiled


class _Cache(caching.FunctionCache):
    """Numba's cache, in which whatever cannot be read or written is a miss.

    An entry carries a checksum, since damaged machine code would crash, and its own key, since a
    write that fails halfway leaves the index pointing at another entry.
    """

    def load_overload(self, sig: Any, context: Any) -> Any:
        context.refresh()
        key = self._index_key(sig, context.codegen())
        try:
            if (entry := self._cache_file.load(key)) and entry[0] == zlib.crc32(entry[1]):
                its_key, code = pickle.loads(entry[1])
                return self._impl.rebuild(context, code) if its_key == key else None
        except Exception:  # Unpickling a damaged file can raise anything.
            with contextlib.suppress(OSError):
                self.flush()
        return None

    def save_overload(self, sig: Any, result: Any) -> None:
        if self._impl.check_cachable(result):
            key = self._index_key(sig, result.codegen)
            content = serialize.dumps((key, self._impl.reduce(result)))
            with contextlib.suppress(Exception):  # Saving reads the index too.
                self._impl.locator.ensure_cache_path()
                self._cache_file.save(key, (zlib.crc32(content), content))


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
