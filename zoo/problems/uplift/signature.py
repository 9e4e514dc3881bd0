"""The export's signature, and a client that decides a table through it."""

from collections.abc import Sequence

import numpy as np

from zoo.core.methods import Method, Predict
from zoo.core.types import Json
from zoo.exporting.deployment import MAX_BATCH_ROWS
from zoo.exporting.requests import predict_table
from zoo.exporting.schema import TEXT, Input, Output, Signature
from zoo.files.tables.cells import Cells, column_key
from zoo.problems.uplift.readers import columns, logs
from zoo.problems.uplift.readers.columns import CATEGORY, DATE, LARGEST, NUMBER, TICKET, Column
from zoo.problems.uplift.solution import Decided
from zoo.problems.uplift.solvers import pricing
from zoo.problems.uplift.solvers.exploration import Exploration
from zoo.problems.uplift.terms import Terms

_CELLS_PER_REQUEST = 100_000
_COST = Input(np.float32, within=(0, LARGEST), rule="a cost of 0 or more")
_VALUE = Input(np.float32, within=(-LARGEST, LARGEST), rule="a value")


def signature_of(
    arguments: Json, gives_control: bool = False, with_ticket: bool = False
) -> Signature:
    """Declares a network's signature. A ticket is the client's draw, which splits equal rows."""
    arms, features = arguments["arms"], columns.columns_of(arguments)
    terms = Terms.of(arguments["experiment"])
    # A feature may be missing, which no range allows, so the export checks features itself.
    inputs = {c.key: Input(np.float32 if c.kind == NUMBER else TEXT) for c in features}
    for name, key in zip(terms.columns, price_inputs(features, terms), strict=True):
        inputs[key] = _COST if terms.is_cost(name) else _VALUE
    if with_ticket:
        inputs[TICKET] = Input(np.float64, within=(0, 1))
    if key := id_input(arguments):
        inputs[key] = Input(TEXT)
    # An invalid row gets the control, so that it does not fail the whole batch.
    outputs = {logs.ARM: Output(TEXT, blank=arms[0]), logs.UNSEEN: Output(TEXT, blank=None)}
    if Exploration.of(arguments).share:
        outputs[logs.PLANNED_ARM] = outputs[logs.ARM]
        outputs[logs.PROPENSITY] = Output(np.float32, blank=1)
    outputs |= dict.fromkeys(gain_outputs(arms), Output(np.float32))
    if gives_control:
        outputs[logs.CONTROL_OUTCOME] = Output(np.float32)
    return Signature(inputs, outputs)


def gain_outputs(arms: Sequence[str]) -> list[str]:
    return columns.tensor_names(arms, "gain_")


def price_inputs(features: Sequence[Column], terms: Terms) -> list[str]:
    """Returns the export's input for each price column. A numeric feature's input serves both."""
    shared = {column_key(c.name): c.key for c in features if c.kind == NUMBER}
    own = columns.tensor_names([*(c.name for c in features), *terms.columns])[len(features) :]
    return [shared.get(column_key(name), key) for name, key in zip(terms.columns, own, strict=True)]


def id_input(arguments: Json) -> str:
    """Returns the export's input for the customer's id, or "" if it has none."""
    if not (name := Exploration.of(arguments).id):
        return ""
    features = [column["name"] for column in arguments["columns"]]
    return columns.tensor_names([*features, *Terms.of(arguments["experiment"]).columns, name])[-1]


def make_request(features: Sequence[Column], cells: Cells) -> dict[str, np.ndarray]:
    request = {}
    for column in features:
        if column.kind == CATEGORY:
            texts, codes = cells.categories(column.name)
            request[column.key] = np.array(texts, object)[codes]
        elif column.kind == DATE:
            request[column.key] = iso_dates(columns.read_values(cells, column))
        else:  # `solve` finds the rows that are out of range by itself, and may be told to guess.
            request[column.key] = columns.read_values(cells, column).clip(*column.limits)
    return request


def iso_dates(days: np.ndarray) -> np.ndarray:
    texts = np.nan_to_num(days).astype(int).astype("datetime64[D]").astype(str)
    return np.where(np.isnan(days), "", texts).astype(object)


def by_export(arguments: Json, predict: Predict, falls_back: bool = False) -> Method:
    arms, features = arguments["arms"], columns.columns_of(arguments)
    signature, outputs = signature_of(arguments), gain_outputs(arms)
    number = {label: index for index, label in enumerate(arms)}
    size = min(MAX_BATCH_ROWS, _CELLS_PER_REQUEST // len(features))
    priced = price_inputs(features, Terms.of(arguments["experiment"]))

    def decide(cells: Cells, prices: np.ndarray) -> Decided:
        if not len(cells):
            return Decided(np.zeros(0, np.int32), np.zeros((0, len(arms)), np.float32), np.zeros(0))
        request = dict(zip(priced, prices.T, strict=True)) | make_request(features, cells)
        # Only the server's plan is used. `solve` repeats the draw, so that it can keep its limits.
        request[id_input(arguments)] = (cells.first_row + np.arange(len(cells))).astype(str)
        reply = predict_table(predict, signature.cast(request), size, cells.first_row)
        planned = reply.get(logs.PLANNED_ARM, reply[logs.ARM])
        arm = np.array([number[label] for label in planned], np.int32)
        gains = np.column_stack([reply[key] for key in outputs]).astype(np.float32)
        return Decided(arm, gains, reply.get(logs.CONTROL_OUTCOME))

    return pricing.policy(pricing.Estimator(arguments, decide), falls_back, is_served=True)
