"""Writes answers as JSON, or in the formats of two visualisers."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from zoo.core.formats import JsonLines
from zoo.core.types import Json
from zoo.errors import require, warn_once
from zoo.files import atomic
from zoo.problems.pathfinding.instances import HEADINGS
from zoo.problems.pathfinding.solution import IMPOSSIBLE, OUT_OF_STEPS, OUT_OF_TIME

_WHY_UNSOLVED = {
    IMPOSSIBLE: "no plan exists, because the robots cannot get past each other.",
    OUT_OF_TIME: "even a first plan needs more time. Raise --time_limit, or --iterations.",
    OUT_OF_STEPS: "some robots were still under way at --max_steps. Raise it. If the method "
    "goes step by step, try --method=lns.",
}
_LEAGUE_ENDING = ".league.json"


class Plans(JsonLines):
    def write(self, answers: Iterable[Json], output: Path | None) -> None:
        if output is None or not output.name.lower().endswith((".txt", _LEAGUE_ENDING)):
            super().write(map(_warn_if_unsolved, answers), output)
            return
        first, *others = answers
        require(not others, f"{output} can hold one plan. For several, name a .jsonl file.")
        require(
            first.get("solved", True),
            f"{first['input']} is not solved ({first.get('status')}), which {output.name} "
            "cannot say. Name a plain .json file to get the paths so far.",
        )
        is_text = output.suffix.lower() == ".txt"
        atomic.write_text(output, as_visualizer_text(first) if is_text else as_league_json(first))


def _warn_if_unsolved(answer: Json) -> Json:
    if why := _WHY_UNSOLVED.get(answer.get("status", "")):
        warn_once(f"{answer.get('input', 'The scenario')} is not solved: {why}")
    return answer


def as_visualizer_text(answer: Json) -> str:
    """Formats an answer for Kei18/mapf-visualizer, with one line per step."""
    steps = enumerate(zip(*answer["paths"], strict=True))
    return "".join(f"{t}:{''.join(f'({x},{y}),' for x, y in cells)}\n" for t, cells in steps)


def as_league_json(answer: Json) -> str:
    """Formats an answer as the League's simulator of 2024 does, for its visualiser, PlanViz."""
    require(
        "headings" in answer,
        f"The League's format, {_LEAGUE_ENDING}, is for robots that turn. Pass --turning.",
    )
    points, headings = np.array(answer["paths"])[..., ::-1], np.array(answer["headings"])
    turns = np.array(["W", "R", "", "C"])[np.diff(headings) % 4]
    letters = np.where(np.diff(points, axis=1).any(axis=-1), "F", turns)
    facing = [HEADINGS[heading][0].upper() for heading in headings[:, 0]]
    paths = [",".join(own) for own in letters.tolist()]
    schedule = answer.get("schedule", [[[0, -1]]] * len(points))
    schedule = [",".join(f"{step}:{task}" for step, task in own) for own in schedule]
    tasks = [
        [task["task"], task["opened"], [n for x, y in task["errands"] for n in (y, x)]]
        for task in answer.get("tasks", ())
    ]
    content = {
        "actionModel": "MAPF_T",
        "version": "2024 LoRR",
        "teamSize": len(points),
        "numTaskFinished": answer.get("tasks_finished", 0),
        "makespan": letters.shape[1],
        **dict.fromkeys(("numPlannerErrors", "numScheduleErrors", "numEntryTimeouts"), 0),
        "start": [[*start, way] for start, way in zip(points[:, 0].tolist(), facing, strict=True)],
        **dict.fromkeys(("actualPaths", "plannerPaths"), paths),
        **dict.fromkeys(("actualSchedule", "plannerSchedule"), schedule),
        **dict.fromkeys(("errors", "scheduleErrors"), ()),
        "events": answer.get("events", ()),
        "tasks": tasks,
    }
    return json.dumps(content) + "\n"
