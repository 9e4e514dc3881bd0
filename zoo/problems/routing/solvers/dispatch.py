"""Compiles a method apart for missions with constraints and for those without."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from zoo.core.dispatch import ByKind
from zoo.core.methods import Method
from zoo.problems.routing.generator import depot_mission
from zoo.problems.routing.instances.constraints import Constraints
from zoo.problems.routing.instances.missions import Mission


def warmed_up(method: Method, warm_up: Callable[[Mission], object]) -> Method:
    """Returns `method`, which first has `warm_up` compile it on a one-task mission of each kind."""

    def build(constraints: Constraints | None) -> Method:
        warm_up(dataclasses.replace(depot_mission(np.eye(2), np.ones(1)), constraints=constraints))
        return method

    builders = {
        False: functools.partial(build, None),
        True: functools.partial(build, Constraints.of(1, 1, service=1)),
    }
    return ByKind(builders, lambda mission: mission.constraints is not None)
