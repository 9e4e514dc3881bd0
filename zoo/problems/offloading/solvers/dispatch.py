"""Makes a method for one instance serve every input, and holds its plans to the frame rate."""

import functools

from zoo.core.methods import Budget, Method
from zoo.core.types import Json
from zoo.errors import UserError, require
from zoo.problems.offloading.instances import Instance, Sweep
from zoo.problems.offloading.solution import sustains
from zoo.problems.offloading.solvers import cut


def for_any_input(method: Method, searches: bool = False) -> Method:
    """Extends a method to sweeps. If it `searches`, one rate's plan may replace another's."""
    checked = functools.partial(_sustaining, method)

    def answer(given: Instance | Sweep, budget: Budget) -> Json:
        if isinstance(given, Instance):
            return checked(given, budget)
        from zoo.problems.offloading.solvers import sweeps  # It loads Numba.

        return sweeps.answer(checked, given, budget, searches)

    return answer


def _sustaining(method: Method, instance: Instance, budget: Budget) -> Json:
    require(instance.platform.link_trace is None, "Only evaluate takes --link_trace.")
    answer = method(instance, budget)
    if sustains(instance, answer):
        return answer
    is_possible = cut.sustaining_sides(instance) is not None
    advice = "--method=best finds one that does" if is_possible else "Try a longer --time_limit"
    raise UserError(
        f"This method's plan sustains {answer['frame_rate']:.4g} frames a second, and does not "
        f"reach --frame_rate={instance.platform.frame_rate:g}. {advice}."
    )
