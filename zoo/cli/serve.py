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
from zoo.exporting import deployment, layout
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
    configs = [path for given in models if (path := _config_of(given))]
    for given in models:
        for name, source in _resolve(given):
            layout.check_name(name, "Write --model=NAME=MODEL.")
            require(
                name not in sources, f"Two models are named '{name}'. Write --model=NAME=MODEL."
            )
            sources[name] = source
    listening, program = listening.checked(), None if built_in else shutil.which(binary.NAME)
    require(
        program or not extra,
        f"The flags after -- are for {binary.NAME}, but the built-in server would run.",
    )
    if program and (ignored := settings.changed_flags()):
        _log.warning("%s ignores %s. Add --built_in to use them.", binary.NAME, ", ".join(ignored))
    with tempfile.TemporaryDirectory(prefix="zoo-serve-") as scratch:
        # Until a server takes it over, SIGTERM must clean up as Ctrl-C does.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        bases = {
            name: source
            if isinstance(source, Path)
            else export(source, Path(scratch, "exports", name)).parent
            for name, source in sources.items()
        }
        roster = Roster(bases, configs)
        if program:
            binary.run(program, roster, listening, extra, Path(scratch))
        else:
            from zoo.serving import built_in as server

            server.run(roster, listening, settings)


def _config_of(given: str) -> Path | None:
    """Returns the configuration that --model names, as a file or as the folder that holds it."""
    path = Path(given).resolve()
    if given in registry.shipped_models() or layout.versions(path) or (path / "run.json").exists():
        return None
    path = path if path.suffix == ".config" and path.is_file() else path / deployment.MODELS_FILE
    return path if path.is_file() else None


def _unlisted(config: Path) -> list[tuple[str, Path | Model]]:
    listed = [x for x in deployment.local_models(config) if layout.versions(Path(x.base_path))]
    taken, bases = {model.name for model in listed}, {Path(model.base_path) for model in listed}
    folders = [config.parent / name for name in layout.models(config.parent) if name not in taken]
    names = [folder.name for folder in folders if folder.resolve() not in bases]
    if names:
        _log.warning("%s does not list %s. They are served all the same.", config, ", ".join(names))
    return [(name, config.parent / name) for name in names]


def _resolve(given: str) -> list[tuple[str, Path | Model]]:
    """Returns, by name, the folders of versions to watch and the models to export first."""
    if config := _config_of(given):
        return [] if Path(given).is_file() else _unlisted(config)
    name, _, source = given.partition("=")
    if not source or Path(given).exists():
        name, source = "", given
    folder = Path(source).resolve()
    if source not in registry.shipped_models():
        require(
            not (folder / layout.GRAPH_FILE).exists(),
            f"{source} is one version of an export. Name the folder above it.",
        )
        several = layout.models(folder)
        require(
            not (several and layout.versions(folder)),
            f"{source} holds both versions and the models {', '.join(several)}. Move the numbered "
            "folders into a model's folder of their own.",
        )
        for base in (folder / "export", Path(source).absolute()):
            if layout.versions(base):
                return [(name or folder.name, base)]
        if several and not name:
            return [(each, folder / each) for each in several]
    model = load(source)
    return [(name or model.served_name, model)]
