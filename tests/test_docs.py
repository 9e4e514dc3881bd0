"""The docs' commands and code run as written."""

import re
import shlex
import shutil

import pytest

from zoo.cli.main import main
from zoo.training.config import read_config

from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Other tests show that runs learn; these only need to get through.
SHORT = ["--gin_param=Stage.steps=2", "--gin_param=Run.report_instances=2"]
SHORT_STAGES = [f"--gin_param={stage}/Stage.steps=2" for stage in ("fit", "imitate")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    for folder in ("gin", "examples", "testdata"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh")], ids=lambda p: p.name)
def test_commands(page, checkout):
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        program, *flags = shlex.split(line.removeprefix("PYTHONPATH=examples "), comments=True)
        assert (ROOT / program).is_file()
        if program != "bin/test":
            command = program.removeprefix("bin/")
            if command == "train":
                flags += SHORT + SHORT_STAGES * ("placement" in line)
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
    steps = [f"--gin_param={stage}/Stage.steps=1" for stage in ("copy", "improve")]
    assert main(["train", "--gin_file=mine.gin", *steps, SHORT[1]]) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links(page):
    for target in re.findall(r"\]\(([^)]+)\)", page.read_text()):
        file, _, anchor = target.partition("#")
        linked = page.parent / file if file else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], target
