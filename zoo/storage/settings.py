"""The gin names and settings in stored configurations that have changed since."""

import re
from collections.abc import Mapping

RENAMED_PARTS = {
    "AgainstGreedy": "RolloutBaseline",
    "Corrections": "DAgger",
    "Descent": "MinibatchUpdate",
    "FirstOrderMeta": "Reptile",
    "Halving": "StepDecay",
    "Ppo": "PPO",
    "Rows": "TableBatches",
    "other_rollouts": "leave_one_out",
    "scaled_rollouts": "scaled_leave_one_out",
    "whole_episodes": "episode_leave_one_out",
}
RENAMED_PARAMETERS = {
    "least_share": "min_share",
    "least_spread": "min_spread",
    "most_steps": "max_steps",
    "product_type": "precision",
    "trace_decay": "gae_lambda",
}
_BACKLOGS_ONLY = {"BalancingPolicy.signatures": "['serving_default']"}
REPLACED: dict[tuple[str, str], dict[str, str]] = {
    ("BalancingPolicy.in_flight", "False"): _BACKLOGS_ONLY,
    ("BalancingPolicy.in_flight", "True"): {},
    ("PathfindingPolicy.lifelong_width", "0"): {},
    ("RoutingPolicy.constrained", "False"): {},
    ("RoutingPolicy.constrained", "True"): {},
    ("UpliftData.stacked", "False"): {},
    ("UpliftData.stacked", "True"): {},
}
"""For the key and value of a binding that no longer exists, the bindings that do the same."""
_DEFAULTS_IN_FORMAT_1 = {"balancing": _BACKLOGS_ONLY}
_DEFAULTS_IN_FORMAT_2 = {
    "packing": {
        "PackingPolicy.level_width": "0",
        "PackingData.drift": "0.0",
        "PackingData.mix": "{'gpus': 0.8, 'constraints': 0.45, 'shared_gpus': 0.75, "
        "'departures': 0.1, 'large_pods': 0.0}",
    }
}
SHIPPED_IN_FORMAT_1 = {
    "7c672be545cce2b5": "balancing",
    "0d8491c88a51b194": "control/acrobot",
    "f8f2fb34ed1465da": "control/cartpole",
    "ee6806aadff80899": "control/mountaincar",
    "34ace158ee2b3254": "control/pendulum",
    "bf4b9ab2dbedbdfb": "offloading",
    "76351c95ef6d8905": "pathfinding",
    "eccc76d1b55e6572": "placement",
    "adaac3125d5200c8": "routing",
}
"""The shipped models by the start of their digests, which is all that such a run kept of --init."""


def former_defaults(version: int, problem: str) -> dict[str, str]:
    """Returns what a run of that format did without saying so, where today's default differs."""
    if version > 1:
        return _DEFAULTS_IN_FORMAT_2.get(problem, {}) if version == 2 else {}
    return {"zoo.MinibatchUpdate.shuffle": "False", **_DEFAULTS_IN_FORMAT_1.get(problem, {})}


def replaced(key: str, value: str) -> dict[str, str]:
    """Returns the bindings that do today what this one did. Usually that is the binding itself."""
    scope, slash, name = key.rpartition("/")
    without_module = ".".join(name.split(".")[-2:])
    if (others := REPLACED.get((without_module, value))) is None:
        return {key: value}
    return {f"{scope}{slash}{other}": new for other, new in others.items()}


def with_todays_names(text: str) -> str:
    """Rewrites a binding's key or value. Text in quotes stays as it is."""
    return renamed(text, RENAMED_PARTS | RENAMED_PARAMETERS)


def renamed(text: str, names: Mapping[str, str]) -> str:
    return re.sub(r"'[^']*'|\w+", lambda word: names.get(word[0], word[0]), text)


def comparable(bindings: Mapping[str, str]) -> dict[str, str]:
    """Rewrites bindings of any release in today's terms, so that two runs can be compared."""
    return {
        with_todays_names(key): with_todays_names(value)
        for old_key, old_value in bindings.items()
        for key, value in replaced(old_key, old_value).items()
    }
