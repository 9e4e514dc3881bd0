"""What a user gets from a clone, a wheel and a git URL."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import manual
from helpers import APP, ROOT, run_python
from servers import wait_for

pytestmark = pytest.mark.slow

# The tests would run themselves, the cluster's machines do not exist, and Beam has its own test.
SKIPPED = "bin/test", "export TF_CONFIG", "zoo ", "python examples/score_with_beam.py"


def clean_environment():
    ours = "PYTHON", "ZOO_", "TF_CPP_", "TF_ENABLE_", "KERAS_"
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)}


def call(*command, cwd=None):
    subprocess.run(list(map(str, command)), check=True, cwd=cwd, env=clean_environment())


@pytest.fixture
def repository(tmp_path):
    """The working tree as a repository of its own, less all that git ignores."""
    folder = tmp_path / "repository"
    git = ["git", f"--git-dir={folder}/.git", f"--work-tree={ROOT}"]
    call("git", "init", "--quiet", folder)
    call(*git, "add", "--all", cwd=ROOT)
    call(*git, "-c", "user.name=test", "-c", "user.email=", "commit", "--quiet", "--message=all")
    call("git", "reset", "--quiet", "--hard", cwd=folder)
    return folder


def test_an_install_has_every_file_and_works_from_any_directory(repository, tmp_path):
    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.*")}

    site, url = tmp_path / "site", f"git+{repository.as_uri()}"
    call(sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", f"--target={site}", url)
    assert files(repository / "zoo") <= files(site / "zoo")
    assert files(repository / "gin") == files(site / "zoo" / "gin")

    def installed(*arguments):
        env = os.environ | {"PYTHONPATH": str(site)}
        return run_python(*arguments, cwd=tmp_path, env=env)[0]

    assert installed("-c", "import zoo; print(zoo.__file__)").startswith(str(site))
    zoo = site / "bin" / "zoo"
    short = ["--gin_param=Stage.steps=2", "--gin_param=Run.report_instances=3"]
    report = installed(zoo, "train", "--gin_file=control/quick", "--init=control/cartpole", *short)
    assert "random" in report
    assert (tmp_path / "runs/control-quick/export/1/saved_model.pb").exists()
    answer = installed(zoo, "solve", "--model=offloading", f"--input={APP}", "--method=eft")
    assert json.loads(answer)["order"]


class Reader:
    """Types the manual into a shell in `home`, and keeps all that is printed in `transcript`."""

    def __init__(self, home, venv=None):
        self.home, self.is_installed = home, venv is not None
        self.transcript = home.parent / "transcript.txt"
        self.python = "python" if venv else "bin/zoo --python"
        self.env = clean_environment()
        if venv:
            self.env["PATH"] = f"{venv / 'bin'}{os.pathsep}{self.env['PATH']}"

    def read(self, page):
        with contextlib.ExitStack() as servers:
            for command in manual.commands(page, "sh|bash|console"):
                if command.startswith(SKIPPED):
                    continue
                if command.startswith("bin/serve"):
                    servers.close()
                    servers.enter_context(self.serving(command.removesuffix("&")))
                else:
                    self.run(command)
        for code in manual.blocks(page, "python"):
            self.run(f"{self.python} -c {shlex.quote(code)}")

    def run(self, command):
        with self.started(command) as (process, printed):
            assert process.wait(900) == 0, printed()
        if command.startswith("curl"):
            assert '"status": "ok"' in printed()

    @contextlib.contextmanager
    def serving(self, command):
        with self.started(f"exec {command}") as (process, printed):
            try:
                wait_for(lambda: "REST at" in printed() or process.poll() is not None)
                assert process.poll() is None, printed()
                yield
            finally:
                process.send_signal(signal.SIGTERM)
                process.wait(60)

    @contextlib.contextmanager
    def started(self, command):
        if self.is_installed:
            command = re.sub(r"\bbin/(?=[a-z]+ )", "zoo ", command)
        descriptor, log = tempfile.mkstemp(dir=self.home.parent)
        streams = {"stdout": descriptor, "stderr": descriptor}
        process = subprocess.Popen(["bash", "-c", command], cwd=self.home, env=self.env, **streams)
        os.close(descriptor)
        try:
            yield process, Path(log).read_text
        finally:
            process.kill()
            with self.transcript.open("a") as file:
                print(f"$ {command}\n{Path(log).read_text()}", file=file)
        assert "Traceback" not in Path(log).read_text()


@pytest.mark.skipif(not os.environ.get("ZOO_INSTALLS"), reason="takes an hour: set ZOO_INSTALLS=1")
@pytest.mark.parametrize("route", ["clone", "wheel", "git_url"])
def test_the_whole_manual_runs_as_written_in_a_clean_environment(route, repository, tmp_path):
    home, venv = tmp_path / "home", tmp_path / "venv"
    if route == "clone":
        call("git", "clone", "--quiet", repository, home)
        reader = Reader(home)
    else:
        call("python3", "-m", "venv", venv)
        pip, package = venv / "bin" / "pip", f"git+{repository.as_uri()}"
        if route == "wheel":
            call(pip, "wheel", "--quiet", "--no-deps", f"--wheel-dir={tmp_path}", repository)
            (package,) = tmp_path.glob("*.whl")
        call(pip, "install", "--quiet", package)
        for samples in ("testdata", "examples"):
            shutil.copytree(repository / samples, home / samples)
        reader = Reader(home, venv)
    shutil.rmtree(repository)
    for page in manual.PAGES:
        reader.read(page)
