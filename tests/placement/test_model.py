import dataclasses
import json

import numpy as np
import pytest

import zoo
from zoo.core import noise, rollout
from zoo.core.learning import Setup
from zoo.files import tables
from zoo.problems.placement import generate_profile, solution
from zoo.problems.placement.generator import BatchMix
from zoo.problems.placement.instances import empty_cluster
from zoo.problems.placement.learning import decoding, export
from zoo.problems.placement.learning.fitting import ProfileData
from zoo.problems.placement.learning.network import PlacementPolicy
from zoo.problems.placement.learning.simulator import UNPLACED_REWARD, PlacementSimulator
from zoo.problems.placement.learning.tensors import arrange
from zoo.problems.placement.signature import make_request
from zoo.problems.placement.solvers import mixes, rules
from zoo.training.config import read_config

from helpers import ROOT

pytestmark = pytest.mark.slow

DATA = ROOT / "testdata" / "placement"
APPS, SLOTS = list("abcd"), 5
MIX = BatchMix(nodes=20, containers=40, occupied_share=0.5, constrained_share=0.7)
CLUSTERS = [MIX.cluster(APPS, SLOTS, np.random.default_rng(seed)) for seed in range(24)]


def listed_policy(scrambled=False, **settings):
    policy, rng = PlacementPolicy(APPS, SLOTS, folds=0, **settings), np.random.default_rng(0)
    listed = mixes.list_mixes(len(APPS), SLOTS)
    # Whole 64ths, so that float32 has the same ties as the host.
    policy.throughput.table.assign(rng.integers(16, 96, listed.shape) / 64 * (listed > 0))
    if scrambled:
        weights = policy.scheduler.get_weights()
        policy.scheduler.set_weights([w + rng.normal(0, 0.1, w.shape) for w in weights])
    return policy


@pytest.fixture(scope="module")
def shipped():
    return zoo.load("placement")


def test_an_untrained_policy_is_greedy_under_every_constraint():
    policy = listed_policy(branching=3, depth=3)
    rates = policy.throughput.on_host()
    placed = decoding.compile_one_pass(policy, len(CLUSTERS))(make_request(CLUSTERS)).numpy()
    for cluster, counts in zip(CLUSTERS, placed, strict=True):
        np.testing.assert_array_equal(counts[: len(cluster.slots)], rules.greedy(cluster, rates))
        assert not counts[len(cluster.slots) :].any()


@pytest.mark.parametrize(
    "settings", [{}, {"branching": 3, "depth": 3, "node_width": 0, "level_width": 8}]
)
def test_sampled_play_is_legal_earns_its_throughput_and_is_scored_alike(settings):
    policy = listed_policy(scrambled=True, **settings)
    rates, keys = policy.throughput.on_host(), noise.split(np.arange(24, dtype=np.uint64), 2)
    instance = arrange(make_request(CLUSTERS), SLOTS)
    played = rollout.play_sampled(policy, PlacementSimulator(policy.throughput), instance, keys)
    placed = (played.valid & (played.reward != UNPLACED_REWARD)).numpy()
    scored = played.scored_by(policy).log_prob
    np.testing.assert_allclose(scored[placed], played.log_prob[placed], atol=1e-3)
    for row, cluster in enumerate(CLUSTERS):
        counts, steps = cluster.running.copy(), placed[row, 1]
        np.add.at(counts, (played.action[row, 1][steps], instance.sequence[row][steps]), 1)
        assert solution.broken_node(cluster, counts, rates) is None
        gained = rates.value(counts, 0)[0].sum() - rates.value(cluster.running, 0)[0].sum()
        assert np.sum(played.reward[row, 1][steps]) == pytest.approx(gained, abs=1e-4)


