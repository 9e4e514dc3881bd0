"""An environment's observation and action spaces, in the form that a model stores.

The network sees a row of float32: the observation as `gymnasium.spaces.flatten` gives it, except
that a lone `Discrete` stays a number, and then the action mask if there is one. The export takes
the same values as named inputs. An action travels as a row too, which holds its parts in order.
"""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zoo.core.types import Arrays, Json

OBSERVATION, MASK, ACTION = "observation", "action_mask", "action"
MEMORY, NEXT_MEMORY = "memory", "next_memory"
# An action that lacks a bound is squashed only this far out, which is as good as not at all.
_FAR = 1e4


def input_name(path: Sequence[object]) -> str:
    """Joins the keys that lead to a part of an observation into a name that TF Serving accepts."""
    name = re.sub(r"\W", "_", "_".join(map(str, path)), flags=re.ASCII)
    return name if name[:1].isalpha() else "_".join(filter(None, (OBSERVATION, name)))


def one_hot_places(ranges: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
    """Takes each entry's first value and count. Returns the entry and value of each code place."""
    entry = np.repeat(range(len(ranges)), [count for _, count in ranges])
    return entry, np.concatenate([first + np.arange(count) for first, count in ranges])


@dataclasses.dataclass(frozen=True)
class Input:
    """One named input of the export."""

    name: str
    shape: Sequence[int]
    ranges: Sequence[Sequence[int]] | None = None
    """For a part that is one-hot encoded, the first value and the count of each of its entries."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def flat_size(self) -> int:
        return sum(count for _, count in self.ranges) if self.ranges else self.size

    def flatten(self, values: np.ndarray) -> np.ndarray:
        rows = np.asarray(values, np.float32).reshape(-1, self.size)
        if not self.ranges:
            return rows
        entry, value = one_hot_places(self.ranges)
        return np.asarray(rows[:, entry] == value, np.float32)

    def unflatten(self, rows: np.ndarray) -> np.ndarray:
        if self.ranges:
            firsts, counts = np.transpose(self.ranges)
            hot = np.split(rows, counts.cumsum()[:-1], axis=1)
            rows = firsts + np.column_stack([each.argmax(axis=1) for each in hot])
        return rows.astype(np.float32).reshape(len(rows), *self.shape)


@dataclasses.dataclass(frozen=True)
class Output:
    """One part of an action, which is one named output of the export."""

    path: Sequence[str | int]
    """The keys of a `Dict` and the positions in a `Tuple` that lead to it."""
    shape: Sequence[int]
    is_whole: bool

    @property
    def name(self) -> str:
        return input_name((ACTION, *self.path))

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclasses.dataclass(frozen=True)
class Spaces:
    """What a policy observes and what it can do."""

    observation_shape: Sequence[int]
    states: Sequence[int] | None
    """The first value and the count of `Discrete` observations, whose shape is [1]; else None."""
    choices: Sequence[int] | None
    """The first value and the count of `Discrete` actions; else None."""
    low: Sequence[float | None] = ()
    """The lower bounds of continuous actions. Here and in `high`, None means unbounded."""
    high: Sequence[float | None] = ()
    parts: Sequence[Json] | None = None
    """The fields of each `Input`, for an observation that is neither a `Box` nor `Discrete`."""
    multi_choices: Sequence[Sequence[int]] | None = None
    """For an action of several whole numbers, the first value and the count of each."""
    action_shape: Sequence[int] | None = None
    """The shape of a plain action, unless that is `Discrete` or a vector of floats."""
    is_masked: bool | None = None
    action_parts: Sequence[Json] | None = None
    """The fields of each `Output`, for a `Dict` or `Tuple` action."""

    @classmethod
    def of(cls, arguments: Json) -> "Spaces":
        return cls(**arguments["spaces"])

    def as_json(self) -> Json:
        """Leaves out the unused fields that format 1 lacks, so that its spaces compare as equal."""
        later = "parts", "multi_choices", "action_shape", "is_masked", "action_parts"
        return {key: x for key, x in vars(self).items() if x is not None or key not in later}

    def differs_in(self, other: "Spaces") -> list[str]:
        """Returns "observation", "action", both or neither. A mask makes no difference."""
        fields = {
            "observation": ("observation_shape", "states", "parts"),
            "action": ("choices", "low", "high", "multi_choices", "action_shape", "action_parts"),
        }
        return [
            side
            for side, names in fields.items()
            if any(getattr(self, name) != getattr(other, name) for name in names)
        ]

    @property
    def observation_size(self) -> int:
        return math.prod(self.observation_shape)

    @property
    def action_ranges(self) -> Sequence[Sequence[int]]:
        """The first value and the count of each whole number in an action."""
        return [self.choices] if self.choices else self.multi_choices or []

    @property
    def option_counts(self) -> list[int]:
        return [count for _, count in self.action_ranges]

    @property
    def outputs(self) -> list[Output]:
        if self.action_parts is not None:
            return [Output(**part) for part in self.action_parts]
        usual = [] if self.choices else [len(self.low)]
        shape = usual if self.action_shape is None else self.action_shape
        return [Output([], shape, bool(self.action_ranges))]

    @property
    def action_size(self) -> int:
        return len(self.action_ranges) + len(self.low)

    @property
    def mask_size(self) -> int:
        return sum(self.option_counts) if self.is_masked else 0

    @property
    def row_size(self) -> int:
        return self.observation_size + self.mask_size

    @property
    def observed(self) -> list[Input]:
        if self.parts is None:
            return [Input(OBSERVATION, self.observation_shape)]
        return [Input(**part) for part in self.parts]

    @property
    def inputs(self) -> list[Input]:
        """The export's inputs. The mask comes last, unless it is a part of the observation."""
        is_separate = self.is_masked and all(part.name != MASK for part in self.observed)
        return self.observed + ([Input(MASK, [self.mask_size])] if is_separate else [])

    def bounds(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the real actions' lower and upper bounds, and which of them have both."""
        low, high = (
            np.nan_to_num(np.array(bounds, float), nan=sign * np.inf, posinf=np.inf, neginf=-np.inf)
            for bounds, sign in ((self.low, -1), (self.high, 1))
        )
        return low, high, (np.abs(low) < 1e30) & (np.abs(high) < 1e30)

    def squashing_limits(self) -> np.ndarray:
        return np.where(self.bounds()[2], 1, _FAR).astype(np.float32)

    def action_scale(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Returns the middle and half the width of each real action, and what it is clipped to."""
        low, high, is_bounded = self.bounds()
        first, last = np.where(is_bounded, low, -1), np.where(is_bounded, high, 1)
        least, most = _float32_above(low), -_float32_above(-high)
        return (first + last) / 2, (last - first) / 2, np.minimum(least, most), most

    def memory_size(self, units: int) -> int:
        """A memory holds the state of a GRU of this size, if any, and the previous action."""
        return units + sum(self.option_counts) + len(self.low) if units else 0

    def request(self, rows: np.ndarray) -> Arrays:
        """Turns the network's rows into the export's inputs."""
        rows = rows.reshape(len(rows), -1)
        pieces = np.split(rows, np.cumsum([part.flat_size for part in self.inputs]), axis=1)
        return {part.name: part.unflatten(x) for part, x in zip(self.inputs, pieces, strict=False)}

    def legal(self, request: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Returns the legal values of each whole number in an action, as `[rows, count]`."""
        rows, counts = len(next(iter(request.values()))), self.option_counts
        mask = request[MASK] if self.is_masked else np.ones((rows, sum(counts)))
        return np.split(mask.reshape(rows, -1) != 0, np.cumsum(counts)[:-1], axis=1)

    def name_outputs(self, whole: Any, real: Any) -> dict[str, Any]:
        """Deals an action's whole numbers and its real ones, `[B, ...]`, out to its flat parts."""
        outputs, left = {}, {True: whole, False: real}
        for part in self.outputs:
            values = left[part.is_whole]
            outputs[part.name], left[part.is_whole] = values[:, : part.size], values[:, part.size :]
        return outputs

    def action_rows(self, outputs: Arrays) -> np.ndarray:
        parts = [np.reshape(outputs[part.name], (-1, part.size)) for part in self.outputs]
        return np.concatenate(parts, axis=1, dtype=float)

    def nested_actions(self, outputs: Arrays) -> list[Any]:
        """Returns each row's action as JSON, with a dict for a `Dict` and a list for a `Tuple`."""
        paths = [part.path for part in self.outputs]
        parts = [outputs[part.name].reshape(-1, *part.shape).tolist() for part in self.outputs]
        if self.action_parts is None:
            return list(parts[0])
        return [_nested(list(zip(paths, row, strict=True))) for row in zip(*parts, strict=True)]


def _float32_above(bounds: np.ndarray) -> np.ndarray:
    """Rounds lower bounds up to float32, so far that their shortest decimals in JSON hold too."""
    with np.errstate(over="ignore"):
        rounded = bounds.astype(np.float32)
    for _ in range(2):
        is_below = (rounded < bounds) | (rounded.astype(str).astype(float) < bounds)
        rounded = np.where(is_below & (rounded != bounds), np.nextafter(rounded, np.inf), rounded)
    return rounded


def _nested(leaves: Sequence[tuple[Sequence[str | int], Any]]) -> Any:
    """Builds dicts and lists from each leaf's path and value."""
    first_path, first_value = leaves[0]
    if not first_path:
        return first_value
    branches: dict[str | int, list[Any]] = {}
    for (key, *rest), value in leaves:
        branches.setdefault(key, []).append((rest, value))
    parts = {key: _nested(branch) for key, branch in branches.items()}
    return list(parts.values()) if isinstance(first_path[0], int) else parts
