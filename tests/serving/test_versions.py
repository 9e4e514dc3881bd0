"""New versions under load, canaries, the weekly routine, and starting the real binary."""

import functools
import http.client
import json
import os
import re
import shlex
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import zoo
from zoo.cli.main import main
from zoo.exporting import deployment, labels

from helpers import ROOT
from servers import ITEM, serving, wait_for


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
    page = (ROOT / "docs" / "operating.md").read_text().partition("## The weekly routine")[2]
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


def test_tf_serving_is_started_when_it_is_on_the_path(knapsack_run, tmp_path, monkeypatch):
    stand_in, base = tmp_path / "tensorflow_model_server", tmp_path / "served" / "mine"
    stand_in.write_text(
        f"#!{sys.executable}\nimport sys, time\nprint(*sys.argv[1:], flush=True)\ntime.sleep(100)\n"
    )
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    shutil.copytree(knapsack_run / "export", base)
    with serving(f"--model={base}", "--max_queue=5", "--", "--enable_model_warmup=false") as server:
        log = wait_for(lambda: "warmup" in server.log.read_text() and server.log.read_text())
        config, monitoring = map(Path, re.findall(r"config_file=(\S+)", log))
        assert f'base_path: "{base}"' in config.read_text()
        assert "enable: true" in monitoring.read_text()
        labels.release_canary(base, lambda: shutil.copytree(base / "1", base / "2"))
        wait_for(lambda: "canary" in config.read_text())
        assert f'base_path: "{base}"' in config.read_text()
    assert f"Serving mine with {stand_in}" in log
    assert f"--rest_api_port={server.url.rpartition(':')[2]}" in log
    assert "ignores --max_queue" in log


def test_flags_for_tf_serving_are_not_dropped_in_silence(knapsack_run, refuses):
    message = refuses("serve", f"--model={knapsack_run}", "--built_in", "--", "--enable_batching")
    assert "the built-in server would run" in message


@pytest.mark.slow
def test_a_canary_is_promoted_and_rolled_back_under_load(server_flags, knapsack_run, tmp_path):
    base, stop = tmp_path / "served" / "shop", threading.Event()

    def export(*flags):
        assert main(["export", f"--export_dir={base}", *flags]) == 0

    def version(label):
        return server.call(f"shop{label}/metadata")[1].get("model_spec", {}).get("version")

    def wait_until(live, **labelled):
        wait_for(lambda: server.live_versions("shop") == live)
        wait_for(lambda: all(version(f"/labels/{x}") == str(n) for x, n in labelled.items()))

    def client():
        asked = 0
        while not stop.is_set():
            assert server.call("shop/labels/stable:predict", {"instances": [ITEM]})[0] == 200
            asked += 1
        return asked

    export(f"--model={knapsack_run}", "--canary")
    with (
        serving(f"--model={base.parent}", *server_flags, ready=["shop"]) as server,
        ThreadPoolExecutor(1) as pool,
    ):
        asking = pool.submit(client)
        try:
            export(f"--model={knapsack_run}", "--canary")
            wait_until([2, 1], stable=1, canary=2)
            assert version("") == "2"
            assert zoo.load("shop", server=server.url)._client._path.endswith("/versions/1")
            export("--promote")
            wait_until([2, 1], stable=2, previous=1)
            export("--roll_back")
            wait_until([1], stable=1)
            assert server.call("shop/labels/canary:predict", {"instances": [ITEM]})[0] == 400
        finally:
            stop.set()
        assert asking.result() > 0


