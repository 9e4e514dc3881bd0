"""`zoo solve`: answers each input, and writes the answers."""

from collections.abc import Sequence
from pathlib import Path

import zoo
from zoo import progress
from zoo.cli import hints
from zoo.cli.common import INPUT_HELP, MODEL_HELP, define_budget_flags, protect_model
from zoo.cli.flags import CommandLine
from zoo.core.inputs import list_sources
from zoo.core.methods import Budget
from zoo.files import figures, outputs


def define_flags(line: CommandLine) -> None:
    line.define_once("model", MODEL_HELP)
    line.define("input", list, [], INPUT_HELP)
    line.define("output", str, None, "Write the answers here instead of to standard output.")
    line.define(
        "method",
        str,
        "best",
        "How to answer: best (the network, then any search), policy (the network alone), "
        "export (as a server would), or the name of a classical solver.",
    )
    line.define(
        "plot",
        str,
        None,
        "Draw the answer in this .png, .svg or .pdf file, or for pathfinding, in a .gif. With "
        "several inputs, the files are numbered.",
    )
    line.define(
        "server",
        str,
        None,
        "Use the server at this REST address. --model is then the model's name there.",
    )
    define_budget_flags(line, time_limit=1.0)


def run(line: CommandLine) -> int:
    given = line.parse_own("model", "input")
    model: zoo.Model | zoo.ServedModel = zoo.load(given["model"], server=given["server"])
    options = model.options(line.parse_options(model.problem))
    budget = Budget(given["time_limit"], given["iterations"], given["seed"])
    model.check_method(given["method"])
    files = list_sources(model.problem, given["input"])
    output = None if given["output"] in (None, "", "-") else Path(given["output"])
    plots = _plot_paths(given["plot"], len(files), model.problem.animates)
    with outputs.claiming([("--output", output), *(("--plot", plot) for plot in plots)]):
        protect_model(model)
        # Every file is read before any is answered, so that a bad one leaves no partial output.
        instances = [model.read(file, options) for file in files]
        if output:
            model.problem.format.check_output(output)
        cases = list(zip(files, instances, plots, strict=True))
        answers = [
            {"input": str(file), **model.answer(instance, given["method"], budget, path)}
            for file, instance, path in progress.track(cases, given["method"])
        ]
        model.problem.format.write(answers, output)
    hints.print_summaries(model.problem, instances, answers, output)
    return 0


def _plot_paths(name: str | None, count: int, may_be_gif: bool) -> Sequence[Path | None]:
    """Returns where each input's answer is drawn. Several plots are numbered."""
    if not name:
        return [None] * count
    figures.check_path(plot := Path(name), may_be_gif)
    return [plot] if count == 1 else [plot.with_stem(f"{plot.stem}-{n + 1}") for n in range(count)]
