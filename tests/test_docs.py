"""The docs' commands and code run as written."""

import re
import shlex
import shutil

import pytest

from benchmarks.sizes import FEW_VALIDATION_CASES
from zoo.cli.main import main
from zoo.training.config import read_config

from helpers import ROOT
from manual import PAGES, blocks, commands


def shortened(flags):
    """Other tests show that runs learn; these only need to get through."""
    config = read_config([flag.split("=")[1] for flag in flags if flag.startswith("--gin_file")])
    bindings = [f"{key}=2" for key in config.bindings if key.endswith("Stage.steps")]
    bindings += [f"{key}=False" for key in config.bindings if key.endswith("Stage.jit_compile")]
    bindings += ["Run.report_instances=2", *FEW_VALIDATION_CASES.get(config.problem, [])]
    return [f"--gin_param={binding}" for binding in bindings]


@pytest.fixture
def checkout(tmp_path, monkeypatch, no_export):
    for folder in ("gin", "examples", "testdata"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh")], ids=lambda p: p.name)
def test_commands(page, checkout):
    for line in commands(page, "sh"):
        program, *flags = shlex.split(line.removeprefix("PYTHONPATH=examples "), comments=True)
        assert (ROOT / program).is_file()
        if program != "bin/test":
            command = program.removeprefix("bin/")
            if command == "train":
                flags += shortened(flags)
            assert main([command, *flags]) == 0, line


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_code(page, checkout):
    for code in blocks(page, "python"):
        names = {}
        exec(code, names)
        assert "zoo" in names


def test_the_example_gin_file(checkout):
    (source,) = blocks(ROOT / "docs" / "training.md", "gin")
    (checkout / "mine.gin").write_text(source)
    assert read_config(["mine.gin"]).problem == "offloading"
    assert main(["train", "--gin_file=mine.gin", *shortened(["--gin_file=mine.gin"])]) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links(page):
    for target in re.findall(r"\]\(([^)]+)\)", page.read_text()):
        file, _, anchor = target.partition("#")
        linked = page.parent / file if file else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], target
