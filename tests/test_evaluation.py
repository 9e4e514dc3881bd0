import dataclasses
import json

import numpy as np
import pytest
from scipy import stats

import zoo
from zoo.cli.main import main
from zoo.evaluation.report import notes, print_report
from zoo.evaluation.statistics import estimate, gaps_in_percent, unpaired_difference, verdict

from helpers import KNAPSACK_GIN

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def barely_trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("barely")
    return [
        zoo.train(KNAPSACK_GIN, gin_param="Stage.steps=1", seed=seed, run_dir=folder / str(seed))
        for seed in (1, 2)
    ]


def test_the_interval_is_the_paired_t_interval():
    first, second = np.random.default_rng(0).normal(size=(2, 12))
    low, high = stats.ttest_rel(first, second).confidence_interval()
    assert estimate(first - second) == pytest.approx(
        {"mean": (low + high) / 2, "margin": (high - low) / 2}
    )


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([1, 1.1], "worse"),
        ([-1, -1.1], "better"),
        ([-1, -2], "level"),
        ([0, 0], "level"),
        ([-5], "level"),
    ],
)
def test_a_win_needs_an_interval_that_excludes_zero(losses, expected):
    assert verdict(estimate(np.array(losses, float))) == expected


def test_gaps_hold_for_negated_scores_and_zero():
    gaps = gaps_in_percent(np.array([11.0, -9, 0]), np.array([10.0, -10, 0]))
    assert gaps.tolist() == [10, 10, 0]


def test_the_interval_over_seeds_is_welchs():
    first, second = np.array([1.0, 1.4, 2.1]), np.array([0.2, 0.3, 0.1, 0.5, 0.3])
    low, high = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    expected = {"mean": (low + high) / 2, "margin": (high - low) / 2}
    assert unpaired_difference(first, second) == pytest.approx(expected)
    assert unpaired_difference(np.ones(2), np.zeros(3)) == {"mean": 1, "margin": 0}


def test_two_recipes_are_compared_over_their_seeds(knapsack_run, barely_trained):
    trained = [zoo.load(knapsack_run) for _ in range(2)]
    trained[1].record = dataclasses.replace(trained[1].record, seed=1)
    report = zoo.evaluate([*barely_trained, *trained], instances=20)
    poor, good = (row for row in report["rows"] if row["method"] == "policy")
    found = report["over_seeds"]["policy"]
    assert found["mean"] == pytest.approx(poor["score"]["mean"] - good["score"]["mean"])
    # Only the first pool varies, which leaves one degree of freedom.
    error = poor["deviation_between_runs"] / 2**0.5
    assert found["margin"] == pytest.approx(stats.t.ppf(0.975, 1) * error)
    assert notes(report)[-1].startswith("Over seeds, the policy of")


def test_one_instance_gets_no_verdict(knapsack_run, capsys):
    print_report(zoo.evaluate(knapsack_run, instances=1))
    printed = capsys.readouterr().out
    assert "on 1 instance (" in printed
    assert "no method is called better or worse" in printed
    assert "level" not in printed


def test_runs_that_differ_only_in_seed_are_pooled(knapsack_run, barely_trained):
    def policies(*models):
        rows = zoo.evaluate(models, instances=20)["rows"]
        return [row for row in rows if row["method"] == "policy"]

    trained, pooled = policies(knapsack_run, *barely_trained)
    assert (trained["runs"], pooled["runs"]) == (1, 2)
    apart = [policies(model)[0]["score"]["mean"] for model in barely_trained]
    assert pooled["score"]["mean"] == pytest.approx(np.mean(apart))
    assert pooled["deviation_between_runs"] == pytest.approx(np.std(apart, ddof=1))


def test_fail_if_worse(knapsack_run, barely_trained, tmp_path, capsys, refuses):
    good, bad = f"--model={knapsack_run}", f"--model={barely_trained[0].name}"
    output = tmp_path / "report.json"
    assert main(["evaluate", bad, good, "--fail_if_worse", f"--output={output}"]) == 1
    assert "is worse than that of" in capsys.readouterr().out
    assert json.loads(output.read_text())["first_against_second"]["policy"]["mean"] < 0
    for other, words in ((bad, "is better than"), (good, "is not clearly different")):
        assert main(["evaluate", good, other, "--fail_if_worse"]) == 0
        assert words in capsys.readouterr().out.splitlines()[-1]
    assert "two --model" in refuses("evaluate", good, "--fail_if_worse")
    assert "apart" in refuses("evaluate", good, "--model=offloading")


def test_a_problem_without_solvers_is_compared_with_the_untrained_policy(knapsack_run, monkeypatch):
    model = zoo.load(knapsack_run)
    monkeypatch.setattr(model.problem, "solvers", lambda model: {})
    report = zoo.evaluate(model, instances=20, iterations=1)
    print_report(report)
    assert "One pass of the policy is better than the untrained policy." in notes(report)
