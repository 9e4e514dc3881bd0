"""Showing a run's progress: a bar, a CSV file, TensorBoard events and the learning curve."""

import contextlib
import csv
import io
import logging
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import tensorflow as tf

from zoo import progress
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

    def __init__(self, folder: Path, stages: Sequence[BuiltStage]):
        self._folder, self._stages = folder, stages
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
        spec = self._stages[position.stage].spec
        self._bar.update(
            self._task, description=spec.name, completed=position.step, total=spec.steps
        )

    def validated(self, position: Position) -> None:
        self._write(position.history[-1:])
        _log.info(
            "%s: %s %.4g%s",
            self._where(position),
            self._stages[position.stage].validation.metric,
            round(position.history[-1]["validation"], 10) + 0.0,
            "" if position.validations_since_best else ", the best so far",
        )

    def ended(self, position: Position, reason: str) -> None:
        name = self._stages[position.stage].spec.name
        _log.info("%s ended after %.0f s: %s.", name, position.seconds, reason)

    def _where(self, position: Position) -> str:
        spec = self._stages[position.stage].spec
        return f"{spec.name} step {position.step}/{spec.steps}"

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
