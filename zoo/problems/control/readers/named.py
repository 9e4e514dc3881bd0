"""Observations whose parts have names: Gymnasium's Dict and Tuple, and the action mask."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from zoo.errors import UserError, first_few, require
from zoo.files.tables.cells import column_key
from zoo.files.tables.headers import is_nameless
from zoo.problems.control.instances import MAX_ROWS
from zoo.problems.control.readers.columns import in_observation_order
from zoo.problems.control.spaces import MASK, Input, Spaces, input_name


@dataclasses.dataclass(frozen=True)
class Columns:
    """Named columns, which only the model's spaces can put in order."""

    values: Mapping[str, np.ndarray]
    env: str = ""
    order: Sequence[str] = ()
    """The columns of an observation, if the user has listed them."""

    def for_spaces(self, spaces: Spaces) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns the observations, and the mask if it is given beside them."""
        observed = [name for part in spaces.observed for name in _column_names(part)]
        values = _with_mask_under_both_names(self.values, observed, spaces)
        known = set(map(column_key, observed))
        mask = {
            name: column
            for name, column in values.items()
            if column_key(name).startswith(MASK) and column_key(name) not in known
        }
        rest = {name: x for name, x in values.items() if name not in mask}
        require(bool(rest), f"there is an {MASK}, but no observation.")
        require(
            spaces.is_masked or not mask,
            f"this model was trained without an {MASK}, and cannot keep to one. Remove the columns "
            f"{first_few(list(mask), 4)}, or train on an environment that gives a mask.",
        )
        if spaces.parts and not all(map(is_nameless, rest)):
            observations = _by_name(rest, spaces.observed)
        else:
            order = self.order or in_observation_order(list(rest), self.env)
            observations = np.column_stack([values[name] for name in order])
        return observations, _by_name(mask, spaces.inputs[-1:]) if mask else None


def _with_mask_under_both_names(
    values: Mapping[str, np.ndarray], observed: Sequence[str], spaces: Spaces
) -> Mapping[str, np.ndarray]:
    """A mask that is observed as a tuple is also an input of its own. Either may be given."""
    copies = [name for name in observed if name.startswith(MASK)]
    if spaces.inputs == spaces.observed or len(copies) != spaces.mask_size:
        return values
    spelling, completed = {column_key(name): name for name in values}, dict(values)
    for pair in zip(copies, _column_names(spaces.inputs[-1]), strict=True):
        names = [spelling.get(name, name) for name in pair]
        if given := [values[name] for name in names if name in values]:
            require((given[0] == given[-1]).all(), f"{names[0]} and {names[1]} disagree.")
            completed |= dict.fromkeys(names, given[0])
    return completed


def parse_nested(content: Any) -> Columns | None:
    """Parses a list of Gymnasium's Dict or Tuple observations, or a dict of arrays by input name.

    It returns None for anything that is a plain table or array.
    """
    try:
        leaves = _stacked_leaves(content)
        columns = {
            column: values
            for name, array in leaves.items()
            for column, values in zip(
                _column_names(Input(name, array.shape[1:])),
                array.astype(float).reshape(len(array), -1).T,
                strict=True,
            )
        }
    except (ValueError, TypeError):
        raise UserError(
            "Each part of the observations must be numbers, with one shape in all rows."
        ) from None
    lengths = set(map(len, columns.values()))
    require(
        len(lengths) <= 1 and max(lengths, default=0) <= MAX_ROWS,
        f"Give every input the same number of rows, and at most {MAX_ROWS:,}.",
    )
    return Columns(columns) if columns else None


def _stacked_leaves(content: Any) -> dict[str, np.ndarray]:
    if isinstance(content, Mapping):
        is_table = all(np.ndim(x) == 1 for x in content.values())
        return {} if is_table else dict(_leaves(content, (), Mapping))
    if not (isinstance(content, list) and content and _is_nested(content[0])):
        return {}
    rows = [dict(_leaves(row, (), Mapping | tuple)) for row in content]
    require(all(row.keys() == rows[0].keys() for row in rows), "The observations differ in keys.")
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def _is_nested(observation: Any) -> bool:
    """Returns False for an observation that is an array, or that would make a regular one."""
    if not isinstance(observation, tuple):
        return isinstance(observation, Mapping)
    return any(map(_is_nested, observation)) or len(set(map(np.shape, observation))) > 1


def _leaves(content: Any, path: tuple[object, ...], nests: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(content, nests):
        for key, part in content.items() if isinstance(content, Mapping) else enumerate(content):
            yield from _leaves(part, (*path, key), nests)
    else:
        yield input_name(path), np.asarray(content)


def _column_names(part: Input) -> list[str]:
    return [part.name] if part.size == 1 else [f"{part.name}_{n}" for n in range(part.size)]


def _by_name(values: Mapping[str, np.ndarray], parts: Sequence[Input]) -> np.ndarray:
    expected = [name for part in parts for name in _column_names(part)]
    if values.keys() == set(expected):
        return np.column_stack([values[name] for name in expected])
    by_key = {column_key(name): column for name, column in values.items()}
    require(
        len(by_key) == len(values) == len(expected)
        and sorted(by_key) == sorted(map(column_key, expected)),
        f"the model needs the columns {first_few(expected, 12)}, but is given "
        f"{first_few(list(values), 12)}.",
    )
    return np.column_stack([by_key[column_key(name)] for name in expected])