@pytest.mark.usefixtures("no_export")
def test_the_rules_and_the_program_reproduce_the_public_batches(public_data, tmp_path):
    from benchmarks.placement.public import read_cases

    short = ["imitate/Stage.steps=1", "imitate/Stage.jit_compile=False", "Run.report_instances=2"]
    table = public_data / "placement" / "throughput_table.csv"
    model = zoo.train("placement/quick", gin_param=short, input=table, run_dir=tmp_path)
    assert "fit" not in (tmp_path / "metrics.csv").read_text()
    columns = {"round_robin": "round_robin", "greedy": "greedy", "best": "optimum"}
    for case in read_cases()[::4]:
        for method, column in columns.items():
            found = model.solve(case.batch, method=method, iterations=50)["throughput"]
            assert found == pytest.approx(float(case.reference[column]), abs=1e-6)


def test_a_fold_is_never_seen_by_the_network_that_is_judged_on_it():
    import tensorflow as tf

    from zoo.problems.placement.learning.fitting import ThroughputError

    data = ProfileData(Setup([tables.from_python(generate_profile(rows=100))]))
    policy, profile = PlacementPolicy(**data.model_arguments), data.profile
    objective, rows = ThroughputError(policy), profile.folds == 2
    batch = profile.mixes[rows].astype("f4"), profile.rates[rows].astype("f4"), profile.folds[rows]
    with tf.GradientTape() as tape:
        loss, _ = objective.loss(objective.prepare(tuple(map(tf.constant, batch)))[0], 0.0)
    moved = np.abs(tape.gradient(loss, policy.throughput.kernels[-1])).sum(axis=(1, 2)) > 0
    assert moved.tolist() == [True, True, True, False, True, True]


def test_the_shipped_weights_keep_their_score(shipped):
    report = zoo.evaluate(shipped, instances=6, seed=3, iterations=20)
    gap = {row["method"]: row["gap_percent"]["mean"] for row in report["rows"]}
    assert gap["best"] == 0 <= gap["policy"] < 0.8 < gap["greedy"] < gap["round_robin"]
    assert gap["export"] == pytest.approx(gap["policy"], abs=0.01)
    assert gap["untrained policy"] == pytest.approx(gap["greedy"], abs=0.3)
    assert 0 < report["cross_validated_error"] < 0.045


@pytest.mark.parametrize("method", ["policy", "export", "best", "round_robin", "greedy_search"])
def test_named_occupied_and_constrained_nodes(shipped, method, tmp_path, figures):
    answer = shipped.solve(DATA / "cluster.json", method=method, plot=tmp_path / "plot.png")
    nodes = dict(zip(answer["node_names"], answer["nodes"], strict=True))
    assert sum(sum(node.values()) for node in answer["placed"]) == 16
    assert nodes["rack1-b"]["ycsb_a"] == 2
    assert sum(nodes["edge"].values()) <= 3
    assert max(node.get("mms", 0) for node in nodes.values()) <= 2
    assert {name for name, node in nodes.items() if "isr" in node} <= {
        "rack1-b",
        "rack1-c",
        "rack2-a",
    }
    assert 0.4 <= answer["worst_throughput"] <= min(answer["app_throughput"].values())
    labels = {label.get_text() for axes in figures[0].axes for label in axes.get_yticklabels()}
    assert set(answer["app_throughput"]) <= labels
    assert figures[0].get_suptitle().startswith(f"{method}: ")


def test_an_empty_batch(shipped, tmp_path):
    for method in ("policy", "greedy", "best"):
        answer = shipped.solve(
            {"nodes": 2, "containers": {}}, method=method, plot=tmp_path / "p.png"
        )
        assert (answer["nodes"], answer["throughput"]) == ([{}, {}], 0)


