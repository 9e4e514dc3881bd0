"""The shipped model, its export, its report, and training."""

import json

import numpy as np
import pytest

import zoo
from zoo.core.methods import Budget
from zoo.problems.inference import PROBLEM, solution
from zoo.problems.inference.instances import Options
from zoo.problems.inference.solvers import simulation

from helpers import ROOT, read_metrics

TRACE = ROOT / "testdata" / "inference" / "trace.jsonl"


@pytest.fixture(scope="module")
def model():
    return zoo.load("inference")


def test_the_host_the_stored_weights_and_the_export_route_alike(model):
    trace = PROBLEM.read(TRACE, Options(replicas=3, prefill_ms="0.019,0.03,0.019")).part(0, 80)
    policy, export = (model.method(name)(trace, Budget()) for name in ("policy", "export"))
    assert policy["replicas"] == export["replicas"]
    assert (
        simulation.play(solution.stored_policy(model), trace).replica.tolist() == policy["replicas"]
    )


def test_the_export_refuses_a_faulty_row_and_answers_the_other(model):
    request = {
        x: np.repeat(v, 2, axis=0) for x, v in model.network_inputs(TRACE, replicas=3).items()
    }
    request["cached_tokens"][0, 1] = request["prompt_tokens"][0] + 1
    request["cached_tokens"][1, 2] = request["prompt_tokens"][1] - 1
    reply = model.predict(request)
    assert reply["replica"].tolist() == [-1, 2]
    assert "cached_tokens" in reply["status"][0]


def test_the_highest_load_meets_the_target_and_a_higher_one_does_not(model, tmp_path, figures):
    report = zoo.evaluate(model, input=TRACE, replicas=4, target_latency=6, plot=tmp_path / "a.png")
    details = {row["method"]: row["details"] for row in report["rows"]}
    trace, highest = PROBLEM.read(TRACE, Options(replicas=4)), details["policy"]["highest_load"]
    at, above = (model.method("policy")(trace.at_rate(x * highest), Budget()) for x in (1, 1.05))
    assert at["mean_latency"] <= 6 < above["mean_latency"]
    assert highest > details["least_requests"]["highest_load"]
    assert len(figures[0].axes[0].lines) == len(details) + 1  # One more is the target.


def test_a_trace_with_a_long_pause_has_a_highest_load(model):
    requests = [json.loads(line) for line in TRACE.read_text().splitlines()[:200]]
    requests[-1]["timestamp"] += 3_600_000
    report = zoo.evaluate(model, input=[requests], replicas=2)
    assert report["rows"][0]["details"]["highest_load"] > 0


def test_only_inference_has_a_plot_of_its_report(refuses, tmp_path):
    assert "has no plot" in refuses("evaluate", "--model=balancing", f"--plot={tmp_path / 'a.png'}")


def test_the_shipped_model_beats_the_best_rule_on_public_chats(model, public_data):
    trace = PROBLEM.read(
        public_data / "inference" / "chat.jsonl.gz", Options(replicas=8, speedup=4.5)
    )
    ours, rule = (model.method(x)(trace.part(0, 4000), Budget()) for x in ("policy", "tuned"))
    assert ours["mean_latency"] < 0.92 * rule["mean_latency"]


@pytest.mark.slow
def test_training_on_a_trace_learns(tmp_path, no_export):
    params = ["Stage.steps=12", "InferenceData.validation_episodes=8", "Perturbations.batch_size=3"]
    zoo.train(
        "inference/quick", gin_param=params, input=TRACE, replicas=4, speedup=1.3, run_dir=tmp_path
    )
    costs = [float(row["validation"]) for row in read_metrics(tmp_path) if row["validation"]]
    assert costs[-1] < costs[0] - 1
