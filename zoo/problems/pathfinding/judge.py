"""Scoring plans against their lower bound, and streams of goals by their throughput."""

from collections.abc import Mapping, Sequence

import numpy as np

from zoo.core.judge import Judge
from zoo.core.types import Json

UNSOLVED_RATIO = 5.0


class PathfindingJudge(Judge):
    # The exports would give the same plan as `policy`, and `guided` is for streams.
    skipped = ("export", "untrained export", "guided")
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


class ThroughputJudge(Judge):
    higher_is_better = True
    # The first three would repeat `policy`, and the others need one goal a robot.
    skipped = ("best", "export", "untrained export", "lacam", "prioritized")
    columns: Mapping[str, str] = {"longest_wait": "longest wait"}

    def assess(self, answers: Sequence[Json]) -> tuple[np.ndarray, Json]:
        longest = max(answer["longest_wait"] for answer in answers)
        return super().assess(answers)[0], {"longest_wait": longest}

    def findings(self, report: Json) -> Json:
        notes = [
            "Throughput: tasks finished per step. Longest wait: the most steps spent on one goal.",
            "lns is guided with more search, and shares --time_limit among all steps of a run.",
        ]
        return {"further_notes": notes}


def cost_ratio(answer: Json) -> float:
    if not answer["solved"]:
        return UNSOLVED_RATIO
    return float(
        min(max(answer["sum_of_costs"], 1) / max(answer["lower_bound"], 1), UNSOLVED_RATIO)
    )
