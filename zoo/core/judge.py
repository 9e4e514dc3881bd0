"""How a problem's answers become the numbers that the evaluator compares."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo.core.methods import Method
from zoo.core.types import Json
from zoo.errors import UserError

GENERATED = "generated"
"""The description of instances that the problem made up itself."""


class Judge:
    """Scores each instance by one key of its answer.

    A problem subclasses this when one instance holds many cases, as a table holds rows, or when
    its report has more to say.
    """

    unit = "instances"
    """What the report calls the cases."""
    clusters: np.ndarray | None = None
    """Each case's cluster, counted from 0. Cases in one cluster are not independent."""
    exact_scores = True
    """False if scores are noisy estimates, so that a gap to the best per case means nothing."""
    higher_is_better: bool | None = None
    """Set it if the metric is not the problem's usual one, and points the other way."""
    reference: str | None = None
    """The solver that every method is paired with. By default it is the rule that scores best."""
    solvers: Mapping[str, Callable[[], Method]] = {}
    """Solvers that only this report has, beside the problem's own."""
    skipped: Sequence[str] = ()
    """The methods to leave out of the report, because their rows would only repeat others."""
    columns: Mapping[str, str] = {}
    """The headings of those details from `assess` that the printed table shows, by key."""
    page: Callable[[Json], str] | None = None
    """A method that renders the report as one HTML page, if the problem has such a page."""

    def __init__(self, metric: str, instances: Sequence[Any], description: str):
        self.metric, self.instances, self.description = metric, instances, description

    def assess(self, answers: Sequence[Json]) -> tuple[np.ndarray, Json]:
        """Returns each case's score, and any details, from a method's answers to `instances`."""
        return np.array([answer[self.metric] for answer in answers], float), {}

    def proved(self, answers: Sequence[Json]) -> np.ndarray:
        """Returns which of the answers are proved to be optimal."""
        return np.array([answer.get("optimal") for answer in answers], bool)

    def film(self, policy: Callable[..., Json], path: Path) -> None:
        """Saves a GIF of the `policy` method at work on the first instance."""
        raise UserError("Only a control model can be filmed by evaluate. Try solve with --plot.")

    def findings(self, report: Json) -> Json:
        """Returns further keys to add to the report.

        Lines under `notes` replace those below the table, and `further_notes` follow them.
        """
        return {}
