"""The docs' commands and code run as written."""

import csv
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from PIL import Image

import zoo
from benchmarks.sizes import FEW_VALIDATION_CASES
from zoo.cli.main import main
from zoo.training.config import read_config

from helpers import ROOT, read_metrics
from manual import PAGES, blocks, commands


def shortened(flags):
    """Other tests show that runs learn; these only need to get through."""
    if not (files := [flag.split("=")[1] for flag in flags if flag.startswith("--gin_file")]):
        return []
    config = read_config(files)
    bindings = [f"{key}=2" for key in config.bindings if key.endswith("Stage.steps")]
    if any(flag.startswith("--total_steps") for flag in flags):
        return ["--total_steps=2000", "--gin_param=Stage.jit_compile=False"]
    bindings += [f"{key}=False" for key in config.bindings if key.endswith("Stage.jit_compile")]
    few_cases = FEW_VALIDATION_CASES.get(config.problem, [])
    if config.bindings["Run.data"].value == "@LifelongData":
        few_cases = ["LifelongData.validation_streams=1", "LifelongData.steps=10"]
    bindings += ["Run.report_instances=2", *few_cases]
    return [f"--gin_param={binding}" for binding in bindings]


@pytest.fixture
def checkout(tmp_path, monkeypatch, no_export):
    for folder in ("gin", "examples", "testdata"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def check_result(command, flags, printed, figures):
    """Checks that the command left or printed what its flags asked for."""
    given = dict(flag[2:].partition("=")[::2] for flag in flags)
    if command in ("train", "evaluate"):
        row = "perfect foresight" if "link_trace" in given else "policy"
        assert re.search(rf"(?m)^{row}.* -?\d", printed)
    if command == "train":
        newest = max(Path("runs").glob("*/evaluation.json"), key=lambda x: x.stat().st_mtime)
        assert int(read_metrics(given.get("run_dir", newest.parent))[-1]["step"]) >= 2
    if command == "export" and "output" in given:
        assert Path(printed.strip()).stat().st_size > 1000
    elif command == "export":
        assert all(zoo.load(version).record.problem for version in printed.splitlines())
        assert printed.count("\n") == sum(flag.startswith("--model") for flag in flags)
    if command == "solve":
        written = Path(given["output"]).read_text("utf-8") if "output" in given else printed
        if given.get("output", "").endswith(".league.json"):
            assert json.loads(written)["numTaskFinished"] > 0
        elif written.startswith("{"):
            answer = json.loads(written)
            assert (answer["input"], len(answer) > 2) == (given["input"], True)
        elif given.get("output", "").endswith(".txt"):  # One line of positions for each time step.
            assert re.fullmatch(r"(\d+:(\(\d+,\d+\),)+\n)+", written)
        elif given["model"] == "routing":  # One row for each place but the depot.
            assert written.count("\n") == Path(given["input"]).read_text().count("\n") - 1
        else:
            with open(given["input"], encoding="utf-8") as file:
                before, after = list(csv.reader(file)), list(csv.reader(written.splitlines()))
            assert [row[: len(before[0])] for row in after] == before
            assert len(after[0]) > len(before[0])
    if "plot" in given:
        picture = Image.open(given["plot"])
        assert picture.n_frames > 1 if picture.format == "GIF" else picture.width >= 700
        title = "Latency against load" if command == "evaluate" else given.get("method", "best")
        assert figures[-1].get_suptitle().startswith(title)


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh")], ids=lambda p: p.name)
def test_commands(page, checkout, capsys, figures, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    shown = ""
    for line in commands(page, "sh"):
        program, *flags = shlex.split(line.removeprefix("PYTHONPATH=examples "), comments=True)
        assert (ROOT / program).is_file()
        if program != "bin/test":
            command = program.removeprefix("bin/")
            if command == "train":
                short = shortened(flags)
                flags = [flag for flag in flags if not flag.startswith("--total_steps")] + short
            assert main([command, *flags]) == 0, line
            printed = capsys.readouterr()
            check_result(command, flags, printed.out, figures)
            shown += printed.err
    for summary in (text for text in blocks(page, "text") if text.startswith("testdata/")):
        assert summary in shown


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_code(page, checkout):
    for code in blocks(page, "python"):
        assert "\nassert " in code, "Each block must check its own result."
        exec(code, {})


@pytest.mark.slow
def test_the_example_gin_file(checkout):
    (source,) = blocks(ROOT / "docs" / "training.md", "gin")
    (checkout / "mine.gin").write_text(source)
    assert main(["train", "--gin_file=mine.gin", *shortened(["--gin_file=mine.gin"])]) == 0
    stages = [row["stage"] for row in read_metrics("runs/offloading-mine")]
    assert list(dict.fromkeys(stages)) == ["copy", "improve"]


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links(page):
    for target in re.findall(r"\]\(([^)]+)\)", page.read_text()):
        file, _, anchor = target.partition("#")
        linked = page.parent / file if file else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], target
