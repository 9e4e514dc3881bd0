"""Settings for a process that is ours, and that runs one job to its end."""

import atexit
import ctypes
import gc
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for these settings.


def favour_speed() -> None:
    """Spends less time on managing memory, at the price of keeping some that is free."""
    # Tracing makes millions of lasting objects, which each collection would walk.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if sys.platform == "linux":
        # Otherwise each tensor of a few megabytes comes from the kernel, page by page.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 128 << 20)
