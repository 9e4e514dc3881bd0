"""The models that the built-in server holds, at the versions that their policies allow."""

import itertools
import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tensorflow_serving.apis import get_model_metadata_pb2, get_model_status_pb2, model_pb2

from zoo.errors import warn_once
from zoo.exporting import layout
from zoo.exporting.model_config import STABLE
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


class _Model(NamedTuple):
    live: dict[int, Servable]
    labels: dict[str, int]


class Catalog:
    """The loaded models. Other threads read during a refresh, so each change is one assignment."""

    def __init__(self, workers: int):
        self._workers = workers
        self._models: dict[str, _Model] = {}
        self._states: dict[str, dict[int, tuple[str, str]]] = {}
        self._failures: dict[Path, _Failure] = {}

    def refresh(self, configs: Mapping[str, Any]) -> None:
        """Follows these `ModelConfig` messages. Old versions serve until the new ones are warm."""
        for name in self._models.keys() - configs.keys():
            self._replace(name, None)
        for name, config in configs.items():
            old = self._models.get(name, _Model({}, {}))
            folders, count = _wanted(config)
            loaded = filter(None, (self._version(name, old, folder) for folder in folders))
            if live := dict(itertools.islice(loaded, count)):
                self._replace(
                    name,
                    _keeping_labels_alive(name, old, _Model(live, dict(config.version_labels))),
                )
            elif not folders:
                warn_once(
                    f"'{name}' has no version to serve in {config.base_path}. See models.config."
                )

    def find(self, spec: model_pb2.ModelSpec) -> Version:
        """Returns the version that a request names, or else the highest live one.

        Unless the configuration defines them, the label `stable` also means the highest, and
        `canary` means the model's canary.
        """
        (live, labels), number = self._models.get(spec.name, _Model({}, {})), None
        label, canary = spec.version_label, self._models.get(layout.canary_name(spec.name))
        if spec.HasField("version"):
            number = spec.version.value
        elif label in labels:
            number = labels[label]
        elif label == layout.CANARY and canary:
            live = canary.live
        elif spec.HasField("version_label") and label != STABLE:
            raise ServingError.invalid(f"Unrecognized servable version label: {label}")
        wanted = f"Latest({spec.name})" if number is None else f"Specific({spec.name}, {number})"
        number = max(live, default=0) if number is None else number
        if number not in live:
            raise ServingError("NOT_FOUND", f"Servable not found for request: {wanted}")
        return Version(number, live[number])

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

    def live_names(self) -> list[str]:
        return list(self._models)

    def _replace(self, name: str, model: _Model | None) -> None:
        old = self._models.get(name, _Model({}, {}))
        if model == old:
            return
        models = self._models | {name: model}
        self._models = {key: each for key, each in models.items() if each is not None}
        live, labels = model or _Model({}, {})
        for number in {*live, *old.live}:
            self._note(name, number, "AVAILABLE" if number in live else "END")
        shown = [
            " ".join([str(n), *(f"({x})" for x in labels if labels[x] == n)]) for n in sorted(live)
        ]
        _log.info("%s is %s.", name, f"at version {' and '.join(shown)}" if live else "unloaded")

    def _version(self, name: str, old: _Model, folder: Path) -> Version | None:
        """Returns the version in a folder, which is loaded unless it is live already."""
        number = int(folder.name)
        if number in old.live and old.live[number].folder == folder:
            return Version(number, old.live[number])
        files, failed = _listing(folder), self._failures.get(folder)
        if failed and failed.files == files and time.monotonic() - failed.time < _RETRY_SECONDS:
            return None
        self._note(name, number, "LOADING")
        try:
            servable = Servable(folder, self._workers)
            servable.warm_up()
        # A damaged SavedModel can raise any error, and must not stop the server.
        except Exception as error:
            message = (str(error).strip() or repr(error)).splitlines()[0]
            if not failed or failed.message != message:
                _log.warning("%s cannot be loaded, and is passed over: %s", folder, message)
            self._failures[folder] = _Failure(message, files, time.monotonic())
            self._note(name, number, "END", message)
            return None
        return Version(number, servable)

    def _note(self, name: str, number: int, state: str, error: str = "") -> None:
        self._states[name] = self._states.get(name, {}) | {number: (state, error)}


def _keeping_labels_alive(name: str, old: _Model, new: _Model) -> _Model:
    """A label does not move to a version that fails to load, so that its clients keep an answer."""
    for label, number in new.labels.items():
        if number not in new.live:
            if (kept := old.labels.get(label, number)) in old.live:
                new.labels[label], new.live[kept] = kept, old.live[kept]
            fate = f"stays at version {kept}" if kept in old.live else "leads nowhere"
            warn_once(f"Version {number} of {name} is not live, so the label '{label}' {fate}.")
    return new


def _wanted(config: Any) -> tuple[list[Path], int | None]:
    """Returns the versions that the policy allows, newest first, and how many of them to serve."""
    policy, folders = config.model_version_policy, layout.versions(Path(config.base_path))[::-1]
    if policy.HasField("specific"):
        return [folder for folder in folders if int(folder.name) in policy.specific.versions], None
    return folders, None if policy.HasField("all") else policy.latest.num_versions or 1


def _listing(folder: Path) -> object:
    try:
        return sorted(
            (path, path.stat().st_size, path.stat().st_mtime) for path in folder.rglob("*")
        )
    except OSError:  # The folder changed while it was being listed.
        return None
