"""How a problem's answers become the numbers that the evaluator compares."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zoo.core.types import Json

GENERATED = "generated"
"""The description of instances that the problem made up itself."""


class Judge:
    """Scores each instance by one key of its answer.

    A problem overrides this when one instance holds many cases, as a table holds rows, or when
    its report has more to say.
    """

    unit = "instances"
    """What a case is called."""
    clusters: np.ndarray | None = None
    """A number from 0 up for each case, shared by cases that are not independent."""
    exact_scores = True
    """False if scores are noisy estimates, so that a gap to the best per case means nothing."""
    reference: str | None = None
    """The baseline that all methods are paired with; by default the rule that scores best."""
    skipped: Sequence[str] = ()
    """Methods whose rows would only repeat others."""
    columns: Mapping[str, str] = {}
    """Headings of the `details` that the printed table shows."""

    def __init__(self, metric: str, instances: Sequence[Any], description: str):
        self.metric, self.instances, self.description = metric, instances, description

    def assess(self, answers: Sequence[Json]) -> tuple[np.ndarray, Json]:
        """One score per case, and details of the method, from its answers to `instances`."""
        return np.array([answer[self.metric] for answer in answers], float), {}

    def proved(self, answers: Sequence[Json]) -> np.ndarray:
        """Which answers are proved to have the best score there is."""
        return np.array([answer.get("optimal") for answer in answers], bool)

    def findings(self, report: Json) -> Json:
        """Further keys of the report.

        Lines under `notes` replace those below the table, and `further_notes` follow them.
        """
        return {}