@pytest.mark.slow
def test_policies_are_followed_and_a_faulty_configuration_changes_nothing(knapsack_run, tmp_path):
    for name in ("a/1", "a/2", "a/3", "b/1", "unlisted/1"):
        shutil.copytree(knapsack_run / "export" / "1", tmp_path / name)

    def configure(**policies):
        entries = (
            f'config {{ name: "{name}" base_path: "/models/{name}" {policy} }}'
            for name, policy in policies.items()
        )
        (tmp_path / "models.config").write_text(f"model_config_list {{ {' '.join(entries)} }}")

    configure(a="model_version_policy { latest { num_versions: 2 } }", b="")
    with serving(f"--model={tmp_path}", "--built_in", ready=["a", "b", "unlisted"]) as server:
        assert server.live_versions("a") == [3, 2]
        (tmp_path / "models.config").write_text("model_config_list { oops")
        wait_for(lambda: "stay as they were" in server.log.read_text())
        assert server.live_versions("a") == [3, 2]
        configure(a="model_version_policy { all {} }")
        wait_for(lambda: server.live_versions("a") == [3, 2, 1])
        assert server.call("b:predict", {"instances": [ITEM]})[0] == 404


def test_labels_move_only_between_versions_that_are_live(tmp_path, capsys, refuses):
    base = tmp_path / "shop"
    (base / "1").mkdir(parents=True)

    def publish():
        assert labels.read(base)["stable"], "The live version must be pinned first."
        (folder := base / str(len(list(base.iterdir())) + 1)).mkdir()
        return folder

    def state():
        model = deployment.local_model("shop", base)
        return dict(model.version_labels), list(model.model_version_policy.specific.versions)

    labels.release_canary(base, publish)
    assert state() == ({"stable": 1, "canary": 2}, [1, 2])
    with pytest.raises(zoo.UserError, match="First --promote or --roll_back"):
        labels.release_canary(base, publish)
    labels.roll_back(base)
    assert state() == ({"stable": 1}, [1])
    assert "no promotion to undo" in refuses("export", f"--export_dir={base}", "--roll_back")
    assert "has no canary" in refuses("export", f"--export_dir={base}", "--promote")
    labels.release_canary(base, publish)
    labels.promote(base)
    assert state() == ({"stable": 3, "previous": 1}, [1, 3])
    labels.warn_if_not_live(publish())
    assert "is not among them" in capsys.readouterr().err


def test_a_canary_changes_nothing_but_its_own_entry_and_nothing_if_it_fails(tmp_path):
    for name in ("data/shop/1", "served/retired/1"):
        (tmp_path / name).mkdir(parents=True)
    (base := tmp_path / "served" / "shop").symlink_to(tmp_path / "data" / "shop")
    (config := base.with_name("models.config")).write_text("model_config_list {}")
    with pytest.raises(ZeroDivisionError):
        labels.release_canary(base, lambda: 1 / 0)
    (model,) = deployment.local_models(config)
    assert (model.name, model.HasField("model_version_policy")) == ("shop", False)
    labels.release_canary(base, lambda: shutil.copytree(base / "1", base / "2"))
    assert labels.current(base).name == "1"
    assert not (tmp_path / "data" / "models.config").exists()


@pytest.mark.slow
def test_a_broken_canary_a_stale_entry_and_sigterm_drop_no_request(knapsack_run, tmp_path):
    base = shutil.copytree(knapsack_run / "export", tmp_path / "shop")
    shutil.copytree(base, tmp_path / "gone")
    broken = functools.partial(shutil.copytree, ignore=shutil.ignore_patterns("variables"))
    labels.release_canary(base, lambda: broken(base / "1", base / "2"))
    shutil.rmtree(tmp_path / "gone")
    with serving(f"--model={tmp_path}", "--built_in", ready=["shop"]) as server:
        labels.promote(base)
        wait_for(lambda: "'stable' stays at version 1" in server.log.read_text())
        connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=60)

        def slowly(body):
            yield body[:5]
            server.metric(
                "zoo_rows_total"
            )  # By the time that this is answered, the upload has begun.
            server.process.terminate()
            wait_for(lambda: not server.live_versions("shop"))
            yield body[5:]

        body = json.dumps({"instances": [ITEM]}).encode()
        connection.request("POST", "/v1/models/shop/labels/stable:predict", slowly(body))
        assert connection.getresponse().status == 200
        server.process.wait(60)
