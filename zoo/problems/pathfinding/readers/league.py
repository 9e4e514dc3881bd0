"""The files of the League of Robot Runners: JSON that names a map, a list of starts and tasks."""

import math
import re
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AliasChoices, BeforeValidator, Field

from zoo.errors import UserError, either, require
from zoo.files import plain, text
from zoo.files.schema import HERE, Schema, number, whole
from zoo.problems.pathfinding.instances import (
    MAX_ERRANDS,
    MAX_OPEN_TASKS_PER_ROBOT,
    MAX_ROBOTS,
    MAX_STEPS,
    Delays,
)
from zoo.problems.pathfinding.readers.cells import NO_DWELL, Errands, Places

_EDITIONS = "2023", "2024", "2025", "2026"
_CELL = r'"?(-?[0-9]{1,15})(?:\.0+)?"?'
_CELLS = re.compile(rf"(?:{_CELL}(?:[,;\s]+|$))+")
_LARGEST_SIZE_WITHOUT_GAP = 0.5
"""A larger square would clip the one that it follows round a corner."""


def _key(name: str, default: Any = ...) -> Any:
    return Field(default, validation_alias=AliasChoices(name))


def _one_of(*words: str) -> BeforeValidator:
    """Accepts one of the words, also with the League's initials, as in "2024 LoRR"."""

    def validate(content: Any) -> str:
        if (word := str(content).lower().replace("lorr", "").strip()) in words:
            return word
        raise plain.mismatch(content, HERE, either(words))

    return BeforeValidator(validate)


class DelayConfig(Schema):
    """Random stops, in ticks. Both event models stop a robot equally often."""

    example = '{"pDelay": 0.01, "minDelay": 1, "maxDelay": 4}'

    probability: Annotated[float, number(0, 0.9)] = _key("pDelay")
    least: Annotated[int, whole(1, MAX_STEPS)] = _key("minDelay", 1)
    most: Annotated[int, whole(1, MAX_STEPS)] = _key("maxDelay", 1)
    events: Annotated[str, _one_of("bernoulli", "poisson")] = _key("eventModel", "bernoulli")
    durations: Annotated[str, _one_of("uniform", "gaussian")] = _key("durationModel", "uniform")
    mean: Annotated[float, number(0, 1)] = _key("gaussMeanRatio", 0.5)
    deviation: Annotated[float, number(0, 1e6)] = _key("gaussStdRatio", 0.22)
    seed: Any = None
    """The League's random numbers cannot be repeated here, so `--seed` decides."""

    def in_steps(self, ticks: int) -> Delays | None:
        """Converts to steps of so many ticks. A stop is rounded up to whole steps."""
        from scipy import special

        require(self.least <= self.most, "'minDelay' is above 'maxDelay'.")
        lengths, span = np.arange(self.least, self.most + 1), self.most - self.least
        shares = np.full(len(lengths), 1 / len(lengths))
        if self.durations == "gaussian":
            offsets = lengths[:-1] + 0.5 - (self.least + self.mean * span)
            shares = np.diff(np.r_[0, special.ndtr(offsets / max(self.deviation * span, 1e-9)), 1])
        by_steps = np.bincount((lengths - 1) // ticks, shares)
        probability = -math.expm1(ticks * math.log1p(-self.probability))
        return Delays(probability, tuple(by_steps)) if probability else None


class Setting(Schema):
    """The League's JSON. Its paths are relative to its own folder."""

    example = '{"mapFile": "a.map", "agentFile": "a.agents", "taskFile": "a.tasks", "teamSize": 9}'

    map_file: str = _key("mapFile")
    agent_file: str = _key("agentFile")
    task_file: str = _key("taskFile")
    team_size: Annotated[int, whole(1, MAX_ROBOTS)] = _key("teamSize")
    revealed: Annotated[float, number(0, MAX_ERRANDS)] = _key("numTasksReveal", 1)
    strategy: Any = _key("taskAssignmentStrategy", None)
    version: Annotated[str, _one_of(*_EDITIONS)] = _EDITIONS[0]
    ticks: Annotated[int, whole(1, MAX_STEPS)] | None = _key("agentCounter", None)
    """How long a move or a turn takes."""
    size: Annotated[float, number(0, 1)] = _key("agentSize", 0)
    """The side of a robot, in cells."""
    delays: DelayConfig | None = _key("delayConfig", None)

    @property
    def is_later_edition(self) -> bool:
        """Whether the file is for 2024 or later, when robots turn and tasks are assigned freely."""
        return self.version != _EDITIONS[0] or bool(self.ticks or self.delays)

    @property
    def needs_gap(self) -> bool:
        return self.size > _LARGEST_SIZE_WITHOUT_GAP

    def open_tasks(self, has_errands: bool) -> float | None:
        """Returns the number of open tasks for each robot, or None if they are dealt in turn."""
        if self.strategy is not None:
            require(
                plain.bare_key(self.strategy) in ("roundrobin", "roundrobinfixed"),
                f"'taskAssignmentStrategy' is '{self.strategy}', but only 'roundrobin' is known. "
                "To give each task to a suitable free robot, pass --open_tasks=1.",
            )
            return None
        # In 2023, the number only said how many of its own next tasks a robot was shown.
        if not (self.is_later_edition or has_errands or self.revealed % 1):
            return None
        return plain.number(self.revealed, "numTasksReveal", 0, MAX_OPEN_TASKS_PER_ROBOT)


def parse_cells(content: str, path: Path, shape: tuple[int, ...]) -> tuple[Errands, int]:
    """Reads a count, then lines of cells, each `row * width + column`. Adds the count's line."""
    numbers, bounds, lines = [], [], []
    for line, written in text.numbered_lines(content):
        if written.startswith("#") or not written.strip(",; \t"):
            continue
        if not _CELLS.fullmatch(written):
            raise UserError(
                f"line {line}: expected whole numbers, each row * width + column, not "
                f"{written[:40]!r}."
            )
        numbers += re.findall(_CELL, written)
        bounds.append(len(numbers) - 1)
        lines.append(line)
        require(bounds[-1] <= MAX_ERRANDS, f"there are over {MAX_ERRANDS:,} cells, the limit.")
    require(len(lines) > 1, "it must hold a count, and then at least one cell.")
    count, cells, (height, width) = int(numbers[0]), np.array(numbers[1:], np.int64), shape
    require(bounds[0] == 0, f"line {lines[0]}: the first line must hold only the count of lines.")
    require(
        count == len(lines) - 1,
        f"line {lines[0]}: the count is {count:,}, but {len(lines) - 1:,} lines follow. The "
        "first number must be the count of lines.",
    )

    def line_of(cell: Any) -> int:
        return lines[np.searchsorted(bounds, cell, "right")]

    for odd in np.flatnonzero((cells < 0) | (cells >= height * width)):
        raise UserError(
            f"line {line_of(odd)}: cell {cells[odd]} is off the map, whose cells are 0 to "
            f"{height * width - 1} ({width} wide, {height} high)."
        )
    points = np.column_stack(np.divmod(cells, width)[::-1])
    places = Places(points, lambda cell: f"{path}: line {line_of(cell)}")
    return Errands(places, np.full(len(cells), NO_DWELL), np.array(bounds)), lines[0]
