"""`zoo evaluate`: compares models and solvers, and writes the report."""

from pathlib import Path

import zoo
from zoo.cli.common import INPUT_HELP, MODEL_HELP, define_budget_flags
from zoo.cli.flags import CommandLine
from zoo.cli.solve import _check_output
from zoo.core.problem import Budget
from zoo.errors import require
from zoo.files import atomic


def define_flags(line: CommandLine) -> None:
    line.define("model", list, [], MODEL_HELP)
    line.define("input", list, [], f"{INPUT_HELP} Without it, instances are generated.")
    line.define("instances", int, None, "How many instances, or rows of a table, to generate.")
    line.define(
        "output",
        str,
        None,
        "Also write the report to this file, as JSON. For uplift, a name that ends in .html "
        "gives a page.",
    )
    line.define("film", str, None, "For control: save a .gif of the first model's first episode.")
    line.define(
        "fail_if_worse",
        bool,
        False,
        "Exit with status 1 if the first model is significantly worse than the second.",
    )
    define_budget_flags(line, time_limit=0.1)


def run(line: CommandLine) -> int:
    from zoo.evaluation.comparison import compare, make_judge, save_film
    from zoo.evaluation.report import print_report

    given = line.parse_own("model")
    output, fail_if_worse = given.pop("output"), given.pop("fail_if_worse")
    models = [zoo.load(name) for name in given["model"]]
    options = line.parse_options(models[0].problem)
    budget = Budget(given["time_limit"], given["iterations"], given["seed"])
    require(not fail_if_worse or len(models) > 1, "--fail_if_worse needs two --model flags.")
    if output:
        _check_output(Path(output), list(map(Path, given["input"])))
    judge = make_judge(models, given["input"], given["instances"], given["seed"], options)
    wants_page = bool(output) and Path(output).suffix.lower() == ".html"
    require(
        judge.page or not wants_page,
        f"{models[0].problem.name} has no HTML report. Name a .json file.",
    )
    if given["film"]:
        save_film(models[0], judge, Path(given["film"]))
    report = compare(models, judge, budget)
    if judge.page and wants_page:
        atomic.write_text(Path(output), judge.page(report))
    elif output:
        atomic.write_json(Path(output), report)
    print_report(report)
    if not fail_if_worse:
        return 0
    pair = report["first_against_second"]
    require(report["instances"] > 1, "--fail_if_worse needs at least two instances to judge by.")
    return int(
        any(pair[name]["verdict"] == "worse" for name in ("policy", "export") if name in pair)
    )
