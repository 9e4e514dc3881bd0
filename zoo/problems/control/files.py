"""Observations from a table or an array."""

from typing import Any

import numpy as np

from zoo.errors import UserError, require
from zoo.files import tables
from zoo.problems.control.instances import MAX_ROWS, Spaces


def read_observations(table: tables.Table) -> np.ndarray:
    """Every column is one value of an observation, in order."""
    cells = tables.read_whole([table], max_rows=MAX_ROWS)
    require(len(cells) > 0, "the table has no rows.")
    # A separator at the end of every row makes a last column with no name and no cells.
    *names, last = table.columns
    if last != f"column {len(table.columns)}" or not names or cells.categories(last).texts != [""]:
        names.append(last)
    columns = [cells.complete(name, cells.numbers(name).values, "a number") for name in names]
    return np.column_stack(columns)


def parse_observations(content: Any) -> np.ndarray:
    try:
        observations = np.array(content, float, ndmin=1)
    except (ValueError, TypeError):
        raise UserError("Expected a table or an array of numbers, one observation a row.") from None
    require(1 <= len(observations) <= MAX_ROWS, f"Give from 1 to {MAX_ROWS:,} observations.")
    return observations


def shaped(observations: np.ndarray, spaces: Spaces) -> np.ndarray:
    size = observations[0].size
    require(
        size == spaces.observation_size,
        f"each row has {size} values, and the model's observations have {spaces.observation_size}. "
        "Give one observation a row, and no other column.",
    )
    return observations.astype(np.float32).reshape(-1, *spaces.observation_shape)
