"""The network that steers a fleet: its training, its signatures, and the one that it replaced."""

import dataclasses
import json

import numpy as np
import pytest
import tensorflow as tf

import zoo
from zoo.core.learning import Draw, Setup
from zoo.core.methods import Budget
from zoo.core.network import get_values, named_variables
from zoo.core.policy import ILLEGAL_LOGIT, PartialRanking
from zoo.exporting.servable import Servable
from zoo.problems.pathfinding import generator, signature
from zoo.problems.pathfinding.fleet import runs, scoring
from zoo.problems.pathfinding.fleet.planner import Robots
from zoo.problems.pathfinding.fleet.sequences import sequences
from zoo.problems.pathfinding.instances import Delays
from zoo.problems.pathfinding.learning.fleet import fixed_map
from zoo.problems.pathfinding.learning.fleet import scoring as graph_scoring
from zoo.problems.pathfinding.learning.fleet.data import LifelongData
from zoo.problems.pathfinding.learning.fleet.steering import steering_of
from zoo.problems.pathfinding.solution import describe_run
from zoo.storage import exports

from helpers import ROOT, read_metrics

pytestmark = pytest.mark.slow

SHIFT = ROOT / "testdata" / "pathfinding" / "shift.json"
RELEASED = ROOT / "testdata" / "runs" / "pathfinding"
RETIRED = ROOT / "testdata" / "runs" / "unfinished_2" / "lifelong"


@pytest.fixture(scope="module")
def model():
    return zoo.load("pathfinding")


@pytest.fixture(scope="module")
def stream(model):
    return model.read(SHIFT, model.options({"turning": True}))


@pytest.fixture(scope="module")
def fixed(model, tmp_path_factory):
    """The exported `map_step` for robots that turn."""
    export = Servable(
        zoo.export(model, tmp_path_factory.mktemp("fixed"), input=SHIFT, turning=True)
    )
    return lambda request: export.predict(signature.ON_FIXED_MAP, request)


def live_map_step(network, stream):
    fixed = steering_of(network).with_fixed_map(stream)
    return steering_of(fixed).endpoints()[signature.ON_FIXED_MAP].predict


def test_a_partial_ranking_has_the_probability_of_its_draws():
    ranking = PartialRanking(tf.math.log([0.5, 0.3, 0.2]))
    actions = [[9, ILLEGAL_LOGIT, ILLEGAL_LOGIT], [1, 2, ILLEGAL_LOGIT], [1, 2, 3]]
    expected = [0.5, 0.3 * 0.5 / 0.7, 0.2 * 0.3 / 0.8]
    np.testing.assert_allclose(ranking.prob(tf.constant(actions)), expected, rtol=1e-5)
    # Later choices keep their odds, however sure the first one is and if it was not on offer.
    sure = PartialRanking(tf.math.log([1e37, 0.3, 0.2]))
    actions = [[3, 2, ILLEGAL_LOGIT], [-ILLEGAL_LOGIT, 0, ILLEGAL_LOGIT]]
    np.testing.assert_allclose(sure.prob(tf.constant(actions)), 0.6, rtol=1e-5)


@pytest.mark.parametrize("turning", [False, True])
def test_the_graph_scores_sequences_as_the_host_does(turning):
    rng = np.random.default_rng(0)
    stream = generator.deal_tasks(generator.largest_area(rng.random((9, 12)) < 0.72), 30, rng)
    headings = rng.integers(4, size=30) * turning
    stream = dataclasses.replace(stream, headings=headings if turning else None)
    tables, goals = runs.guided(stream, Budget()).tables, stream.tasks.cells[:30].copy()
    goals[:4] = -1, -1, *stream.starts[2:4]
    rows, is_open = tables.rows(goals), stream.free.ravel() & (rng.random(9 * 12) < 0.9)
    site = stream.moves, tables.guidance.costs, tables.guidance.depths, is_open, tables.values
    world, catalogue = (
        scoring.World(*site, rows, stream.starts, headings, goals, 12),
        sequences(turning, 3),
    )
    wishes = scoring.Wishes(
        prices=np.float32(rng.normal(size=(30, len(scoring.Terms._fields)))),
        weights=np.float32(rng.uniform(1, 3, 30)),
        fled_rows=np.where(rng.random(30) < 0.2, rows[::-1], -1),
        gap_steps=rng.integers(3, size=30),
        noise=rng.random((30, catalogue.rests.shape[1]), np.float32),
    )
    traffic, ahead, seen = scoring.survey(world)
    (slots, costs, ranked), turned = scoring.score(world, traffic, catalogue, wishes)
    in_order = np.take_along_axis(costs, ranked, axis=1)
    assert (in_order[:, :-1] <= in_order[:, 1:]).all()

    def as_tensor(values):
        return tf.constant(np.int32(values) if np.asarray(values).dtype.kind in "iu" else values)

    world, wishes = tf.nest.map_structure(as_tensor, (world, wishes))
    traffic, ahead_in_graph, seen_in_graph = graph_scoring.survey(world)
    found = list(map(np.array, graph_scoring.score(world, traffic, catalogue, wishes)))
    np.testing.assert_array_equal(ahead_in_graph, ahead)
    np.testing.assert_allclose(seen_in_graph, seen, atol=1e-4)
    np.testing.assert_allclose(found[1], costs, atol=1e-3, rtol=1e-4)
    is_legal = costs < np.inf
    np.testing.assert_array_equal(np.sort(found[0][is_legal]), np.sort(slots[is_legal]))
    np.testing.assert_array_equal(found[2][is_legal], turned[is_legal])


