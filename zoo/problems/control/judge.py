"""Scoring a policy episode by episode."""

from collections.abc import Sequence

import numpy as np

from zoo.core.judge import Judge
from zoo.core.types import Json


class EpisodeJudge(Judge):
    unit, exact_scores = "episodes", False
    skipped = ("best", "untrained export")

    def assess(self, answers: Sequence[Json]) -> tuple[np.ndarray, Json]:
        return np.array(answers[0]["returns"]), {}

    def findings(self, report: Json) -> Json:
        return {"notes": ["±: 95% interval over episodes, paired by their seeds."]}
