"""Scoring a policy episode by episode."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from zoo.core.judge import Judge
from zoo.core.methods import Method
from zoo.core.types import Json
from zoo.evaluation.report import policy_verdict
from zoo.problems.control import solvers
from zoo.problems.control.instances import Episodes
from zoo.problems.control.spaces import Spaces

BASELINE = "baseline"


class EpisodeJudge(Judge):
    unit, exact_scores = "episodes", False

    def __init__(self, metric: str, episodes: Episodes, spaces: Spaces):
        options = episodes.options
        cut = f", for at most {options.max_steps:,} steps" if options.max_steps else ""
        super().__init__(metric, [episodes], f"{options.env} in Gymnasium{cut}")
        self.skipped = ["best", "untrained export"]
        if episodes.most_steps:
            self.skipped += ["export", "untrained policy"]
        if options.baseline:
            self.solvers = {BASELINE: lambda: solvers.by_own_controller(spaces)}
            self.reference = BASELINE

    def assess(self, answers: Sequence[Json]) -> tuple[np.ndarray, Json]:
        return np.array(answers[0]["returns"]), {}

    def film(self, policy: Method, path: Path) -> None:
        from zoo.problems.control.environments.film import save_film

        save_film(self.instances[0], policy, path)

    def findings(self, report: Json) -> Json:
        intervals = "±: 95% interval over episodes, paired by their seeds."
        return {"notes": [intervals, policy_verdict(report)]}
