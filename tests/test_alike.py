"""Flags, answers, errors, plots and cards look the same for every problem."""

import dataclasses
import json
import os
import pty
import re
from pathlib import Path

import pytest
from matplotlib.figure import Figure

import zoo
from benchmarks import everything
from zoo.cli.main import main
from zoo.core import registry
from zoo.core.methods import Budget
from zoo.core.options import make_options

import manual
from helpers import APP, ROOT, start_python

DATA = ROOT / "testdata"


@dataclasses.dataclass
class Sample:
    model: str | Path
    file: str
    rule: str
    flags: dict = dataclasses.field(default_factory=dict)

    def solve(self, *further):
        flags = (f"--{name}={value}" for name, value in self.flags.items())
        return ["solve", f"--model={self.model}", *flags, *further]


SAMPLES = {
    "balancing": Sample("balancing", "trace.csv", "round_robin", {"rates": "1,2,6"}),
    "control": Sample("control/cartpole", "observations.csv", "random"),
    "inference": Sample("inference", "trace.jsonl", "round_robin", {"replicas": 4}),
    "offloading": Sample("offloading", "app.gv", "eft"),
    "packing": Sample("packing", "pods.csv", "first_fit", {"nodes": DATA / "packing/nodes.csv"}),
    "pathfinding": Sample("pathfinding", "passing.json", "pibt"),
    "placement": Sample("placement", "batch.json", "greedy"),
    "routing": Sample("routing", "turbines.csv", "nearest", {"vehicles": 2}),
    "trading": Sample(DATA / "runs" / "trading", "prices.csv", "cash"),
    "uplift": Sample(DATA / "runs" / "uplift", "customers.csv", "no_treatment"),
}
every_problem = pytest.mark.parametrize("name", registry.built_in_names())


@every_problem
def test_the_same_mistake_gets_the_same_message(name, refuses, tmp_path):
    sample = SAMPLES[name]
    good, bad = DATA / name / sample.file, tmp_path / sample.file
    given = sample.solve(f"--input={bad}")
    assert refuses(*given) == f"error: {bad}: no such file or folder.\n"
    bad.touch()
    assert refuses(*given) == f"error: {bad}: the file is empty.\n"
    bad.write_bytes(bytes(range(256)))
    assert refuses(*given).startswith(f"error: {bad}: the file is not utf-8 text.")
    given = sample.solve(f"--input={good}")
    assert f"Did you mean '{sample.rule}'?" in refuses(*given, f"--method={sample.rule}x")
    assert "must end in .png, .svg" in refuses(*given, "--plot=plan.jpg")
    assert "takes one --model" in refuses(*given, "--model=routing")


@every_problem
def test_help_lists_only_the_flags_that_apply(name, capsys):
    problem = registry.find_problem(name)
    for command in (SAMPLES[name].solve(), ["train", f"--gin_file={name}/quick"]):
        assert main([*command, "--help"]) == 0
        (heading, own) = re.split(r"Flags of (\w+)", capsys.readouterr().out)[1:]
        assert heading == name
        flags = re.findall(r"^  --(\w+)", own, re.MULTILINE)
        assert flags == [field.name for field in dataclasses.fields(problem.options)]


@every_problem
def test_from_python_a_value_of_the_wrong_kind_is_a_user_error(name):
    kind = registry.find_problem(name).options
    for field in dataclasses.fields(kind):
        wrong = {int: 2.5, float: "much", bool: "maybe"}.get(field.metadata["kind"])
        if wrong is not None:
            with pytest.raises(zoo.UserError, match=rf"^{field.name}\b.* must be .*, not "):
                make_options(kind, {field.name: wrong})
        if field.metadata["kind"] is int:
            whole = 2000 if field.name == "total_steps" else 2
            assert repr(getattr(make_options(kind, {field.name: float(whole)}), field.name)) == str(
                whole
            )
        if field.metadata["kind"] is bool:
            assert getattr(make_options(kind, {field.name: "False"}), field.name) is False


@every_problem
def test_a_plot_names_its_method_and_its_axes(name):
    sample, figure = SAMPLES[name], Figure()
    model = zoo.load(sample.model)
    instance = model.read(DATA / name / sample.file, model.options(sample.flags))
    model.problem.plot(instance, model.answer(instance, sample.rule, Budget()), figure)
    assert re.match(rf"{sample.rule}: .*\d", figure.get_suptitle())
    assert all(axes.get_xlabel() or axes.get_ylabel() for axes in figure.axes)


@every_problem
def test_a_card_has_the_usual_sections(name):
    card = ROOT / "docs" / f"{name}.md"
    usual = ["Example", "Input", "Answer", "The network", "Training", "The export", "Results"]
    usual.append("When to use a classical method")
    headings = re.findall(r"^## (.*)", card.read_text(), re.MULTILINE)
    assert [heading for heading in headings if heading in usual] == usual
    own_data = "--env=" if name == "control" else "--input="
    commands = manual.commands(card, "sh|console")
    assert any("bin/train " in command and own_data in command for command in commands)
    assert any(command.startswith("curl") for command in commands)
    assert f"](docs/{name}.md) |" in (ROOT / "README.md").read_text()


def test_a_terminal_gets_a_progress_bar_and_a_summary_and_a_pipe_only_the_answers():
    screen, terminal = pty.openpty()
    flags = "--model=offloading", "--method=eft", f"--input={APP}", f"--input={APP}"
    env = os.environ | {"TERM": "xterm", "PYTHONPATH": str(ROOT)}
    process = start_python("-m", "zoo", "solve", *flags, stderr=terminal, env=env)
    answers, _ = process.communicate(timeout=60)
    assert [json.loads(line)["method"] for line in answers.splitlines()] == ["eft", "eft"]
    shown = os.read(screen, 1 << 16).decode()
    assert "2/2" in shown
    assert shown.count(f"{APP} (eft): ") == 2
    os.close(screen)
    os.close(terminal)


@every_problem
def test_a_pipe_gets_no_summary_and_the_answers_stay_the_same(name, capsys, monkeypatch, tmp_path):
    sample = SAMPLES[name]
    file = DATA / name / sample.file
    command = sample.solve(f"--input={file}", f"--method={sample.rule}")
    assert main(command) == 0
    piped = capsys.readouterr()
    assert main([*command, f"--output={tmp_path / 'answer'}"]) == 0
    assert f"({sample.rule})" in capsys.readouterr().err
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert main(command) == 0
    shown = capsys.readouterr()
    assert shown.out == piped.out
    assert re.search(rf"{file} \({sample.rule}\): .*\d.*\n$", shown.err)
    assert f"({sample.rule})" not in piped.err


def test_the_python_api_is_documented():
    page = (ROOT / "docs" / "python.md").read_text()
    for name in dir(zoo):
        assert getattr(zoo, name).__doc__
        assert re.search(rf"`(zoo\.)?{name}\b", page), name


def test_one_command_runs_every_benchmark_that_the_docs_cite():
    pages = "".join(page.read_text() for page in manual.PAGES)
    cited = set(re.findall(r"\bbenchmarks\.([a-z_]+(?:\.[a-z_]+)?)", pages))
    assert cited - {"everything"} == set(everything.scripts())
