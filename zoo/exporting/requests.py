"""Making an export's requests and reading its replies. This needs no TensorFlow."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo.core.methods import Predict
from zoo.core.types import Arrays, Json
from zoo.errors import UserError, require
from zoo.exporting.deployment import MAX_BATCH_ROWS


def padded(rows: Sequence[np.ndarray], dtype: type, length: int = 1) -> np.ndarray:
    """Stacks arrays of different sizes, padding each with 0 or "" to at least `length` entries.

    No axis is left empty, because TF Serving cannot pad an empty tensor.
    """
    shape = np.max([np.shape(row) for row in rows], axis=0).clip(1)
    blank = "" if dtype is object else 0
    joined: np.ndarray = np.full((len(rows), max(shape[0], length), *shape[1:]), blank, dtype)
    for target, row in zip(joined, rows, strict=True):
        target[tuple(map(slice, np.shape(row)))] = row
    return joined


def only_row(reply: Arrays, *tolerated: str) -> Arrays:
    """Unpacks a one-row reply. Raises `UserError` unless its status is `ok` or `tolerated`."""
    row = {name: rows[0] for name, rows in reply.items()}
    require(row["status"] in ("ok", *tolerated), f"The export refuses it: {row['status']}.")
    return row


def predict_table(
    predict: Predict, request: Arrays, most_rows: int = MAX_BATCH_ROWS, first_row: int = 1
) -> Arrays:
    """Sends any number of rows in batches of `most_rows`. Raises unless every status is `ok`."""
    count = len(next(iter(request.values())))
    replies = [
        predict({name: np.array(rows[start:][:most_rows]) for name, rows in request.items()})
        for start in range(0, count, most_rows)
    ]
    reply = {name: np.concatenate([part[name] for part in replies]) for name in replies[0]}
    for row in np.flatnonzero(reply["status"] != "ok"):
        raise UserError(f"Row {first_row + row:,}: {reply['status'][row]}.")
    return reply


def to_lists(name: str, array: np.ndarray) -> Any:
    """Converts a tensor to nested lists for JSON, with each float32 in its shortest form."""

    def text(value: bytes | str) -> str | Json:
        if isinstance(value, str):
            return value
        if name.endswith("_bytes"):
            return {"b64": base64.b64encode(value).decode()}
        return value.decode(errors="replace")

    array = np.asarray(array, object if isinstance(array, bytes) else None)
    if array.dtype.kind == "O":
        return np.array([text(x) for x in array.flat], object).reshape(array.shape).tolist()
    return (array.astype(str).astype(float) if array.dtype == np.float32 else array).tolist()