def test_the_shipped_weights_change_the_rules_choices_and_keep_its_throughput(model):
    rng, gains = np.random.default_rng(7_045), []
    for _ in range(3):
        stream = generator.deal_tasks(generator.largest_area(rng.random((26, 26)) > 0.18), 300, rng)
        stream = dataclasses.replace(stream, headings=np.zeros(300, int), steps=150)
        policy, guided = (model.answer(stream, x, Budget()) for x in ("policy", "guided"))
        gains.append(policy["throughput"] / guided["throughput"])
    assert 1 not in gains
    assert np.mean(gains) > 0.96


def test_the_stored_weights_steer_as_the_live_network_and_the_export_do(model):
    flags, live = {"max_steps": 3, "turning": True}, zoo.load("pathfinding")
    inputs = live.network_inputs(SHIFT, **flags)
    assert live.solve(SHIFT, **flags) == zoo.load("pathfinding").solve(SHIFT, **flags)
    reply = model.predict(inputs | {"robot_count": np.int32([60])}, signature.ON_ANY_MAP)
    np.testing.assert_allclose(reply["corrections"], live.network(inputs)["corrections"], atol=1e-5)
    changed = zoo.load("pathfinding")
    changed.network.steering.set_weights([0 * x for x in live.network.steering.get_weights()])
    by_rule = changed.solve(SHIFT, method="guided", **flags)
    assert changed.solve(SHIFT, **flags)["paths"] == by_rule["paths"]


@pytest.mark.parametrize(("run", "flags"), [(RELEASED, {}), (RETIRED, {"turning": True})])
def test_a_released_model_hands_a_fleet_over_or_says_that_it_cannot_steer_it(run, flags, caplog):
    old = zoo.load(run)
    assert old.solve(SHIFT, max_steps=3, **flags)["method"] == "guided"
    assert "so 'guided' answers" in caplog.text
    with pytest.raises(zoo.UserError, match="no network for this fleet"):
        old.solve(SHIFT, method="policy", **flags)


def test_the_exports_of_a_retired_network_move_the_fleet_as_solve_does():
    old = zoo.load(RETIRED)
    stream = old.read(SHIFT, old.options({"max_steps": 10}))
    answer = run_through(live_map_step(old.network, stream), stream)
    assert answer["paths"] == old.solve(SHIFT, max_steps=10)["paths"]
    served = exports.with_retired_client(["guided_step"], None, old.predict)
    assert served(stream, Budget())["paths"] == answer["paths"]


@pytest.mark.usefixtures("no_export")
@pytest.mark.parametrize("start", [RELEASED, RETIRED])
def test_training_adds_the_fleets_network_and_leaves_the_rest_alone(start, tmp_path):
    settings = [
        "Stage.steps=2",
        "LifelongData.steps=10",
        "LifelongData.validation_steps=10",
        "LifelongData.validation_streams=2",
    ]
    flags = {"input": SHIFT, "max_steps": 10, "init": start, "run_dir": tmp_path / "run"}
    trained = zoo.train("pathfinding/lifelong", gin_param=settings, turning=True, **flags)
    assert float(read_metrics(tmp_path / "run")[-1]["gradient_norm"]) > 0
    old, new = (get_values(named_variables(x.network)) for x in (zoo.load(start), trained))
    assert all(np.array_equal(old[name], new[name]) for name in old if "seed" not in name)
    assert json.loads((tmp_path / "run" / "evaluation.json").read_text())["metric"] == "throughput"
    assert trained.solve(SHIFT, method="policy", turning=True, max_steps=2)["method"] == "policy"


@pytest.mark.parametrize(
    ("gin_file", "source", "message"),
    [("quick", SHIFT, "pathfinding/adapt"), ("adapt", SHIFT.with_name("store.scen"), "/quick")],
)
def test_a_gin_file_for_the_other_kind_of_input_names_the_right_one(
    gin_file, source, message, tmp_path
):
    with pytest.raises(zoo.UserError, match=message):
        zoo.train(f"pathfinding/{gin_file}", input=source, run_dir=tmp_path / "run")


def test_a_map_that_is_too_large_is_cropped_at_the_same_density():
    large = generator.deal_tasks(np.ones((100, 200), bool), 1_000, np.random.default_rng(0))
    (piece,) = LifelongData(Setup([large]), side=40, validation_streams=1).sample(
        Draw((0,), rows=range(1))
    )
    assert (piece.free.shape, len(piece.starts)) == ((40, 40), 80)


