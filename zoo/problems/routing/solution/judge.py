"""Scores plans for constrained missions, where serving more tasks comes before finishing early."""

from collections.abc import Sequence

import numpy as np

from zoo.core.judge import Judge
from zoo.core.types import Json
from zoo.problems.routing.instances import Mission


class UnservedFirst(Judge):
    """Adds a penalty to the latest finish for each unserved task that some vehicle could serve.

    Args:
        instances: The missions.
        description: Where they come from.
        penalties: Each mission's penalty, which must not depend on the method that is judged.
    """

    def __init__(self, instances: Sequence[Mission], description: str, penalties: Sequence[float]):
        super().__init__("penalised time", instances, description)
        self._penalties = np.array(penalties)
        self.columns = {"unserved": "unserved", "longest": "longest"}

    def assess(self, answers: Sequence[Json]) -> tuple[np.ndarray, Json]:
        longest = np.array([answer["longest"] for answer in answers])
        unserved, unservable = (
            np.array([len(answer[key]) for answer in answers]) for key in ("unserved", "unservable")
        )
        details = {"unserved": float(unserved.mean()), "longest": float(longest.mean())}
        return longest + self._penalties * (unserved - unservable).clip(0), details

    def findings(self, report: Json) -> Json:
        note = (
            "Penalised time: the longest time, plus that of farthest insertion's plan for each "
            "unserved task that some vehicle could serve."
        )
        return {"further_notes": [note]}
