"""Joining the logs of deployed policies with each other, and with earlier experiments.

A log is what `solve` or a server answered, with the outcomes added. So it has columns that an
experiment lacks, and it may call the treatment `arm`.
"""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from zoo.errors import require
from zoo.files import tables
from zoo.files.tables.cells import Cells, column_key
from zoo.problems.uplift.instances import Options
from zoo.problems.uplift.readers.columns import tensor_names

ARM, PLANNED_ARM, PROPENSITY = "arm", "planned_arm", "propensity"
STATUS, CONTROL_OUTCOME, UNSEEN = "arm_status", "control_outcome", "unseen_categories"
REASONS = (
    "explained_arm",
    *(f"{kind}_{rank}" for rank in (1, 2, 3) for kind in ("reason", "effect")),
    "effect_of_rest",
)

_ANSWERS = {ARM, PLANNED_ARM, STATUS, CONTROL_OUTCOME, UNSEEN, *REASONS}
_SOURCE = "(source)"


class Joined:
    """The rows of several tables, in order.

    Each has empty cells for the answers that it lacks, and for the `partial` columns, which some
    tables lack and nothing needs.
    """

    def __init__(self, given: Sequence[tables.Table], options: Options):
        self._options, self._given = options, given
        parts = [self._with_treatment(table) for table in given]
        names = {column_key(name): name for table in parts for name in table.columns}
        answers = [name for name in names.values() if self._may_be_absent(name)]
        self.partial = [name for name in self._spare(parts, names) if name not in answers]
        optional = dict.fromkeys((*answers, *self.partial), "")
        parts = [tables.with_values(x, optional | {_SOURCE: str(n)}) for n, x in enumerate(parts)]
        whole = tables.read_whole(parts)
        self.source = whole.numbers(_SOURCE).values.astype(int)
        self.cells = dataclasses.replace(whole, rows=whole.rows.drop_columns(_SOURCE))

    def name(self, source: int) -> str:
        """Returns a table's file name, with its place among the inputs if another has it too."""
        names = [Path(table.name).name for table in self._given]
        is_shared = names.count(names[source]) > 1
        return f"{names[source]} (input {source + 1})" if is_shared else names[source]

    def has(self, source: int, name: str | None) -> bool:
        """Returns True if that table has the column itself."""
        return column_key(name or "") in map(column_key, self._given[source].columns)

    def without_answers(self, labels: Sequence[str]) -> Cells:
        """Leaves out what a policy wrote beside its arm, which must never become a feature."""
        if not self._options.propensity:
            return self.cells
        gains = [*(f"gain_{label}" for label in labels), *tensor_names(labels, "gain_")]
        is_log = any(self.has(n, x) for n in range(len(self._given)) for x in (*gains, PLANNED_ARM))
        answers = {*_ANSWERS, *map(column_key, gains)} if is_log else set()
        answers -= set(map(column_key, (self._options.treatment, self._options.outcome)))
        kept = [name for name in self.cells.rows.column_names if column_key(name) not in answers]
        return dataclasses.replace(self.cells, rows=self.cells.rows.select(kept))

    def faults(self, control: str) -> Iterator[str]:
        """Finds logs with no exploration, and logs whose propensities belong to other arms."""
        treatment = self._options.treatment
        for n, table in enumerate(self._given):
            has_gains = self.has(n, ARM) and self.has(n, f"gain_{control}")
            if not (has_gains or self.has(n, PLANNED_ARM)):
                continue
            is_followed = not (self.has(n, treatment) and self.has(n, ARM)) or self._agree(n)
            if is_followed and not self.has(n, self._options.propensity):
                yield (
                    f"{table.name} is the log of a policy with no exploration, so it has no "
                    "overlap and cannot show any effect. Solve or export with --explore=0.1, and "
                    f"pass the next log with --propensity={PROPENSITY}."
                )
            elif not is_followed and self.has(n, PLANNED_ARM):
                yield (
                    f"In {table.name}, '{treatment}' is not always the '{ARM}' that the policy "
                    f"drew, to which the propensity belongs. Remove '{treatment}' from the log."
                )

    def _agree(self, source: int) -> bool:
        """Returns True if that table's treatment is its `arm`, however the two are spelt."""
        names, rows = (ARM, self._options.treatment), self.source == source
        arm, treatment = (self.cells.categories(name).codes[rows] for name in names)
        return np.unique([arm, treatment], axis=1).shape[1] == len(np.unique(arm))

    def _with_treatment(self, table: tables.Table) -> tables.Table:
        keys, treatment = list(map(column_key, table.columns)), self._options.treatment
        require(
            self._options.propensity or not {PLANNED_ARM, PROPENSITY} <= set(keys),
            f"{table.name} is the log of a policy that explored. Pass --propensity={PROPENSITY}.",
        )
        is_answer = ARM in keys and any(re.match(f"gain_|{PROPENSITY}$", key) for key in keys)
        if UNSEEN in keys:  # A server's reply calls it `status`, as customers' tables may too.
            keys = [STATUS if key == "status" else key for key in keys]
        if is_answer and column_key(treatment) not in keys:
            keys[keys.index(ARM)] = treatment
        pairs = zip(table.columns, keys, strict=True)
        names = [name if column_key(name) == key else key for name, key in pairs]
        return dataclasses.replace(table, columns=names)

    def _spare(self, parts: Sequence[tables.Table], names: Mapping[str, str]) -> list[str]:
        """Returns the columns that some tables lack, but for features and those that a flag needs.

        The first table tells the features, so that a log cannot lose one by leaving it out.
        """
        options = self._options
        if not options.propensity:
            return []
        keys = [set(map(column_key, table.columns)) for table in parts]
        features = options.features or keys[0] - set(map(column_key, options.ignore))
        roles = options.treatment, options.outcome, options.group or "", *options.guardrail
        needed = {*map(column_key, (*features, *roles, *options.segment, *options.price_columns))}
        return [names[key] for key in names if key not in needed | set.intersection(*keys)]

    def _may_be_absent(self, name: str) -> bool:
        key, propensity = column_key(name), self._options.propensity
        is_answer = key in _ANSWERS or key.startswith("gain_")
        return bool(propensity) and (is_answer or key == column_key(propensity or ""))
