"""Reading observations from a table or an array."""

from typing import Any

import numpy as np

from zoo.core.options import split_names
from zoo.core.types import Arrays
from zoo.errors import UserError, require
from zoo.files import tables
from zoo.files.tables import headers
from zoo.files.tables.cells import Cells, are_numbers, column_key
from zoo.problems.control.instances import MAX_ROWS, Options
from zoo.problems.control.readers.named import Columns
from zoo.problems.control.spaces import MASK, Spaces

_BOOLEANS = {"false": 0.0, "true": 1.0}


def read_observations(table: tables.Table, options: Options) -> Columns:
    """Reads one observation per row, with one entry per column."""
    cells = tables.read_whole([table], max_rows=MAX_ROWS)
    require(len(cells) > 0, "the table has no rows.")
    listed = [cells.find(name, "columns") for name in split_names(options.columns)]
    require(len(set(listed)) == len(listed), "--columns names a column twice.")
    # A row that is at least half empty is taken for a title.
    require(
        not all(map(headers.is_nameless, table.columns))
        or not any(are_numbers(title.split()) for title in table.titles),
        "the first row has too few values. Complete it, or remove it.",
    )
    masks = [name for name in table.columns if column_key(name).startswith(MASK)]
    names = [*listed, *masks] if listed else _value_columns(cells)
    values = {name: _numbers(cells, name) for name in names}
    # A row that counts the columns is a header, unless the rows below are whole numbers too.
    if table.header_in_doubt and not listed:
        require(
            all(map(str.isdigit, names)) and any((x % 1).any() for x in values.values()),
            "the first row could hold names or values. Add a header row such as obs_0,obs_1, or "
            f"if it is one, pass --columns={','.join(names[:8])}.",
        )
    return Columns(values, options.env, listed)


def _numbers(cells: Cells, name: str) -> np.ndarray:
    """Also reads True and False, as pandas writes a mask."""
    values, unreadable = cells.numbers(name)
    if unreadable.all():
        texts, codes = cells.categories(name)
        values = np.array([_BOOLEANS.get(text.lower(), np.nan) for text in texts])[codes]
        require(
            not np.isnan(values).all(),
            f"the column '{name}' holds no numbers. List the observation's columns with --columns.",
        )
    return cells.complete(name, values, "a number")


def _value_columns(cells: Cells) -> list[str]:
    """Returns the column names, except unnamed ones that are empty or a pandas or R index."""
    columns = cells.rows.column_names
    names = [n for n in columns if not headers.is_nameless(n) or cells.categories(n).texts != [""]]
    if not all(map(headers.is_nameless, names)):
        while headers.is_nameless(names[0]) and not (cells.numbers(names[0]).values % 1 > 0).any():
            del names[0]
    return names or columns


def parse_observations(content: Any) -> np.ndarray:
    try:
        observations = np.array(content, float, ndmin=1)
    except (ValueError, TypeError):
        raise UserError("Expected a table or an array of numbers, one observation a row.") from None
    require(1 <= len(observations) <= MAX_ROWS, f"Give from 1 to {MAX_ROWS:,} observations.")
    return observations


def shaped(observations: np.ndarray | Columns, spaces: Spaces) -> np.ndarray | Arrays:
    """Returns plain observations in their shape, or else the export's named inputs."""
    mask = None
    if isinstance(observations, Columns):
        observations, mask = observations.for_spaces(spaces)
    parts = spaces.observed
    size, sizes = observations[0].size, [part.size for part in parts]
    require(
        size == sum(sizes),
        f"each row has {size} values, and the model's observations have {sum(sizes)}. "
        "Give one observation a row, and no other column, or choose with --columns.",
    )
    pieces = np.split(observations.astype(np.float32).reshape(-1, size), np.cumsum(sizes)[:-1], 1)
    request = {part.name: x.reshape(-1, *part.shape) for part, x in zip(parts, pieces, strict=True)}
    if spaces.is_masked and MASK not in request:
        if mask is None:
            raise UserError(
                f"this model needs each row's {MASK}, to tell which actions are legal. Add the "
                f"columns {MASK}_0 to {MASK}_{spaces.mask_size - 1}, with 1 for a legal action."
            )
        request[MASK] = mask.astype(np.float32)
    return request if spaces.parts or spaces.is_masked else request[parts[0].name]
