"""Turning whatever goes wrong inside an environment, a hang included, into a plain message.

Without worker processes, a hang is noticed only in Python code and system calls, on the main
thread.
"""

import contextlib
import signal
import threading
from collections.abc import Iterator

from zoo.errors import UserError, own_frame
from zoo.problems.control.environments.masks import MaskError
from zoo.problems.control.instances import Options

_CONTRACTS = {
    "reset": "reset must take seed and options, and return (observation, info).",
    "step": "step must return (observation, reward, terminated, truncated, info).",
    "render": "render must return an array of uint8 with the shape (height, width, 3).",
}


class Overdue(BaseException):
    """Is no `Exception`, so that an environment that retries after errors cannot swallow it."""


class BadValue(ValueError):
    """The environment kept to Gymnasium's interface, but gave a value that cannot be used."""


@contextlib.contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """Raises `Overdue` in the block when the time is up. It works only on the main thread."""
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "SIGALRM"):
        yield
        return
    handler = signal.signal(signal.SIGALRM, _raise_overdue)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)


@contextlib.contextmanager
def calling(options: Options, call: str) -> Iterator[None]:
    """Names the call and the user's own line if the block fails or outlasts `--step_timeout`."""
    try:
        with deadline(options.step_timeout):
            yield
    except UserError:
        raise
    except (Exception, Overdue, SystemExit) as error:
        raise UserError(_describe(error, options, call)) from error


def hang_message(options: Options, call: str, place: str = "") -> str:
    return (
        f"The {call} of {options.env} hangs{place}: it did not return within "
        f"{options.step_timeout:g} s. If it really needs longer, raise --step_timeout."
    )


def _describe(error: BaseException, options: Options, call: str) -> str:
    frame = own_frame(error)
    place = f" at {frame.filename}, line {frame.lineno}" if frame else ""
    if isinstance(error, Overdue):
        return hang_message(options, call, place)
    if isinstance(error, MaskError | BadValue):
        return f"After the {call} of {options.env}, {error}."
    cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
    contract = f" In Gymnasium, {_CONTRACTS[call]}" if call in _CONTRACTS and not frame else ""
    return f"The {call} of {options.env} failed{place} ({cause}).{contract}"


def _raise_overdue(*_: object) -> None:
    raise Overdue
