"""Handling Ctrl-C (SIGINT) and SIGTERM during training."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def handling_stops(handle: Callable[[], None]) -> Iterator[None]:
    """Calls `handle` on SIGINT or SIGTERM within the block. It works only on the main thread."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    previous = {number: signal.signal(number, lambda *_: handle()) for number in signals}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def deferred_stop() -> Iterator[threading.Event]:
    """Yields an event that the first signal sets, so a step can finish. A second one interrupts."""
    stop = threading.Event()

    def request() -> None:
        if stop.is_set():
            raise KeyboardInterrupt("Stopped. The same command resumes from the last checkpoint.")
        stop.set()

    with handling_stops(request):
        yield stop
    if stop.is_set():
        raise KeyboardInterrupt("Stopped and saved. The same command finishes the run.")


def stop_now() -> None:
    """Raises `KeyboardInterrupt`. As a handler, it makes SIGTERM clean up as Ctrl-C does."""
    raise KeyboardInterrupt("Stopped. The same command goes on from what was saved.")
