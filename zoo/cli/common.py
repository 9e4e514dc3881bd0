"""What several commands share: flags, their help, and finding the problem that they are about."""

import zoo
from zoo.cli.flags import CommandLine
from zoo.core import registry
from zoo.core.inputs import as_list
from zoo.core.model import CONFIG_FILE, RECORD_FILE, WEIGHTS_FILE
from zoo.core.problem import Problem
from zoo.core.types import Json
from zoo.files import outputs

MODEL_HELP = "A shipped model's name (see `zoo list`), a run directory or an export directory."
INPUT_HELP = "An input file, or a folder of them."


def define_budget_flags(line: CommandLine, time_limit: float) -> None:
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


def problems_in_question(line: CommandLine) -> list[Problem]:
    """Returns the problem that --model or --gin_file points to, or else all of the zoo's."""
    given = line.parse_own()
    if given.get("gin_file"):
        return [problem_to_train(given)]
    if given.get("model") and not given.get("server"):
        return [zoo.load(as_list(given["model"])[0]).problem]
    return [registry.find_problem(name) for name in registry.built_in_names()]


def problem_to_train(train_flags: Json) -> Problem:
    from zoo.training.command import command_config

    config = command_config(*(train_flags[name] for name in ("gin_file", "gin_param", "run_dir")))
    return registry.find_problem(config.problem, config.imports)


def protect_model(model: "zoo.Model | zoo.ServedModel") -> None:
    """Refuses to write over a file that the model needs in order to load or to resume."""
    if isinstance(model, zoo.Model):
        names = RECORD_FILE, WEIGHTS_FILE, CONFIG_FILE, "run.json"
        outputs.protect(*filter(None, map(model.companion, names)))