def test_mistakes_name_the_file_and_leave_no_output(refuses, tmp_path):
    tight = tmp_path / "tight.json"
    tight.write_text(json.dumps({"nodes": 2, "containers": {"isr": 15}, "min_throughput": 0.9}))
    solve = "solve", "--model=placement", f"--input={DATA / 'batch.json'}"
    assert "tight.json: no placement meets min_throughput 0.9" in refuses(
        *solve, f"--input={tight}"
    )
    assert "profile.csv: this is a table" in refuses(*solve, f"--input={DATA / 'profile.csv'}")
    train = "train", "--gin_file=placement/quick", f"--run_dir={tmp_path / 'run'}"
    assert "is a batch. Training takes a profile" in refuses(*train, f"--input={tight}")
    with pytest.raises(zoo.UserError, match="Train without --init"):
        zoo.train("placement/quick", init="placement", run_dir=tmp_path / "run")


def test_the_export_gives_each_faulty_row_its_status():
    serve = export.make_endpoint(listed_policy()).function
    good = empty_cluster(APPS, SLOTS, 3, np.array([2, 1, 0, 3]))
    faults = {
        "ok": {},
        "slots must be from 0 to 5": {"slots": np.array([5, 9, 5])},
        "running must be from 0 to 5": {"running": -np.ones((3, 4))},
        "min_throughput must be from 0": {"min_throughput": np.nan},
        "containers must be from 0": {"containers": np.full(4, 2**30)},
        "a node runs more containers than its slots": {"running": np.full((3, 4), 2)},
        "the batch has more containers than": {"containers": np.full(4, 4)},
        "the policy got stuck": {"min_throughput": 9.0},
        "max_replicas and allowed leave": {
            "max_replicas": np.ones(4),
            "containers": np.array([4, 0, 0, 0]),
        },
    }
    reply = serve(make_request([dataclasses.replace(good, **f) for f in faults.values()], nodes=5))
    for status, expected in zip(reply["status"].numpy(), faults, strict=True):
        assert status.decode().startswith(expected)
    assert reply["placed"][0].numpy().sum(axis=0).tolist() == [2, 1, 0, 3]


@pytest.mark.usefixtures("no_export")
def test_a_short_run_on_many_apps_improves_on_greedy(tmp_path):
    bindings = [
        *("ProfileData.apps=16", "ProfileData.rows=600", "fit/Stage.steps=400"),
        *(
            "imitate/Stage.steps=150",
            "Batches.solved_batches=200",
            "BatchMix.containers=48",
            "BatchMix.nodes=16",
        ),
        *("Batches.validation_batches=16", "Run.report_instances=8", "Run.report_iterations=2"),
    ]
    zoo.train("placement/quick", gin_param=bindings, run_dir=tmp_path)
    report = json.loads((tmp_path / "evaluation.json").read_text())
    rows = {row["method"]: row for row in report["rows"]}
    assert (report["best_rule"], "exact" in rows) == ("greedy", False)
    assert rows["policy"]["against_best_rule"]["mean"] > 0
    assert rows["best"]["score"]["mean"] >= rows["policy"]["score"]["mean"]


@pytest.mark.usefixtures("no_export")
def test_metis_trains_its_top_level_over_frozen_sub_schedulers(tmp_path, monkeypatch):
    from zoo.training.stages import BuiltStage

    changed, step = {}, BuiltStage.step

    def watched(stage, *arguments):
        scheduler = stage.learner.objective.model.scheduler
        before = [level.get_weights()[-1] for level in scheduler.stack.levels]
        metrics = step(stage, *arguments)
        after = [level.get_weights()[-1] for level in scheduler.stack.levels]
        changed[stage.spec.name] = [
            bool((a != b).any()) for a, b in zip(before, after, strict=True)
        ]
        return metrics

    monkeypatch.setattr(BuiltStage, "step", watched)
    bindings = [f"{stage}/Stage.steps=3" for stage in ("fit", "schedule", "deal")]
    bindings += ["EliteReplay.batches=1", "Batches.validation_batches=4", "Run.report_instances=2"]
    bindings += [
        f"{key}=False" for key in read_config(["placement/metis"]).bindings if "jit" in key
    ]
    zoo.train("placement/metis", gin_param=bindings, input=DATA / "profile.csv", run_dir=tmp_path)
    assert changed["schedule"] == [False, True, True, True]
    assert changed["deal"] == [True, False, False, False]


