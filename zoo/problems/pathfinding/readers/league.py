"""The files of the League of Robot Runners: JSON that names a map, a list of starts and tasks."""

import re
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AliasChoices, Field

from zoo.errors import UserError, require, warn_once
from zoo.files import plain, text
from zoo.files.schema import Schema, number, whole
from zoo.problems.pathfinding.instances import MAX_ROBOTS, MAX_TASKS
from zoo.problems.pathfinding.readers.cells import Places


class Setting(Schema):
    """The League's JSON. Its paths are relative to its own folder."""

    example = '{"mapFile": "a.map", "agentFile": "a.agents", "taskFile": "a.tasks", "teamSize": 9}'
    warn_of = "the League's file"

    map_file: str = Field(validation_alias=AliasChoices("mapFile"))
    agent_file: str = Field(validation_alias=AliasChoices("agentFile"))
    task_file: str = Field(validation_alias=AliasChoices("taskFile"))
    team_size: Annotated[int, whole(1, MAX_ROBOTS)] = Field(
        validation_alias=AliasChoices("teamSize")
    )
    revealed: Annotated[float, number(0, MAX_TASKS)] = Field(
        1, validation_alias=AliasChoices("numTasksReveal")
    )
    strategy: Any = Field("roundrobin", validation_alias=AliasChoices("taskAssignmentStrategy"))
    version: Any = None
    counter: Any = Field(None, validation_alias=AliasChoices("agentCounter"))
    delays: Any = Field(None, validation_alias=AliasChoices("delayConfig"))

    def warn_of_other_rules(self, source: object) -> None:
        def warn(applies: object, difference: str) -> None:
            if applies:
                warn_once(f"{source}: {difference}.")

        warn(
            self.version,
            f"it is for the edition '{self.version}', whose robots turn and whose tasks are "
            "scheduled freely. Here robots do not turn, and tasks are dealt out in turn",
        )
        warn(self.delays, "'delayConfig' asks for delays, which are not simulated")
        warn(
            self.counter,
            "'agentCounter' asks for moves and turns of several ticks. Here a move takes one step, "
            "and robots do not turn",
        )
        warn(
            self.revealed != 1,
            f"'numTasksReveal' is {self.revealed:g}, but a robot sees only its current goal",
        )
        warn(
            plain.bare_key(str(self.strategy)) != "roundrobin",
            f"'taskAssignmentStrategy' is '{self.strategy}', but tasks are dealt out in turn",
        )


def parse_cells(content: str, path: Path, shape: tuple[int, ...]) -> tuple[Places, int]:
    """Reads a count, then one `row * width + column` a line. Also returns the count's line."""
    numbers, lines = [], []
    for line, written in text.numbered_lines(content):
        if written.startswith("#"):
            continue
        if not (found := re.fullmatch(r'"?(-?[0-9]{1,15})(\.0+)?"?[,;\s]*', written)):
            raise UserError(f"line {line}: {_why_no_cell(written)}")
        numbers.append(int(found[1]))
        lines.append(line)
        require(len(numbers) <= MAX_TASKS + 1, f"there are over {MAX_TASKS:,} cells, the limit.")
    require(len(numbers) > 1, "it must hold a count, and then at least one cell.")
    cells, (height, width) = np.array(numbers[1:]), shape
    require(
        numbers[0] == len(cells),
        f"line {lines[0]}: the count is {numbers[0]:,}, but {len(cells):,} cells follow. The "
        "first number must be the count of cells.",
    )
    for odd in np.flatnonzero((cells < 0) | (cells >= height * width)):
        raise UserError(
            f"line {lines[odd + 1]}: cell {cells[odd]} is off the map, whose cells are 0 to "
            f"{height * width - 1} ({width} wide, {height} high)."
        )
    points = np.column_stack(np.divmod(cells, width)[::-1])
    return Places(points, lambda row: f"{path}: line {lines[row + 1]}"), lines[0]


def _why_no_cell(written: str) -> str:
    if not re.fullmatch(r"[0-9]+([,;\s]+[0-9]+)+[,;\s]*", written):
        return f"expected one whole number, row * width + column, not {written[:40]!r}."
    return (
        f"{written[:40]!r} has several numbers. Tasks with several errands and robots that face a "
        "direction are not supported, so give one cell a line."
    )
