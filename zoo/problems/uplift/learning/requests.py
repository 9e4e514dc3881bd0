"""Turning table rows into export requests, and replies into decisions. This needs no TensorFlow."""

from collections.abc import Sequence

import numpy as np

from zoo.core.problem import Method, Predict
from zoo.core.types import Json
from zoo.exporting.deployment import MAX_BATCH_ROWS
from zoo.exporting.requests import predict_table
from zoo.files.tables.cells import Cells
from zoo.problems.uplift.readers import columns
from zoo.problems.uplift.readers.columns import CATEGORY, DATE, Column
from zoo.problems.uplift.solution import Decisions

_CELLS_PER_REQUEST = 100_000


def gain_outputs(arms: Sequence[str]) -> list[str]:
    return columns.tensor_names(arms, "gain_")


def make_request(features: Sequence[Column], cells: Cells) -> dict[str, np.ndarray]:
    request = {}
    for column in features:
        if column.kind == CATEGORY:
            texts, codes = cells.categories(column.name)
            request[column.key] = np.array(texts, object)[codes]
        else:
            values = columns.read_values(cells, column)
            request[column.key] = iso_dates(values) if column.kind == DATE else values
    return request


def iso_dates(days: np.ndarray) -> np.ndarray:
    texts = np.nan_to_num(days).astype(int).astype("datetime64[D]").astype(str)
    return np.where(np.isnan(days), "", texts).astype(object)


def by_export(arguments: Json, predict: Predict) -> Method:
    arms, features = arguments["arms"], [Column(**fields) for fields in arguments["columns"]]
    number, outputs = {label: index for index, label in enumerate(arms)}, gain_outputs(arms)
    size = min(MAX_BATCH_ROWS, _CELLS_PER_REQUEST // len(features))

    def decide(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        if not len(cells):
            return np.zeros(0, np.int32), np.zeros((0, len(arms)), np.float32)
        reply = predict_table(predict, make_request(features, cells), size, cells.first_row)
        arm = np.array([number[label] for label in reply["arm"]], np.int32)
        return arm, np.column_stack([reply[key] for key in outputs]).astype(np.float32)

    return lambda table, _: {"decisions": Decisions(table, arms, decide)}
