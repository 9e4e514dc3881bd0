"""New versions under load, the weekly routine, and starting the real binary."""

import json
import os
import re
import shlex
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo
from zoo.cli.main import main
from zoo.exporting.servable import Servable
from zoo.exporting.statuses import ServingError
from zoo.serving import rest_format

from helpers import ROOT
from servers import serving, wait_for


def test_a_new_version_takes_over_without_a_failed_request(server_flags, knapsack_run, tmp_path):
    first, stop = zoo.export(knapsack_run, tmp_path / "packing"), threading.Event()

    def client(number):
        row, asked = {"weight": [0.1], "value": [1.0 + number], "capacity": 2.0}, 0
        while not stop.is_set():
            status, reply = server.call("packing:predict", {"instances": [row]})
            assert (status, reply["predictions"][0]["total"]) == (200, 1 + number)
            asked += 1
        return asked

    with (
        serving(f"--model={first.parent}", *server_flags, ready=["packing"]) as server,
        ThreadPoolExecutor(4) as pool,
    ):
        clients = [pool.submit(client, number) for number in range(4)]
        try:
            shutil.copytree(first, first.with_name(".partial-0"))
            second = zoo.export(knapsack_run, first.parent)
            wait_for(lambda: server.live_versions("packing") == [2])
            shutil.copytree(
                first, first.with_name("half"), ignore=shutil.ignore_patterns("variables")
            )
            half = first.with_name("half").rename(first.with_name("3"))
            wait_for(lambda: '"3"' in json.dumps(server.call("packing")))
            if server_flags:
                wait_for(lambda: "passed over" in server.log.read_text())
            assert server.live_versions("packing") == [2]
            shutil.rmtree(half)
            second.rename(tmp_path / "withdrawn")
            wait_for(lambda: server.live_versions("packing") == [1])
        finally:
            stop.set()
        assert all(each.result() > 0 for each in clients)


@pytest.mark.slow
def test_the_weekly_routine(server_flags, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "testdata", tmp_path / "testdata")
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "serving.md").read_text().partition("## The weekly routine")[2]
    start, week, back = re.findall(r"```bash\n(.*?)```", page, re.DOTALL)

    def run(block):
        for line in block.replace("\\\n", "").replace("&&", "").splitlines():
            program, *flags = shlex.split(line, comments=True)
            if program != "bin/serve" and (status := main([program.removeprefix("bin/"), *flags])):
                return status
        return 0

    def served_recipe(version):
        wait_for(lambda: server.live_versions("shop") == [version])
        return zoo.load("shop", server=server.url).record.recipe

    assert run(start) == 0
    with serving("--model=served/shop", *server_flags, ready=["shop"]) as server:
        old = served_recipe(1)
        assert run(week) == 0
        assert "less those trained on" in capsys.readouterr().out
        assert served_recipe(2) == zoo.load("runs/week2").record.recipe != old
        assert run(back) == 0
        assert served_recipe(3) == old


def test_tf_serving_is_started_when_it_is_on_the_path(knapsack_run, tmp_path):
    stand_in = tmp_path / "tensorflow_model_server"
    stand_in.write_text(
        f"#!{sys.executable}\nimport sys, time\n"
        "print(*sys.argv[1:], open(sys.argv[1].partition('=')[2]).read(), 'up', flush=True)\n"
        "time.sleep(100)\n"
    )
    stand_in.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        with serving(f"--model=mine={knapsack_run}") as server:
            log = wait_for(lambda: " up" in server.log.read_text() and server.log.read_text())
    assert f"Serving mine with {stand_in}" in log
    assert f"--rest_api_port={server.url.rpartition(':')[2]}" in log
    assert f'name: "mine" base_path: "{knapsack_run / "export"}"' in log


@pytest.mark.slow
def test_a_long_request_is_cancelled(exports):
    (row,) = json.loads((ROOT / "testdata/offloading/request.json").read_text())["instances"]
    request = {key: np.array([value] * 1000) for key, value in row.items()}
    with pytest.raises(ServingError) as raised:
        Servable(exports / "offloading" / "1").predict("serving_default", request, timeout=0.2)
    assert raised.value.http_status == 504


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["a", "b64"]), inner, max_size=2)
    ),
    max_leaves=8,
)


@given(st.sampled_from(["inputs", "instances"]), ANY_JSON, st.sampled_from("fdiBO?"))
def test_any_body_gives_a_tensor_or_a_400(form, value, code):
    try:
        content = rest_format.parse_body(json.dumps({form: value}).encode())
        assert rest_format.read_inputs(content, {"a": np.dtype(code)})["a"].dtype == code
    except ServingError as error:
        assert error.http_status == 400  # noqa: PT017
