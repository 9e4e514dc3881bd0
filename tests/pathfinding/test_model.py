import dataclasses

import numpy as np
import pytest
import tensorflow as tf

import zoo
from zoo.algorithms.rollout_baseline import RolloutBaseline
from zoo.core import noise, rollout
from zoo.core.learning import Draw, Setup
from zoo.core.methods import Budget, predictor
from zoo.problems.pathfinding import generator, signature, solution
from zoo.problems.pathfinding.instances import Scenario
from zoo.problems.pathfinding.learning import features, shield
from zoo.problems.pathfinding.learning.data import Level, PathfindingData, curriculum
from zoo.problems.pathfinding.learning.floor import Floor
from zoo.problems.pathfinding.learning.graph_flooding import flood, moves_of
from zoo.problems.pathfinding.learning.simulator import GridSimulator
from zoo.problems.pathfinding.learning.tensors import SCENES_SPEC, stack

from helpers import ROOT, read_metrics

pytestmark = pytest.mark.slow

DATA = ROOT / "testdata" / "pathfinding"
KEY = np.ones((1, 1), np.uint64)


@pytest.fixture(scope="module")
def model():
    return zoo.load("pathfinding")


@pytest.fixture(scope="module")
def predict(model):
    return predictor(model.problem.load_task().endpoints(model.network))


@pytest.fixture(scope="module")
def data():
    return PathfindingData(Setup(), Level(12, 12, (0.15, 0.4)), validation_scenarios=1)


def floor_of(scenes):
    return Floor(scenes, GridSimulator().reset(scenes, KEY))


def test_the_graph_finds_the_same_distances_as_the_host():
    rng = np.random.default_rng(0)
    for shape, robots in [((1, 1), 1), ((9, 14), 40), ((2, 70), 5), ((12, 5), 33)]:
        free = rng.random(shape) < 0.85
        free[0, 0] = True
        goals = rng.choice(np.flatnonzero(free), robots, replace=False)
        scenario = Scenario(free, goals, goals)
        np.testing.assert_array_equal(moves_of(tf.constant(free)), scenario.moves)
        found = flood(tf.constant(scenario.moves), tf.constant(goals, tf.int32))
        np.testing.assert_array_equal(found, scenario.distances)


def textbook_pibt(here, ranked, order):
    target = {}

    def place(robot):
        for cell in ranked[robot]:
            other = here.index(cell) if cell in here else None
            if cell in target.values() or (other != robot and target.get(other) == here[robot]):
                continue
            target[robot] = cell
            if other is None or other in target or place(other):
                return True
        target[robot] = here[robot]
        return False

    for robot in order:
        if robot not in target:
            place(robot)
    return [target[robot] for robot in range(len(here))]


def test_the_shield_is_pibt_where_no_corridor_calls_for_a_swap():
    @tf.function(input_signature=[SCENES_SPEC, tf.TensorSpec([None, 5])], autograph=False)
    def shielded(scenes, preferences):
        floor = floor_of(scenes)
        wanted = tf.argmax(tf.where(floor.legal, preferences, -1e9), axis=1)
        partners = shield._partners(floor, tf.gather(floor.options, wanted, batch_dims=1))
        return shield.safe_cells(floor, preferences, KEY), tf.reduce_any(partners < floor.count)

    rng, compared = np.random.default_rng(1), 0
    for _ in range(150):
        scenario = generator.place_robots(np.ones((5, 7), bool), int(rng.integers(5, 34)), rng)
        scenes, preferences = stack([scenario]), rng.normal(size=(len(scenario.starts), 5))
        cells, swaps = shielded(scenes, preferences.astype(np.float32))
        paths = scenario.points(np.stack([scenario.starts, cells], axis=1))
        assert solution.find_fault(scenario.free, paths[:, 0], paths) is None
        if not swaps and (scenario.starts != scenario.goals).all():
            here, options = scenario.starts.tolist(), scenario.moves[scenario.starts]
            ranked = [
                [row[move] for move in np.argsort(-liking) if move == 0 or row[move] != row[0]]
                for row, liking in zip(options.tolist(), preferences, strict=True)
            ]
            order = np.argsort(-scenario.shortest, kind="stable").tolist()
            assert cells.numpy().tolist() == textbook_pibt(here, ranked, order)
            compared += 1
    assert compared > 30


