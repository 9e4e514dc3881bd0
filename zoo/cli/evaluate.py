"""`zoo evaluate`: compares models and solvers, and writes the report."""

from pathlib import Path

import zoo
from zoo.cli.common import INPUT_HELP, MODEL_HELP, define_budget_flags, protect_model
from zoo.cli.flags import CommandLine
from zoo.core.methods import Budget
from zoo.errors import require
from zoo.files import atomic, outputs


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
    line.define("plot", str, None, "For inference: save a picture of latency against load.")
    line.define(
        "fail_if_worse",
        bool,
        False,
        "Exit with status 1 if the first model is significantly worse than the second.",
    )
    define_budget_flags(line, time_limit=0.1)


def run(line: CommandLine) -> int:
    from zoo.evaluation.comparison import check_plot, compare, make_judge, save_film, save_plot
    from zoo.evaluation.report import print_report

    given = line.parse_own("model")
    output, film, plot = (Path(given[x]) if given[x] else None for x in ("output", "film", "plot"))
    models, fail_if_worse = [zoo.load(name) for name in given["model"]], given["fail_if_worse"]
    options = line.parse_options(models[0].problem)
    budget = Budget(given["time_limit"], given["iterations"], given["seed"])
    require(not fail_if_worse or len(models) > 1, "--fail_if_worse needs two --model flags.")
    with outputs.claiming([("--output", output), ("--film", film), ("--plot", plot)]):
        for model in models:
            protect_model(model)
        judge = make_judge(models, given["input"], given["instances"], given["seed"], options)
        named = output and outputs.format_named_by(output)
        require(
            named in (None, "JSON") or (named == "a page" and judge.page),
            f"--output={output} names {named}, but the report of {models[0].problem.name} is "
            f"JSON. Use a name that ends in .json{' or .html' if judge.page else ''}.",
        )
        if plot:
            check_plot(judge, plot)
        if film:
            save_film(models[0], judge, film)
        report = compare(models, judge, budget)
    if output and judge.page and named == "a page":
        atomic.write_text(output, judge.page(report))
    elif output:
        atomic.write_json(output, report)
    print_report(report)
    if plot:
        save_plot(judge, report, plot)
    if not fail_if_worse:
        return 0
    pair = report["first_against_second"]
    require(report["instances"] > 1, "--fail_if_worse needs at least two instances to judge by.")
    return int(
        any(pair[name]["verdict"] == "worse" for name in ("policy", "export") if name in pair)
    )
