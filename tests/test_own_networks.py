"""A user's own network works with the built-in problems, or is refused before training."""

import json
import shutil
import sys

import pytest

import zoo
from zoo.core.methods import Budget

from helpers import APP, ROOT

DATA = ROOT / "testdata"


def with_network(problem, name, **arguments):
    """A stored model of the problem, as if it had been trained with the network of this name."""
    import own_policies

    model = zoo.load(problem)
    model.network = getattr(own_policies, name)(**arguments)
    return model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "name", "instance", "flags"),
    [
        ("routing", "OwnRouter", [[0, 0], [3, 0], [3, 4]], {"vehicles": 1}),
        ("pathfinding", "OwnWalker", DATA / "pathfinding" / "passing.json", {}),
        ("balancing", "OwnBalancer", {"arrival": [0, 1], "size": [4, 1]}, {"rates": "1,2"}),
        ("offloading", "OwnOffloader", APP, {}),
    ],
)
def test_any_policy_can_answer_and_be_exported(problem, name, instance, flags):
    model = with_network(problem, name)
    instance = model.read(instance, model.options(flags))
    for method in ("policy", "export"):
        assert model.answer(instance, method, Budget(iterations=1))[model.problem.metric] > 0
    if problem == "pathfinding":  # Its state holds whatever memory the policy has.
        step = model.problem.load_task().endpoints(model.network)["step"]
        assert set(step.predict(step.example)["status"]) == {"ok"}


@pytest.mark.slow
def test_a_packing_network_that_computes_something_else_is_used_or_refused(tmp_path):
    flags = {"nodes": DATA / "packing" / "nodes.csv"}
    plans = [
        with_network("packing", name).solve(DATA / "packing" / "pods.csv", **flags)["nodes"]
        for name in ("PackingPolicy", "ContraryPacker")
    ]
    assert plans[0] != plans[1]
    own = ["import own_policies", "Run.model=@ContraryPacker", "PackingData.validation_episodes=1"]
    with pytest.raises(zoo.UserError, match="ContraryPacker cannot be trained"):
        zoo.train("packing/quick", gin_param=own, run_dir=tmp_path)


def test_a_built_in_network_imports_nothing_that_its_record_lists(tmp_path, monkeypatch):
    folder = shutil.copytree(zoo.load("control/cartpole").folder, tmp_path / "model")
    (tmp_path / "needless.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    record = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(record | {"imports": ["needless"]}))
    assert zoo.load(folder).solve([[0, 0, -0.15, 0.3]])["actions"] == [0]
    assert "needless" not in sys.modules


def test_a_subclass_that_works_out_its_parents_arguments_can_be_rebuilt():
    from zoo.core.network import own_arguments
    from zoo.problems.routing.learning.network import RoutingPolicy

    class Scaled(RoutingPolicy):
        def __init__(self, scale=2, **kwargs):
            super().__init__(width=4 * scale, **kwargs)

    arguments = own_arguments(Scaled(attends=False))
    assert (arguments["scale"], arguments["attends"], "width" in arguments) == (2, False, False)
    assert own_arguments(Scaled.from_config(arguments)) == arguments
