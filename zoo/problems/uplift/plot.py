"""The plots of a report, and of an answer."""

from typing import TYPE_CHECKING

import numpy as np

from zoo.core.types import Json
from zoo.files import figures

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def summarize(answer: Json) -> str:
    arms, counts = answer["decisions"].arms, answer["decisions"].counts()
    by_arm = ", ".join(f"{count:,} {arm}" for arm, count in zip(arms[1:], counts[1:], strict=True))
    return f"{_treated(counts)} ({by_arm})"


def _treated(counts: np.ndarray) -> str:
    return f"{counts[1:].sum():,} of {counts.sum():,} rows treated"


def draw_counts(answer: Json, figure: "Figure") -> None:
    arms, counts = answer["decisions"].arms, answer["decisions"].counts()
    axes = figure.subplots()
    bars = axes.barh(range(len(arms)), counts, color=figures.colours(len(arms)))
    axes.bar_label(bars, [f" {n:,} ({n / max(counts.sum(), 1):.0%})" for n in counts])
    axes.set_yticks(range(len(arms)), arms)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set(xlabel="rows", ylabel="arm")
    figures.set_title(figure, answer, _treated(counts))


def draw_gains(report: Json, figure: "Figure") -> None:
    rows = [row for row in report["rows"] if row["method"] not in ("export", "untrained policy")]
    panels = figure.subplots(1, 2, sharey=True)
    titles = {
        "score": "against treating nobody",
        "against_best_rule": "against the best single offer",
    }
    for axes, (key, title) in zip(panels, titles.items(), strict=True):
        for place, row in enumerate(rows):
            colour = "C0" if row["method"] == "policy" else "0.4"
            axes.errorbar(row[key]["mean"], place, xerr=row[key]["margin"], fmt="o", color=colour)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set(title=title, xlabel="net gain per customer")
        axes.locator_params(axis="x", nbins=3)
    panels[0].set_yticks(range(len(rows)), [row["method"][:30] for row in rows])
    panels[0].invert_yaxis()
    figure.set_figheight(max(4.5, 0.25 * len(rows)))


def draw_deciles(report: Json, figure: "Figure") -> None:
    deciles, binary = report["deciles"], report["experiment"]["binary"]
    across = min(len(deciles), 3)
    down, scale = -(-len(deciles) // across), 100 if binary else 1
    figure.set_figheight(0.8 + 2.8 * down)
    panels = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    for axes, (label, tenths) in zip(panels, deciles.items(), strict=False):
        places = np.arange(1, len(tenths) + 1)
        mean, margin = (
            scale * np.array([(tenth["measured"] or {}).get(key) for tenth in tenths], float)
            for key in ("mean", "margin")
        )
        predicted = [scale * tenth["predicted"] for tenth in tenths]
        drawn = [
            axes.errorbar(places, mean, np.nan_to_num(margin), fmt="o"),
            *axes.plot(places, predicted),
        ]
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set(title=label[:30], xticks=places, xlabel="decile, best predicted first")
    for axes in panels[::across]:
        axes.set_ylabel("change in percentage points" if binary else "change in the outcome")
    for axes in panels[len(deciles) :]:
        axes.remove()
    figure.legend(drawn, ["measured", "predicted"], loc="outside upper right", ncols=2)


def draw_budget_curves(report: Json, figure: "Figure") -> None:
    axes, has_costs = figure.subplots(), any(report["costs"])
    for name, points in report["budget_curves"].items():
        spend, gain, margin = (
            np.array([point[key] or 0 for point in points]) for key in ("spend", "mean", "margin")
        )
        axes.plot(spend, gain, marker=".", label=name)
        if name == "targeted":
            axes.fill_between(spend, gain - margin, gain + margin, alpha=0.2)
    for row in report["rows"]:
        if row["method"].startswith("all_"):
            end = row["details"]["spend" if has_costs else "treated"], row["score"]["mean"]
            label = f"{row['method'][4:34]}, at random"
            axes.plot(
                [0, end[0]], [0, end[1]], linestyle=":", marker="s", markevery=[1], label=label
            )
    if report["budget_per_row"] is not None:
        axes.axvline(report["budget_per_row"], color="black", linestyle="--", label="the budget")
    axes.locator_params(axis="x", nbins=5)
    axes.set(
        xlabel="spend per customer" if has_costs else "share treated",
        ylabel="net gain per customer",
    )
    figure.set_figheight(max(4.5, 0.25 * (len(report["arms"]) + 3)))
    figure.legend(loc="outside right upper")


def draw_qini_curves(report: Json, figure: "Figure") -> None:
    axes = figure.subplots()
    lines = []
    for curve in report["qini_curves"].values():
        lines += axes.plot(curve["share"], curve["gain"])
        axes.plot([0, 1], [0, curve["gain"][-1]], linestyle=":", color=lines[-1].get_color())
    axes.set(
        xlabel="share given the offer, best predicted first", ylabel="outcome gained per customer"
    )
    figure.set_figheight(max(4.5, 0.25 * len(lines)))
    figure.legend(lines, [label[:30] for label in report["qini_curves"]], loc="outside right upper")
