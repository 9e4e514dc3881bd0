"""Scoring a policy episode by episode."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from zoo.core.judge import Judge
from zoo.core.methods import Method
from zoo.core.types import Json
from zoo.evaluation.report import policy_verdict


class EpisodeJudge(Judge):
    unit, exact_scores = "episodes", False
    skipped = ("best", "untrained export")

    def assess(self, answers: Sequence[Json]) -> tuple[np.ndarray, Json]:
        return np.array(answers[0]["returns"]), {}

    def film(self, policy: Method, path: Path) -> None:
        from zoo.problems.control.environments.film import save_film

        save_film(self.instances[0], policy, path)

    def findings(self, report: Json) -> Json:
        intervals = "±: 95% interval over episodes, paired by their seeds."
        return {"notes": [intervals, policy_verdict(report)]}
