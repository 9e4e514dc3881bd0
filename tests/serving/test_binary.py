"""When and how `serve` starts TF Serving, with a stand-in that listens on loopback only."""

import logging
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import zoo
from zoo.cli import serve
from zoo.exporting import deployment
from zoo.serving import binary, client
from zoo.serving.listening import Listening
from zoo.serving.roster import Roster
from zoo.serving.settings import Settings

from servers import wait_for

# It stays in each state for as long as a file of that name lies beside it.
STAND_IN = """
import pathlib, socket, sys, time

flags, here = dict(x.partition("=")[::2] for x in sys.argv[1:]), pathlib.Path(__file__).parent
(here / "first.config").write_text(pathlib.Path(flags["--model_config_file"]).read_text())
(here / "flags").write_text(" ".join(sys.argv[1:]))
while (here / "loading").exists():
    time.sleep(0.02)
with socket.create_server(("127.0.0.1", int(flags["--rest_api_port"]))):
    while (here / "serving").exists():
        time.sleep(0.02)
"""


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    (program := tmp_path / binary.NAME).write_text(f"#!{sys.executable}{STAND_IN}")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return str(program)


def run(stand_in, folder, *extra):
    listening, roster = (
        Listening("127.0.0.1", 0, 0).checked(),
        Roster({"shop": folder / "shop"}, []),
    )
    binary.run(stand_in, roster, listening, extra, folder / "scratch")


@pytest.mark.parametrize(
    ("host", "settings", "built_in", "obstacle"),
    [
        ("127.0.0.1", Settings(), False, "needs --host=0.0.0.0"),
        ("0.0.0.0", Settings(max_queue=5), False, "has no --max_queue"),
        ("0.0.0.0", Settings(), True, "--built_in is given"),
    ],
)
def test_it_runs_only_where_it_can_honour_every_flag(stand_in, host, settings, built_in, obstacle):
    assert serve._tf_serving("0.0.0.0", Settings(), False, []) == stand_in
    assert serve._tf_serving(host, settings, built_in, []) is None
    with pytest.raises(zoo.UserError, match=obstacle):
        serve._tf_serving(host, settings, built_in, ["--rest_api_num_threads=8"])


def test_it_is_announced_when_ready_and_only_then_gets_the_canaries(stand_in, tmp_path, caplog):
    for name in ("shop/1", "shop/canary/2", "scratch", "loading", "serving"):
        (tmp_path / name).mkdir(parents=True)
    caplog.set_level(logging.INFO, "zoo")
    config, flags = tmp_path / "scratch" / "models.config", tmp_path / "flags"
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run, stand_in, tmp_path, "--enable_model_warmup=false")
        try:
            wait_for(lambda: flags.exists() and flags.read_text(), 20)
            assert "Serving" not in caplog.text
            (tmp_path / "loading").rmdir()
            wait_for(lambda: "shop-canary" in config.read_text(), 20)
        finally:
            for state in filter(os.path.exists, (tmp_path / "loading", tmp_path / "serving")):
                state.rmdir()
        running.result()
    assert f"Serving shop with {stand_in}" in caplog.text
    first = (tmp_path / "first.config").read_text()
    assert re.findall('base_path: "(.*)"', first) == [str(tmp_path / "shop")]
    assert {"--max_num_load_retries=0", "--enable_model_warmup=false"} < {
        *flags.read_text().split()
    }
    assert "enable: true" in config.with_name("monitoring.config").read_text()


def test_what_it_would_hang_on_or_answer_wrongly_is_refused(stand_in, tmp_path):
    with pytest.raises(zoo.UserError, match="would wait for ever"):
        run(stand_in, tmp_path)
    (tmp_path / "shop" / "1").mkdir(parents=True)
    with pytest.raises(zoo.UserError, match="Give --rest_api_port before the --"):
        run(stand_in, tmp_path, "--rest_api_port=0")
    (batching := tmp_path / "batching").write_text("pad_variable_length_inputs: true")
    with pytest.raises(zoo.UserError, match="padded batching"):
        run(stand_in, tmp_path, "--enable_batching", f"--batching_parameters_file={batching}")


def test_both_servers_and_the_client_wait_for_the_work_that_a_graph_admits(tmp_path):
    flags = dict(flag.split("=") for flag in deployment.server_flags(tmp_path / "models.config"))
    timeout = Settings().request_timeout
    assert int(flags["--rest_api_timeout_in_ms"]) == 1000 * timeout
    assert deployment.MAX_WORK_SECONDS < timeout < client._TIMEOUT_SECONDS
