"""How the networks that earlier releases stored become today's.

A live network has no switch for its past. To remove one, add a `Change` to `CHANGES`:

- If today's network can compute what the old one did, `upgrade` gives it the arguments for that,
  and `new_layers` names the layers that old files lack. Those must start with no effect.
- If it cannot, keep the old network under another name in `retired/`, with whatever only its
  training needs. List it in `RETIRED`, and let `upgrade` set the record's `network` to it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

Record = dict[str, Any]
"""The content of a `model.json`, or at least its `network` and `arguments`."""


class Change(NamedTuple):
    """A change to one network, which its stored models must follow."""

    network: str
    """The name of the class."""
    version: int
    """The first format that has the change."""
    old_argument: str
    """Any argument that it removed. That reveals an old `.keras` file, which has no version."""
    upgrade: Callable[[Record], Record]
    new_layers: Sequence[str] = ()
    """The attributes whose weights keep their initial values if a file or checkpoint lacks them."""
    new_argument: str = ""
    """An argument that it added. Its absence reveals a file that predates `old_argument` too."""

    def is_needed_by(self, arguments: Record) -> bool:
        lacks_new_argument = bool(self.new_argument) and self.new_argument not in arguments
        return lacks_new_argument or self.old_argument in arguments


class Retired(NamedTuple):
    module: str
    parts: Mapping[str, str]
    """Maps gin names in a stored run of that network to the parts that it resumes with."""


RETIRED = {
    "zoo>MoveRankingPolicy": Retired(
        "zoo.storage.retired.lifelong.policy",
        {"PathfindingPolicy": "MoveRankingPolicy", "LifelongData": "MoveRankingData"},
    ),
    "zoo>RankOrderPolicy": Retired(
        "zoo.storage.retired.offloading", {"OffloadingPolicy": "RankOrderPolicy"}
    ),
    "zoo>UnconstrainedPolicy": Retired(
        "zoo.storage.retired.routing", {"RoutingPolicy": "UnconstrainedPolicy"}
    ),
    "zoo>UnstackedNetwork": Retired(
        "zoo.storage.retired.uplift",
        {
            "EffectNetwork": "UnstackedNetwork",
            "SparseRegression": "UnstackedRegression",
            "UpliftData": "UnstackedData",
        },
    ),
}


def _without_stacked(record: Record) -> Record:
    experiment = {
        key: x for key, x in record["arguments"]["experiment"].items() if key != "stacked"
    }
    return record | {"arguments": record["arguments"] | {"experiment": experiment}}


def _retire_unless_stacked(record: Record) -> Record:
    arguments = record["arguments"]
    if arguments["experiment"].get("stacked"):
        return _without_stacked(record | {"arguments": arguments | {"refitted": True}})
    arguments = arguments | {"experiment": arguments["experiment"] | {"stacked": False}}
    return record | {"network": "zoo>UnstackedNetwork", "arguments": arguments}


def _list_balancing_signatures(record: Record) -> Record:
    """A policy without `in_flight` has no corrector, and was trained on backlogs alone."""
    arguments = dict(record["arguments"])
    first = ["in_flight"] if arguments.pop("in_flight", False) else []
    return record | {"arguments": arguments | {"signatures": [*first, "serving_default"]}}


def _retire_rank_order(record: Record) -> Record:
    return record | {"network": "zoo>RankOrderPolicy"}


def _without_levels(record: Record) -> Record:
    return record | {"arguments": record["arguments"] | {"level_width": 0}}


def _retire_unless_constrained(record: Record) -> Record:
    arguments = record["arguments"] | {"cost_width": 64}
    network = (
        record["network"] if arguments.pop("constrained", False) else "zoo>UnconstrainedPolicy"
    )
    return record | {"network": network, "arguments": arguments}


def _retire_move_ranking(record: Record) -> Record:
    if record["arguments"].get("lifelong_width"):
        return record | {"network": "zoo>MoveRankingPolicy"}
    arguments = {key: x for key, x in record["arguments"].items() if key != "lifelong_width"}
    return record | {"arguments": arguments}


CHANGES = [
    Change(
        "BalancingPolicy", 3, "in_flight", _list_balancing_signatures, new_argument="signatures"
    ),
    Change("EffectNetwork", 3, "stacked", _retire_unless_stacked, new_argument="refitted"),
    Change("RLiftNetwork", 3, "stacked", _without_stacked),
    Change("OffloadingPolicy", 3, "attend", _retire_rank_order),
    Change("PackingPolicy", 3, "", _without_levels, new_argument="level_width"),
    Change("PathfindingPolicy", 3, "lifelong_width", _retire_move_ranking),
    Change(
        "RoutingPolicy", 3, "constrained", _retire_unless_constrained, ["from_costs"], "cost_width"
    ),
]
"""In the order in which they were made."""


def upgrade(record: Record, version: int | None = None) -> Record:
    """Returns a model's record as today's release would have written it."""
    for change in CHANGES:
        is_older = version is not None and version < change.version
        if record["network"] == f"zoo>{change.network}" and (
            is_older or change.is_needed_by(record["arguments"])
        ):
            record = change.upgrade(record)
    if retired := RETIRED.get(record["network"]):
        return record | {"imports": [retired.module]}
    return record


def new_layers(network: object) -> list[str]:
    """Returns the attributes of a network, or of its subclass, that old files may lack."""
    kinds = {kind.__name__ for kind in type(network).__mro__}
    names = (name for change in CHANGES if change.network in kinds for name in change.new_layers)
    return [name for name in names if hasattr(network, name)]


def with_new_layers(stored: Record, initial: Record, network: object) -> Record:
    """Completes a checkpoint's arrays with the initial ones of layers that it does not have.

    The keys are paths of attributes, such as `actor/kernel` or `momentum/actor/kernel`.
    """
    completed = dict(stored)
    for layer in new_layers(network):
        if not any(layer in path.split("/") for path in stored):
            completed |= {path: x for path, x in initial.items() if layer in path.split("/")}
    return completed
