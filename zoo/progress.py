"""Progress on standard error: the one bar, which only a terminal gets, and a search's reports."""

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

Item = TypeVar("Item")
_SECONDS_BETWEEN_REPORTS = 5


def make_bar() -> "Progress":
    """Shown while it is entered, and erased after."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,  # Answers may be going to a pipe.
        disable=not console.is_terminal,
    )


def track(items: Sequence[Item], description: str) -> Iterator[Item]:
    """Yields the items, with a bar that counts them."""
    if not sys.stderr.isatty():
        yield from items
        return
    with make_bar() as bar:
        yield from bar.track(items, description=description)


def report(shares: Iterator[float], status: Callable[[], str]) -> Iterator[float]:
    """Passes on a search's `Budget.shares`, and logs how far it is every few seconds."""
    last = time.monotonic()
    for share in shares:
        if time.monotonic() - last >= _SECONDS_BETWEEN_REPORTS:
            logging.getLogger(__name__).info("Searched %d%%: %s.", 100 * share, status())
            last = time.monotonic()
        yield share
