"""Parts of a self-contained HTML page. Every piece of text is escaped here."""

import base64
import tempfile
from collections.abc import Callable, Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from zoo.files import figures

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem }
img { max-width: 100% }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .8rem; border-bottom: 1px solid #ddd; text-align: left }
.numeric :is(th, td):not(:first-child) { text-align: right }
.verdict { font-size: 1.2rem; padding: .8rem 1rem; background: #eef4fb }
.warning { padding: .4rem 1rem; background: #fff5dd }
"""


def page(title: str, parts: Sequence[str]) -> str:
    head = f'<meta charset="utf-8"><title>{escape(title)}</title><style>{_STYLE}</style>'
    body = "\n".join([f"<h1>{escape(title)}</h1>", *parts])
    return f'<!doctype html>\n<html lang="en"><head>{head}</head>\n<body>\n{body}\n</body></html>\n'


def heading(text: str) -> str:
    return f"<h2>{escape(text)}</h2>"


def paragraph(text: str, style: str = "") -> str:
    return f'<p class="{style}">{escape(text)}</p>'


def table(rows: Sequence[Sequence[str]], numeric: bool = True) -> str:
    """The first row is the heading. With no other, there is no table."""

    def line(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    lines = "\n".join([line(rows[0], "th"), *(line(row, "td") for row in rows[1:])])
    style = "numeric" if numeric else ""
    return f'<table class="{style}">{lines}</table>' if rows[1:] else ""


def image(draw: Callable[["Figure"], None], description: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        with figures.drawing(path := Path(folder, "plot.png")) as figure:
            draw(figure)
        encoded = base64.b64encode(path.read_bytes()).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{encoded}">'
