"""Makes a method for one instance serve every input, and holds its plans to the frame rate."""

from zoo.core.methods import Budget, Method
from zoo.core.types import Json
from zoo.errors import UserError, require
from zoo.problems.offloading.instances import Instance, Sweep
from zoo.problems.offloading.solution import describe, sustains
from zoo.problems.offloading.solvers import cut, rules


def for_any_input(method: Method, searches: bool = False) -> Method:
    """Extends a method to sweeps. If it `searches`, one rate's plan may replace another's."""

    def answer(given: Instance | Sweep, budget: Budget) -> Json:
        if isinstance(given, Instance):
            return _checked(given, method(given, budget))
        from zoo.problems.offloading.solvers import sweeps  # Numba is slow to import.

        found = sweeps.answer(method, given, budget, searches)
        return found | {"plans": list(map(_checked, given.instances, found["plans"]))}

    return answer


def _checked(instance: Instance, answer: Json) -> Json:
    platform = instance.platform
    require(platform.link_trace is None, "Only evaluate takes --link_trace.")
    if sustains(instance, answer):
        return answer
    # This refuses by itself if no plan can sustain the rate.
    is_possible = sustains(instance, describe(instance, rules.min_cut(instance)))
    raise UserError(
        f"With an uplink of {platform.uplink_mbps:g} Mbps, this method's plan sustains "
        f"{cut.rounded_down(answer['frame_rate'])} frames a second, which misses --frame_rate. "
        + ("--method=best finds one that is enough." if is_possible else "Try a lower rate.")
    )
