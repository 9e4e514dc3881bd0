"""The network for streams of goals: its shield, its training and its signatures."""

import itertools
import json

import numpy as np
import pytest
import tensorflow as tf

import zoo
from zoo.core import rollout
from zoo.core.learning import Draw, Setup
from zoo.core.network import get_values, named_variables
from zoo.core.policy import ILLEGAL_LOGIT, PartialRanking
from zoo.exporting.servable import Servable
from zoo.problems.pathfinding import generator, signature, solution
from zoo.problems.pathfinding.instances import Grid, Stream
from zoo.problems.pathfinding.learning.lifelong import fixing, shield
from zoo.problems.pathfinding.learning.lifelong.data import LifelongData, as_worlds
from zoo.problems.pathfinding.learning.lifelong.simulator import StreamSimulator
from zoo.problems.pathfinding.solvers.lifelong.guidance import GoalTables, Guidance

from helpers import ROOT, read_metrics

pytestmark = pytest.mark.slow

SHIFT = ROOT / "testdata" / "pathfinding" / "shift.json"
RELEASED = ROOT / "testdata" / "runs" / "pathfinding"
KEY = np.ones((1, 1), np.uint64)


@pytest.fixture(scope="module")
def model():
    return zoo.load("pathfinding")


@pytest.fixture(scope="module")
def data():
    return LifelongData(Setup(), robots=24, side=16, expert_steps=6, validation_streams=1)


@pytest.fixture(scope="module")
def stream(model):
    return model.read(SHIFT, model.options({}))


@pytest.fixture(scope="module")
def fixed(model, tmp_path_factory):
    return Servable(zoo.export(model, tmp_path_factory.mktemp("fixed"), input=SHIFT))


def test_a_partial_ranking_has_the_probability_of_its_draws():
    ranking = PartialRanking(tf.math.log([0.5, 0.3, 0.2]))
    actions = [[9, ILLEGAL_LOGIT, ILLEGAL_LOGIT], [1, 2, ILLEGAL_LOGIT], [1, 2, 3]]
    expected = [0.5, 0.3 * 0.5 / 0.7, 0.2 * 0.3 / 0.8]
    np.testing.assert_allclose(ranking.prob(tf.constant(actions)), expected, rtol=1e-5)
    # Later choices keep their odds, however sure the first one is and if it was not on offer.
    sure = PartialRanking(tf.math.log([1e37, 0.3, 0.2]))
    actions = [[3, 2, ILLEGAL_LOGIT], [-ILLEGAL_LOGIT, 0, ILLEGAL_LOGIT]]
    np.testing.assert_allclose(sure.prob(tf.constant(actions)), 0.6, rtol=1e-5)


def test_the_shield_is_safe_for_any_preferences_and_never_stops_the_highest_rank():
    @tf.function(reduce_retracing=True, autograph=False)
    def shielded(worlds, preferences):
        fleet = StreamSimulator().reset(worlds, KEY).fleet
        move = shield.safe_moves(fleet, preferences, tf.size(worlds.free))
        return move[0, 0], fleet.robots.rank[0, 0], fleet.legal[0, 0]

    rng, granted = np.random.default_rng(0), []
    for trial in range(120):
        free = generator.largest_area(rng.random((6, 7)) < (1 if trial % 2 else 0.8))
        stream = generator.deal_tasks(free, int(rng.integers(free.sum())) + 1, rng)
        liking = rng.normal(size=(len(stream.starts), 5)).astype(np.float32)
        if not trial % 2:
            liking[rng.random(liking.shape) < 0.1] = rng.choice([np.nan, np.inf, -np.inf])
        move, rank, legal = map(np.array, shielded(as_worlds(stream), liking[None, None]))
        paths = stream.points(np.stack([stream.starts, stream.moves[stream.starts, move]], axis=1))
        assert solution.find_fault(free, paths[:, 0], paths) is None
        assert legal[np.arange(len(move)), move].all()
        if trial % 2 and len(move) < 25:
            granted.append((np.where(legal, liking, -9).argmax(axis=1) == move)[rank.argmax()])
    assert len(granted) > 20
    assert all(granted)


