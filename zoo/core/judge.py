"""How a problem's answers become the numbers that the evaluator compares."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.core.methods import Method
from zoo.core.types import Json
from zoo.errors import UserError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEWEST_CLUSTERS = 10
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

    def plot(self, report: Json, figure: "Figure") -> None:
        """Draws the report on an empty figure, for `evaluate --plot`. Few problems define this."""
        raise NotImplementedError

    def findings(self, report: Json) -> Json:
        """Returns further keys to add to the report.

        Lines under `notes` replace those below the table, and `further_notes` follow them.
        """
        return {}


def long_runs(lengths: Sequence[int]) -> np.ndarray:
    """Returns `Judge.clusters` for traces of these lengths, whose neighbouring cases are alike.

    Each trace is a cluster. If there are few, each is cut into several long runs.
    """
    runs = math.ceil(FEWEST_CLUSTERS / len(lengths))
    return np.concatenate([n * runs + np.arange(x) * runs // x for n, x in enumerate(lengths)])
