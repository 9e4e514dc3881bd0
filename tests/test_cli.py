import json
import shlex
import shutil
from pathlib import Path

import pytest

import zoo
from zoo.cli.main import main

from helpers import APP, run_python

SOLVE = ["solve", "--model=offloading"]


def test_help_lists_baselines_and_input_errors_do_not_import_tensorflow(tmp_path):
    commands = [
        ["--help"],
        ["list"],
        ["train", "--help"],
        [*SOLVE, f"--input={APP}", "--method=eft"],
        [*SOLVE, "--input=missing.gv"],
        ["train", "--gin_file=offloading/quick", "--input=missing.gv"],
    ]
    script = f"""if True:
        import sys
        from zoo.cli.main import main
        print([main(command) for command in {commands}], "tensorflow" in sys.modules)"""
    out, _ = run_python("-c", script, cwd=tmp_path)
    assert out.endswith("[0, 0, 0, 0, 2, 2] False\n")
    assert "--uplink_mbps" in out
    assert "offloading: " in out


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["slove"], "Did you mean 'solve'?"),
        (["solve", f"--input={APP}"], "--model is required"),
        (["solve", "--modle=offloading"], "Did you mean '--model'?"),
        (["solve", "--model=ofloading", f"--input={APP}"], "Did you mean 'offloading'?"),
        (["solve", f"--model={APP.parent}", f"--input={APP}"], "holds no trained model"),
        (["train", "--gin_file=offloading/quik"], "Did you mean 'offloading/quick'?"),
        (["list", "--all"], "no flag --all"),
    ],
)
def test_mistakes_on_the_command_line(refuses, arguments, named):
    assert named in refuses(*arguments)


@pytest.mark.parametrize(
    ("flag", "named"),
    [
        ("--uplink_mps=3", "Did you mean '--uplink_mbps'?"),
        ("--uplink_mbps=5,5", "expected a number"),
        ("--uplink_mbps=0", "uplink_mbps must be"),
        ("--uplink_mbps=nan", "uplink_mbps must be"),
        ("--energy_weight=2", "from 0 to 1"),
        ("--rules=loose", "'strict' or 'published'"),
        ("--method=hefty", "Did you mean 'heft'?"),
        ("--time_limit=-1", "time_limit"),
        ("--seed=-1", "seed"),
        ("--plot=plan.txt", ".png"),
        ("--output=no/such/folder.json", "does not exist"),
        (f"--output={APP}", "is also an input"),
        ("other.gv", "belongs to no flag"),
    ],
)
def test_mistakes_in_solve(refuses, flag, named):
    assert named in refuses(*SOLVE, f"--input={APP}", flag)


def test_a_folder_is_answered_in_order_with_a_plot_each(tmp_path, capsys):
    for name in ("g10.gv", "g2.DOT", ".hidden.gv", "notes.txt"):
        shutil.copy(APP, tmp_path / name)
    assert (
        main([*SOLVE, "--input", str(tmp_path), "--method=heft", f"--plot={tmp_path}/p.png"]) == 0
    )
    answers = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [answer["input"] for answer in answers] == [f"{tmp_path}/g2.DOT", f"{tmp_path}/g10.gv"]
    assert {answer["method"] for answer in answers} == {"heft"}
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["p-1.png", "p-2.png"]


def test_a_bad_file_among_good_ones_leaves_earlier_output_alone(tmp_path, refuses):
    empty, output = tmp_path / "empty.gv", tmp_path / "answers.jsonl"
    empty.touch()
    output.write_text("earlier")
    message = refuses(*SOLVE, f"--input={APP}", f"--input={empty}", f"--output={output}")
    assert message == f"error: {empty}: the file is empty.\n"
    assert output.read_text() == "earlier"


@pytest.mark.parametrize(
    ("folder", "launchers", "solve", "serve"),
    [
        ("sack", "bin", "bin/solve --model=sack", "bin/serve --model=sack"),
        ("packing", "", "zoo solve --model=./packing", "zoo serve --model=./packing"),
        ("my run", "", "zoo solve '--model=my run'", "zoo serve '--model=mine=my run'"),
    ],
)
def test_train_ends_with_the_commands_to_try_next(
    folder, launchers, solve, serve, knapsack_run, tmp_path, monkeypatch, capsys
):
    shutil.copytree(knapsack_run, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ZOO_BIN", launchers)
    assert main(["train", f"--run_dir={folder}"]) == 0
    printed = capsys.readouterr()
    commands = [line.strip() for line in printed.err.splitlines() if line.startswith("  ")]
    assert commands[:2] == [f"{solve} --input=FILE", serve]
    assert json.loads(Path(shlex.split(commands[2])[2].removeprefix("@")).read_text())
    assert "--model" not in printed.out


def test_a_run_that_a_shipped_name_hides_is_refused(knapsack_run, tmp_path, monkeypatch):
    shutil.copytree(knapsack_run, tmp_path / "packing")
    monkeypatch.chdir(tmp_path)
    assert zoo.load("./packing").record.problem == "knapsack"
    with pytest.raises(zoo.UserError, match=r"Write \./packing"):
        zoo.load("packing")