def test_the_simulator_follows_the_experts_plan_and_counts_its_goals(model, data):
    worlds, actions = data.demonstrate(Draw((0,), rows=range(3)))
    simulator, keys = data.simulator().for_expert(), np.ones((3, 1), np.uint64)
    state, cells, reached = simulator.reset(worlds, keys), worlds.starts, worlds.reached
    for action in actions.swapaxes(0, 1):
        state, transition = simulator.step(worlds, state, action[:, None], keys)
        move = (action == 0).argmax(axis=-1)
        np.testing.assert_array_equal(transition.executed[:, 0], move)
        for row in range(3):
            host = Stream(worlds.free[row], cells[row], worlds.goals[row][worlds.tasks[row]])
            cells[row] = host.moves[cells[row], move[row]]
            reached[row] += cells[row] == host.goals(reached[row])
    np.testing.assert_array_equal(state.fleet.cells[:, 0, :, 0], cells)
    np.testing.assert_array_equal(state.reached[:, 0], reached)


def test_replay_gives_the_sampled_probabilities(model, data):
    worlds, keys = data.sample(Draw((1,), rows=range(2))), np.uint64([[1, 2], [3, 4]])
    play = tf.function(rollout.play_sampled, autograph=False)
    batch = play(model.network, StreamSimulator(steps=5), worlds, keys)
    np.testing.assert_allclose(batch.scored_by(model.network).log_prob, batch.log_prob, atol=1e-4)
    consulted = np.sum(batch.action > ILLEGAL_LOGIT / 2, axis=-1)
    assert 1 < consulted[batch.valid].mean() < 2


def test_turning_the_map_turns_the_decision(model, stream, monkeypatch):
    simulator, (height, width) = StreamSimulator(), stream.free.shape
    place = np.argsort(np.rot90(np.arange(height * width).reshape(height, width)).ravel())
    turned = Stream(np.rot90(stream.free), place[stream.starts], place[stream.tasks])
    as_before = [0, 2, 3, 4, 1]  # On the turned map, right is what was down.
    guidance = {stream: Guidance.of(stream)}
    guidance[turned] = Guidance(turned, guidance[stream].costs[np.argsort(place)][:, as_before])
    monkeypatch.setattr(Guidance, "of", lambda each, of=Guidance.of: guidance.get(each) or of(each))
    one, other = (
        model.network(rollout.first_inputs(simulator, as_worlds(each)))["logits"].numpy()
        for each in (stream, turned)
    )
    np.testing.assert_allclose(other, one[..., as_before], atol=1e-3)
    untrained = model.untrained_network(0)(model.network_inputs(SHIFT))["logits"]
    assert np.abs(one - untrained).max() > 1


def test_the_shipped_weights_beat_guided_pibt(model):
    report = zoo.evaluate(
        model, lifelong=True, agents=300, instances=8, max_steps=100, iterations=0
    )
    rows = {row["method"]: row for row in report["rows"]}
    assert list(rows) == ["policy", "untrained policy", "pibt", "guided", "lns"]
    assert (report["best_rule"], report["higher_is_better"]) == ("guided", True)
    assert rows["policy"]["against_best_rule"]["verdict"] == "better"


def test_a_released_model_hands_streams_over_or_says_that_it_cannot(caplog):
    old = zoo.load(RELEASED)
    assert old.solve(SHIFT, max_steps=3)["method"] == "guided"
    assert "guided PIBT answers instead" in caplog.text
    with pytest.raises(zoo.UserError, match="not trained for streams"):
        old.solve(SHIFT, method="policy")


