"""Saving plots, without a display."""

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.errors import require
from zoo.files import atomic

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # Users' names stay text, even with $ signs.
}


def check_path(path: Path, may_be_gif: bool = False) -> None:
    """Refuses a plot's path before any work is spent on it."""
    *others, last = [".png", ".svg", ".pdf", *[".gif"] * may_be_gif]
    require(
        path.suffix.lower() in (*others, last),
        f"{path}: a plot's name must end in {', '.join(others)} or {last}.",
    )
    atomic.check_writable(path)


@contextlib.contextmanager
def drawing(path: Path) -> Iterator["Figure"]:
    """Yields an empty figure, and saves it to `path`."""
    with _new_figure() as figure:
        yield figure
        with atomic.replacing(path) as scratch:
            figure.savefig(scratch)


def film(path: Path, animate: Callable[["Figure"], Iterator[None]]) -> None:
    """Saves a GIF, with a frame for each time that `animate` yields."""
    from matplotlib.animation import PillowWriter

    writer = PillowWriter(fps=12)
    with _new_figure() as figure, atomic.replacing(path) as scratch:
        frames = animate(figure)
        next(frames)
        # Laid out once, so that the frames do not wobble and are quick to draw.
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        with writer.saving(figure, scratch, dpi=80):
            for _ in itertools.chain([None], frames):
                writer.grab_frame()


@contextlib.contextmanager
def _new_figure() -> Iterator["Figure"]:
    import matplotlib.style
    from matplotlib.figure import Figure

    with matplotlib.style.context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield Figure(figsize=(9, 4.5), dpi=120, layout="constrained")


def use_log_scale(axes: "Axes") -> None:
    """On the y axis, after plotting. Matplotlib's own labels need the maths that is off here."""
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("{x:g}" if high < 20 * low else "")


def colours(count: int) -> list[Any]:
    """Distinct colours for up to 20 things; they repeat after that."""
    import matplotlib

    palette = matplotlib.colormaps["tab20"]
    return [palette((2 * n + n // 10 % 2) % 20) for n in range(count)]
