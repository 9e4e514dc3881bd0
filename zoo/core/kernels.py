"""Compiling scalar search loops, with a cache on disk that is never needed for an answer.

Numba raises an error if its cache is unwritable or damaged, and has no setting to carry on. So this
file subclasses its cache, and tests/test_kernels.py checks the internals that this relies on.
"""

import contextlib
import functools
import inspect
import logging
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import caching, serialize

from zoo.errors import warn_once

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compiles a function that allocates nothing. Counting references would triple its time."""
    return _compile(function, _nrt=False)


def vectorised_kernel(function: Function, inline: bool = False) -> Function:
    """Compiles a `kernel` whose sums may be reordered, so that its loops can use SIMD."""
    fastmath = {"reassoc", "contract"}
    return _compile(
        function, _nrt=False, fastmath=fastmath, error_model="numpy", forceinline=inline
    )


def inlined_kernel(function: Function) -> Function:
    """Compiles a `vectorised_kernel` into its callers, which saves passing it many arguments."""
    return vectorised_kernel(function, inline=True)


def allocating_kernel(function: Function) -> Function:
    """Compiles a function that may create arrays or lists."""
    return _compile(function)


def _compile(function: Function, **options: Any) -> Any:
    compiled: Any = numba.njit(nogil=True, **options)(function)
    try:
        compiled._cache = _OptionalCache(function)
    except (RuntimeError, OSError):  # None of the folders that Numba tries is writable.
        _warn_of_no_cache()
    return compiled


@functools.cache
def announce_compilation() -> None:
    """Explains the wait, once in a process."""
    logging.getLogger(__name__).info(
        "Compiling the solvers with Numba. This can take half a minute, and later runs skip it."
    )


def _warn_of_no_cache() -> None:
    warn_once(
        "The compiled solvers cannot be cached, so every run spends some seconds compiling them. "
        "To avoid that, set NUMBA_CACHE_DIR to a writable folder with free space."
    )


@functools.cache
def _checksum_of_kernels(folder: Path) -> int:
    sources = (path.read_bytes() for path in sorted(folder.glob("*.py")))
    return zlib.crc32(b"".join(source for source in sources if __name__.encode() in source))


class _Checksummed(caching.CompileResultCacheImpl):
    """Adds a checksum to each entry, because damaged machine code would crash the process."""

    def reduce(self, cres: Any) -> tuple[bytes, int]:
        content = serialize.dumps(super().reduce(cres))
        return content, zlib.crc32(content)

    def rebuild(self, target_context: Any, payload: tuple[bytes, int]) -> Any:
        content, checksum = payload
        if zlib.crc32(content) != checksum:
            raise ValueError("The cache entry is damaged.")
        return super().rebuild(target_context, pickle.loads(content))


class _OptionalCache(caching.FunctionCache):
    """Treats an entry that cannot be read as missing, and skips one that cannot be written."""

    _impl_class = _Checksummed

    def __init__(self, function: Callable[..., Any]):
        super().__init__(function)
        # An entry holds the code of the kernels that it calls, but Numba watches only its own file.
        folders = Path(inspect.getfile(function)).parent, Path(__file__).parent
        neighbours = tuple(map(_checksum_of_kernels, folders))
        self._cache_file._source_stamp = self._cache_file._source_stamp, neighbours

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            loaded = super().load_overload(sig, target_context)
        except Exception:  # Unpickling a damaged file can raise any error.
            self._forget()
            loaded = None
        if loaded is None:
            announce_compilation()
        return loaded

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception:
            # The index is written first, so it may now point to the code of an older source.
            self._forget()
            _warn_of_no_cache()

    def _forget(self) -> None:
        with contextlib.suppress(OSError):
            self.flush()
