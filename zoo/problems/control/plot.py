"""Plotting an answer: each row's observation, and the action taken."""

from typing import TYPE_CHECKING

import numpy as np

from zoo.core.types import Json
from zoo.files import figures

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_actions(observations: np.ndarray, answer: Json, figure: "Figure") -> None:
    seen, done = figure.subplots(2, 1, sharex=True)
    lines = seen.plot(observations.reshape(len(observations), -1)[:, :10], marker=".")
    names = [f"entry {index}" for index in range(len(lines))]
    seen.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1))
    done.plot(answer["actions"], marker=".", drawstyle="steps-mid")
    seen.set(ylabel="observation")
    figures.use_whole_ticks(done.xaxis)
    if np.asarray(answer["actions"]).dtype.kind == "i":
        figures.use_whole_ticks(done.yaxis)
    done.set(xlabel="row", ylabel="action")
    figures.set_title(figure, answer, f"actions for {len(observations):,} observations")
