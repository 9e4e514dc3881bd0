"""The commands: each declares its flags and hands them to the Python API."""

import dataclasses
import functools
import json
import textwrap
from collections.abc import Callable
from pathlib import Path

import zoo
from zoo import progress
from zoo.cli import hints
from zoo.cli.flags import CommandLine
from zoo.cli.headlines import read_headlines
from zoo.core import registry
from zoo.core.inputs import as_list, list_sources
from zoo.core.model import EVALUATION_FILE
from zoo.core.problem import Budget, Problem
from zoo.core.types import Json
from zoo.errors import require
from zoo.exporting import deployment, labels, layout
from zoo.files import atomic, datasets, figures
from zoo.serving.listening import Listening
from zoo.serving.settings import Settings

_MODEL = "A shipped model's name (see `zoo list`), a run directory or an export directory."
_INPUT = "An input file, or a folder of them."
_EXPORT_INPUT = (
    "For uplift, a table of customers to fit the budget to. For pathfinding, a scenario "
    "with a stream of goals, whose map is built into the export."
)


@dataclasses.dataclass(frozen=True)
class Command:
    """One word after `zoo`."""

    summary: str
    define_flags: Callable[[CommandLine], None]
    run: Callable[[CommandLine], int]
    problems: Callable[[CommandLine], list[Problem]] = lambda _: []
    """Those whose flags its help lists."""


def _problems_in_question(line: CommandLine) -> list[Problem]:
    """The one that --model or --gin_file points to; without those, all of the zoo's."""
    given = line.parse_own()
    if given.get("gin_file"):
        return [_problem_of(given)]
    if given.get("model") and not given.get("server"):
        return [zoo.load(as_list(given["model"])[0]).problem]
    return [registry.find_problem(name) for name in registry.built_in_names()]


def _problem_of(train_flags: Json) -> Problem:
    from zoo.training.command import command_config

    config = command_config(*(train_flags[name] for name in ("gin_file", "gin_param", "run_dir")))
    return registry.find_problem(config.problem, config.imports)


def _train_flags(line: CommandLine) -> None:
    line.define(
        "gin_file",
        list,
        [],
        "The training recipe: a gin file's path, or a packaged name such as routing/quick.",
    )
    line.define(
        "gin_param", list, [], "A gin binding that overrides the files, such as Stage.steps=500."
    )
    line.define("input", list, [], f"{_INPUT} Without it, instances are generated.")
    line.define(
        "run_dir",
        str,
        None,
        "The folder for the run's weights, report and export. Given alone, it resumes that run.",
    )
    line.define("init", str, None, f"The model to fine-tune. {_MODEL}")
    line.define(
        "seed", int, None, "The random seed for the first weights and every batch. Default: 0."
    )
    line.define("workers", int, 1, "How many processes train together on this machine's CPU.")
    line.define(
        "devices",
        int,
        None,
        "How many GPUs to use. The default is all of them. Without GPUs, the CPU is split "
        "into this many devices.",
    )


def _train(line: CommandLine) -> int:
    from zoo.evaluation.report import print_report
    from zoo.training.workers import place_in_cluster

    given = line.parse_own()
    if not given["run_dir"]:
        line.parse_own("gin_file")
    options = line.parse_options(_problem_of(given))
    model = zoo.train(**given, **options)
    if place_in_cluster()[1] == 0:
        print_report(json.loads(Path(model.name, EVALUATION_FILE).read_text(encoding="utf-8")))
        hints.print_next_commands(model)
    return 0


def _budget_flags(line: CommandLine, time_limit: float) -> None:
    line.define(
        "time_limit", float, time_limit, "The seconds that a search may take on each instance."
    )
    line.define(
        "iterations",
        int,
        None,
        "Search for this many rounds instead of a time, so that the answer is repeatable.",
    )
    line.define("seed", int, 0, "The random seed.")


def _evaluate_flags(line: CommandLine) -> None:
    line.define("model", list, [], _MODEL)
    line.define("input", list, [], f"{_INPUT} Without it, instances are generated.")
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
    _budget_flags(line, time_limit=0.1)


def _evaluate(line: CommandLine) -> int:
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


