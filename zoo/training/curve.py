"""The learning curve: one panel per stage.

The line is the mean validation score, and the band covers the middle half of the cases.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from zoo.core.types import Json
from zoo.training.stages import BuiltStage

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_curve(history: Sequence[Json], stages: Sequence[BuiltStage], figure: "Figure") -> None:
    from matplotlib.ticker import EngFormatter

    begun = stages[: history[-1]["stage"] + 1]
    figure.set_figwidth(max(figure.get_figwidth(), 4.5 * len(begun)))
    panels = figure.subplots(1, len(begun), squeeze=False)[0]
    for index, (stage, panel) in enumerate(zip(begun, panels, strict=True)):
        rows = [row for row in history if row["stage"] == index and "validation" in row]
        if not rows:
            continue
        steps, mean, low, high = (
            [row[column] for row in rows]
            for column in ("step", "validation", "validation_q25", "validation_q75")
        )
        if stage.environment_steps:
            steps = [step * stage.environment_steps for step in steps]
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.plot(steps, mean, marker=".", label="mean")
        panel.fill_between(steps, low, high, alpha=0.2, label="middle half of the cases")
        kept = mean.index((max if stage.validation.higher_is_better else min)(mean))
        kept = max((n for n, row in enumerate(rows) if row.get("kept")), default=kept)
        panel.plot(steps[kept], mean[kept], "k*", markersize=11, label=f"kept: {mean[kept]:.4g}")
        for colour, (name, score) in enumerate(stage.validation.references.items(), start=1):
            panel.axhline(score, linestyle="--", color=f"C{colour}", label=f"{name}: {score:.4g}")
        panel.set(
            title=stage.spec.name,
            xlabel="environment steps" if stage.environment_steps else "step",
            ylabel=f"validation: {stage.validation.metric}",
        )
        panel.legend(fontsize="small")
