"""Plotting an answer: each row's observation, and the action taken."""

from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.core.types import Arrays, Json
from zoo.errors import first_few
from zoo.files import figures
from zoo.problems.control.spaces import MASK

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LINES = 10


def summarize(answer: Json) -> str:
    actions = answer["actions"]
    first = first_few([_format(action) for action in actions[:6]], 5)
    return f"actions for {len(actions):,} observations: {first}"


def _format(action: Any) -> str:
    style: Json = {"formatter": {"float": "{:.3g}".format}, "threshold": 4, "edgeitems": 1}
    return np.array2string(np.squeeze(_numbers(action)), **style)


def _numbers(action: Any) -> list[float]:
    """Lists all the numbers in an action, which may be made of lists and dicts."""
    if not isinstance(action, list | dict):
        return [action]
    parts = action.values() if isinstance(action, dict) else action
    return [number for part in parts for number in _numbers(part)]


def draw_actions(instance: np.ndarray | Arrays, answer: Json, figure: "Figure") -> None:
    inputs = {"entry": instance} if isinstance(instance, np.ndarray) else instance
    columns = {
        f"{name} {index}" if rows[0].size > 1 else name: column
        for name, rows in inputs.items()
        if name != MASK or len(inputs) == 1
        for index, column in enumerate(rows.reshape(len(rows), -1).T[:_MOST_LINES])
    }
    observations = np.column_stack(list(columns.values()))[:, :_MOST_LINES]
    seen, done = figure.subplots(2, 1, sharex=True)
    lines = seen.plot(observations, marker=".")
    seen.legend(lines, list(columns)[:_MOST_LINES], loc="upper left", bbox_to_anchor=(1, 1))
    actions = np.array([_numbers(action) for action in answer["actions"]])
    done.plot(actions[:, :_MOST_LINES], marker=".", drawstyle="steps-mid")
    seen.set(ylabel="observation")
    figures.use_whole_ticks(done.xaxis)
    if actions.dtype.kind == "i":
        figures.use_whole_ticks(done.yaxis)
    done.set(xlabel="row", ylabel="action")
    figures.set_title(figure, answer, summarize(answer))
