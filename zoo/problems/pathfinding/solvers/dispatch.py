"""One method name for both kinds of instance: one goal a robot, or a stream of goals."""

import functools
from collections.abc import Callable

from zoo.core.problem import Budget, LazyMethod, Method
from zoo.core.types import Json
from zoo.problems.pathfinding.instances import Scenario, Stream


class ByKind(LazyMethod):
    """Builds the method for each kind when it is first needed, since that takes seconds."""

    def __init__(self, one_shot: Callable[[], Method], lifelong: Callable[[], Method]):
        self._makers = {Scenario: functools.cache(one_shot), Stream: functools.cache(lifelong)}

    def prepare(self, instance: Scenario | Stream | None) -> None:
        for kind, make in self._makers.items():
            if instance is None or isinstance(instance, kind):
                make()

    def __call__(self, instance: Scenario | Stream, budget: Budget) -> Json:
        return self._makers[type(instance)]()(instance, budget)
