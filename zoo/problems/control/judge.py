"""Scoring a policy episode by episode."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from zoo.core.judge import Judge
from zoo.core.methods import Method
from zoo.core.types import Json
from zoo.evaluation.report import policy_verdict
from zoo.problems.control.instances import Episodes
from zoo.problems.control.solvers import rules
from zoo.problems.control.spaces import Spaces

BASELINE = "baseline"


class EpisodeJudge(Judge):
    unit, exact_scores = "episodes", False

    def __init__(self, metric: str, episodes: Episodes, spaces: Spaces, time_limit: int):
        options = episodes.options
        super().__init__(metric, [episodes], f"{options.env} in Gymnasium")
        self._is_cut = (options.max_steps or time_limit) < time_limit
        self.skipped = ["best", "untrained export"]
        if episodes.most_steps:
            self.skipped += ["export", "untrained policy"]
        if options.baseline:
            self.solvers = {BASELINE: lambda: rules.by_own_controller(spaces)}
            self.reference = BASELINE

    def assess(self, answers: Sequence[Json]) -> tuple[np.ndarray, Json]:
        return np.array(answers[0]["returns"]), {}

    def film(self, policy: Method, path: Path) -> None:
        from zoo.problems.control.environments.film import save_film

        save_film(self.instances[0], policy, path)

    def findings(self, report: Json) -> Json:
        intervals = "±: 95% interval over episodes, paired by their seeds."
        notes = [intervals, policy_verdict(report)]
        if self._is_cut:
            notes.append(
                f"To keep to --total_steps, episodes were cut after "
                f"{self.instances[0].options.max_steps:,} steps. For whole ones, run evaluate."
            )
        return {"notes": notes}
