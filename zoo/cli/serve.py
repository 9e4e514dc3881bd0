"""`zoo serve`: finds or makes the exports, and starts TF Serving or else the built-in server."""

import logging
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from zoo.core import registry
from zoo.errors import ZooError, require
from zoo.exporting import deployment, layout
from zoo.models import Model, export, load
from zoo.serving.listening import Listening

_log = logging.getLogger(__name__)

_BINARY = "tensorflow_model_server"


def serve(models: Sequence[str], listening: Listening, built_in: bool) -> None:
    """Returns when the server has been stopped."""
    sources: dict[str, Path | Model] = {}
    for given in models:
        for name, source in _resolve(given):
            layout.check_name(name, "Write --model=NAME=MODEL.")
            require(
                name not in sources, f"Two models are named '{name}'. Write --model=NAME=MODEL."
            )
            sources[name] = source
    listening, binary = listening.checked(), None if built_in else shutil.which(_BINARY)
    with tempfile.TemporaryDirectory(prefix="zoo-serve-") as scratch:
        # Until a server takes it over, SIGTERM must clean up as Ctrl-C does.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        bases = {
            name: source if isinstance(source, Path) else export(source, Path(scratch, name)).parent
            for name, source in sources.items()
        }
        if binary:
            _run_binary(binary, bases, listening, Path(scratch, ".models.config"))
        else:
            from zoo.serving import built_in as server

            server.run(bases, listening)


def _resolve(given: str) -> list[tuple[str, Path | Model]]:
    """By name, a folder of versions to watch, or a model to export first."""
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
        for base in (folder / "export", folder):
            if layout.versions(base):
                return [(name or folder.name, base)]
        if several and not name:
            return [(each, folder / each) for each in several]
    model = load(source)
    return [(name or model.served_name, model)]


def _run_binary(binary: str, bases: dict[str, Path], listening: Listening, config: Path) -> None:
    config.write_text(deployment.models_config(bases), encoding="utf-8")
    flags = {
        "model_config_file": config,
        "rest_api_port": listening.rest_api_port,
        "port": listening.port,
    }
    _log.warning(
        "%s listens on every interface, whatever --host says, and ignores --max_request_mib. "
        "Add --built_in to avoid that.",
        _BINARY,
    )
    _log.info("%s", listening.announcement(binary, bases))
    with subprocess.Popen([binary, *(f"--{k}={value}" for k, value in flags.items())]) as process:
        try:
            status = process.wait()
        except KeyboardInterrupt:
            process.terminate()
            return
    if status:
        raise ZooError(f"{_BINARY} ended with status {status}, for the reason that it gives above.")
