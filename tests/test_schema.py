"""What is derived from a declared signature: requests, specs, checks and refusals."""

import numpy as np
import pytest
import tensorflow as tf

from zoo.errors import UserError
from zoo.exporting import rows
from zoo.exporting.schema import TEXT, Input, Output, Signature

DOUBLE = Signature(
    inputs={
        "count": Input(np.int32, within=(1, 4)),
        "weight": Input(np.float64, ("count",), within=(0, 9)),
        "label": Input(TEXT, ("count",)),
        "state": Input(np.float32, (2,)),
    },
    outputs={
        "doubled": Output(np.float64, ("weight",), blank=-1),
        "total": Output(np.float64),
        "next_state": Output(np.float32, (2,), echoes="state"),
    },
)
LONG = {"weight": [1, 2, 3], "label": ["a", "b", "c"], "state": [1, 2]}
SHORT = {"weight": [4], "label": ["d"], "state": [3, 4]}


def outputs(inputs):
    weight = inputs["weight"]
    total = tf.reduce_sum(weight, axis=-1)
    return {"doubled": 2 * weight, "total": total, "next_state": inputs["state"] + 1}


def own_checks(inputs):
    is_light = tf.reduce_sum(inputs["weight"], axis=-1) < 20
    return inputs.in_range("count") | {"too heavy": is_light}


@pytest.fixture(scope="module")
def one_by_one():
    def limits(request):
        return rows.work_limit(10 * request["count"])

    return rows.one_by_one(DOUBLE, outputs, DOUBLE.request([LONG, SHORT]), own_checks, limits)


@pytest.fixture(scope="module")
def all_at_once():
    def answer(batch):
        return batch.reply(outputs(batch), own_checks(batch))

    return rows.all_at_once(DOUBLE, answer, DOUBLE.request([LONG, SHORT]))


@pytest.fixture(params=["one_by_one", "all_at_once"])
def endpoint(request):
    return request.getfixturevalue(request.param)


def test_a_request_is_counted_cast_and_padded():
    request = DOUBLE.request([LONG, SHORT | {"unused": 0}], count=4)
    assert {name: values.tolist() for name, values in request.items()} == {
        "count": [3, 1],
        "weight": [[1, 2, 3, 0], [4, 0, 0, 0]],
        "label": [["a", "b", "c", ""], ["d", "", "", ""]],
        "state": [[1, 2], [3, 4]],
    }
    assert [values.dtype for values in request.values()] == [np.int32, float, object, np.float32]


def test_the_specs_have_a_batch_axis(endpoint):
    assert endpoint.inputs["label"] == tf.TensorSpec([None, None], tf.string, "label")
    assert endpoint.inputs["state"] == tf.TensorSpec([None, 2], tf.float32, "state")


def test_padding_is_neither_checked_nor_used(endpoint):
    request = DOUBLE.request([LONG, SHORT])
    request["weight"][1, 1:] = np.nan, 5
    reply = endpoint.predict(request)
    assert reply["status"].tolist() == ["ok", "ok"]
    assert reply["total"].tolist() == [6, 4]
    assert reply["next_state"].tolist() == [[2, 3], [4, 5]]


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ({"count": 0}, "count must be from 1 to 4"),
        ({"count": 4}, "weight has fewer than count entries"),
        ({"weight": [1, 9.5, 1]}, "weight must be from 0 to 9"),
        ({"weight": [1, -1, 1], "count": 4}, "weight must be from 0 to 9"),
        ({"weight": [9, 9, 9], "count": 4}, "too heavy"),
        ({"weight": [9, 9, 9], "count": 5}, "count must be from 1 to 4"),
    ],
)
def test_a_faulty_row_is_blank_and_names_its_first_fault(endpoint, fault, status):
    reply = endpoint.predict(DOUBLE.request([LONG | {"state": [np.inf, 7]} | fault, LONG]))
    assert reply["status"].tolist() == [status, "ok"]
    assert reply["doubled"].tolist() == [[-1, -1, -1], [2, 4, 6]]
    assert reply["total"].tolist() == [0, 6]
    assert reply["next_state"].tolist() == [[0, 7], [2, 3]]


def test_an_answer_is_padded_like_its_input(one_by_one):
    assert one_by_one.predict(one_by_one.example)["doubled"].tolist() == [[2, 4, 6], [8, -1, -1]]


def test_a_row_that_will_be_refused_counts_as_no_work(one_by_one):
    def is_admitted(counts):
        request = DOUBLE.request([LONG | {"count": count} for count in counts])
        return all(one_by_one.limits(tf.nest.map_structure(tf.constant, request)).values())

    assert is_admitted([3, 3, 1000])
    assert not is_admitted([3, 3, 1])


def test_checks_that_share_a_status_must_all_hold():
    table = Input(np.int32, ("height", "width"), too_short="bad grid")
    signature = Signature({"height": Input(np.int32), "width": Input(np.int32), "grid": table})

    def checks(row):
        return {"bad grid": tf.reduce_all(row["grid"] == 0)}

    faults = [{}, {"height": 2}, {"width": 3}, {"grid": [[0, 1]]}]
    request = signature.request([{"grid": [[0, 0]]} | fault for fault in faults])
    reply = rows.one_by_one(signature, lambda _: {}, request, checks).predict(request)
    assert reply["status"].tolist() == ["ok", "bad grid", "bad grid", "bad grid"]


def test_lists_that_share_a_count_must_be_equally_long():
    with pytest.raises(UserError, match=r"'label' has 1 entries, but .* 'count' counts has 3"):
        DOUBLE.request([LONG | {"label": ["a"]}, LONG])


def test_a_signature_needs_no_checks():
    signature = Signature({"x": Input(np.float32)}, {"y": Output(np.float32)})
    request = signature.request([{"x": 1}, {"x": 2}])
    reply = rows.one_by_one(signature, lambda row: {"y": 2 * row["x"]}, request).predict(request)
    assert (reply["y"].tolist(), reply["status"].tolist()) == ([2, 4], ["ok", "ok"])
