"""Runs `tensorflow_model_server` itself, on the models that the built-in server would serve."""

import contextlib
import logging
import subprocess
from collections.abc import Sequence
from pathlib import Path

from zoo.errors import ZooError
from zoo.exporting import deployment
from zoo.files import atomic
from zoo.serving.listening import Listening
from zoo.serving.roster import Roster

_log = logging.getLogger(__name__)

NAME = "tensorflow_model_server"


def run(
    binary: str, roster: Roster, listening: Listening, extra: Sequence[str], scratch: Path
) -> None:
    """Returns when the server has been stopped. Its files are written to the folder `scratch`."""

    def write_config() -> None:
        # The user's file has the paths inside a container, so the server reads a copy.
        if (content := deployment.to_text(roster.models().values())) != config.read_text("utf-8"):
            atomic.write_text(config, content)

    (config := scratch / deployment.MODELS_FILE).touch()
    write_config()
    deployment.write_monitoring(scratch)
    ports = f"--rest_api_port={listening.rest_api_port}", f"--port={listening.port}"
    _log.warning(
        "%s listens on every interface, whatever --host says. Add --built_in to avoid that.", NAME
    )
    _log.info("%s", listening.announcement(binary, roster.models()))
    with subprocess.Popen([binary, *deployment.server_flags(scratch), *ports, *extra]) as process:
        try:
            while process.returncode is None:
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