@pytest.mark.usefixtures("no_export")
def test_training_adds_the_lifelong_network_and_leaves_the_other_alone(tmp_path):
    settings = [
        "Run.stages=[@imitate/Stage(), @improve/Stage()]",
        "imitate/Stage.steps=12",
        "imitate/Stage.validate_every=6",
        "improve/Stage.steps=2",
        "Stage.jit_compile=False",
        "StreamSimulator.steps=6",
        "LifelongData.expert_steps=6",
        "LifelongData.expert_rounds=3",
        "LifelongData.validation_steps=10",
        "LifelongData.validation_streams=2",
    ]
    flags = {"input": SHIFT, "max_steps": 20, "init": RELEASED, "run_dir": tmp_path / "run"}
    trained = zoo.train("pathfinding/lifelong", gin_param=settings, **flags)
    _, first, second, _, ppo = read_metrics(tmp_path / "run")
    assert float(second["validation"]) < float(first["validation"])
    assert float(ppo["value_loss"]) > 0
    old, new = (get_values(named_variables(x.network)) for x in (zoo.load(RELEASED), trained))
    assert all(np.array_equal(old[name], new[name]) for name in old if "seed" not in name)
    assert json.loads((tmp_path / "run" / "evaluation.json").read_text())["metric"] == "throughput"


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
    worlds = LifelongData(Setup([large]), side=40, validation_streams=1).sample(
        Draw((0,), rows=range(1))
    )
    assert (worlds.free.shape, worlds.starts.shape) == ((1, 40, 40), (1, 80))


def map_step(fixed, positions, goals, blocked=(), state=None):
    row = {"robot_count": len(goals), "positions": positions, "goals": goals, "seed": 0}
    row |= {"blocked_count": len(blocked), "blocked": blocked or [[0, 0]]}
    row["state"] = np.zeros((len(goals), signature.STATE_SIZE)) if state is None else state
    reply = fixed.predict(signature.ON_FIXED_MAP, signature.map_step().request([row]))
    return {name: rows[0] for name, rows in reply.items()}


def test_an_export_for_one_map_moves_the_fleet_as_solve_does(model, stream, fixed):
    paths = np.array(model.solve(SHIFT, max_steps=40)["paths"]).swapaxes(0, 1)
    reached, state = np.zeros(len(stream.starts), int), None
    for here, following in itertools.pairwise(paths):
        goals = stream.points(stream.goals(reached))
        reply = map_step(fixed, here, goals, state=state)
        np.testing.assert_array_equal(reply["next_positions"], following)
        reached, state = reached + (following == goals).all(axis=1), reply["next_state"]
    assert reached.sum() > 40


def test_bad_goals_and_blocked_cells_stop_no_other_robot(fixed):
    positions = [[0, 0], [0, 4], [0, 7], [5, 13], [9, 13], [20, 0]]
    goals = [[4, 2], [-1, 99], [9, 13], [0, 13], [0, 13], [21, 0]]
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


def test_a_client_that_reports_no_walls_cannot_drive_off_the_map(model):
    tables = GoalTables(Guidance.none(Grid(np.ones((1, 2), bool))))
    request = signature.for_any_map(tables, np.array([1]), np.array([0]), np.zeros((1, 7)), 0)
    request["cost_to_go"][..., 1:] = 0
    request["cost_to_go"][..., 3] = 500
    assert signature.send(model.predict, request)[0].tolist() in ([[0, 0]], [[1, 0]])


def test_a_large_map_is_built_in_with_its_stations_alone(model, stream, monkeypatch, caplog):
    monkeypatch.setattr(fixing, "MAX_GOALS_TIMES_CELLS", 200 * stream.free.size)
    assert fixing.with_fixed_map(model.network, stream).fixed_map[2] == len(set(stream.tasks))
    assert "takes only the input's" in caplog.text
    monkeypatch.setattr(fixing, "MAX_GOALS_TIMES_CELLS", 5 * stream.free.size)
    with pytest.raises(zoo.UserError, match="room for 5 different goals"):
        fixing.with_fixed_map(model.network, stream)
