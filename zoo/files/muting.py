"""Keeping what compiled libraries print out of standard output, where answers go."""

import contextlib
import ctypes
import os
import threading
from collections.abc import Iterator

_STDOUT = 1
_one_at_a_time = threading.Lock()


@contextlib.contextmanager
def standard_output() -> Iterator[None]:
    """Discards all that the process writes there, so keep the block short."""
    flush = ctypes.CDLL(None).fflush
    with _one_at_a_time, open(os.devnull, "wb") as nowhere:
        flush(None)
        original = os.dup(_STDOUT)
        os.dup2(nowhere.fileno(), _STDOUT)
        try:
            yield
        finally:
            flush(None)
            os.dup2(original, _STDOUT)
            os.close(original)
