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
    source: str
    env: str = ""

    def in_order(self) -> np.ndarray:
        names = in_observation_order(list(self.values), self.env, self.source)
        return np.column_stack([self.values[name] for name in names])

    def for_spaces(self, spaces: Spaces) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns the observations, and the mask if it is given beside them."""
        has_own_mask = len(spaces.inputs) > len(spaces.observed)
        observed = {name for part in spaces.observed for name in _column_names(part)}
        mask = {
            name: column
            for name, column in self.values.items()
            if has_own_mask and name not in observed and column_key(name).startswith(MASK)
        }
        rest = {name: x for name, x in self.values.items() if name not in mask}
        require(bool(rest), f"there is an {MASK}, but no observation.")
        if spaces.parts and not all(map(is_nameless, rest)):
            observations = _by_name(rest, spaces.observed)
        else:
            observations = dataclasses.replace(self, values=rest).in_order()
        return observations, _by_name(mask, spaces.inputs[-1:]) if mask else None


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
    return Columns(columns, "the observations") if columns else None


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
