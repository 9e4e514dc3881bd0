"""`zoo serve`: finds or makes the exports, and starts TF Serving or else the built-in server."""

import logging
import shutil
import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path

from zoo.cli.common import MODEL_HELP
from zoo.cli.flags import CommandLine
from zoo.core import registry
from zoo.errors import require
from zoo.exporting import layout, model_config
from zoo.models import Model, export, load
from zoo.serving import binary
from zoo.serving.listening import Listening
from zoo.serving.roster import Roster
from zoo.serving.settings import Settings

_log = logging.getLogger(__name__)


def define_flags(line: CommandLine) -> None:
    line.define(
        "model",
        list,
        [],
        f"{MODEL_HELP} It may also be a folder of exports or a models.config file. "
        "Write NAME=MODEL to serve it under another name.",
    )
    line.define("rest_api_port", int, 8501, "The port of the REST API, or 0 for any free one.")
    line.define("port", int, 8500, "The port of the gRPC API, or 0 for any free one.")
    line.define(
        "host",
        str,
        "127.0.0.1",
        "The address to listen on, or 0.0.0.0 for every interface, which TF Serving needs.",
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


def run(line: CommandLine) -> int:
    extra = line.take_rest()
    given = line.parse_own("model")
    line.parse_options()
    listening = Listening(*map(given.pop, ("host", "rest_api_port", "port")))
    models, built_in = given.pop("model"), given.pop("built_in")
    serve(models, listening, Settings(**given), built_in, extra)
    return 0


def serve(
    models: Sequence[str],
    listening: Listening,
    settings: Settings,
    built_in: bool,
    extra: Sequence[str],
) -> None:
    """Returns when the server has been stopped. `extra` holds flags for TF Serving."""
    sources: dict[str, Path | Model] = {}
    collections = []
    for given in models:
        if collection := _collection(given):
            collections.append(collection)
            continue
        name, source = _resolve(given)
        layout.check_name(name, "Write --model=NAME=MODEL.")
        require(name not in sources, f"Two models are named '{name}'. Write --model=NAME=MODEL.")
        sources[name] = source
    program = _tf_serving(listening.host, settings, built_in, extra)
    listening = listening.checked()
    with tempfile.TemporaryDirectory(prefix="zoo-serve-") as scratch:
        # Until a server takes it over, SIGTERM must clean up as Ctrl-C does.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        bases = {
            name: source
            if isinstance(source, Path)
            else export(source, Path(scratch, "exports", name)).parent
            for name, source in sources.items()
        }
        roster = Roster(bases, collections)
        if program:
            binary.run(program, roster, listening, extra, Path(scratch))
        else:
            from zoo.serving import built_in as server

            server.run(roster, listening, settings)


def _tf_serving(host: str, settings: Settings, built_in: bool, extra: Sequence[str]) -> str | None:
    """Returns the path of TF Serving, if it is installed and can honour every flag."""
    program, own_flags = shutil.which(binary.NAME), settings.changed_flags()
    if built_in:
        obstacle = "--built_in is given"
    elif not program:
        obstacle = f"{binary.NAME} is not on PATH"
    elif host != binary.HOST:
        obstacle = f"{binary.NAME} listens on every interface, which needs --host={binary.HOST}"
    elif own_flags:
        obstacle = f"{binary.NAME} has no {', '.join(own_flags)}"
    else:
        return program
    require(
        not extra,
        f"The flags after -- are for TF Serving, but the built-in server would run: {obstacle}.",
    )
    if program and not built_in:
        _log.info("Starting the built-in server, since %s.", obstacle)
    return None


def _collection(given: str) -> Path | None:
    """Returns the configuration file or the folder of exports that --model names, if it is one."""
    path = Path(given).resolve()
    is_one_model = layout.versions(path) or layout.versions(path / "export")
    if given in registry.shipped_models() or is_one_model or (path / "run.json").exists():
        return None
    config = (
        path if path.suffix == ".config" and path.is_file() else path / model_config.MODELS_FILE
    )
    if config.is_file():
        _mention_unlisted(config)
        return config
    return path if layout.models(path) else None


def _mention_unlisted(config: Path) -> None:
    listed = {Path(model.base_path) for model in model_config.local_entries(config)}
    names = [x for x in layout.models(config.parent) if (config.parent / x).resolve() not in listed]
    if names:
        _log.info("Leaving out %s, which %s does not list.", ", ".join(names), config)


def _resolve(given: str) -> tuple[str, Path | Model]:
    """Returns a served name, with the folder of versions to watch or the model to export first."""
    name, _, source = given.partition("=")
    if not source or Path(given).exists():
        name, source = "", given
    folder = Path(source).resolve()
    if source in registry.shipped_models():
        require(
            not (layout.versions(folder) or layout.versions(folder / "export")),
            f"'{source}' is both a shipped model and an export here. Write ./{source} for the "
            "export, or start the server in another folder for the shipped model.",
        )
    else:
        require(
            not (folder / layout.GRAPH_FILE).exists(),
            f"{source} is one version of an export. Name the folder above it.",
        )
        own = (layout.CANARY, layout.WITHDRAWN) if layout.versions(folder) else ()
        several = [each for each in layout.models(folder) if each not in own]
        require(
            not (several and layout.versions(folder)),
            f"{source} holds both versions and the models {', '.join(several)}. Move the numbered "
            "folders into a model's folder of their own.",
        )
        for base in (folder / "export", Path(source).absolute()):
            if layout.versions(base):
                return name or folder.name, base
    model = load(source)
    return name or model.served_name, model
