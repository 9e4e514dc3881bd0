"""Keeps a compiled library's stray messages out of standard output, where the answers go.

Compiled code prints through the C library's `stdout` stream, whereas Python and child processes
write straight to file descriptor 1. Only the C stream is redirected here, so they are unaffected.
"""

import contextlib
import ctypes
import functools
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from typing import BinaryIO

# The HiGHS in SciPy 1.17 prints this, even with its log off, when it repairs an integer solution
# that turns out to be slightly infeasible once presolve is undone.
HIGHS_DEBUGGING_LINE = rb"HighsMipSolverData::.*\n"

_STREAM_VARIABLE = "__stdoutp" if sys.platform == "darwin" else "stdout"
_one_at_a_time = threading.Lock()


@contextlib.contextmanager
def dropping(pattern: bytes) -> Iterator[None]:
    """Removes whatever matches a regular expression from the output of compiled code.

    Anything else that compiled code prints, in any thread, is written when the block ends.
    """
    libc = ctypes.CDLL(None)
    stdout = ctypes.c_void_p.in_dll(libc, _STREAM_VARIABLE)
    with _one_at_a_time:
        writer, reader = _holding_file()
        original, stdout.value = stdout.value, writer.value
        try:
            yield
        finally:
            stdout.value = original
            libc.fflush(writer)
            if kept := re.sub(pattern, b"", reader.read()):
                libc.fwrite(kept, ctypes.c_size_t(1), ctypes.c_size_t(len(kept)), stdout)
                libc.fflush(stdout)


@functools.cache
def _holding_file() -> tuple[ctypes.c_void_p, BinaryIO]:
    """Returns a C stream that writes to a temporary file, and a Python file that reads it.

    The stream is never closed, because another thread may still be writing to it.
    """
    fopen = ctypes.CDLL(None, use_errno=True).fopen
    fopen.restype = ctypes.c_void_p
    with tempfile.NamedTemporaryFile() as file:
        if not (writer := fopen(file.name.encode(), b"ae")):
            raise OSError(ctypes.get_errno(), "Cannot open a temporary file", file.name)
        return ctypes.c_void_p(writer), open(file.name, "rb", buffering=0)