def _solve_flags(line: CommandLine) -> None:
    line.define_once("model", _MODEL)
    line.define("input", list, [], _INPUT)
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
    _budget_flags(line, time_limit=1.0)


def _solve(line: CommandLine) -> int:
    given = line.parse_own("model", "input")
    model: zoo.Model | zoo.ServedModel = zoo.load(given["model"], server=given["server"])
    options = model.options(line.parse_options(model.problem))
    budget = Budget(given["time_limit"], given["iterations"], given["seed"])
    model.check_method(given["method"])
    files = list_sources(model.problem, given["input"])
    plots: list[Path | None] = [None] * len(files)
    if given["output"]:
        _check_output(Path(given["output"]), files)
    if given["plot"]:
        plot = Path(given["plot"])
        figures.check_path(plot, model.problem.animates)
        numbered = [plot.with_stem(f"{plot.stem}-{n + 1}") for n in range(len(files))]
        plots = [plot] if len(files) == 1 else [*numbered]

    # Every file is read before any is answered, so that a bad one leaves no partial output.
    instances = [model.read(file, options) for file in files]
    cases = list(zip(files, instances, plots, strict=True))
    answers = [
        {"input": str(file), **model.answer(instance, given["method"], budget, path)}
        for file, instance, path in progress.track(cases, given["method"])
    ]
    model.problem.format.write(answers, Path(given["output"]) if given["output"] else None)
    hints.print_summaries(model.problem, instances, answers)
    return 0


def _check_output(output: Path, inputs: list[Path]) -> None:
    atomic.check_writable(output)
    files = (part for path in inputs if path.exists() for part in datasets.parts_of(path))
    require(
        not (output.is_file() and any(map(output.samefile, files))),
        f"--output={output} is also an input, and would be overwritten. Choose another name.",
    )


def _export_flags(line: CommandLine) -> None:
    line.define("model", list, [], _MODEL)
    line.define(
        "export_dir",
        str,
        None,
        "The folder that holds the model's numbered versions. With several models, each gets "
        "its own folder inside it.",
    )
    line.define(
        "force", bool, False, "Publish even if a changed signature would break existing clients."
    )
    line.define("input", list, [], _EXPORT_INPUT)
    line.define("canary", bool, False, "Serve the new version beside the stable one, as a canary.")
    line.define(
        "promote", bool, False, "Make the canary the stable version. Use it without --model."
    )
    line.define(
        "roll_back",
        bool,
        False,
        "Withdraw the canary, or if there is none, undo --promote. Use it without --model.",
    )


def _relabel(line: CommandLine, given: Json) -> int:
    line.parse_options()
    require(
        not (given["model"] or given["canary"] or (given["promote"] and given["roll_back"])),
        "Give --promote or --roll_back with nothing but the model's --export_dir.",
    )
    base = Path(line.parse_own("export_dir")["export_dir"])
    require(layout.versions(base), f"{base} holds no versions. Name one model's export directory.")
    (labels.promote if given["promote"] else labels.roll_back)(base)
    return 0


def _export(line: CommandLine) -> int:
    if (given := line.parse_own())["promote"] or given["roll_back"]:
        return _relabel(line, given)
    line.parse_own("model", "export_dir")
    models, base = [zoo.load(name) for name in given["model"]], Path(given["export_dir"])
    options = line.parse_options(models[0].problem)
    require(
        len(models) == 1 or not (options or given["input"]),
        "Flags that change an export need a single --model. Export the models one by one.",
    )
    several = len(models) > 1 or (base / deployment.MODELS_FILE).exists()
    folders = [base / model.served_name for model in models] if several else [base]
    require(
        len(set(folders)) == len(folders),
        "Two of the models have the same folder name. Export them with separate commands.",
    )
    for folder in folders if several else []:
        layout.check_name(folder.name, "Rename its folder.")
    for model, folder in zip(models, folders, strict=True):
        publish = functools.partial(
            zoo.export, model, folder, force=given["force"], input=given["input"], **options
        )
        version = labels.release_canary(folder, publish) if given["canary"] else publish()
        labels.warn_if_not_live(version)
        print(version)
    if several:
        deployment.write_deployment(base)
    return 0


