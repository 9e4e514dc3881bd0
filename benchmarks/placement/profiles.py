"""Training on profiles that list only some mixes: the throughput model's error, and the policy.

python -m benchmarks.placement.profiles [shipped] [metis] [7apps] [9apps] [30apps]
"""

import time

import zoo
from benchmarks.data import chosen, record
from benchmarks.placement.public import trained
from benchmarks.tables import write_row
from zoo.core.types import Json
from zoo.evaluation.report import interval, print_report
from zoo.problems.placement import generate_profile

SHIPPED = {"shipped": "placement", "metis": "placement/metis"}
ROWS = {
    "shipped": "Public, 7 apps (shipped)",
    "metis": "The same, `placement/metis`",
    "9apps": "Public, 9 apps, with `quick.gin`",
    "30apps": "Generated, 30 apps",
}


def write_table(name: str, report: Json) -> None:
    """Takes the report of `zoo.evaluate`, whose gains are over the best rule."""
    assert report["best_rule"] == "greedy", f"The best rule is now {report['best_rule']}."
    (policy,) = (row for row in report["rows"] if row["method"] == "policy")
    cells = {
        "Cross-validated error": f"{report['cross_validated_error']:.3f}",
        "Throughput that `policy` gains over `greedy`": interval(policy["against_best_rule"], 3),
        "Gap of `policy` to the best found": f"{policy['gap_percent']['mean']:.2f}%",
    }
    write_row("placement", ROWS[name], cells)


def main(names: list[str]) -> None:
    for name in names:
        started = time.monotonic()
        if name in SHIPPED:
            model = zoo.load(SHIPPED[name])
        elif name == "30apps":
            profile = generate_profile(apps=30, rows=4000, seed=1)
            run_dir = "runs/benchmarks/placement-30apps"
            model = zoo.train("placement/default", input=profile, run_dir=run_dir)
        else:
            model = trained(name, "default" if name == "7apps" else "quick", f"profile_{name}.csv")
        print(f"\n{name}: trained in {time.monotonic() - started:.0f} s")
        print_report(report := zoo.evaluate(model, instances=40, seed=1, time_limit=1))
        if name in SHIPPED:
            gaps = {row["method"]: row["gap_percent"]["mean"] for row in report["rows"]}
            keys = ("policy", "greedy", "exact") if name == "shipped" else ("policy",)
            record(SHIPPED[name], **{key: gaps[key] for key in keys})
        if name in ROWS:
            write_table(name, report)


if __name__ == "__main__":
    main(chosen([*SHIPPED, "7apps", "9apps", "30apps"]))
