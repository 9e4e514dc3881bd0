"""What is remembered of each robot, and how the rule and the network turn that into its wishes.

This arithmetic serves both planners. `xp` is NumPy for the one on the host, and `keras.ops` for
the one in the export.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from zoo.core.host import HostMLP
from zoo.problems.pathfinding.fleet.guidance import STEP_COST, Guidance, Tolls
from zoo.problems.pathfinding.fleet.scoring import Features, Terms
from zoo.problems.pathfinding.instances import Grid

Array: TypeAlias = Any
Network: TypeAlias = Callable[[Array], Array] | HostMLP
"""Maps rows of scaled `Features` to corrections: of the prices, of the weight, and of the tolls."""
_WEIGHT = len(Terms._fields)
INPUTS, OUTPUTS = len(Features._fields), _WEIGHT + 1 + len(Tolls._fields)

# The rule's constants were tuned on generated maps.
RULE_PRICES = np.array(Terms(delay=0.14, arrival=-2), np.float32)
CROWD_PRICES = np.array(Terms(moves=-1.8, tolls=0.2), np.float32)
"""Added in proportion to the density. A crowd that keeps moving does not jam so easily."""
NOISE = 0.1
"""The most that is added at random to a sequence's cost, in steps."""

# These are added to the logarithm of a robot's weight.
_NEAR_ITS_GOAL, _LEAVING_A_POCKET, _RESTING, _FLEEING = 1.5, 2.0, -1.0, 16.0
_RIGHT_OF_WAY = 2.0
"""For the nearer to its goal of two robots that meet head-on. It would slow a crowd down."""
_URGENCY_PER_STEP, _MOST_URGENCY, _LUCK = 0.05, 8.0, 4.0
"""Robots that are all most urgent take turns at being lucky, or none might ever win."""

# These are counted in steps of a stall.
_PATIENCE, _LUCK_LASTS = 20, 200
_RELIEF = 4
"""What a step of progress takes off a stall. With more, the robot would soon be pushed back."""
_KNOCK_EVERY, _KNOCK_AFTER, _KNOCK_AT_REST = 6, 45, 12
_SHORT_FLIGHT, _FLIGHT_PER_STEP = 10, 0.05
_GAP_PATIENCE = 5
"""A queue with gaps cannot back up within a sequence, so stalled robots plan without them."""
_SMALL_FLEET, _MOST_PACE = 60, 4

# The network's inputs and outputs are all of about the same size.
_USUAL = Features(0.5, 0.1, 0.4, 0.5, 1, 2, 1.5, 1.5, 0.3, 3, 0, 0)
_SPREADS = Features(0.25, 0.25, 0.25, 0.5, 1, 1, 1.5, 1, 0.5, 2, 0.5, 0.5)
_PRICE_SCALES = Terms(0.4, 4, 2, 2, 3, 0.6, 1.5, 1.5, 1.5, 1.5, 1.5, 3, 2.5, 1.5)
_WEIGHT_SCALE, _TOLL_SCALES = 3, Tolls(6, 30, 10, 4, 5, 10, 2)
_MOST_CORRECTION = 2.0
_SPARSE, _CROWDED, _FADE_IN, _FADE_OUT = 0.05, 0.7, 0.05, 0.15
"""The network has a say only between the first two densities. Below, it was never trained and makes
robots dither before a detour. Above, it has not beaten the rule in long runs, and has caused jams.
"""


class State(NamedTuple):
    """What is kept of each robot from one step to the next. It is all zeros at first."""

    goal: Array
    """Counted from 1, as `expected` and `fled_goal` are."""
    nearest: Array
    """The lowest cost-to-go that the robot has had for this goal."""
    stalled: Array
    """The steps in which `nearest` did not fall, less `_RELIEF` for each in which it did."""
    expected: Array
    """Where the robot was sent, as four times the cell plus the heading."""
    sequence: Array
    """The rest of its last sequence."""
    fled_goal: Array
    flight: Array
    """The steps for which it still moves away from `fled_goal`, to let another robot get there."""


def with_progress(xp: Any, state: State, goals: Array, to_go: Array) -> State:
    is_afresh, is_nearer = goals + 1 != state.goal, (to_go < state.nearest) | (to_go <= 0)
    stalled = xp.maximum(state.stalled + _pace(xp, goals) * xp.where(is_nearer, -_RELIEF, 1), 0)
    return state._replace(
        goal=goals + 1,
        nearest=xp.where(is_afresh | is_nearer, xp.maximum(to_go, 0), state.nearest),
        stalled=xp.where(is_afresh, 0, stalled),
    )


