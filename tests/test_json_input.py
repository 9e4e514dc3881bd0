"""What the problems that read JSON have in common."""

import dataclasses
import decimal
import importlib
import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zoo import UserError
from zoo.core.options import Waivers
from zoo.files import text

from helpers import run_python

MATRIX = {"matrix": [[0, 5], [4, 0]], "tasks": [1], "vehicles": [{"start": 0, "speed": 2}]}
SAMPLES = [
    ("offloading", {"tasks": [{"size": 9, "result_size": 4}], "edges": []}),
    ("placement", {"nodes": [{"slots": 2}], "containers": {}, "max_replicas": 3}),
    ("routing", {"tasks": [[3, 4]], "vehicles": [{"start": [0, 0], "speed": 2}]}),
    ("routing", MATRIX),
    ("pathfinding", {"grid": ["..."], "starts": [[0, 0]], "goals": [[2, 0]]}),
]
each_sample = pytest.mark.parametrize(("name", "sample"), SAMPLES)


def problem(name):
    return importlib.import_module(f"zoo.problems.{name}").PROBLEM


def plain(value):
    return value.used if isinstance(value, Waivers) else np.asarray(value).tolist()


def parse(name, content):
    instance = problem(name).parse(content, problem(name).options())
    return json.dumps(dataclasses.asdict(instance), default=plain)


def respelt(content, key=str, number=int, sequence=list):
    if isinstance(content, dict):
        return {key(k): respelt(value, key, number, sequence) for k, value in content.items()}
    if isinstance(content, list):
        return sequence(respelt(item, key, number, sequence) for item in content)
    return number(content) if isinstance(content, int) else content


@each_sample
def test_other_spellings_of_keys_and_numbers(name, sample):
    for change in (
        {"key": str.upper},
        {"key": lambda key: key.title().replace("_", "")},
        {"key": lambda key: key.replace("_", " ") + " "},
        *({"number": kind} for kind in (str, float, np.int8, np.float16, decimal.Decimal)),
        {"sequence": tuple},
        {"sequence": lambda items: np.array(list(items))},
    ):
        assert parse(name, respelt(sample, **change)) == parse(name, sample), change


@each_sample
def test_remarks_are_passed_over_and_other_keys_are_not(name, sample, caplog):
    remarks = {"name": "Monday", "_comment": "", "$schema": "a.json", "Description": ""}
    assert parse(name, sample | remarks) == parse(name, sample)
    assert not caplog.text
    key = next(iter(sample))
    with pytest.raises(UserError, match=rf"unknown key '{key}x'\. Did you mean '{key}'"):
        parse(name, sample | {f"{key}x": 1})


@each_sample
def test_a_key_twice_or_null_and_true_for_a_number(name, sample):
    key = list(sample)[1]
    with pytest.raises(UserError, match=f"has '{key}' twice"):
        parse(name, sample | {key.upper(): sample[key]})
    with pytest.raises(UserError, match=f"has no '{key}'"):
        parse(name, sample | {key: None})
    with pytest.raises(UserError, match=r"must be .*, not (True|False)\."):
        parse(name, respelt(sample, number=bool))


ODD = [None, True, -1, 0.5, 10**400, np.nan, np.inf, "", "x", [], [[]], [1, [2]], {}, {"x": 1}]


@settings(max_examples=300)
@given(st.sampled_from(SAMPLES), st.sampled_from([*ODD, np.array(1), np.eye(2), {1}]), st.data())
def test_any_value_anywhere_is_read_or_refused_with_a_message(named, odd, data):
    def damage(content):
        if not (content and isinstance(content, dict | list)) or not data.draw(st.integers(0, 3)):
            return odd
        copy = content.copy()
        place = data.draw(st.sampled_from([*copy] if isinstance(copy, dict) else range(len(copy))))
        copy[place] = damage(copy[place])
        return copy

    name, sample = named
    key = data.draw(st.sampled_from(list(sample)))
    try:
        parse(name, sample | {key: damage(sample[key])})
    except UserError as error:
        assert re.fullmatch(r".{15,250}[.?]", str(error))  # noqa: PT017
        assert not re.search("<here>|<object>|<other>|plain JSON|should", str(error))  # noqa: PT017


@pytest.mark.parametrize(
    ("content", "fix"),
    [
        ('{"a": [1,\n]}', "Remove the comma"),
        ('{"a": 1, // one\n"b": 2}', "Remove the comment"),
        ("{“a”: 1}", "straight double quotes"),
        ("{'a': 1}", "straight double quotes"),
        ('{"a": None}', "true, false or null"),
        ("```json\n{}\n```", "Remove the ```"),
        ("{}\n{}", "one object a file"),
        ('{"a": [1, ', "cut short"),
        ('{"a": 1\n "b": 2}', "line 2, column 2: not valid JSON. Expecting ','"),
        ('{"a": "b\n}', "line 1, column 9"),
    ],
)
def test_what_is_no_json_names_its_fix(content, fix):
    with pytest.raises(UserError, match=re.escape(fix)):
        text.parse_json(content)


@pytest.mark.parametrize("name", dict(SAMPLES))
def test_too_large_a_file_is_not_read(tmp_path, name):
    with (tmp_path / "a.json").open("wb") as file:
        file.truncate(300 << 20)
    with pytest.raises(UserError, match=r"over the limit of (32|256) MiB"):
        problem(name).read(tmp_path / "a.json", problem(name).options())


@pytest.mark.parametrize("command", ["--help", "list"])
def test_help_and_list_do_not_import_pydantic(command):
    assert "pydantic" not in run_python("-X", "importtime", "-m", "zoo", command)[1]


def test_the_reading_helpers_for_a_users_own_problem():
    assert text.fields({"Size": None, "note": ""}, "a job", ["size"], ["cost"]) == {"size": None}
    with pytest.raises(UserError, match="a job has no 'size'"):
        text.fields({}, "a job", ["size"])
