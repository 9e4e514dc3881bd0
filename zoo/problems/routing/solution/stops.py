"""Answers as a dispatcher's table, with one row for each stop."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from zoo.core.types import Json

if TYPE_CHECKING:
    import pyarrow as pa

_NO_ROOM = "No route had room for it."


def stops_table(answers: Iterable[Json]) -> "pa.Table":
    """Lists each vehicle's stops in order, and then the unserved tasks, which have no vehicle."""
    import pyarrow as pa

    rows = [{"input": answer["input"], **row} for answer in answers for row in _rows(answer)]
    # A spreadsheet would round a longer number.
    has_names = any(isinstance(row["task"], str) or abs(row["task"]) >= 10**15 for row in rows)
    columns = {
        "input": pa.string(),
        "vehicle": pa.int64(),
        "stop": pa.int64(),
        "task": pa.string() if has_names else pa.int64(),
        **dict.fromkeys(("arrival", "start", "departure", "route_finish"), pa.float64()),
        "why_unserved": pa.string(),
    }
    rows = [row | {"task": str(row["task"])} for row in rows] if has_names else rows
    return pa.Table.from_pylist(rows, pa.schema(columns))


def _rows(answer: Json) -> Iterator[Json]:
    for vehicle, route in enumerate(answer["routes"]):
        for stop, task in enumerate(route):
            times = {
                key: answer[f"{key}s"][vehicle][stop] for key in ("arrival", "start", "departure")
            }
            finish = answer["times"][vehicle]
            yield {
                "vehicle": vehicle,
                "stop": stop + 1,
                "task": task,
                **times,
                "route_finish": finish,
            }
    reasons = {each["id"]: each["reason"] for each in answer["unservable"]}
    for task in answer["unserved"]:
        yield {"task": task, "why_unserved": reasons.get(task, _NO_ROOM)}