def _pace(xp: Any, robots: Array) -> Array:
    """In a small fleet, a stall is no queue that will clear by itself, so it counts for more."""
    return xp.clip(_SMALL_FLEET // xp.size(robots), 1, _MOST_PACE)


def gap_steps(xp: Any, state: State, is_late: Array, keep_gap: bool, steps: int) -> Array:
    """A robot that has missed its move, though its way was clear, may miss the next one too."""
    return xp.where((state.stalled < _GAP_PATIENCE) & keep_gap, steps, xp.array(is_late, "int32"))


def prices_and_weights(
    xp: Any,
    state: State,
    to_go: Array,
    ahead: Array,
    fleet: Array,
    seen: Array,
    network: Network | None,
) -> tuple[Array, Array]:
    """`fleet` holds the density and whether robots turn, and `seen` the remaining `Features`."""
    to_go, stalled = (xp.array(x, "float32") for x in (xp.maximum(to_go, 0), state.stalled))
    own = 1 / (1 + to_go / (20 * STEP_COST)), stalled / (stalled + 8)
    features = Features(*own, *(0 * to_go + value for value in fleet), *seen)
    learned = _corrections(xp, network, features)
    # The longer a robot is stalled, the more only progress counts, so no weights can starve it.
    calm = 1 - xp.clip(_URGENCY_PER_STEP * (stalled - _PATIENCE) / _MOST_URGENCY, 0, 1)
    prices = RULE_PRICES + calm[:, None] * (fleet[0] * CROWD_PRICES + learned[:, :_WEIGHT])

    robot = xp.arange(xp.size(ahead), dtype="int32")
    lead = xp.take(to_go, ahead) - to_go + xp.where(robot < ahead, 0.5, 0.0)
    has_right_of_way = (xp.take(ahead, ahead) == robot) & (lead > 0) & (_pace(xp, ahead) > 1)
    has_right_of_way &= xp.take(features.leaves_pocket, ahead) == 0
    is_lucky = (robot + state.stalled // _LUCK_LASTS) % 5 == 0
    by_rule = _NEAR_ITS_GOAL * features.nearness + _LEAVING_A_POCKET * features.leaves_pocket
    exponent = xp.where(state.nearest == 0, _RESTING, by_rule)
    exponent += xp.where(has_right_of_way, _RIGHT_OF_WAY, 0.0)
    exponent += xp.where(is_lucky & (calm == 0), _LUCK, 0.0)
    exponent += calm * learned[:, _WEIGHT] + (1 - calm) * _MOST_URGENCY
    return prices, xp.exp(xp.where(state.flight > 0, _FLEEING, exponent))


def lanes(
    grid: Grid, goals: np.ndarray, robots: int, turning: bool, network: Network | None
) -> Guidance:
    """Works out guidance. For its tolls, the network is shown a usual robot of this fleet."""
    walls = grid.walls[grid.free.ravel()]
    usual = _USUAL._replace(density=robots / len(walls), turning=turning, walls=walls.mean())
    learned = _corrections(np, network, Features(*np.array(usual, np.float32)[:, None]))
    tolls = Tolls(*np.maximum(np.add(Tolls(), learned[0, _WEIGHT + 1 :]), 0))
    return Guidance.for_traffic(grid, goals, robots, turning, tolls)


def _corrections(xp: Any, network: Network | None, features: Features) -> Array:
    scales = np.array([*_PRICE_SCALES, _WEIGHT_SCALE, *_TOLL_SCALES], np.float32)
    if network is None:
        return 0 * features.nearness[:, None] * scales
    usual, spreads = np.array([_USUAL, _SPREADS], np.float32)
    learned = xp.nan_to_num(network((xp.stack(features, axis=1) - usual) / spreads))
    density = features.density[:, None]
    rising, falling = (density - _SPARSE) / _FADE_IN, (_CROWDED - density) / _FADE_OUT
    trust = xp.clip(xp.minimum(rising, falling), 0, 1)
    return trust * xp.clip(learned, -_MOST_CORRECTION, _MOST_CORRECTION) * scales


def sends_off(xp: Any, state: State, ahead: Array, seen: Array, luck: Array) -> Array:
    """Returns the steps for which each robot sends the one `ahead` of it away, or 0.

    That frees a cell from which a robot cannot be pushed, such as the end of a dead end. Elsewhere
    it would only feed a jam. A robot with nowhere to go is sent away sooner.
    `luck` is uniform between 0 and 1.
    """
    patience = xp.where(xp.take(state.nearest, ahead) == 0, _KNOCK_AT_REST, _KNOCK_AFTER)
    *_, leaves_pocket, enters_pocket = seen
    knocks = (
        (leaves_pocket + enters_pocket > 0) & (state.stalled > patience) & (luck < 1 / _KNOCK_EVERY)
    )
    knocks &= (state.flight == 0) & (xp.take(state.flight, ahead) == 0)
    knocks &= ahead != xp.arange(xp.size(ahead), dtype="int32")
    # A long dead end takes long to leave, so flights grow with the stall.
    longest = _SHORT_FLIGHT + xp.array(state.stalled, "float32") * _FLIGHT_PER_STEP
    return xp.where(knocks, xp.array(longest * (1 - luck * _KNOCK_EVERY / 2), "int32"), 0)
