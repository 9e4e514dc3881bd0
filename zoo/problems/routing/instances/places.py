"""The locations of tasks and vehicles, and what a file says about them."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from zoo.problems.routing import distances


@dataclasses.dataclass(frozen=True)
class Places:
    ids: Sequence[int | str]
    metric: str
    points: np.ndarray | None = None
    """x and y, or longitude and latitude. If there is a matrix, they are used only for plots."""
    matrix: np.ndarray | None = None
    """Explicit distances, from the row's place to the column's place."""
    scale: float = 1.0
    """VRPLIB's SCALE. A metric that rounds does so to multiples of one over this."""
    columns: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    """A table's cells as they were typed, which the table of stops repeats."""

    def distances(self, chosen: np.ndarray) -> np.ndarray:
        if self.matrix is not None:
            between = self.matrix[np.ix_(chosen, chosen)]
        else:
            assert self.points is not None
            between = distances.pairwise(self.metric, self.scale * self.points[chosen])
            between /= self.scale
        between[chosen[:, None] == chosen] = 0
        return between