def map_step(predict, positions, goals, blocked=(), state=None, headings=None, turning=True):
    row = {
        "positions": positions,
        "goals": goals,
        "blocked": np.reshape(blocked, (-1, 2)),
        "seed": 0,
    }
    row["state"] = np.zeros((len(goals), signature.STATE_SIZE)) if state is None else state
    row["headings"] = np.zeros(len(goals)) if headings is None else headings
    reply = predict(signature.map_step(turning=turning).request([row]))
    return {name: rows[0] for name, rows in reply.items()}


def run_through(predict, stream):
    def steer(robots, goals, is_open):
        closed = np.flatnonzero(stream.free.ravel() & ~is_open)
        points = map(stream.points, (robots.cells, goals, closed))
        reply = map_step(predict, *points, robots.state, robots.headings, stream.turning)
        cells = reply["next_positions"] @ [1, stream.free.shape[1]]
        return Robots(cells, reply.get("next_headings", robots.headings), reply["next_state"])

    guidance = runs.guided(stream, Budget()).tables.guidance
    return describe_run(stream, *runs.run_stream(stream, steer, guidance, 0))


def test_an_export_for_one_map_keeps_the_rules_and_nearly_the_throughput(model, stream, fixed):
    stream = dataclasses.replace(stream, steps=60, delays=Delays(0.02))
    expected = model.answer(stream, "policy", Budget())["throughput"]
    assert run_through(fixed, stream)["throughput"] > 0.85 * expected


def test_an_export_keeps_gaps_and_frees_a_dead_end_for_robots_that_need_not_turn(model):
    grid = ["......", "......", "@@.@@@", "@@.@@@", "@@.@@@"]
    given = {
        "grid": grid,
        "starts": [[0, 0], [5, 0], [0, 1]],
        "tasks": [[2, 4, 1]] * 3 + [[5, 1]] * 3,
    }
    stream = model.read(given, model.options({"keep_gap": True, "max_steps": 200}))
    assert min(run_through(live_map_step(model.network, stream), stream)["goals_by_robot"]) >= 2


def test_a_wrong_heading_stops_one_robot_and_no_state_causes_a_collision(fixed):
    positions, rng = [[x, 0] for x in range(8)], np.random.default_rng(0)
    for _ in range(20):
        state = rng.integers(rng.choice([50, 2**30]), size=(8, signature.STATE_SIZE))
        state[:, 3] = 4 * np.arange(8) + 1  # Each is where it was sent, so its sequence counts.
        reply = map_step(fixed, positions, [[26, 0]] * 8, (), state, [0, 0, 0, 7, 0, 0, 0, 0])
        assert (reply["next_positions"][3].tolist(), reply["next_headings"][3]) == ([3, 0], 7)
        assert reply["has_way"].tolist() == [True] * 3 + [False] + [True] * 4
        assert len(np.unique(reply["next_positions"], axis=0)) == 8


def test_bad_goals_and_blocked_cells_stop_no_other_robot(fixed):
    positions = [[0, 0], [0, 4], [0, 7], [5, 13], [9, 13], [20, 0]]
    goals = [[4, 2], [-1, 99], [4, 13], [9, 13], [0, 13], [21, 0]]
    reply = map_step(fixed, positions, goals, blocked=[[4, 13], [9, 13]])
    assert reply["has_way"].tolist() == [False, False, False, True, False, True]
    stays = (reply["next_positions"] == positions).all(axis=1)
    assert stays[[0, 1, 2, 4]].all()
    assert reply["next_positions"][3].tolist() != [4, 13]
    assert reply["next_positions"][5].tolist() == [21, 0]


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ({"positions": [[4, 2], [1, 0]]}, b"positions must be free cells, as x and y"),
        ({"positions": [[27, 0], [1, 0]]}, b"positions must be cells of the map, as x and y"),
        ({"positions": [[1, 0], [1, 0]]}, b"two robots share a cell in positions"),
        ({"blocked": [[0, 14]]}, b"blocked must be cells of the map, as x and y"),
        ({"state": [[-1] * 7] * 2}, b"state must be zeros, or an earlier reply's, for each robot"),
    ],
)
def test_a_bad_request_is_named_and_moves_nobody(fixed, arguments, status):
    arguments = {"positions": [[0, 0], [1, 0]], "goals": [[9, 0]] * 2} | arguments
    reply = map_step(fixed, **arguments)
    assert (reply["status"], reply["next_positions"].tolist()) == (status, arguments["positions"])


def test_a_large_map_is_built_in_with_its_stations_alone(stream, monkeypatch, caplog):
    monkeypatch.setattr(fixed_map, "MAX_TABLE_ENTRIES", 4 * 200 * stream.free.size)
    assert set(fixed_map.goals_to_build_in(stream)) == set(stream.tasks.cells)
    assert "takes only the input's" in caplog.text
    monkeypatch.setattr(fixed_map, "MAX_TABLE_ENTRIES", 4 * 5 * stream.free.size)
    with pytest.raises(zoo.UserError, match="room for 5 different goals"):
        fixed_map.goals_to_build_in(stream)
