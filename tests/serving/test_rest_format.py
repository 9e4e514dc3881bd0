"""Parsing REST bodies as TF Serving does."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo.exporting.statuses import ServingError
from zoo.serving import rest_format

ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["a", "b64"]), inner, max_size=2)
    ),
    max_leaves=8,
)


def read(body, code):
    return rest_format.read_request(body, {"serving_default": {"a": np.dtype(code)}})[1]["a"]


@given(st.sampled_from(["inputs", "instances"]), ANY_JSON, st.sampled_from("fdiBO?"))
def test_any_body_gives_a_tensor_or_a_400(form, value, code):
    try:
        assert read(json.dumps({form: value}).encode(), code).dtype == code
    except ServingError as error:
        assert error.http_status == 400  # noqa: PT017


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b'\xef\xbb\xbf{"inputs": ["x"]}', b"x"),
        (b'{"inputs": [{"b64": "Tm9ydGg"}]}', b"North"),
        (b'{"inputs": ["caf\xe9"]}', b"caf\xe9"),
        (b'{"inputs": {"a": ["first"], "a": ["second"]}}', b"first"),
    ],
    ids=["byte order mark", "base64 without padding", "Latin-1", "repeated key"],
)
def test_what_tf_serving_accepts(body, expected):
    assert read(body, "O").tolist() == [expected]


@pytest.mark.parametrize(
    ("body", "code"),
    [(b'{"inputs": [1]} more', "f"), (b'{"inputs": [Inf]}', "f"), (b'{"inputs": [40000]}', "h")],
)
def test_where_we_are_stricter(body, code):
    with pytest.raises(ServingError):
        read(body, code)


@pytest.mark.parametrize(
    ("content", "key"),
    [
        ({"inputs": {"a": ["x"], "action_mask": [True]}}, "action_mask"),
        ({"instances": [{"a": "x", "action_mask": True}]}, "action_mask"),
        ({"inputs": {"a": ["x"]}, "action_mask": [True]}, "action_mask"),
        ({"inputs": ["x"], "signature": "plan"}, "signature"),
        ({"inputs": [{"b64": "eA==", "charset": "cp1251"}]}, "charset"),
    ],
)
def test_nothing_in_a_request_is_dropped(content, key):
    with pytest.raises(ServingError, match=f'"{key}"') as raised:
        read(json.dumps(content).encode(), "O")
    assert raised.value.http_status == 400
