import dataclasses
import json

import numpy as np
import pytest

import zoo
from zoo.core.learning import Draw, Setup
from zoo.core.methods import Budget
from zoo.problems.balancing import PROBLEM, solution
from zoo.problems.balancing.generator import TraceMix, with_noise
from zoo.problems.balancing.instances import Options, Trace
from zoo.problems.balancing.learning.data import BalancingData
from zoo.problems.balancing.learning.decoding import Replayer
from zoo.problems.balancing.learning.network import BalancingPolicy
from zoo.problems.balancing.signature import BACKLOGS
from zoo.problems.balancing.solvers import rules

from helpers import ROOT, read_metrics

pytestmark = pytest.mark.slow

FILE, RATES = ROOT / "testdata" / "balancing" / "trace.csv", np.array([1.0, 1.0, 2.5, 4.0])
RNG = np.random.default_rng(0)
TRACE = with_noise(TraceMix(load=(0.9, 0.9)).trace((4, 4), RATES, 700, RNG), 0.3, RNG)


@pytest.fixture(scope="module")
def shipped():
    return zoo.load("balancing")


@pytest.fixture(scope="module")
def dispatch(shipped):
    compiled = Replayer(shipped.network)
    return lambda trace: compiled([trace])[0]


def test_an_untrained_policy_is_least_work_left():
    (servers,) = Replayer(BalancingPolicy(), BACKLOGS)([TRACE])
    np.testing.assert_array_equal(servers, rules.RULES["lwl"](TRACE))


def test_no_decision_depends_on_a_later_job_or_on_a_true_size_not_yet_felt(dispatch):
    later = np.arange(len(TRACE)) >= 300
    changed = dataclasses.replace(
        TRACE,
        arrival=TRACE.arrival * (1 + later),
        estimate=TRACE.estimate * (1 + 50 * later),
        size=TRACE.size * (1 + 50 * (np.arange(len(TRACE)) >= 299)),
    )
    np.testing.assert_array_equal(dispatch(changed)[:300], dispatch(TRACE)[:300])
    assert (dispatch(changed) != dispatch(TRACE)).any()


def test_units_do_not_matter(dispatch):
    scaled = dataclasses.replace(
        TRACE,
        arrival=TRACE.arrival / 2**10,
        size=TRACE.size * 2**20,
        estimate=TRACE.estimate * 2**20,
        rates=RATES * 2**30,
    )
    np.testing.assert_array_equal(dispatch(scaled), dispatch(TRACE))


def test_the_shipped_model_is_not_behind_the_rules_in_deep_overload(dispatch):
    size = np.random.default_rng(1).uniform(0.6, 1, 1000)
    burst = Trace(np.arange(1000) / 1000, size, size, RATES)
    own, ect = (solution.completion_times(burst, f(burst)) for f in (dispatch, rules.RULES["ect"]))
    assert own.mean() < ect.mean()


def test_the_export_job_by_job_decides_as_the_policy_does(shipped):
    endpoint = PROBLEM.load_task().endpoints(shipped.network)["serving_default"]
    answer = PROBLEM.served({}, endpoint.predict)(TRACE, Budget())
    assert answer["servers"] == Replayer(shipped.network, BACKLOGS)([TRACE])[0].tolist()


def test_odd_traces(shipped, tmp_path):
    answer = shipped.solve(
        {"arrival": [5, 5, 5], "size": [0, 0, 8]}, rates=RATES, plot=tmp_path / "p.png"
    )
    assert answer["mean_jct"] == pytest.approx(8 / RATES[answer["servers"][2]] / 3)
    assert shipped.solve({"arrival": [1], "size": [6]}, rates=2)["p99_jct"] == 3


@pytest.mark.parametrize(("setting", "most"), [("ten_uniform", 0.95), ("two_pareto", 0.85)])
def test_the_shipped_weights_keep_their_score(shipped, setting, most):
    rows = {
        row["method"]: row for row in zoo.evaluate(shipped, instances=12, setting=setting)["rows"]
    }
    assert rows["policy"]["score"]["mean"] < most * rows["lwl"]["score"]["mean"]
    assert rows["untrained policy"]["score"]["mean"] == pytest.approx(
        rows["lwl"]["score"]["mean"], rel=0.01
    )


def test_training_sees_only_the_earlier_part_of_a_trace():
    trace = PROBLEM.parse({"arrival": range(1000), "size": range(1, 1001)}, Options("900,900"))
    data = BalancingData(Setup([trace], {"rates": "900,900"}))
    assert 540 < data.sample(Draw((0, 0, 0), rows=range(200))).size.max() <= 550
    assert data.test[0].size.min() == 701


def test_a_short_run_on_a_trace_beats_least_work_left(tmp_path):
    zoo.train("balancing/quick", input=FILE, rates="1,1,2.5,4", run_dir=tmp_path)
    rows = {r["method"]: r for r in json.loads((tmp_path / "evaluation.json").read_text())["rows"]}
    assert rows["policy"]["score"]["mean"] < 0.95 * rows["lwl"]["score"]["mean"]
    assert len(zoo.load(tmp_path).solve(FILE)["servers"]) == 3000


@pytest.mark.usefixtures("no_export")
def test_the_published_learner_learns_from_nothing(tmp_path):
    bindings = ["Stage.steps=25", "Cosine.start=0.01", "BalancingData.jobs=100"]
    bindings += ["BalancingData.validation_traces=4", "Run.report_instances=2"]
    zoo.train("balancing/actor_critic", gin_param=bindings, setting="two_uniform", run_dir=tmp_path)
    first, last = read_metrics(tmp_path)
    assert float(last["validation"]) < 150 < float(first["validation"])
    assert all(last[name] for name in ("policy_loss", "value_loss", "entropy", "reward"))
