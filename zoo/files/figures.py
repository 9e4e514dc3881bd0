"""Saving plots, without a display."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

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


def check_path(path: Path) -> None:
    """Refuses a plot's path before any work is spent on it."""
    require(
        path.suffix.lower() in (".png", ".svg", ".pdf"),
        f"{path}: a plot's name must end in .png, .svg or .pdf.",
    )
    atomic.check_writable(path)


@contextlib.contextmanager
def drawing(path: Path) -> Iterator["Figure"]:
    """Yields an empty figure, and saves it to `path`."""
    import matplotlib.style
    from matplotlib.figure import Figure

    with matplotlib.style.context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(figsize=(9, 4.5), dpi=120, layout="constrained")
        yield figure
        with atomic.replacing(path) as scratch:
            figure.savefig(scratch)


def use_log_scale(axes: "Axes") -> None:
    """On the y axis, after plotting. Matplotlib's own labels need the maths that is off here."""
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("{x:g}" if high < 20 * low else "")
