import json
import os
import shutil
import subprocess
import sys

from helpers import APP, ROOT, run_python


def test_an_installed_wheel_trains_and_solves_from_any_directory(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("zoo", "gin"):
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for file in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    install = ["install", "--quiet", "--no-deps", f"--target={site}", source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    shutil.rmtree(source)

    def installed(*arguments):
        env = os.environ | {"PYTHONPATH": str(site)}
        return run_python(*arguments, cwd=tmp_path, env=env)[0]

    assert installed("-c", "import zoo; print(zoo.__file__)").startswith(str(site))
    zoo = site / "bin" / "zoo"
    short = ["--gin_param=Stage.steps=2", "--gin_param=Run.report_instances=3"]
    report = installed(zoo, "train", "--gin_file=control/quick", "--init=control/cartpole", *short)
    assert "random" in report
    assert (tmp_path / "runs/control-quick/export/1/saved_model.pb").exists()
    assert json.loads(
        installed(zoo, "solve", "--model=offloading", f"--input={APP}", "--method=eft")
    )["order"]
