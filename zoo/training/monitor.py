"""Showing a run's progress: a bar, a CSV file, TensorBoard events and the learning curve.

There is one row for each validation, with the training metrics averaged since the one before.
"""

import contextlib
import csv
import datetime
import io
import logging
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import tensorflow as tf

from zoo import progress
from zoo.core.learning import StepBudget
from zoo.core.types import Json
from zoo.files import atomic, figures
from zoo.training.checkpoints import Position
from zoo.training.curve import draw_curve
from zoo.training.stages import BuiltStage

_log = logging.getLogger(__name__)


class Silent:
    """The trainer's progress callbacks as no-ops, for workers other than the chief."""

    def watching(self, position: Position) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def stepped(self, position: Position) -> None: ...

    def validated(self, position: Position) -> None: ...

    def ended(self, position: Position, reason: str) -> None: ...


class Monitor(Silent):
    """Reports progress. It rebuilds its files from the checkpoint, so resuming leaves no gaps."""

    def __init__(
        self, folder: Path, stages: Sequence[BuiltStage], budget: StepBudget | None = None
    ):
        self._folder, self._stages, self._budget = folder, stages, budget
        self._bar = progress.make_bar()
        self._task = self._bar.add_task("compiling", total=None)
        self._history: list[Json] = []

    @contextlib.contextmanager
    def watching(self, position: Position) -> Iterator[None]:
        self._history = position.history
        events = self._folder / "tensorboard"
        shutil.rmtree(events, ignore_errors=True)
        self._events = tf.summary.create_file_writer(str(events))
        if position.history:
            self._write(position.history)
            if position.stage < len(self._stages):
                _log.info("Resuming %s.", self._where(position))
        try:
            with self._bar:
                yield
        finally:
            self._events.close()
            if self._history:
                with figures.drawing(self._folder / "learning_curve.png") as figure:
                    draw_curve(self._history, self._stages, figure)

    def stepped(self, position: Position) -> None:
        name, (done, total) = self._stages[position.stage].spec.name, self._count(position)
        self._bar.update(self._task, description=name, completed=done, total=total)

    def validated(self, position: Position) -> None:
        self._write(position.history[-1:])
        stage, score = self._stages[position.stage], position.history[-1].get("validation")
        findings = []
        if score is not None:
            findings.append(f"{stage.validation.metric} {round(score, 10) + 0.0:.4g}")
            if stage.validation.is_fixed and not position.validations_since_best:
                findings.append("the best so far")
        if stage.environment_steps and 0 < position.step < stage.spec.steps:
            seconds = position.seconds * (stage.spec.steps / position.step - 1)
            findings.append(f"{datetime.timedelta(seconds=round(seconds))} left")
        if findings:
            _log.info("%s: %s", self._where(position), ", ".join(findings))

    def ended(self, position: Position, reason: str) -> None:
        name = self._stages[position.stage].spec.name
        _log.info("%s ended after %.0f s: %s.", name, position.seconds, reason)
        if self._budget and position.stage == len(self._stages) - 1:
            _log.info(
                "The last %s environment steps are for the report.", f"{self._budget.reserved:,}"
            )

    def _where(self, position: Position) -> str:
        stage, (done, total) = self._stages[position.stage], self._count(position)
        if stage.environment_steps:
            return f"{stage.spec.name} at {done:,}/{total:,} environment steps"
        return f"{stage.spec.name} step {done}/{total}"

    def _count(self, position: Position) -> tuple[int, int]:
        """Returns the steps taken and to be taken, which are the environment's if there is one."""
        stage = self._stages[position.stage]
        size = stage.environment_steps or 1
        if self._budget is None:
            return position.step * size, stage.spec.steps * size
        earlier = sum(x.spec.steps * x.environment_steps for x in self._stages[: position.stage])
        rehearsed = sum(x.environment_steps for x in self._stages)
        return self._budget.spent + rehearsed + earlier + position.step * size, self._budget.total

    def _write(self, new_rows: Sequence[Json]) -> None:
        names = [stage.spec.name for stage in self._stages]
        table = io.StringIO()
        columns = list(dict.fromkeys(column for row in self._history for column in row))
        writer = csv.DictWriter(table, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(row | {"stage": names[row["stage"]]} for row in self._history)
        atomic.write_text(self._folder / "metrics.csv", table.getvalue())

        with self._events.as_default():
            for row in new_rows:
                for metric in row.keys() - {"stage", "step"}:
                    tf.summary.scalar(f"{names[row['stage']]}/{metric}", row[metric], row["step"])
        self._events.flush()
