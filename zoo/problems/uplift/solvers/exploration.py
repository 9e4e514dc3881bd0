"""Giving some rows another arm at random, so that a policy's log can teach the next one.

Some rows enter a lottery in which every arm is equally likely, also the one that was planned for
them. So what the lottery costs does not depend on the plan, which gets what is left of each limit.

All rows have the same chance. Exploring most where the two best arms are closest taught no more,
and taught less after the effects shifted (`benchmarks.uplift.launch unsure`).
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from zoo.core.types import Json, Tensor
from zoo.errors import require
from zoo.files.tables.cells import GAPS, Cells, column_key
from zoo.problems.uplift.instances import Options
from zoo.problems.uplift.readers.columns import WHOLE_NUMBER


@dataclasses.dataclass(frozen=True)
class Exploration:
    arms: int
    share: float = 0.0
    """The share of the rows that get another arm than the planned one."""
    id: str | None = None
    """The column whose hash makes the draw."""
    rule: Sequence[float] | None = None
    """For an export with a budget, the `allocation.Rule` that leaves room for the lottery."""

    @classmethod
    def of(cls, arguments: Json) -> "Exploration":
        """Returns how a stored network's export explores."""
        return cls(**arguments["experiment"].get("exploration", {"arms": len(arguments["arms"])}))

    @classmethod
    def asked(cls, arguments: Json, options: Options) -> "Exploration":
        """Returns the same, as changed by the flags of a later command."""
        own = cls.of(arguments)
        share = own.share if options.explore is None else options.explore
        require(share or not options.id, "--id only makes the draw for --explore. Pass that too.")
        name = own.id if options.id is None else options.id
        require(
            column_key(name or "") not in (column_key(c["name"]) for c in arguments["columns"]),
            f"--id names '{name}', which is a feature, so that rows with equal features would "
            "never differ in their arms. Name the column of the customer's id.",
        )
        return cls(own.arms, share, name if share and name else None)

    @property
    def chance(self) -> float:
        """A row's chance of each arm that was not planned for it."""
        return self.share / (self.arms - 1)

    @property
    def lottery_share(self) -> float:
        return self.arms * self.chance

    def drawn(self, tickets: Tensor) -> Tensor:
        """Maps tickets to arms, as floats. From `arms` up, they mean that the plan holds."""
        return tickets // self.chance

    def tickets(self, cells: Cells, seed: int) -> np.ndarray:
        """Returns a number from 0 to 1 for each row, from its id or else from its place."""
        if self.id:
            keys = _hashes(cells, self.id)
        else:
            keys = _fold(
                _fold(np.zeros(1, np.uint64), seed), cells.first_row + np.arange(len(cells))
            )
        return np.asarray(((keys >> np.uint64(41)) + 0.5) / 2**23)

    def left_for_plan(self, budget_per_row: float, mean_cost: float) -> float:
        """Returns what a row outside the lottery may cost, given the mean cost of all arms."""
        return (budget_per_row - self.lottery_share * mean_cost) / (1 - self.lottery_share)


def _hashes(cells: Cells, name: str) -> np.ndarray:
    """Hashes each id just as the export's `_id_tickets` does."""
    cells.find(name, "id")
    texts = pc.ascii_lower(pc.ascii_trim_whitespace(cells.strings(name)))
    ids = pc.replace_substring_regex(texts, WHOLE_NUMBER, r"\1").to_pylist()
    for row in (row for row, text in enumerate(ids) if text in GAPS):
        raise cells.fault(name, row, "is a gap, but --id needs an id in every row")
    lengths = np.array(list(map(len, ids)), int)
    starts = np.cumsum(lengths) - lengths
    letters = np.frombuffer("".join(ids).encode("utf-32-le"), "<u4")
    places = np.arange(len(letters)) - np.repeat(starts, lengths)
    sums = np.add.reduceat(_fold(_fold(np.zeros(1, np.uint64), places), letters), starts)
    return _fold(sums, 0)


def _fold(keys: np.ndarray, values: np.ndarray | int) -> np.ndarray:
    """Computes `noise.fold` without TensorFlow, which a server's client does not have."""
    bits = keys + np.array(values + 1, np.uint64, ndmin=1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ bits >> np.uint64(31))
