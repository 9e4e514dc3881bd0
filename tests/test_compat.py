"""Programs and gin files that were written against format 1's release keep working.

testdata/examples_v1 is a frozen copy of that release's examples, and must not be changed.
"""

import importlib
import json
import shutil

import gin
import numpy as np
import pytest

import zoo
from zoo import compat
from zoo.core.problem import Problem
from zoo.problems.routing.problem import Routing
from zoo.training import bindings, stages  # noqa: F401
from zoo.training.config import read_config

from helpers import ROOT, run_python

FROZEN = ROOT / "testdata" / "examples_v1"


@pytest.mark.slow
def test_the_frozen_examples_train_solve_and_export(tmp_path):
    shutil.copytree(FROZEN, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__*"))
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.json").write_text('{"weight": [1.5, 0.4, 0.4], "value": [0.1, 1, 1]}')
    script = """
import json, knapsack, zoo
from zoo.cli.main import main
assert "load_task" not in open(knapsack.__file__).read()
old = ["Stage.objective=@Ppo", "Ppo.trace_decay=0.9", "Descent.epochs=2", "Stage.steps=40"]
for name, params in (("knapsack", old), ("own_network", []), ("own_algorithm", ["Stage.steps=40"])):
    model = zoo.train(f"{name}.gin", gin_param=params, run_dir=name)
    rows = json.load(open(f"{name}/evaluation.json"))["rows"]
    print(rows[0]["against_best_rule"]["verdict"])
main(["solve", "--model=own_network", "--input=in", "--output=answer.jsonl", "--plot=a.png"])
"""
    out, err = run_python("-c", script, cwd=tmp_path)
    assert out.split() == ["better"] * 3
    assert "no effect" not in err
    assert json.loads((tmp_path / "answer.jsonl").read_text())["packed"] == [0, 1, 1]
    assert "PPO.gae_lambda = 0.9" in (tmp_path / "knapsack" / "config.gin").read_text()
    assert (tmp_path / "knapsack" / "export" / "1" / "saved_model.pb").exists()


def test_every_old_path_and_name_leads_somewhere():
    for old, new in compat.moved_modules().items():
        assert importlib.import_module(old) is importlib.import_module(new)
    for module, names in compat._NAMES.items():
        for old, new in names.items():
            found = getattr(importlib.import_module(f"zoo.{module}"), old)
            assert found.__name__ == new.rpartition(":")[2]
    with pytest.raises(ImportError):
        from zoo.core.policy import Nothing  # noqa: F401


def test_old_arguments_and_methods():
    from zoo.files.cells import Locale

    from zoo.algorithms.ppo import Ppo
    from zoo.layers.hierarchy import PolicyStack

    objective = Ppo(None, trace_decay=0.5)
    assert (objective.gae_lambda, objective.trace_decay) == (0.5, 0.5)
    stack = PolicyStack(2, 2, 1, 1, 0)
    assert (stack.plant, stack.choice) == (stack.build_tree, stack.distribution)
    assert Locale(",").decimal == ","


def test_an_old_gin_name_overrides_the_new_one_in_a_packaged_file():
    params = ["Descent.epochs=7", "Ppo.trace_decay=0.5", "Reinforce.baseline=@scaled_rollouts"]
    zoo.load("control/cartpole").problem.load_task()
    with bindings.bound(read_config(["control/ppo"], params)):
        assert gin.query_parameter("MinibatchUpdate.epochs") == 7
        assert gin.query_parameter("PPO.gae_lambda") == 0.5
        assert "scaled_leave_one_out" in repr(gin.query_parameter("Reinforce.baseline"))


@pytest.mark.slow
def test_a_users_class_keeps_a_name_that_the_zoo_has_since_taken(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import gin\n@gin.register\nclass PPO:\n  def __init__(self, own=0): ...\n"
    )
    script = """
import gin, zoo
from zoo.training import bindings, config, stages
zoo.load("control/cartpole").problem.load_task()
with bindings.bound(config.read_config(["control/ppo"], ["import mine", "PPO.own=3"])):
    print(gin.query_parameter("mine.PPO.own"), gin.query_parameter("Stage.objective"))
"""
    assert run_python("-c", script, cwd=tmp_path)[0].split() == ["3", "@zoo.PPO"]


def test_old_callers_can_use_todays_problems(tmp_path):
    model = zoo.load("routing")
    problem = model.problem
    assert ("farthest" in problem.baselines(model), ".tsp" in problem.suffixes) == (True, True)
    assert "serving_default" in problem.endpoints(model.network)
    assert set(problem.learned(problem.untrained(model, 0))) == {"policy", "export", "best"}
    problem.write_answers([{"a": 1}], tmp_path / "a.jsonl")
    assert (tmp_path / "a.jsonl").read_text() == '{"a": 1}\n'


def test_an_old_subclass_may_override_some_methods_and_call_the_inherited_ones():
    class Mine(Routing):
        suffixes = (".mine",)

        def baselines(self, model):
            return {**super().baselines(model), "mine": None}

        def endpoints(self, network):
            return {**super().endpoints(network), "mine": None}

        def to_python(self, answer, given):
            return [super().to_python(answer, given)]

        def page(self, report):
            return "<p>"

    problem, model = Mine(), zoo.load("routing")
    assert {"mine", "farthest"} <= set(problem.solvers(model))
    assert {"mine", "serving_default"} <= set(problem.load_task().endpoints(model.network))
    assert "best" in problem.load_task().methods(model.network)
    assert (problem.format.suffixes, problem.format.to_python({}, None)) == ((".mine",), [{}])
    assert problem.format.digest(np.ones(1)) == b"[1.0]"
    assert problem.judge([model], [], "", None).page({}) == "<p>"
    assert issubclass(Mine, Problem)
