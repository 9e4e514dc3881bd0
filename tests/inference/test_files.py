"""Traces as people save them, and bad ones."""

import contextlib
import gzip
import json

import numpy as np
import pytest
from hypothesis import given, settings

import zoo
from zoo.problems.inference import PROBLEM
from zoo.problems.inference.instances import Options

from helpers import ROOT, damaged

DATA = ROOT / "testdata" / "inference"
LINES = (DATA / "trace.jsonl").read_text().splitlines()[:30]
GOOD = {"timestamp": 0, "input_length": 600, "output_length": 5, "hash_ids": [0, 1]}


def solve(source, **flags):
    answer = zoo.load("inference").solve(source, method="product", **{"replicas": 2} | flags)
    return {key: value for key, value in answer.items() if key != "input"}


def test_every_way_of_saving_a_trace_gives_the_same_answer(tmp_path):
    requests = [json.loads(line) for line in LINES]
    rows = [";".join(map(str, request.values())) for request in requests]
    files = {
        "windows.jsonl": "\r\n\r\n".join(LINES).upper().encode("utf-8-sig"),
        "packed.jsonl.gz": gzip.compress("\n".join(LINES).encode()),
        "table.csv": "\n".join([";".join(requests[0]), *rows]).encode(),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        assert solve(tmp_path / name) == solve(requests), name


def test_answers_keep_the_order_of_the_file():
    requests = [json.loads(line) | {"timestamp": 70 * n} for n, line in enumerate(LINES)]
    forwards, backwards = solve(requests), solve(requests[::-1])
    assert backwards["replicas"] == forwards["replicas"][::-1]
    assert forwards["sent"] == pytest.approx([x["timestamp"] / 1000 for x in requests])
    assert solve(requests, speedup=4)["sent"] == pytest.approx(np.divide(forwards["sent"], 4))


def test_a_table_without_prefixes_shares_nothing():
    assert solve(DATA / "requests.csv")["cached_share"] == 0


def test_the_unit_of_a_tables_times_is_never_guessed():
    lengths = {"input_length": [9, 9], "output_length": [1, 1]}
    with pytest.raises(zoo.UserError, match="--time_unit"):
        solve({"arrival": [0, 500], **lengths})
    assert solve({"arrival": [0, 500], **lengths}, time_unit="ms")["sent"] == [0, 0.5]
    assert solve({"arrival (s)": [0, 500], **lengths})["sent"] == [0, 500]


def test_the_requests_of_a_coarse_clocks_tick_are_spread_over_it():
    requests = [
        GOOD | {"timestamp": 3000 * tick} for tick in range(30) for _ in range(3 - tick % 2)
    ]
    answer = solve(requests)
    assert (answer["sent"][:6], answer["spread_over"]) == ([0, 1, 2, 3, 4.5, 6], 3)
    assert solve(requests, spread=False)["sent"][:4] == [0, 0, 0, 3]


@pytest.mark.parametrize(
    ("line", "flags", "message"),
    [
        (GOOD | {"output_length": -5}, {}, r"line 2: output_length .*-5"),
        (GOOD | {"hash_ids": [0]}, {}, "line 2: hash_ids has 1 ids, but a prompt of 600 tokens"),
        (GOOD | {"input_length": 1000}, {"memory": "800,900"}, "line 2: .* any replica's memory"),
        ({"timestamp": 1, "input_length": 5}, {}, "line 2: the request has no 'output_length'"),
        ([1, 2], {}, "line 2: a request"),
        (GOOD, {"replicas": 257}, "from 1 to 256"),
        (GOOD, {"prefill_ms": "1,2,3"}, "--prefill_ms has 3 values"),
        (GOOD, {"closed_loop": True}, "needs a 'conversation'"),
    ],
)
def test_bad_input_is_named(line, flags, message, tmp_path):
    (path := tmp_path / "trace.jsonl").write_text(f"{json.dumps(GOOD)}\n{json.dumps(line)}\n")
    with pytest.raises(zoo.UserError, match=message):
        solve(path, **flags)


def test_unix_seconds_are_not_taken_for_milliseconds():
    requests = [GOOD | {"timestamp": 1.8e9 + second} for second in (0, 2)]
    with pytest.raises(zoo.UserError, match="--time_unit=s"):
        solve(requests)
    assert solve(requests, time_unit="s")["sent"] == [0, 2]


def test_requests_to_several_models_are_refused_unless_that_is_waived():
    requests = [GOOD | {"model": "small"}, GOOD | {"model": "large"}]
    with pytest.raises(zoo.UserError, match="several models"):
        solve(requests)
    assert solve(requests, ignore="model")["ignored"] == ["model"]


@pytest.mark.parametrize("name", ["trace.jsonl", "requests.csv"])
def test_a_damaged_file_gives_a_sound_trace_or_a_message(name, tmp_path):
    (start := tmp_path / "start").write_text("\n".join((DATA / name).read_text().split("\n")[:9]))

    @settings(max_examples=60)
    @given(damaged(start))
    def check(content):
        (tmp_path / name).write_bytes(content)
        with contextlib.suppress(zoo.UserError):
            trace = PROBLEM.read(tmp_path / name, Options(replicas=2))
            assert np.isfinite(trace.arrival).all()
            assert (np.diff(trace.arrival) >= 0).all()
            assert min(trace.prompt.min(), trace.reply.min()) >= 1

    check()
