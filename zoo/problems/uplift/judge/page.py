"""Renders the evaluation report as one self-contained HTML page, from `page.html.jinja`."""

import base64
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

from zoo.core.types import Json
from zoo.evaluation.report import decimals_of, interval, notes, table_cells
from zoo.files import figures
from zoo.problems.uplift import plot
from zoo.problems.uplift.judge import verdict


def render_page(report: Json) -> str:
    """Returns the page's HTML. Its plots are embedded, and all text from the data is escaped."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("page.html.jinja").render(
        report=report,
        notes=notes(report | {"notes": report["verdict"]}),
        on_deployed=verdict.on_deployed(report),
        on_drift=verdict.on_drift(report),
        in_total=verdict.in_total,
        rows={row["method"]: row for row in reversed(report["rows"])},
        precisely=verdict.precisely,
        percent=verdict.percent,
        in_units=verdict.in_units,
        deciles_plot=_data_url(plot.draw_deciles, report),
        cells=table_cells(report),
        interval=functools.partial(interval, decimals=decimals_of(report)),
        gains_plot=_data_url(plot.draw_gains, report),
        budget_plot=_data_url(plot.draw_budget_curves, report),
        qini_plot=_data_url(plot.draw_qini_curves, report),
        rankings=[
            (row["method"], arm, scores)
            for row in report["rows"]
            if row["method"] in ("policy", "targeted", "t_learner")
            for arm, scores in row["details"].get("ranking", {}).items()
            if None not in scores.values()
        ],
    )


def _data_url(draw: Callable[..., None], report: Json) -> str:
    with tempfile.TemporaryDirectory() as folder:
        with figures.drawing(path := Path(folder, "plot.png")) as figure:
            draw(report, figure)
        return f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"
