"""Scores plans for constrained missions, where serving more tasks comes before the objective."""

from collections.abc import Sequence

import numpy as np

from zoo.core.judge import Judge
from zoo.core.types import Json
from zoo.problems.routing.instances.missions import Mission


class UnservedFirst(Judge):
    """Adds a penalty to the objective for each unserved task that some vehicle could serve."""

    def __init__(self, instances: Sequence[Mission], description: str):
        super().__init__("penalised cost", instances, description)
        self._penalties = np.array([_never_exceeded(mission) for mission in instances])
        self.columns = {key: key for key in ("unserved", "longest", "distance")}

    def assess(self, answers: Sequence[Json]) -> tuple[np.ndarray, Json]:
        cost, longest, distance = (
            np.array([answer[key] for answer in answers]) for key in ("cost", "longest", "distance")
        )
        unserved, unservable = (
            np.array([len(answer[key]) for answer in answers]) for key in ("unserved", "unservable")
        )
        means = (float(each.mean()) for each in (unserved, longest, distance))
        details = dict(zip(self.columns, means, strict=True))
        return cost + self._penalties * (unserved - unservable), details

    def findings(self, report: Json) -> Json:
        note = (
            "Penalised cost: the objective, plus a cost that no plan can exceed for each "
            "unserved task that some vehicle could serve."
        )
        return {"further_notes": [note]}


def _never_exceeded(mission: Mission) -> float:
    """With this penalty, a plan that serves more tasks always has the better score."""
    (tasks, vehicles), limits, (_, fee) = mission.size, mission.limits, mission.objective
    length = (tasks + vehicles) * mission.longest_leg
    latest = limits.opens.max(initial=limits.available.max()) + limits.service.sum()
    latest = min(latest + length / mission.speeds.min(), limits.deadline.max())
    most = length if mission.objective.by_distance else latest - limits.available.min()
    return float(most + fee * vehicles) or 1.0
