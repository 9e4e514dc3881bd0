"""What plans are compared by, once they serve equally many tasks."""

from typing import NamedTuple

FINISH, DISTANCE = OBJECTIVES = "finish", "distance"
SEED_PRICE = 0.1
"""While the loads need more vehicles, a rule starts a new route for this share of its true cost."""


class Objective(NamedTuple):
    name: str = FINISH
    vehicle_cost: float = 0.0
    """The cost of each vehicle that serves a task, as a time or a distance."""

    @property
    def by_distance(self) -> bool:
        return self.name == DISTANCE

    def cost(self, longest: float, distance: float, used: int) -> float:
        return (distance if self.by_distance else longest) + self.vehicle_cost * used
