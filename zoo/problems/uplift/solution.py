"""The answer to a table: its rows in order with each one's arm and gains, computed in chunks."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from zoo.core.types import Tensor
from zoo.files.tables import Table, require_same_columns
from zoo.files.tables.cells import Cells, column_key
from zoo.problems.uplift.instances import options_of
from zoo.problems.uplift.readers.logs import ARM

_log = logging.getLogger(__name__)


class Decided(NamedTuple):
    """What a method says of some rows, as arrays or tensors."""

    arm: Tensor
    gains: Tensor = None
    """Each arm's gain over the control, `[N, K]`, if the method estimates any."""
    control: Tensor = None
    """The expected outcome without treatment, if the method estimates it."""

    def rates(self) -> np.ndarray:
        """Returns the chance of a 0/1 outcome under each arm."""
        control = 0 if self.control is None else self.control[:, None]
        return np.asarray(np.clip(control + self.gains, 0, 1))


class Answer(NamedTuple):
    """What `solve` says of some rows."""

    arm: np.ndarray
    gains: np.ndarray | None = None
    further: Sequence[pa.Array] = ()
    """The columns that `Decisions.further_names` names."""


@dataclasses.dataclass
class Decisions:
    """A method's decisions on a table, computed lazily so that memory does not grow with it."""

    table: Table
    arms: Sequence[str]
    decide: Callable[[Cells], Answer]
    further_names: Sequence[str] = ()
    """The columns that follow the arm and the gains."""
    _counts: np.ndarray | None = dataclasses.field(default=None, init=False)

    def chunks(self) -> Iterator[tuple[Cells, Answer]]:
        """Decides the table chunk by chunk. It counts on the way, which spares `counts` a pass."""
        counts = np.zeros(len(self.arms), int)
        for cells in self.table.chunks():
            decided = self.decide(cells)
            counts += np.bincount(decided.arm, minlength=len(self.arms))
            yield cells, decided
        self._counts = counts

    def collect(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns the arms and the gains of all rows."""
        arms, gains, _ = zip(*map(self.decide, self.table.chunks()), strict=True)
        return np.concatenate(arms), None if gains[0] is None else np.concatenate(gains)

    def counts(self) -> np.ndarray:
        """Returns the number of rows that get each arm."""
        if self._counts is None:
            for _ in self.chunks():
                pass
        return np.asarray(self._counts)

    def new_columns(self, answer: Answer) -> dict[str, pa.Array]:
        arm, gains, further = answer
        if gains is None:
            gains = np.full((len(arm), len(self.arms)), np.nan)
        per_arm = (
            pa.array(column, pa.float32(), from_pandas=True)
            for column in gains.astype(np.float32).T
        )
        columns = [pa.array(self.arms).take(arm), *per_arm, *further]
        return dict(zip(self.new_names, columns, strict=True))

    @property
    def new_names(self) -> list[str]:
        return [ARM, *(f"gain_{label}" for label in self.arms), *self.further_names]

    def input_names(self, names: Sequence[str]) -> list[str]:
        """Returns the input's column names, with `input_` before any that clash with new ones."""
        new, taken = set(map(column_key, self.new_names)), set(map(column_key, names))
        kept = []
        for name in names:
            renamed = name
            while column_key(renamed) in new or (renamed != name and column_key(renamed) in taken):
                renamed = f"input_{renamed}"
            if renamed != name:
                _log.warning("The input's column '%s' is '%s' in the answer.", name, renamed)
            kept.append(renamed)
        return kept


def joined_rows(answers: Iterable[Decisions]) -> Iterator[pa.Table]:
    """Yields the answers to tables with the same columns, as chunks of one table."""
    first, *others = answers
    if others and (options := options_of(first.table)):
        options.refuse_limits("Join the inputs into one table, or solve each by itself.")
    for other in others:
        require_same_columns(first.table, other.table)
    names = [*first.input_names(first.table.columns), *first.new_names]
    for decisions in (first, *others):
        for cells, decided in decisions.chunks():
            given = [cells.rows[cells.find(name)] for name in first.table.columns]
            yield pa.table([*given, *decisions.new_columns(decided).values()], names=names)