def test_any_weights_are_safe_and_replay_gives_the_sampled_probabilities(model, data):
    policy, scenes = model.untrained_network(0), data.sample(Draw((0,), rows=range(6)))
    rng = np.random.default_rng(2)
    policy.set_weights([rng.normal(0, 0.15, weight.shape) for weight in policy.get_weights()])
    keys = noise.split(tf.cast(tf.range(6), tf.uint64), 2)

    @tf.function(autograph=False)
    def play(scenes):
        played = rollout.play_sampled(policy, GridSimulator(steps=20), scenes, keys)
        return played, played.scored_by(policy)

    played, scores = tf.nest.map_structure(np.array, play(scenes))
    np.testing.assert_allclose(scores.log_prob, played.log_prob, atol=1e-3)
    first_choice = played.action.argmax(axis=-1)
    assert np.take_along_axis(played.observation.legal, first_choice[..., None], -1).all()
    assert (first_choice != played.executed).any()
    for row, sample in np.ndindex(6, 2):
        scenario = Scenario(scenes.free[row], scenes.robots.cell[row].numpy(), scenes.goals[row])
        cells = [scenario.starts]
        for moves in played.executed[row, sample]:
            cells.append(scenario.moves[cells[-1], moves])
        solution.describe(scenario, solution.Plan(np.stack(cells, axis=1)))


def test_rewards_add_up_to_the_delay_of_the_experts_plan(model, data):
    scenes, actions = data.demonstrate(Draw((1,), rows=range(4)))
    simulator = GridSimulator(steps=30, sharing=0).for_expert()
    follow = tf.function(
        lambda *args: rollout.follow(model.network, simulator, *args), autograph=False
    )
    played = follow(scenes, np.ones((4, 1), np.uint64), actions[:, None])
    assert played.terminated[:, 0, -1].numpy().all()
    for row in range(4):
        has_moved = actions[row].argmax(axis=-1) > 0
        arrivals = (has_moved * np.arange(1, len(has_moved) + 1)[:, None]).max(axis=0)
        delays = arrivals - scenes.robots.nearest[row]
        np.testing.assert_allclose(-10 * played.reward[row, 0].numpy().sum(0), delays, atol=1e-4)


def test_turning_the_map_turns_the_decision(model):
    scenario = generator.generate_scenario(15, 12, 0.25, np.random.default_rng(3))
    (x, y), height = (
        scenario.points(np.stack([scenario.starts, scenario.goals])).T,
        len(scenario.free),
    )
    turned = Scenario(np.rot90(scenario.free, -1).copy(), *(x * height + height - 1 - y).T)
    logits = []
    for scenes in (stack([scenario]), stack([turned])):
        memory, view = model.network.first_memory(scenes, KEY), features.observe(floor_of(scenes))
        logits.append(model.network.step(scenes, view, memory)[0].distribution.mode().numpy())
    np.testing.assert_allclose(logits[1], logits[0][..., [0, 4, 1, 2, 3]], atol=1e-3)


def test_the_shipped_weights_have_less_delay_than_pibt(model):
    rng = np.random.default_rng(4)
    batch = [generator.generate_scenario(40, 24, 0.15, rng) for _ in range(6)]
    delays = {}
    for method in ("pibt", "policy", "best"):
        found = [model.answer(scenario, method, Budget(iterations=10)) for scenario in batch]
        delays[method] = sum(answer["sum_of_costs"] - answer["lower_bound"] for answer in found)
    assert delays["best"] < delays["policy"] < delays["pibt"]


def test_the_policy_passes_in_a_dead_end_and_owns_up_in_a_corridor(model):
    dead_end = {"grid": [".@@@@@", "......", ".@@@@@"], "starts": [[3, 1], [5, 1]]}
    assert model.solve(dead_end | {"goals": [[5, 1], [3, 1]]}, method="policy", max_steps=60)[
        "solved"
    ]
    corridor = {"grid": ["...."], "starts": [[0, 0], [3, 0]], "goals": [[3, 0], [0, 0]]}
    assert model.solve(corridor, method="policy", max_steps=9)["status"] == "out_of_steps"
    assert model.solve(corridor)["status"] == "impossible"


def drive(predict, request, steps):
    trail = [request["positions"][0]]
    for _ in range(steps):
        reply = predict(request, "step")
        assert reply["status"][0] == "ok"
        request |= {"positions": reply["next_positions"], "state": reply["next_state"]}
        trail.append(request["positions"][0])
    return np.stack(trail, axis=1)


