"""A table is read as the model needs it, or refused."""

import numpy as np
import pytest

import zoo
from zoo.problems.control import PROBLEM
from zoo.problems.control.readers.files import shaped
from zoo.problems.control.spaces import Spaces

from helpers import ROOT

PARTS = [("action_mask_0", [2]), ("action_mask_1", [3]), ("level", [1])]
TUPLE_MASK = Spaces(
    [6],
    None,
    None,
    parts=[{"name": name, "shape": shape} for name, shape in PARTS],
    multi_choices=[[0, 2], [0, 3]],
    is_masked=True,
)
MASK = [1, 0, 0, 0, 1]


def row(names):
    return {name: [1] for name in names.split(",")}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (row("cart_pos,cart_vel,pole_ang_vel,pole_tilt"), "--columns"),
        (row("step,cart position,pole angle,pole angular velocity"), "--columns"),
        (row("position,velocity,action_mask_0,action_mask_1"), "without an action_mask"),
        (row("obs_0,obs_1,obs_2,obs_3,Action_Mask_0,Action_Mask_1"), "without an action_mask"),
    ],
)
def test_columns_that_do_not_fit_are_refused(table, message):
    with pytest.raises(zoo.UserError, match=message):
        zoo.load("control/cartpole").solve(table, method="random")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,b,c,d\n0,0,0.1,0.3\n", {"columns": "a,A,c,d"}, "a column twice"),
        ("0,,,0.3\n0,0,0.1,0.3\n", {}, "first row has too few values"),
        ("id,s0,s1,s2,s3\nx,0,0,0.1,0.3\n", {}, "'id' holds no numbers.*--columns"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(tmp_path, content, options, message):
    (path := tmp_path / "rows.csv").write_text(content)
    with pytest.raises(zoo.UserError, match=message):
        zoo.load("control/cartpole").solve(path, method="random", **options)


def test_a_row_without_its_mask_is_refused():
    model = zoo.load(ROOT / "testdata" / "runs" / "format_2" / "control_masked")
    with pytest.raises(zoo.UserError, match="Add the columns action_mask_0 to"):
        model.solve(row("weekday,stock_0,stock_1"), method="random")


@pytest.mark.parametrize(
    "given",
    [
        {"level": [0.5], **{f"action_mask_{n}": [x] for n, x in enumerate(MASK)}},
        {"level": [0.5], **{f"action_mask_{n}": [bool(x)] for n, x in enumerate(MASK)}},
        [{"level": [0.5], "action_mask": (np.array(MASK[:2]), np.array(MASK[2:]))}],
    ],
)
def test_a_mask_that_is_observed_as_a_tuple_is_given_once(given):
    request = shaped(PROBLEM.parse(given, PROBLEM.options()), TUPLE_MASK)
    assert {name: rows[0].tolist() for name, rows in request.items()} == {
        "action_mask_0": MASK[:2],
        "action_mask_1": MASK[2:],
        "level": [0.5],
        "action_mask": MASK,
    }
