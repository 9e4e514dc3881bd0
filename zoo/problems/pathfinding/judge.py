"""Scoring plans against their lower bound."""

from collections.abc import Mapping, Sequence

import numpy as np

from zoo.core.judge import Judge
from zoo.core.types import Json

UNSOLVED_RATIO = 5.0


class PathfindingJudge(Judge):
    skipped = ("export", "untrained export")  # These would give the same plan as `policy`.
    columns: Mapping[str, str] = {"solved": "solved"}

    def assess(self, answers: Sequence[Json]) -> tuple[np.ndarray, Json]:
        ratios = [cost_ratio(answer) for answer in answers]
        return np.array(ratios), {"solved": sum(answer["solved"] for answer in answers)}

    def findings(self, report: Json) -> Json:
        note = (
            "Cost ratio: the sum of costs over that of each robot alone. An unsolved instance "
            f"counts as {UNSOLVED_RATIO:g}, and no solved one as more."
        )
        return {"further_notes": [note]}


def cost_ratio(answer: Json) -> float:
    if not answer["solved"]:
        return UNSOLVED_RATIO
    return float(
        min(max(answer["sum_of_costs"], 1) / max(answer["lower_bound"], 1), UNSOLVED_RATIO)
    )
