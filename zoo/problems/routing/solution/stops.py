"""Answers as a driver's sheet, with one row for each stop."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from zoo.core.types import Json
from zoo.problems.routing.instances.missions import Mission
from zoo.problems.routing.solution.answers import Timetable

if TYPE_CHECKING:
    import pyarrow as pa

_NO_ROOM = "No route had room for it."
_BEFORE = ("input", "vehicle", "stop", "task")
_AFTER = (
    *("arrival", "start", "departure", "on_board", "distance_so_far"),
    *("route_start", "route_load", "route_finish", "route_distance", "depot", "why_unserved"),
)


def list_stops(mission: Mission, answer: Json) -> list[Json]:
    """Lists each vehicle's stops in order, and then the unserved tasks, which have no vehicle."""
    task_of, places = {name: task for task, name in enumerate(mission.task_ids)}, mission.places
    reasons = {each["id"]: each["reason"] for each in answer["unservable"]}

    def own_cells(name: int | str) -> Json:
        place = mission.tasks[task_of[name]]
        return {"task": name} | {
            f"{column} (input)" if column.lower() in _BEFORE + _AFTER else column: cells[place]
            for column, cells in places.columns.items()
        }

    stops = [
        {"vehicle": vehicle, "stop": number, **own_cells(name), **row}
        for vehicle, route in enumerate(answer["routes"])
        for number, (name, row) in enumerate(
            zip(route, _drive(mission, answer, vehicle, [task_of[x] for x in route]), strict=True),
            1,
        )
    ]
    return stops + [
        own_cells(x) | {"why_unserved": reasons.get(x, _NO_ROOM)} for x in answer["unserved"]
    ]


def _drive(mission: Mission, answer: Json, vehicle: int, route: list[int]) -> Iterator[Json]:
    """With a clock, the figures are rounded to what a driver needs."""
    time = mission.show if mission.in_minutes else float
    digits, demand = 1 if mission.in_minutes else 12, mission.limits.demand[route]
    driven = Timetable.of(mission, vehicle, route).legs.cumsum().tolist()
    has_loads = mission.limits.demand.any()
    whole = {
        "route_start": time(answer["leaves"][vehicle]),
        "route_load": answer["loads"][vehicle] if has_loads else None,
        "route_finish": time(answer["times"][vehicle]),
        "route_distance": round(answer["distances"][vehicle], digits),
    }
    if len(set(mission.starts)) > 1 and mission.names is None:
        whole["depot"] = str(mission.places.ids[mission.starts[vehicle]])
    for stop in range(len(route)):
        row = {x: time(answer[f"{x}s"][vehicle][stop]) for x in ("arrival", "start", "departure")}
        on_board = float(demand[stop + 1 :].sum()) if has_loads else None
        yield row | {"on_board": on_board, "distance_so_far": round(driven[stop], digits)} | whole


def stops_table(answers: Iterable[Json]) -> "pa.Table":
    import pyarrow as pa

    rows = [{"input": answer["input"], **row} for answer in answers for row in answer["stops"]]
    seen = dict.fromkeys(name for row in rows for name in row)
    own = [name for name in seen if name not in _BEFORE + _AFTER]
    columns = {}
    for name in (*_BEFORE, *own, *(x for x in _AFTER if x != "depot" or x in seen)):
        cells = [row.get(name) for row in rows]
        # A spreadsheet would round a longer number.
        is_text = any(
            isinstance(x, str) or (isinstance(x, int) and abs(x) >= 10**15) for x in cells
        )
        if is_text or name in ("input", "why_unserved"):
            cells = pa.array([None if x is None else str(x) for x in cells], pa.string())
        columns[name] = cells
    return pa.table(columns)
