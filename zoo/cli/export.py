"""`zoo export`: publishes a model, or promotes or withdraws a canary."""

from pathlib import Path

import zoo
from zoo.cli.common import MODEL_HELP
from zoo.cli.flags import CommandLine
from zoo.core.types import Json
from zoo.errors import either, require
from zoo.exporting import canaries, deployment, layout, model_config
from zoo.models import PORTABLE_SUFFIXES

_EXPORT_INPUT = (
    "For uplift, a table of customers to fit the budget to. For pathfinding, a scenario "
    "with a stream of goals, whose map is built into the export."
)


def define_flags(line: CommandLine) -> None:
    line.define("model", list, [], MODEL_HELP)
    line.define(
        "export_dir",
        str,
        None,
        "The folder that holds the model's numbered versions. With several models, each gets "
        "its own folder inside it.",
    )
    line.define(
        "output",
        str,
        None,
        "For control: write one file instead, for LiteRT (.tflite) or for ONNX Runtime (.onnx).",
    )
    line.define(
        "force", bool, False, "Publish even if a changed signature would break existing clients."
    )
    line.define("input", list, [], _EXPORT_INPUT)
    line.define(
        "canary", bool, False, "Serve the new version as NAME-canary, beside the stable one."
    )
    line.define(
        "promote", bool, False, "Make the canary the stable version. Use it without --model."
    )
    line.define(
        "roll_back",
        bool,
        False,
        "Withdraw the canary, or if there is none, undo --promote. Use it without --model.",
    )


def run(line: CommandLine) -> int:
    if (given := line.parse_own())["promote"] or given["roll_back"]:
        return _promote_or_roll_back(line, given)
    if given["output"]:
        return _write_one_file(line, given)
    line.parse_own("model", "export_dir")
    models, base = [zoo.load(name) for name in given["model"]], Path(given["export_dir"])
    options = line.parse_options(models[0].problem)
    require(
        len(models) == 1 or not (options or given["input"]),
        "Flags that change an export need a single --model. Export the models one by one.",
    )
    several = len(models) > 1 or (base / model_config.MODELS_FILE).exists()
    folders = [base / model.served_name for model in models] if several else [base]
    require(
        len(set(folders)) == len(folders),
        "Two of the models have the same folder name. Export them with separate commands.",
    )
    for folder in folders if several else []:
        layout.check_name(folder.name, "Rename its folder.")
    flags = {name: given[name] for name in ("force", "canary", "input")}
    for model, folder in zip(models, folders, strict=True):
        print(zoo.export(model, folder, **flags, **options))
    if several:
        deployment.write_deployment(base)
    return 0


def _write_one_file(line: CommandLine, given: Json) -> int:
    names, path = line.parse_own("model")["model"], Path(given["output"])
    require(
        len(names) == 1 and not given["export_dir"],
        "--output takes a single --model, and no --export_dir.",
    )
    require(
        path.suffix.lower() in PORTABLE_SUFFIXES and not path.is_dir(),
        f"--output={path} must name a file that ends in {either(PORTABLE_SUFFIXES)}.",
    )
    model = zoo.load(names[0])
    options = line.parse_options(model.problem)
    print(zoo.export(model, path, canary=given["canary"], input=given["input"], **options))
    return 0


def _promote_or_roll_back(line: CommandLine, given: Json) -> int:
    line.parse_options()
    require(
        not (given["model"] or given["canary"] or (given["promote"] and given["roll_back"])),
        "Give --promote or --roll_back with nothing but the model's --export_dir.",
    )
    base = Path(line.parse_own("export_dir")["export_dir"])
    require(layout.versions(base), f"{base} holds no versions. Name one model's export directory.")
    if given["promote"]:
        canaries.promote(base, given["force"])
    else:
        canaries.roll_back(base)
    return 0
