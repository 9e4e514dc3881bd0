"""Matching a table's columns to the entries of an observation, by their names."""

import re
from collections.abc import Sequence

from zoo.errors import UserError, first_few
from zoo.files.tables.headers import is_nameless

_PLACE, _SPEED = "(position|pos|place|x)", "(velocity|vel|speed|v|xdot)"
_ANGLE = "(angle|theta)"
_SPIN = "((angular|angle|ang|theta)?(velocity|vel|speed)|thetadot|omega|spin)"
# Gymnasium's spaces name no entries. These patterns follow its documentation.
_ENTRIES = {
    "CartPole": (f"(cart)?{_PLACE}", f"(cart)?{_SPEED}", f"(pole)?{_ANGLE}", f"(pole)?{_SPIN}"),
    "MountainCar": (f"(car)?{_PLACE}", f"(car)?{_SPEED}"),
    "Pendulum": (f"x|cos{_ANGLE}?", f"y|sin{_ANGLE}?", _SPIN),
    "Acrobot": (
        *(f"{function}{_ANGLE}?{joint}" for joint in "12" for function in ("cos", "sin")),
        *(f"{_SPIN}(theta)?{joint}|theta{joint}dot" for joint in "12"),
    ),
}


def in_observation_order(names: Sequence[str], env: str) -> Sequence[str]:
    """Orders columns by their numbers or the environment's entry names, and refuses any others."""
    if len(names) == 1 or all(map(is_nameless, names)):
        return names
    keys, entries = list(map(_key_of, names)), _entries(env)
    if entries and len(entries) != len(names):
        return names  # The model will refuse these, with a better message.
    if order := _by_number(keys) or _by_entry(keys, entries):
        return [names[index] for index in order]
    raise UserError(
        f"the model cannot tell which entry of an observation each column holds: "
        f"{first_few(names, 12)}. List them in the observation's order, as in --columns=A,B,C, or "
        "rename them obs_0, obs_1 and so on."
    )


def _key_of(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _entries(env: str) -> Sequence[str]:
    return _ENTRIES.get(re.sub(r"(Continuous)?-v\d+$", "", env), ())


def _by_number(keys: Sequence[str]) -> list[int] | None:
    """Returns the order of names such as obs2, obs0, obs1 that count from 0 or 1, or else None."""
    stem = keys[0].rstrip("0123456789")
    digits = [key.removeprefix(stem) for key in keys]
    if not all(map(str.isdecimal, digits)):
        return None
    numbers = list(map(int, digits))
    counted = range(min(*numbers, 1), min(*numbers, 1) + len(keys))
    return list(map(numbers.index, counted)) if sorted(numbers) == list(counted) else None


def _by_entry(keys: Sequence[str], entries: Sequence[str]) -> list[int] | None:
    order: list[int] = []
    for entry in entries:
        found = [n for n, key in enumerate(keys) if n not in order and re.fullmatch(entry, key)]
        if len(found) != 1:
            return None
        order += found
    return order or None
