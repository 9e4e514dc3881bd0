"""One method name for several kinds of instance, each of which needs a program of its own."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from zoo.core.methods import Budget, Method
from zoo.core.types import Json


class ByKind:
    """A `Method` that builds its method for a kind of instance on first use, as that takes seconds.

    Args:
        builders: For each kind, a function that compiles the method and returns it.
        kind_of: Returns an instance's kind.
    """

    def __init__(
        self, builders: Mapping[Any, Callable[[], Method]], kind_of: Callable[[Any], Any] = type
    ):
        self._builders = {kind: functools.cache(build) for kind, build in builders.items()}
        self._kind_of = kind_of

    def prepare(self, instance: Any) -> None:
        """Builds the method for this instance, or for every kind if it is None."""
        for kind in self._builders if instance is None else [self._kind_of(instance)]:
            self._builders[kind]()

    def __call__(self, instance: Any, budget: Budget) -> Json:
        method = self._builders[self._kind_of(instance)]()
        return method(instance, budget)


def prepared(method: Method, instance: Any) -> Method:
    """Returns the method ready for this instance, so that no clock counts its compilation."""
    if isinstance(method, ByKind):
        method.prepare(instance)
    return method
