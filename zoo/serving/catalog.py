"""The models that the built-in server holds, each at the highest version that loads."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tensorflow_serving.apis import get_model_metadata_pb2, get_model_status_pb2, model_pb2

from zoo.exporting import layout
from zoo.exporting.servable import Servable
from zoo.exporting.statuses import ServingError

_log = logging.getLogger(__name__)

_RETRY_SECONDS = 60
_UNKNOWN_ERROR = 2


class Version(NamedTuple):
    number: int
    servable: Servable


class _Failure(NamedTuple):
    message: str
    files: object
    """The folder's listing at the time. If it changes, loading is retried at once."""
    time: float


class Catalog:
    """The loaded models. Other threads read during a refresh, so each change is one assignment."""

    def __init__(self, bases: Mapping[str, Path]):
        self.bases = dict(bases)
        self._live: dict[str, Version] = {}
        self._states: dict[str, dict[int, tuple[str, str]]] = {name: {} for name in bases}
        self._failures: dict[Path, _Failure] = {}

    def refresh(self) -> None:
        """Loads the newest version of each model. The old one serves until the new one is warm."""
        for name, base in self.bases.items():
            for folder in reversed(layout.versions(base)):
                is_live = name in self._live and self._live[name].servable.folder == folder
                if is_live or self._try(name, folder):
                    break

    def find(self, spec: model_pb2.ModelSpec) -> Version:
        if spec.HasField("version_label"):
            raise ServingError.invalid(f"Unrecognized servable version label: {spec.version_label}")
        live, is_specific = self._live.get(spec.name), spec.HasField("version")
        if live is None or (is_specific and live.number != spec.version.value):
            wanted = f"Latest({spec.name})"
            if is_specific:
                wanted = f"Specific({spec.name}, {spec.version.value})"
            raise ServingError("NOT_FOUND", f"Servable not found for request: {wanted}")
        return live

    def status(self, spec: model_pb2.ModelSpec) -> get_model_status_pb2.GetModelStatusResponse:
        states, missing = self._states.get(spec.name, {}), "any versions"
        if spec.HasField("version"):
            states = {n: state for n, state in states.items() if n == spec.version.value}
            missing = f"version {spec.version.value}"
        if not states:
            raise ServingError("NOT_FOUND", f"Could not find {missing} of model {spec.name}")
        response = get_model_status_pb2.GetModelStatusResponse()
        for number, (state, error) in sorted(states.items(), reverse=True):
            status = {"error_code": _UNKNOWN_ERROR if error else 0, "error_message": error}
            response.model_version_status.add(version=number, state=state, status=status)
        return response

    def metadata(
        self, spec: model_pb2.ModelSpec
    ) -> get_model_metadata_pb2.GetModelMetadataResponse:
        number, servable = self.find(spec)
        response = get_model_metadata_pb2.GetModelMetadataResponse(
            model_spec={"name": spec.name, "version": {"value": number}}
        )
        signatures = get_model_metadata_pb2.SignatureDefMap(signature_def=servable.signatures)
        response.metadata["signature_def"].Pack(signatures)
        return response

    def is_live(self, name: str) -> bool:
        return name in self._live

    def _try(self, name: str, folder: Path) -> bool:
        number, files, failed = int(folder.name), _listing(folder), self._failures.get(folder)
        if failed and failed.files == files and time.monotonic() - failed.time < _RETRY_SECONDS:
            return False
        self._note(name, number, "LOADING")
        try:
            servable = Servable(folder)
            servable.warm_up()
        # A damaged SavedModel can raise any error, and must not stop the server.
        except Exception as error:
            message = (str(error).strip() or repr(error)).splitlines()[0]
            if not failed or failed.message != message:
                _log.warning("%s cannot be loaded, and is passed over: %s", folder, message)
            self._failures[folder] = _Failure(message, files, time.monotonic())
            self._note(name, number, "END", message)
            return False
        previous, self._live[name] = self._live.get(name), Version(number, servable)
        self._note(name, number, "AVAILABLE")
        if previous and previous.number != number:
            self._note(name, previous.number, "END")
        _log.info("%s is at version %d.", name, number)
        return True

    def _note(self, name: str, number: int, state: str, error: str = "") -> None:
        self._states[name] = self._states[name] | {number: (state, error)}


def _listing(folder: Path) -> object:
    try:
        return sorted(
            (path, path.stat().st_size, path.stat().st_mtime) for path in folder.rglob("*")
        )
    except OSError:  # The folder changed while it was being listed.
        return None