def _serve_flags(line: CommandLine) -> None:
    line.define(
        "model",
        list,
        [],
        f"{_MODEL} It may also be a folder of exports or a models.config file. "
        "Write NAME=MODEL to serve it under another name.",
    )
    line.define("rest_api_port", int, 8501, "The port of the REST API, or 0 for any free one.")
    line.define("port", int, 8500, "The port of the gRPC API, or 0 for any free one.")
    line.define(
        "host", str, "127.0.0.1", "The address to listen on, or 0.0.0.0 for every interface."
    )
    line.define("built_in", bool, False, "Use zoo's server even if TF Serving is installed.")
    for name, kind, meaning in (
        ("max_request_mib", int, "The size of the largest request that is accepted, in MiB."),
        ("max_reply_mib", int, "The size of the largest reply's tensors, in MiB."),
        ("max_queue", int, "How many requests may wait for each model. Any more get 503."),
        ("request_timeout", float, "The seconds from a request's arrival until it is cancelled."),
        (
            "access_log",
            str,
            "A file that gets a JSON line for each request, or - for standard output.",
        ),
    ):
        line.define(name, kind, getattr(Settings, name), meaning)


def _serve(line: CommandLine) -> int:
    from zoo.cli.serve import serve

    extra = line.take_rest()
    given = line.parse_own("model")
    line.parse_options()
    listening = Listening(*map(given.pop, ("host", "rest_api_port", "port")))
    models, built_in = given.pop("model"), given.pop("built_in")
    serve(models, listening, Settings(**given), built_in, extra)
    return 0


def _extender_flags(line: CommandLine) -> None:
    line.define_once("model", f"A model for packing or placement. {_MODEL}")
    line.define(
        "server",
        str,
        None,
        "Use the server at this REST address. --model is then the model's name there.",
    )
    line.define(
        "kubeconfig",
        str,
        None,
        "The kubeconfig file. The default is kubectl's, or else the cluster that this runs in.",
    )
    line.define(
        "host", str, "127.0.0.1", "The address to listen on, or 0.0.0.0 for every interface."
    )
    line.define("port", int, 8888, "The port that kube-scheduler calls, or 0 for any free one.")
    line.define("app_label", str, "app", "For placement: the label that names a pod's app.")


def _extender(line: CommandLine) -> int:
    from zoo.cli.extender import run_extender

    given = line.parse_own("model")
    model: zoo.Model | zoo.ServedModel = zoo.load(given["model"], server=given["server"])
    run_extender(model, line.parse_options(model.problem), given)
    return 0


def _list(line: CommandLine) -> int:
    line.parse_options()
    headlines = read_headlines().values()
    for name in registry.shipped_models():
        own = [headline for headline in headlines if headline.model == name]
        print(f"{name}: {own[0].decides}")
        for headline in own:
            text = textwrap.fill(f"{headline.result} {headline.credit}", 98, break_on_hyphens=False)
            print(textwrap.indent(text, "  "))
    return 0


COMMANDS = {
    "train": Command(
        "Train a model, compare it with classical solvers and export it.",
        _train_flags,
        _train,
        _problems_in_question,
    ),
    "evaluate": Command(
        "Compare models and classical solvers on the same instances.",
        _evaluate_flags,
        _evaluate,
        _problems_in_question,
    ),
    "solve": Command(
        "Solve each input, and write the answer as a line of JSON or as a table.",
        _solve_flags,
        _solve,
        _problems_in_question,
    ),
    "export": Command(
        "Export a model as the next version of a SavedModel, ready for serving.",
        _export_flags,
        _export,
    ),
    "serve": Command(
        "Serve models over TF Serving's REST and gRPC APIs. Flags after -- go to TF Serving.",
        _serve_flags,
        _serve,
    ),
    "extender": Command(
        "Advise a Kubernetes scheduler on where to put pods.",
        _extender_flags,
        _extender,
        lambda line: [p for p in _problems_in_question(line) if type(p).ranker != Problem.ranker],
    ),
    "list": Command("Show the shipped models and their results.", lambda _: None, _list),
}
