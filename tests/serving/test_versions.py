"""New versions and canaries on a running server, and the weekly routine."""

import http.client
import json
import re
import shlex
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import zoo
from zoo.cli.main import main

from helpers import ROOT
from servers import ITEM, serving, wait_for

PLATFORM = 'model_platform: "tensorflow"'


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
            if "--built_in" in server_flags:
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
    page = page.replace("uplift/default", "uplift/quick")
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

    def log_a_week():
        """Asks the server about new customers, of whom the young respond to a coupon."""
        people = pd.read_csv("testdata/uplift/week2.csv").drop(columns=["offer", "bought"])
        people.loc[0, "age"] = 25_000
        request = people.rename(columns={"past spend": "past_spend"}).fillna({"region": ""})
        request = request.astype({"customer_id": str}).to_dict("list")
        request["region"][1] = "Atlantis"
        reply = pd.DataFrame(server.call("shop:predict", {"inputs": request})[1]["outputs"])
        coupon, call = reply["arm"] == "coupon", reply["arm"] == "call"
        lift = 0.5 * coupon * (people["age"] < 38) + 0.3 * call * (people["region"] == "North")
        bought = np.random.default_rng(1).random(len(people)) < 0.15 + lift
        people.join(reply).assign(bought=bought).to_csv("testdata/uplift/log.csv", index=False)
        if "--built_in" in server_flags:
            assert server.metric("zoo_arms_total", arm="coupon") == coupon.sum()
            assert server.metric("zoo_unseen_categories_total", input="region") == 1
            assert server.metric("zoo_faulty_rows_total") == 1
        return (20 * lift - 2 * coupon - 4 * call).mean()

    assert run(start) == 0
    with serving("--model=served/shop", *server_flags, ready=["shop"]) as server:
        old, earned = served_recipe(1), log_a_week()
        assert run(week) == 0
        assert "less those trained on" in capsys.readouterr().out
        report = json.loads((tmp_path / "runs/week2/evaluation.json").read_text())
        found = report["deployed"][0]["against_nobody"]
        assert found["mean"] == pytest.approx(earned, abs=found["margin"])
        assert report["against_deployed"]["verdict"] != "worse"
        assert served_recipe(2) == zoo.load("runs/week2").record.recipe != old
        assert run(back) == 0
        assert served_recipe(3) == old


@pytest.mark.slow
def test_a_canary_is_promoted_and_rolled_back_under_load(server_flags, knapsack_run, tmp_path):
    base = shutil.copytree(knapsack_run / "export", tmp_path / "served" / "shop")
    stop = threading.Event()

    def export(*flags):
        assert main(["export", f"--export_dir={base}", *flags]) == 0

    def version(path):
        return server.call(f"{path}/metadata")[1].get("model_spec", {}).get("version")

    def client():
        asked = 0
        while not stop.is_set():
            assert server.call("shop:predict", {"instances": [ITEM]})[0] == 200
            asked += 1
        return asked

    with (
        serving(f"--model={base.parent}", *server_flags, ready=["shop"]) as server,
        ThreadPoolExecutor(1) as pool,
    ):
        asking = pool.submit(client)
        try:
            shutil.copytree(base, base.with_name("new"))
            wait_for(lambda: version("new") == "1")
            export(f"--model={knapsack_run}", "--canary")
            wait_for(lambda: version("shop-canary") == "2")
            assert (version("shop"), server.live_versions("shop")) == ("1", [1])
            if "--built_in" in server_flags:
                assert (version("shop/labels/stable"), version("shop/labels/canary")) == ("1", "2")
            assert zoo.load("shop", server=server.url)._client._path.endswith("/versions/1")
            export("--promote")
            wait_for(lambda: (version("shop"), version("shop-canary")) == ("2", None))
            export("--roll_back")
            wait_for(lambda: server.live_versions("shop") == [1])
        finally:
            stop.set()
        assert asking.result() > 0


@pytest.mark.slow
def test_policies_are_followed_and_a_faulty_configuration_changes_nothing(knapsack_run, tmp_path):
    for name in ("a/1", "a/2", "a/3", "b/1", "unlisted/1"):
        shutil.copytree(knapsack_run / "export" / "1", tmp_path / name)

    def configure(**policies):
        entries = (
            f'config {{ name: "{name}" base_path: "/models/{name}" {PLATFORM} {policy} }}'
            for name, policy in policies.items()
        )
        (tmp_path / "models.config").write_text(f"model_config_list {{ {' '.join(entries)} }}")

    configure(a="model_version_policy { latest { num_versions: 2 } }", b="")
    with serving(f"--model={tmp_path}", "--built_in", ready=["a", "b"]) as server:
        assert server.call("unlisted:predict", {"instances": [ITEM]})[0] == 404
        assert server.live_versions("a") == [3, 2]
        (tmp_path / "models.config").write_text("model_config_list { oops")
        wait_for(lambda: "stay as they were" in server.log.read_text())
        assert server.live_versions("a") == [3, 2]
        configure(a="model_version_policy { all {} }")
        wait_for(lambda: server.live_versions("a") == [3, 2, 1])
        assert server.call("b:predict", {"instances": [ITEM]})[0] == 404


@pytest.mark.slow
def test_a_broken_canary_a_stale_entry_and_sigterm_drop_no_request(knapsack_run, tmp_path, refuses):
    base = shutil.copytree(knapsack_run / "export", tmp_path / "shop")
    shutil.copytree(base / "1", base / "canary" / "2", ignore=shutil.ignore_patterns("variables"))
    entries = (
        f'config {{ name: "{x}" base_path: "/models/{x}" {PLATFORM} }}' for x in ("shop", "gone")
    )
    (tmp_path / "models.config").write_text(f"model_config_list {{ {' '.join(entries)} }}")
    assert "does not load" in refuses("export", f"--export_dir={base}", "--promote")
    with serving(f"--model={tmp_path}", "--built_in", ready=["shop"]) as server:
        assert (server.live_versions("shop"), server.live_versions("shop-canary")) == ([1], [])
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
