"""Composite observations, actions of several parts, and action masks."""

import json
import types
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from zoo.core.learning import Setup
from zoo.core.methods import Budget
from zoo.exporting.servable import Servable
from zoo.problems.control import environments, signature
from zoo.problems.control.environments import actions, copies
from zoo.problems.control.instances import Episodes, Options
from zoo.problems.control.learning.data import ControlData
from zoo.problems.control.learning.export import make_endpoint
from zoo.problems.control.learning.network import ControlPolicy, SoftActor
from zoo.problems.control.spaces import _float32_above

from helpers import read_metrics

SHOP = {"prices": [0.9, 0.1, 0.6, 0.2], "shelf": [1, 6], "shop keeper": (2, [0, 1])}


def train(folder, name, steps):
    bindings = [f"Stage.steps={steps}", "ControlData.steps=20", "Stage.jit_compile=False"]
    bindings += ["ControlData.validation_episodes=8", "Run.report_instances=8"]
    env = f"own_environments:{name}-v0"
    return zoo.train("control/quick", gin_param=bindings, run_dir=folder, env=env)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return train(tmp_path_factory.mktemp("shop"), "Shop", 25)


@pytest.mark.parametrize("name", ["own_environments:Shop-v0", "Blackjack-v1"])
def test_the_graph_flattens_named_inputs_as_gymnasium_does(name):
    with environments.make(Options(name)) as env:
        spaces, space = environments.spaces_of(env, name), env.observation_space
    space.seed(0)
    flat = np.float32([gymnasium.spaces.flatten(space, space.sample()) for _ in range(20)])
    np.testing.assert_array_equal(
        ControlPolicy(spaces.as_json()).flatten(spaces.request(flat)), flat
    )


@pytest.mark.slow
@pytest.mark.xdist_group("shop")
def test_a_masked_environment_gets_only_legal_actions_and_is_learned(shop):
    """The environment itself fails on an illegal action, in training and in the report."""
    rows = json.loads(Path(shop.name, "evaluation.json").read_text())["rows"]
    scores = {row["method"]: row["score"]["mean"] for row in rows}
    assert scores["policy"] > scores["random"] / 4
    assert [row["environment_steps"] for row in read_metrics(Path(shop.name))][:2] == ["0", "3200"]
    with pytest.raises(zoo.UserError, match="cannot be filmed"):
        zoo.evaluate(shop, film=Path(shop.name, "shop.gif"))


@pytest.mark.slow
@pytest.mark.xdist_group("shop")
def test_the_export_has_named_inputs_and_honours_the_mask(shop):
    request = {
        "prices": [SHOP["prices"]] * 4,
        "shelf": [[1, 6]] * 3 + [[1, 4]],
        "shop_keeper_0": [2] * 4,
        "shop_keeper_1": [[0, 1]] * 4,
        "action_mask": [[1, 1, 1, 1], [0, 1, 1, 1], [0, 0, 0, 0], [1, 1, 1, 1]],
    }
    servable = Servable(Path(shop.name, "export", "1"))
    reply = servable.predict("serving_default", {k: np.float32(x) for k, x in request.items()})
    assert reply["action"][:2].tolist() == [0, 2]
    assert reply["status"][2:].tolist() == [
        b"action_mask must allow an action",
        b"shelf must be whole numbers from [0, 5] to [1, 7]",
    ]


@pytest.mark.slow
@pytest.mark.xdist_group("shop")
def test_solve_takes_observations_as_dicts_or_as_named_columns(shop, tmp_path):
    observations = [SHOP | {"action_mask": mask} for mask in ([1, 1, 1, 1], [0, 1, 1, 1])]
    assert shop.solve(observations, plot=tmp_path / "plot.png")["actions"] == [0, 2]
    header = "Shelf 0;shelf_1;shop_keeper_0;shop_keeper_1_0;shop_keeper_1_1;" + ";".join(
        f"{name}_{n}" for name in ("prices", "action_mask") for n in (3, 2, 1, 0)
    )
    table = tmp_path / "shop.csv"
    table.write_text(f"{header}\n1;6;2;0;1;0,2;0,6;0,1;0,9;1;1;1;0\n")
    assert shop.solve(table)["actions"] == [2]
    assert shop.solve(table, method="random")["actions"] != [0]
    table.write_text(table.read_text().replace("shelf_1", "aisle"))
    with pytest.raises(zoo.UserError, match=r"needs the columns .*shelf_1.* given .*aisle"):
        shop.solve(table)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "best"), [("Grid", [[2, 1], [1, 2]]), ("Switches", [1, 0, 1])])
