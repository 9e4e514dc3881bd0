"""`zoo train`: trains a model, and prints its report."""

import json
from pathlib import Path

import zoo
from zoo.cli import hints
from zoo.cli.common import INPUT_HELP, MODEL_HELP, problem_to_train
from zoo.cli.flags import CommandLine
from zoo.core.model import EVALUATION_FILE


def define_flags(line: CommandLine) -> None:
    line.define(
        "gin_file",
        list,
        [],
        "The training recipe: a gin file's path, or a packaged name such as routing/quick.",
    )
    line.define(
        "gin_param", list, [], "A gin binding that overrides the files, such as Stage.steps=500."
    )
    line.define("input", list, [], f"{INPUT_HELP} Without it, instances are generated.")
    line.define(
        "run_dir",
        str,
        None,
        "The folder for the run's weights, report and export. Given alone, it resumes that run.",
    )
    line.define("init", str, None, f"The model to fine-tune. {MODEL_HELP}")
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


def run(line: CommandLine) -> int:
    from zoo.evaluation.report import print_report
    from zoo.training.workers import place_in_cluster

    given = line.parse_own()
    if not given["run_dir"]:
        line.parse_own("gin_file")
    options = line.parse_options(problem_to_train(given))
    model = zoo.train(**given, **options)
    if place_in_cluster()[1] == 0:
        print_report(json.loads(Path(model.name, EVALUATION_FILE).read_text(encoding="utf-8")))
        hints.print_next_commands(model)
    return 0
