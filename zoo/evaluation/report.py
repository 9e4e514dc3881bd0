"""Formatting an evaluation report as a text table with notes."""

import math
import re

import numpy as np

from zoo.core.types import Json

_PHRASES = {"better": "better than", "worse": "worse than", "level": "not clearly different from"}


def print_report(report: Json) -> None:
    """Prints the report's table and notes to standard output."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    headings, *rows = table_cells(report)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if index and heading else "left")
    for row in rows:
        table.add_row(*row)

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000  # Do not wrap lines in a file or a pipe.
    better = "higher" if report["higher_is_better"] else "lower"
    console.print(
        f"{report['problem']}: mean {report['metric']} ({better} is better) on "
        f"{_counted(report)} ({report['description']})\n"
    )
    console.print(table)
    console.print("", *notes(report), sep="\n")


def table_cells(report: Json) -> list[list[str]]:
    """Returns the table as text cells: the headings, then one row per method."""
    rows, rule, decimals = report["rows"], report["best_rule"], decimals_of(report)
    several = len({row["model"] for row in rows}) > 2 or rows[0]["runs"] > 1
    lines = []
    for row in rows:
        name = f"{row['method']} of {row['model']}" if several and row["model"] else row["method"]
        cells = {"method": name, report["metric"]: interval(row["score"], decimals)}
        if row["gap_percent"]:
            # Instances vary far more than methods do, so only the gap gets an interval.
            cells[report["metric"]] = f"{row['score']['mean']:.{decimals}f}"
            cells["gap %"] = interval(row["gap_percent"], 2)
        paired, is_rule = row["against_best_rule"], row["method"] == rule
        cells[f"against {rule}"] = "" if is_rule else interval(paired, decimals, "+")
        cells[""] = "" if is_rule or paired["margin"] is None else paired["verdict"]
        for key, heading in report["columns"].items():
            value = row["details"].get(key)
            cells[heading] = "" if value is None else _rounded(value, 3)
        cells["ms each"] = _rounded(1000 * row["seconds_per_instance"], 2)
        lines.append(list(cells.values()))
    return [list(cells), *lines]


def notes(report: Json) -> list[str]:
    """Returns the sentences that explain the table."""
    lines = [*(report.get("notes") or _general_notes(report)), *report.get("further_notes", [])]
    decimals = decimals_of(report)
    lines += [
        f"{row['model']}: {row['runs']} seeds pooled; the policy's mean has a deviation of "
        f"{row['deviation_between_runs']:.{decimals}f} between them."
        for row in report["rows"]
        if row["runs"] > 1 and row["method"] == "policy"
    ]
    if paired := report.get("against_start"):
        gained = "" if paired["verdict"] == "better" else ", so this run has shown no gain"
        lines.append(
            f"The policy is {_PHRASES[paired['verdict']]} that of the starting model "
            f"({interval(paired, decimals, '+')}){gained}."
            if paired["mean"] or paired["margin"]
            else "Nothing was gained: the policy scores exactly as the starting model does."
        )
    for key, start in (("first_against_second", "The"), ("over_seeds", "Over seeds, the")):
        pair = report.get(key, {})
        lines += [
            f"{start} {name} of {pair['models'][0]} is {_PHRASES[pair[name]['verdict']]} that of "
            f"{pair['models'][1]}: {interval(pair[name], decimals, '+')}."
            for name in ("policy", "export")
            if name in pair
        ]
    return lines


def policy_verdict(report: Json) -> str:
    """Returns the sentence that compares the policy with the best rule."""
    paired, rule = report["rows"][0]["against_best_rule"], report["best_rule"]
    if paired["margin"] is None:
        return "One case gives no interval, so no method is called better or worse."
    other = f"the {rule}" if rule == "untrained policy" else f"the best rule, {rule}"
    return f"One pass of the policy is {_PHRASES[paired['verdict']]} {other}."


def decimals_of(report: Json) -> int:
    """Returns the decimal places that show 5 digits of an exact score, or 3 of an estimated one.

    The policy and the best rule set the scale, since a poor rule may be off by orders of magnitude.
    """
    sizes = {row["method"]: abs(row["score"]["mean"]) for row in report["rows"]}
    size = max(sizes.get("policy", 0), sizes[report["best_rule"]]) or max(sizes.values())
    digits = 5 if report["rows"][0]["gap_percent"] else 3
    return min(12, max(0, digits - 1 - math.floor(math.log10(size)))) if size else 2


def interval(estimate: Json, decimals: int, sign: str = "") -> str:
    mean = f"{estimate['mean']:{sign}.{decimals}f}"
    return mean if estimate["margin"] is None else f"{mean} ± {estimate['margin']:.{decimals}f}"


def _counted(report: Json) -> str:
    count, unit = report["instances"], report["unit"]
    return f"{count:,} {unit}" if count != 1 else f"1 {re.sub('(?<=ch)es$|s$', '', unit)}"


def _rounded(value: float, digits: int) -> str:
    """Formats a value with `digits` significant digits, but never shortens its integer part."""
    digits = max(digits, len(str(abs(round(value)))))
    return np.format_float_positional(value, digits, fractional=False, trim="-")


def _general_notes(report: Json) -> list[str]:
    budget = report["budget"]
    spent = f"{budget['time_limit']:g} s"
    if budget["iterations"] is not None:
        spent = f"{budget['iterations']} rounds"
    return [
        f"Gap: to the best answer of any method, proved optimal on {report['proved_optimal']} of "
        f"{_counted(report)}.",
        f"±: 95% interval over {report['unit']}, paired. Searches had {spent} each time.",
        policy_verdict(report),
    ]
