"""The one progress bar. It is drawn on standard error, and only if that is a terminal."""

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

Item = TypeVar("Item")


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
