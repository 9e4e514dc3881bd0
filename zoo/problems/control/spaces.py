"""An environment's observation and action spaces, in the form that a model stores.

The network sees a row of float32: the observation as `gymnasium.spaces.flatten` gives it, except
that a lone `Discrete` stays a number, and then the action mask if there is one. The export takes
the same values as named inputs.
"""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from zoo.core.types import Arrays, Json

OBSERVATION, MASK = "observation", "action_mask"


def input_name(path: Sequence[object]) -> str:
    """Joins the keys that lead to a part of an observation into a name that TF Serving accepts."""
    name = re.sub(r"\W", "_", "_".join(map(str, path)), flags=re.ASCII)
    return name if name[:1].isalpha() else "_".join(filter(None, (OBSERVATION, name)))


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

    def unflatten(self, rows: np.ndarray) -> np.ndarray:
        if self.ranges:
            firsts, counts = np.transpose(self.ranges)
            hot = np.split(rows, counts.cumsum()[:-1], axis=1)
            rows = firsts + np.column_stack([each.argmax(axis=1) for each in hot])
        return rows.astype(np.float32).reshape(len(rows), *self.shape)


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
    """Given unless the action is `Discrete` or a one-dimensional `Box` of floats."""
    is_masked: bool | None = None

    @classmethod
    def of(cls, arguments: Json) -> "Spaces":
        return cls(**arguments["spaces"])

    def as_json(self) -> Json:
        """Leaves out the unused fields that format 1 lacks, so that its spaces compare as equal."""
        later = "parts", "multi_choices", "action_shape", "is_masked"
        return {key: x for key, x in vars(self).items() if x is not None or key not in later}

    def differs_in(self, other: "Spaces") -> list[str]:
        """Returns "observation", "action", both or neither. A mask makes no difference."""
        fields = {
            "observation": ("observation_shape", "states", "parts"),
            "action": ("choices", "low", "high", "multi_choices", "action_shape"),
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
    def shape_of_action(self) -> Sequence[int]:
        if self.action_shape is not None:
            return self.action_shape
        return [] if self.choices else [len(self.low)]

    @property
    def mask_size(self) -> int:
        return sum(count for _, count in self.action_ranges) if self.is_masked else 0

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

    def request(self, rows: np.ndarray) -> Arrays:
        """Turns the network's rows into the export's inputs."""
        rows = rows.reshape(len(rows), -1)
        pieces = np.split(rows, np.cumsum([part.flat_size for part in self.inputs]), axis=1)
        return {part.name: part.unflatten(x) for part, x in zip(self.inputs, pieces, strict=False)}

    def legal(self, request: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Returns the legal values of each whole number in an action, as `[rows, count]`."""
        rows, counts = len(next(iter(request.values()))), [n for _, n in self.action_ranges]
        mask = request[MASK] if self.is_masked else np.ones((rows, sum(counts)))
        return np.split(mask.reshape(rows, -1) != 0, np.cumsum(counts)[:-1], axis=1)
