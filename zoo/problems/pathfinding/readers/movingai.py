"""The `.map` and `.scen` formats of the Moving AI Lab."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zoo.errors import UserError, require
from zoo.files.text import numbered_lines
from zoo.problems.pathfinding.instances import MAX_ROBOTS, check_size

# Moving AI has ground (. and G), swamp (S), out of bounds (@ and O), trees (T) and water (W), which
# cannot be entered from land. The League of Robot Runners marks the floor cells where goods are
# delivered (E) and picked up (S).
_FREE, _BLOCKED = ".GSE", "@OTW#"


class Robot(NamedTuple):
    line: int
    map_name: str
    size: tuple[int, int]
    """Width and height."""
    start: tuple[int, int]
    goal: tuple[int, int]


def parse_map(content: str) -> np.ndarray:
    """Returns a boolean mask of the map's free cells, indexed by row and column."""
    head, *rest = re.split(r"^[ \t]*map[ \t]*\n", content, maxsplit=1, flags=re.M | re.I)
    stated = [
        re.search(rf"^\s*{key}[ \t]+(\d{{1,9}})\s*$", head, re.M | re.I)
        for key in ("height", "width")
    ]
    if not rest or not all(stated):
        raise UserError(
            "a map begins with the lines 'type octile', 'height H', 'width W' and 'map'."
        )
    height, width = (int(found[1]) for found in stated if found)
    check_size(height * width)
    rows = {f"line {n}": row for n, row in numbered_lines(rest[0], head.count("\n") + 2)}
    free = parse_rows(list(rows.values()), list(rows))
    require(
        free.shape == (height, width),
        f"the header says {height} rows of {width}, but there are {len(free)} of {free.shape[1]}.",
    )
    return free


def parse_rows(rows: Sequence[str], names: Sequence[str]) -> np.ndarray:
    require(bool(rows) and bool(rows[0]), "the map has no cells.")
    check_size(len(rows) * len(rows[0]))
    for row, name in zip(rows, names, strict=True):
        require(
            len(row) == len(rows[0]), f"{name} has {len(row)} cells, and the first {len(rows[0])}."
        )
        if odd := re.search(f"[^{_FREE}{_BLOCKED}]", row, re.IGNORECASE | re.ASCII):
            raise UserError(
                f"{name}, column {odd.start() + 1}: {odd[0]!r} is neither free ({_FREE}) nor "
                f"blocked ({_BLOCKED})."
            )
    letters = np.frombuffer("".join(rows).upper().encode(), np.uint8).reshape(len(rows), -1)
    return np.isin(letters, list(_FREE.encode()))


def parse_scenario(content: str, agents: int | None) -> list[Robot]:
    """Reads the first `agents` rows. Their path lengths assume diagonal moves and are ignored."""
    robots: list[Robot] = []
    for number, line in numbered_lines(content):
        if len(robots) == (agents or MAX_ROBOTS + 1):
            break
        if line.lower().startswith("version"):
            continue
        # The map's name may hold spaces, so the numbers are counted from the end.
        name, *numbers = line.rsplit(maxsplit=7)
        require(
            len(numbers) == 7
            and len(name.split()) > 1
            and all(re.fullmatch(r"-?[0-9]{1,9}", word) for word in numbers[:6]),
            f"line {number}: expected a bucket, the map's name, its width and height, the start's "
            f"x and y, the goal's x and y, and a length, between tabs or spaces; not "
            f"{line[:60]!r}.",
        )
        width, height, x, y, goal_x, goal_y = map(int, numbers[:6])
        base_name = re.split(r"[/\\]", name.split(maxsplit=1)[1])[-1].strip('"')
        robots.append(Robot(number, base_name, (width, height), (x, y), (goal_x, goal_y)))
    require(bool(robots), "the scenario lists no robot.")
    require(
        len(robots) >= (agents or 0),
        f"--agents is {agents}, but the scenario lists only {len(robots):,} robots.",
    )
    return robots