def test_steps_make_the_whole_plan_and_follow_new_goals(model, predict):
    scenario = model.read(DATA / "store.scen", model.options({"agents": 20}))
    plan = model.answer(scenario, "policy", Budget())
    whole = predict(signature.for_plan([scenario]))
    assert (whole["solved"][0], whole["sum_of_costs"][0]) == (True, plan["sum_of_costs"])
    request = dict(signature.for_first_step([scenario], 7 + model.network.memory_size))
    tables = predict(signature.for_distances([scenario]), "distances")["distances"]
    np.testing.assert_array_equal(tables, request["distances"])
    assert drive(predict, request, plan["makespan"]).tolist() == plan["paths"]
    assert whole["positions"][0].swapaxes(0, 1).tolist() == plan["paths"]
    # The distances are stale now, and the export notices.
    request["goals"] = scenario.points(scenario.starts)[None].astype(np.int32)
    back = drive(predict, request, 70)
    assert solution.find_fault(scenario.free, back[:, 0], back) is None
    np.testing.assert_array_equal(back[:, -1], request["goals"][0])


def test_robots_may_share_a_goal_in_a_step(model, predict):
    scenario = Scenario(np.ones((3, 9), bool), np.array([0, 8, 18]), np.array([4, 4, 26]))
    request = dict(signature.for_first_step([scenario], 7 + model.network.memory_size))
    tables = predict(signature.for_distances([scenario]), "distances")
    np.testing.assert_array_equal(tables["distances"], request["distances"])
    paths = drive(predict, request, 25)
    assert solution.find_fault(scenario.free, paths[:, 0], paths) is None
    assert (paths == request["goals"][0][:, None]).all(axis=2).any(axis=1).all()


def test_the_export_names_what_is_wrong_with_a_scene(predict):
    free = np.array([[1, 1, 0, 1]], bool)
    good = Scenario(free, np.array([0]), np.array([1]), max_steps=5)
    for change, status in [
        ({"goals": np.array([3])}, "a goal cannot be reached"),
        ({"goals": np.array([2])}, "goals must be free cells, as x and y"),
        (
            {"starts": np.array([0, 1]), "goals": np.array([1, 1])},
            "two robots share a cell in goals",
        ),
    ]:
        reply = predict(signature.for_plan([dataclasses.replace(good, **change), good]))
        assert (reply["status"].tolist(), reply["solved"].tolist()) == (
            [status, "ok"],
            [False, True],
        )


def test_the_curriculum_moves_on_with_the_stage(data):
    staged = curriculum(None, data, [Level(4, 8), Level(9, 12)])
    shapes = [staged.sample(Draw((0,), share, rows=range(1))).goals.shape for share in (0.4, 0.6)]
    assert shapes == [(1, 4), (1, 9)]


@pytest.mark.usefixtures("no_export")
def test_imitation_then_ppo_on_the_users_map(tmp_path):
    settings = [
        "Level.robots=16",
        "Level.side=16",
        "imitate/Stage.steps=40",
        "imitate/Stage.validate_every=20",
        "imitate/GridSimulator.steps=12",
        "improve/Stage.steps=2",
        "improve/GridSimulator.steps=8",
        "Stage.jit_compile=False",
        "PathfindingData.validation_steps=20",
        "PathfindingData.validation_scenarios=2",
    ]
    zoo.train(
        "pathfinding/base", gin_param=settings, input=DATA / "store.scen", run_dir=tmp_path / "r"
    )
    _, first, second, _, ppo = read_metrics(tmp_path / "r")
    assert float(second["loss"]) < float(first["loss"])
    assert all(
        float(ppo[name]) > 0 for name in ("valid_action_loss", "value_loss", "kl", "entropy")
    )


@pytest.mark.parametrize("steps", [2, 6])
def test_the_rollout_baseline_is_subtracted_once_from_cut_and_finished_episodes(model, steps):
    class Corridor:
        def simulator(self):
            return GridSimulator(steps=steps)

    scenario = Scenario(np.ones((1, 5), bool), np.array([0]), np.array([3]))
    source = RolloutBaseline(model.untrained_network(0, rule_prior=30.0), Corridor(), 1)
    source._greedy_return = lambda *_: tf.constant([[7.0]])
    played = source.collect((stack([scenario]), np.zeros(1, np.uint64)))
    assert played.truncated.numpy().ravel().tolist() == [False] * (steps - 1) + [steps == 2]
    assert played.reward.numpy().sum() == pytest.approx(-7)
