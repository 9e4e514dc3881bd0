"""Runs `tensorflow_model_server` itself, on the models that the built-in server would serve."""

import contextlib
import logging
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

from zoo.errors import ZooError, require
from zoo.exporting import deployment, layout, model_config
from zoo.files import atomic
from zoo.serving.listening import Listening
from zoo.serving.roster import Roster

_log = logging.getLogger(__name__)

NAME = "tensorflow_model_server"
HOST = "0.0.0.0"
"""TF Serving listens on every interface, and has no flag to change that."""


def run(
    binary: str, roster: Roster, listening: Listening, extra: Sequence[str], scratch: Path
) -> None:
    """Returns when the server has been stopped. Its files are written to the folder `scratch`."""
    _check(roster, extra)
    config, is_ready = scratch / model_config.MODELS_FILE, False

    def write_config() -> None:
        # The user's file has the paths inside a container, so the server reads a copy. A model
        # that does not load stops the server from starting, so the canaries join it later.
        models = roster.models() | (roster.canaries() if is_ready else {})
        if (content := model_config.to_text(models.values())) != config.read_text("utf-8"):
            atomic.write_text(config, content)

    config.touch()
    write_config()
    deployment.write_monitoring(scratch)
    ports = f"--rest_api_port={listening.rest_api_port}", f"--port={listening.port}"
    with subprocess.Popen([binary, *deployment.server_flags(config), *ports, *extra]) as process:
        try:
            while process.returncode is None:
                # It opens the REST port last, when every model has loaded.
                if not is_ready and (is_ready := _is_open(listening.rest_api_port)):
                    _log.info("%s", listening.announcement(binary, roster.models()))
                write_config()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(1)
        except KeyboardInterrupt:
            return
        finally:
            process.terminate()
    if process.returncode:
        raise ZooError(
            f"{NAME} ended with status {process.returncode}, for the reason that it gives above."
        )


def _check(roster: Roster, extra: Sequence[str]) -> None:
    for name, model in roster.models().items():
        require(
            model_config.is_in_bucket(model) or layout.versions(Path(model.base_path)),
            f"{NAME} would wait for ever for a version of '{name}' in {model.base_path}. "
            "Export one, or remove the model from models.config.",
        )
    given = dict(flag.partition("=")[::2] for flag in extra)
    for flag in ("--port", "--rest_api_port"):
        require(flag not in given, f"Give {flag} before the --.")
    if batching := given.get("--batching_parameters_file"):
        deployment.refuse_padding([Path(batching)])


def _is_open(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False