def test_a_spoiled_profile_neither_wins_by_its_own_account_nor_replaces_the_live_apps(
    shipped, tmp_path
):
    apps, rng = shipped.network.apps, np.random.default_rng(0)
    columns = generate_profile(rows=300)
    spoiled = {
        f"{key[:2]}{apps[int(key[-1])]}": x * rng.uniform(0.6, 1.4, 300) if key[0] == "t" else x
        for key, x in columns.items()
    }
    bindings = ["Run.stages=[@fit/Stage()]", "fit/Stage.steps=100", "Run.report_instances=2"]
    model = zoo.train(
        "placement/quick", gin_param=bindings, input=spoiled, run_dir=tmp_path / "run"
    )
    report = zoo.evaluate([model, shipped], instances=4, iterations=2)
    assert report["first_against_second"]["policy"]["verdict"] == "worse"
    assert report["cross_validated_error"] == shipped.record.facts["cross_validated_error"]

    record = tmp_path / "run" / "export" / "1" / "assets.extra" / "model.json"
    record.write_text(record.read_text().replace('"redis"', '"cache"'))
    with pytest.raises(zoo.UserError, match="silently change their meaning"):
        zoo.export(model, tmp_path / "run" / "export")


@pytest.mark.parametrize("method", ["best", "export", "round_robin"])
def test_an_app_that_was_not_profiled_takes_its_slots(method):
    model, nodes = zoo.load("placement"), [{"running": {"nginx": 6}}, {}]
    answer = model.solve({"nodes": nodes, "containers": {"isr": 7, "cron": 3}}, method=method)
    assert [sum(node.values()) for node in answer["nodes"]] == [8, 8]
    assert sum(node.get("cron", 0) for node in answer["placed"]) == 3
    alone = model.solve({"nodes": [{"slots": 2}, {}], "containers": {"isr": 7}}, method=method)
    assert answer["throughput"] == alone["throughput"]
    assert (answer["ignored"], "ignored" in alone) == (["cron", "nginx"], False)


def test_an_app_that_was_not_profiled_keeps_its_constraints():
    batch = {"nodes": 3, "containers": {"isr": 16, "cron": 8}, "allowed_nodes": {"cron": [1]}}
    answer = zoo.load("placement").solve(batch)
    assert (answer["nodes"], answer["optimal"]) == ([{"isr": 8}, {"cron": 8}, {"isr": 8}], False)


@pytest.mark.parametrize("method", ["best", "policy"])
@pytest.mark.parametrize("limit", [{}, {"max_replicas": 3}, {"min_throughput": 0.9}], ids=str)
def test_a_batch_that_does_not_fit_can_be_placed_in_part(limit, method):
    model, batch = zoo.load("placement"), {"nodes": 2, "containers": {"isr": 20}} | limit
    with pytest.raises(zoo.UserError, match="--partial"):
        model.solve(batch, method=method)
    answer = model.solve(batch, method=method, partial=True)
    placed = sum(node["isr"] for node in answer["nodes"])
    assert answer["unplaced"] == {"isr": 20 - placed}
    whole = model.solve(batch | {"containers": {"isr": placed}})
    assert (whole["unplaced"], whole["throughput"]) == ({}, pytest.approx(answer["throughput"]))
    with pytest.raises(zoo.UserError):
        model.solve(batch | {"containers": {"isr": placed + 1}})


def test_slots_that_a_floor_leaves_empty_go_to_apps_that_were_not_profiled():
    batch = {"nodes": 1, "containers": {"redis": 8, "cron": 9}, "min_throughput": 0.95}
    answer = zoo.load("placement").solve(batch, partial=True, ignore="cron")
    assert answer["nodes"] == [{"redis": 1, "cron": 7}]
    assert answer["unplaced"] == {"redis": 7, "cron": 2}
