"""Scores plans for constrained missions, where serving more tasks comes before finishing early."""

from collections.abc import Sequence

import numpy as np

from zoo.core.judge import Judge
from zoo.core.types import Json
from zoo.problems.routing.instances.missions import Mission


class UnservedFirst(Judge):
    """Adds a penalty to the latest finish for each unserved task that some vehicle could serve."""

    def __init__(self, instances: Sequence[Mission], description: str):
        super().__init__("penalised time", instances, description)
        self._penalties = np.array([_never_exceeded(mission) for mission in instances])
        self.columns = {"unserved": "unserved", "longest": "longest"}

    def assess(self, answers: Sequence[Json]) -> tuple[np.ndarray, Json]:
        longest = np.array([answer["longest"] for answer in answers])
        unserved, unservable = (
            np.array([len(answer[key]) for answer in answers]) for key in ("unserved", "unservable")
        )
        details = {"unserved": float(unserved.mean()), "longest": float(longest.mean())}
        return longest + self._penalties * (unserved - unservable), details

    def findings(self, report: Json) -> Json:
        note = (
            "Penalised time: the longest time, plus a time that no route can exceed for each "
            "unserved task that some vehicle could serve."
        )
        return {"further_notes": [note]}


def _never_exceeded(mission: Mission) -> float:
    """With this penalty, a plan that serves more tasks always has the better score."""
    limits, legs = mission.limits, mission.legs
    travel = (legs[:, : len(mission.tasks)].max(axis=0).sum() + legs.max()) / mission.speeds.min()
    latest = limits.opens.max(initial=limits.available.max()) + limits.service.sum() + travel
    return float(min(latest, limits.deadline.max()) - limits.available.min()) or 1.0
