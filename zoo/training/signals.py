"""Ctrl-C and SIGTERM."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def handling_stops(handle: Callable[[], None]) -> Iterator[None]:
    """Calls `handle` for either signal. Only the main thread can receive them."""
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
    """Turns the first signal into a request, so that a step is never cut in half."""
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
    """For `handling_stops`: SIGTERM then cleans up on its way out, as Ctrl-C does."""
    raise KeyboardInterrupt("Stopped. The same command goes on from what was saved.")
