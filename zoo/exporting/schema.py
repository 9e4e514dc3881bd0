"""The declaration of an export's signature. This needs no TensorFlow, so that clients can use it.

A problem declares each signature once, in its `signature.py`:

    PACK = Signature(
        inputs={
            "item_count": Input(np.int32, within=(1, 100)),
            "weight": Input(np.float64, ("item_count",), within=(0, 1e9)),
        },
        outputs={"bin": Output(np.int32, ("weight",), blank=-1)},
    )

A client calls `PACK.request([{"weight": [3, 1]}, {"weight": [2]}])`, which counts, casts and pads.
The export calls `rows.one_by_one(PACK, ...)` or `rows.all_at_once(PACK, ...)`. They derive the
tensor specs, trim the lists, check their ranges and lengths, add a `status` to each row, and fill
the outputs of a refused row.

Shapes here are those of one row, without the batch axis. Lists come with counts and not with masks,
because TF Serving pads a tensor with its first element.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zoo.core.types import Arrays
from zoo.errors import UserError
from zoo.exporting.requests import padded

TEXT = object
"""The `dtype` of strings."""
Axes = tuple[int | str | None, ...]


@dataclasses.dataclass(frozen=True)
class Input:
    dtype: type
    shape: Axes = ()
    """Each axis is a fixed size, None for any, or the name of the int32 input that counts it."""
    within: tuple[Any, ...] = ()
    """The lowest and highest value of an entry. NaN is never within them."""
    is_whole: bool = False
    """Whether floats must also be whole numbers."""
    rule: str = ""
    """Words that replace "from LOW to HIGH" in the status "NAME must be from LOW to HIGH"."""
    too_short: str = ""
    """A status that replaces "NAME has fewer than COUNT entries". Inputs may share one."""

    @property
    def counts(self) -> dict[int, str]:
        """The name of the count for each axis that has one."""
        return {axis: size for axis, size in enumerate(self.shape) if isinstance(size, str)}

    @property
    def is_fixed(self) -> bool:
        """Whether it has the same shape in every row."""
        return all(isinstance(size, int) for size in self.shape)

    def complaint(self, name: str) -> str:
        """Returns the status of a row that has an entry out of range."""
        return f"{name} must be {self.rule or 'from {:g} to {:g}'.format(*self.within)}"

    def allows(self, rows: np.ndarray) -> np.ndarray:
        """Returns whether each row is within the range, for an input of a fixed shape."""
        low, high = self.within
        is_valid = (rows >= low) & (rows <= high)
        if self.is_whole:
            is_valid &= rows == np.round(rows)
        return np.asarray(is_valid.reshape(len(rows), -1).all(axis=1))


@dataclasses.dataclass(frozen=True)
class Output:
    dtype: type
    shape: Axes = ()
    """Each axis is a fixed size, the name of an input that is as long with its padding, or None.

    With None, the longest answer in the reply sets the size, and a refused row has one entry.
    """
    blank: Any = 0
    """The value that fills a refused row, and pads an answer.

    `all_at_once` pads nothing, and with None it leaves a refused row as it was computed.
    """
    echoes: str = ""
    """The input whose values are used in place of `blank`, with 0 for those that are not finite."""


SEED = Input(np.int32, within=(0, 2**31 - 1))


@dataclasses.dataclass(frozen=True)
class Signature:
    inputs: Mapping[str, Input]
    """By default, their ranges are checked in this order, and then their lengths."""
    outputs: Mapping[str, Output] = dataclasses.field(default_factory=dict)
    """Every output except `status`."""

    def request(self, rows: Sequence[Mapping[str, Any]], **at_least: int) -> dict[str, np.ndarray]:
        """Joins rows into a request. A row may leave out its counts, and other keys are ignored.

        Lists are padded to the longest one, or to the length that `at_least` gives for their count.
        """
        counted = [{**self._counts(row), **row} for row in rows]
        request: dict[str, np.ndarray] = {}
        for name, declared in self.inputs.items():
            values = [row[name] for row in counted]
            if declared.is_fixed:
                request[name] = np.array(values, declared.dtype)
            else:
                length = at_least.get(declared.counts.get(0, ""), 1)
                request[name] = padded(values, declared.dtype, length)
        return request

    def cast(self, columns: Mapping[str, Any]) -> Arrays:
        """Makes a request from values that already have a batch axis, counts and padding."""
        return {name: np.asarray(columns[name], each.dtype) for name, each in self.inputs.items()}

    def _counts(self, row: Mapping[str, Any]) -> dict[str, int]:
        """Works out the counts that the row leaves out. Lists that share one must agree on it."""
        counts: dict[str, int] = {}
        for name, declared in self.inputs.items():
            for axis, count in declared.counts.items():
                length = np.shape(row[name])[axis]
                if counts.setdefault(count, length) != length and count not in row:
                    raise UserError(
                        f"'{name}' has {length} entries, but another list that '{count}' counts "
                        f"has {counts[count]}. Give them the same length."
                    )
        return counts
