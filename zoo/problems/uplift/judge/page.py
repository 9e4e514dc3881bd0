"""The report as one HTML page that needs no other file."""

from zoo.core.types import Json
from zoo.evaluation import html
from zoo.evaluation.report import decimals_of, interval, notes, table_cells
from zoo.problems.uplift import plot


def render_page(report: Json) -> str:
    verdict, *others = notes(report)
    parts = [html.paragraph(verdict, "verdict"), *map(html.paragraph, others)]
    parts += [html.paragraph(warning, "warning") for warning in report["warnings"]]
    parts += [
        html.heading("What each policy gains"),
        html.paragraph(
            f"On {report['instances']:,} rows ({report['description']}). Gains are per row, over "
            "treating nobody, net of costs. 'targeted' is the network without the fallback. "
            "'best_arm' was chosen on the validation rows and keeps the budget; the 'all_' rows "
            "ignore it."
        ),
        html.image(lambda figure: plot.draw_gains(report, figure), "Gains with intervals"),
        html.table([row[:-1] for row in table_cells(report)]),
        html.heading("Who gets which arm"),
        html.table(_who_gets_what(report)),
        html.heading("Gain against budget"),
        html.paragraph("What targeting would gain on these rows at each level of spending."),
        html.image(lambda figure: plot.draw_budget_curves(report, figure), "Gain against budget"),
        html.heading("How well each arm's rows are ranked"),
        html.paragraph(
            "Qini curves, before costs; the dotted lines are a random order. Qini and AUUC follow "
            "scikit-uplift (0 is random, 1 is ideal) and exist for 0/1 outcomes only."
        ),
        html.image(lambda figure: plot.draw_qini_curves(report, figure), "Qini curves"),
        html.table(_rankings(report)),
        html.heading("Other estimates of the net gain"),
        html.paragraph("UMG and SN-UMG use no outcome model, so they are noisier."),
        html.table(_estimates(report)),
        html.heading("How the columns were read"),
        html.table([["column", "read as"], *map(list, report["readings"].items())], numeric=False),
    ]
    return html.page("Uplift report", parts)


def _who_gets_what(report: Json) -> list[list[str]]:
    arms = report["arms"]
    rows = [["", *arms], ["cost", *(f"{cost:g}" for cost in report["costs"])]]
    if shares := report["rows"][0]["details"].get("shares"):
        rows.append(["share of rows", *(f"{shares[arm]:.1%}" for arm in arms)])
    # Under the fallback, the network's groups are not who gets what.
    for name, cells in report["profile"].items() if report["targets"] else ():
        rows.append([f"{name}, typically", *(cells.get(arm, "") for arm in arms)])
    return rows


def _rankings(report: Json) -> list[list[str]]:
    rows = [
        [f"{row['method']}: {arm}", f"{scores['qini']:.3f}", f"{scores['auuc']:.3f}"]
        for row in report["rows"]
        if row["method"] in ("policy", "targeted", "t_learner")
        for arm, scores in row["details"].get("ranking", {}).items()
        if None not in scores.values()
    ]
    return [["", "Qini", "AUUC"], *rows]


def _estimates(report: Json) -> list[list[str]]:
    decimals = decimals_of(report)
    rows = [["method", "doubly robust", "SN-UMG", "UMG"]]
    for row in report["rows"]:
        found = row["score"], row["details"].get("sn_umg"), row["details"].get("umg")
        rows.append([row["method"], *(interval(x, decimals) if x else "" for x in found)])
    return rows
