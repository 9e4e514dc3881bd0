"""An evaluation as text for people."""

import math

from rich import box
from rich.console import Console
from rich.table import Table

from zoo.core.types import Json

_PHRASES = {"better": "better than", "worse": "worse than", "level": "not clearly different from"}


def print_report(report: Json) -> None:
    """Prints the table and what it means to standard output."""
    rows, rule = report["rows"], report["best_rule"]
    size = max(abs(row["score"]["mean"]) for row in rows)
    decimals = min(12, max(0, 4 - math.floor(math.log10(size)))) if size else 2
    several = len({row["model"] for row in rows}) > 2 or rows[0]["runs"] > 1

    table = Table("method", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in (report["metric"], "gap %", f"against {rule}", "", "ms each"):
        table.add_column(heading, justify="right" if heading else "left")
    for row in rows:
        paired = row["against_best_rule"]
        table.add_row(
            f"{row['method']} of {row['model']}" if several and row["model"] else row["method"],
            f"{row['score']['mean']:.{decimals}f}",
            _interval(row["gap_percent"], 2),
            *(
                ("", "")
                if row["method"] == rule
                else (_interval(paired, decimals, "+"), paired["verdict"])
            ),
            f"{1000 * row['seconds_per_instance']:.1f}",
        )

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 400  # A file or a pipe has no edge to wrap at.
    better = "higher" if report["higher_is_better"] else "lower"
    console.print(
        f"{report['problem']}: mean {report['metric']} ({better} is better) on "
        f"{report['instances']} instances ({report['description']})\n"
    )
    console.print(table)
    console.print("", *_notes(report, decimals), sep="\n")


def _notes(report: Json, decimals: int) -> list[str]:
    budget, first = report["budget"], report["rows"][0]
    spent = f"{budget['time_limit']:g} s"
    if budget["iterations"] is not None:
        spent = f"{budget['iterations']} rounds"
    notes = [
        f"Gap: to the best answer of any method, proved optimal on {report['proved_optimal']} of "
        f"{report['instances']} instances.",
        f"±: 95% interval over instances, paired. Searches had {spent} per instance.",
        f"One pass of the policy is {_PHRASES[first['against_best_rule']['verdict']]} the best "
        f"rule, {report['best_rule']}.",
    ]
    notes += [
        f"{row['model']}: {row['runs']} seeds pooled; the policy's mean has a deviation of "
        f"{row['deviation_between_runs']:.{decimals}f} between them."
        for row in report["rows"]
        if row["runs"] > 1 and row["method"] == "policy"
    ]
    if pair := report.get("first_against_second"):
        notes += [
            f"The {name} of {pair['models'][0]} is {_PHRASES[pair[name]['verdict']]} that of "
            f"{pair['models'][1]}: {_interval(pair[name], decimals, '+')}."
            for name in ("policy", "export")
        ]
    return notes


def _interval(estimate: Json, decimals: int, sign: str = "") -> str:
    mean = f"{estimate['mean']:{sign}.{decimals}f}"
    return mean if estimate["margin"] is None else f"{mean} ± {estimate['margin']:.{decimals}f}"
