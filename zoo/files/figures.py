"""Drawing and saving Matplotlib figures in a common style, without a display."""

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.errors import either, require
from zoo.files import atomic, outputs

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.titlesize": 12,
    "legend.frameon": False,
    "text.parse_math": False,  # A $ in a user's label must not start math text.
}
# Where installed, these draw the Chinese, Japanese and Korean that Matplotlib's own font lacks.
_FALLBACK_FONTS = ("Noto Sans CJK JP", "WenQuanYi Micro Hei", "Hiragino Sans", "Arial Unicode MS")


def check_path(path: Path, may_be_gif: bool = False) -> None:
    """Raises `UserError` unless a plot can be saved at `path`. Call it before any slow work."""
    suffixes = [".png", ".svg", ".pdf", *([".gif"] if may_be_gif else [])]
    require(
        path.suffix.lower() in suffixes, f"{path}: a plot's name must end in {either(suffixes)}."
    )
    outputs.check_writable(path)


@contextlib.contextmanager
def drawing(path: Path) -> Iterator["Figure"]:
    """Yields an empty figure, and saves it atomically to `path` when the block ends.

    Example:
        with figures.drawing(Path("loss.png")) as figure:
            figure.subplots().plot(losses)
    """
    with _new_figure() as figure:
        yield figure
        with atomic.replacing(path) as scratch:
            figure.savefig(scratch)


def film(path: Path, animate: Callable[["Figure"], Iterator[None]]) -> None:
    """Saves an animated GIF at 12 frames per second.

    Args:
        path: The file to write.
        animate: A generator function that draws on the figure and yields after each frame.
    """
    from matplotlib.animation import PillowWriter

    writer = PillowWriter(fps=12)
    with _new_figure() as figure, atomic.replacing(path) as scratch:
        frames = animate(figure)
        next(frames)
        # The layout is computed once, so that frames do not jitter and are quick to draw.
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        with writer.saving(figure, scratch, dpi=80):
            for _ in itertools.chain([None], frames):
                writer.grab_frame()


@contextlib.contextmanager
def _new_figure() -> Iterator["Figure"]:
    import matplotlib.style
    from matplotlib.figure import Figure
    from matplotlib.font_manager import get_font_names

    installed = get_font_names()
    fonts = ["DejaVu Sans", *(font for font in _FALLBACK_FONTS if font in installed)]
    style = _STYLE | {"font.family": fonts}
    with matplotlib.style.context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield Figure(figsize=(9, 4.5), dpi=120, layout="constrained")


def use_log_scale(axes: "Axes") -> None:
    """Makes the y axis logarithmic, with plain numbers as labels. Call it after plotting.

    Matplotlib's own logarithmic labels need math text, which this module turns off.
    """
    from matplotlib.ticker import AutoLocator, NullLocator

    axes.set_yscale("log")
    low, high = axes.get_ylim()
    if high < 5 * low:  # Logarithmic ticks would leave the range from 1 to 2 unlabelled.
        axes.yaxis.set(major_locator=AutoLocator(), minor_locator=NullLocator())
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("{x:g}" if high < 20 * low else "")


def use_whole_ticks(*along: "Axis") -> None:
    """Puts ticks only at integers on the given axes, such as `axes.xaxis`."""
    from matplotlib.ticker import MaxNLocator

    for axis in along:
        axis.set_major_locator(
            MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
        )


def set_title(figure: "Figure", answer: Mapping[str, Any], result: str) -> None:
    """Sets the standard title of an answer's plot: the name of its method, then `result`."""
    figure.suptitle(f"{answer['method']}: {result}")


def colours(count: int) -> list[Any]:
    """Returns `count` colours. The first 60 are distinct, and then they repeat."""
    from matplotlib import colormaps

    # tab20 alternates strong and pale colours. The strong ones are used first.
    palette = [colormaps["tab20"](n) for n in (*range(0, 20, 2), *range(1, 20, 2))]
    palette += [colormaps[name](n) for name in ("tab20b", "tab20c") for n in range(20)]
    return [palette[n % len(palette)] for n in range(count)]