def test_an_action_of_several_choices_is_learned_under_its_mask(tmp_path, no_export, name, best):
    model = train(tmp_path, name, 6)
    with environments.make(model.options({})) as env:
        row = env.begin(0, masked=True)
    assert model.solve(model.network.spaces.request(row[None]))["actions"] == [best]


def test_a_matrix_of_actions_stays_inside_float64_bounds():
    options = Options("own_environments:Valves-v0")
    policy = ControlPolicy(**ControlData(Setup(options=vars(options))).model_arguments)
    policy.actor.dense[-1].bias.assign([9, 0, -9, 9])
    play = signature.by_export(make_endpoint(policy).predict, policy.spaces)
    ((first, _), (second, third)) = play(np.zeros((1, 1)), Budget())["actions"][0]
    assert 1.1 - 1e-6 < first <= 1.1
    assert 0.7 <= second < 0.7 + 1e-6
    assert 4 / 3 - 1e-6 < third <= 4 / 3
    assert play(Episodes(options, [0]), Budget())["returns"] == pytest.approx([5 * (0.4 + 4 / 3)])


@settings(max_examples=200)
@given(st.floats(-1e30, 1e30))
def test_a_rounded_bound_holds_as_a_number_and_as_text(bound):
    (rounded,) = _float32_above(np.array([bound]))
    assert bound <= float(rounded) <= bound + 4e-7 * abs(bound) + 1e-44
    assert float(rounded) == bound or float(str(rounded)) >= bound


@pytest.mark.parametrize("action_masks", [True, False])
def test_taxi_gets_illegal_actions_only_if_its_mask_is_turned_off(monkeypatch, action_masks):
    monkeypatch.setattr(copies, "warn_once", (warnings := []).append)
    data = ControlData(Setup(options={"env": "Taxi-v4"}), action_masks=action_masks)
    policy = ControlPolicy(**data.model_arguments)
    policy.actor.dense[-1].bias.assign([0, 0, 0, 0, 1, 0])  # It tries to pick up, which costs 10.
    play = signature.by_export(make_endpoint(policy).predict, policy.spaces)
    returns = play(Episodes(Options("Taxi-v4", max_steps=20), range(5)), Budget())["returns"]
    assert (set(returns) == {-20}) == action_masks
    assert bool(warnings) != action_masks


@pytest.mark.slow
def test_ppo_learns_a_dict_of_choices_and_real_numbers(tmp_path, no_export):
    model = train(tmp_path, "Plant", 25)
    (action,) = model.solve({"observation": [[0.5]], "action_mask": [[1, 1, 0, 1, 1, 1, 1]]})[
        "actions"
    ]
    assert action == {"flow": [pytest.approx(5, abs=1)], "gear": [1, [1, 1]]}


LEAVES = st.sampled_from(
    [
        gymnasium.spaces.Discrete(3, start=-1),
        gymnasium.spaces.MultiDiscrete([[2, 3], [4, 2]]),
        gymnasium.spaces.MultiBinary(2),
        gymnasium.spaces.Box(-2, 5, (2, 1)),
        gymnasium.spaces.Box(0, 3, (2,), np.int64),
        gymnasium.spaces.Box(-np.inf, np.inf, ()),
    ]
)


def nested(parts):
    dicts = st.dictionaries(st.sampled_from("abc"), parts, min_size=1).map(gymnasium.spaces.Dict)
    return dicts | st.lists(parts, min_size=1, max_size=3).map(gymnasium.spaces.Tuple)


@settings(max_examples=25)
@given(st.recursive(LEAVES, nested, max_leaves=5))
def test_any_action_of_the_network_lies_in_its_space_and_reads_the_same_as_json(space):
    env = types.SimpleNamespace(observation_space=gymnasium.spaces.Discrete(2), action_space=space)
    policy = SoftActor(environments.spaces_of(env, "env").as_json(), width=4)
    action, _ = policy.act(tf.zeros([3, 1]), (), tf.constant([1, 2, 3], tf.uint64))
    outputs = {name: x.numpy() for name, x in policy.for_environment(action).items()}
    rows, written = policy.spaces.action_rows(outputs), policy.spaces.nested_actions(outputs)
    for row, as_json in zip(rows, json.loads(json.dumps(written)), strict=True):
        assert space.contains(actions.from_row(space, row))
        np.testing.assert_array_equal(actions.to_row(space, actions.from_row(space, row)), row)
        np.testing.assert_array_equal(actions.to_row(space, as_json), row)
