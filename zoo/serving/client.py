"""A client of TF Serving's REST API, for `solve --server`. It does not import TensorFlow."""

import http.client
import json
import re
import urllib.error
import urllib.request
from typing import Any

import numpy as np

from zoo.core.model import RECORD_KEYS, Record
from zoo.core.types import Arrays, Json
from zoo.errors import UserError, ZooError, require
from zoo.exporting import layout
from zoo.exporting.deployment import TIMEOUT_SECONDS
from zoo.exporting.model_config import STABLE
from zoo.exporting.requests import to_lists
from zoo.files import text
from zoo.storage import records

# Longer than a server's own limit, so that its message arrives.
_TIMEOUT_SECONDS = TIMEOUT_SECONDS + 30


class Client:
    """Talks to one model on a server.

    It uses the version with the label `stable`, or else the highest. It keeps to that version, so
    that one answer never mixes two.
    """

    def __init__(self, server: str, name: str):
        layout.check_name(name, "Give --model the name under which it is served.")
        self.server = (server if "://" in server else f"http://{server}").rstrip("/")
        require(
            bool(re.fullmatch(r"https?://[!-~]+", self.server)),
            f"--server={server} must be the REST address, such as http://localhost:8501.",
        )
        self._path = f"/v1/models/{name}"
        states = self._exchange("", None, "model_version_status")
        ready = [int(each["version"]) for each in states if each["state"] == "AVAILABLE"]
        require(bool(ready), f"{self.server} has no version of '{name}' ready. See its log.")
        try:
            version = self._exchange(f"/labels/{STABLE}/metadata", None, "model_spec")["version"]
        except UserError as error:
            if "Unrecognized servable version label" not in str(error):
                raise
            version = max(ready)
        self._path += f"/versions/{version}"
        metadata = self._exchange("/metadata", None, "metadata")
        signatures = metadata["signature_def"]["signature_def"]
        self.inputs = {name: set(each.get("inputs", ())) for name, each in signatures.items()}
        """The names of each signature's inputs."""

    def record(self) -> Record:
        """Returns the record that the export gives of itself."""
        request = {"signature_name": layout.RECORD_SIGNATURE, "inputs": {"wanted": [True]}}
        (described,) = self._exchange(":predict", request, "outputs")
        with text.naming(self.server + self._path):
            return Record(**records.parse_record(described, *RECORD_KEYS))

    def predict(self, request: Arrays, signature: str = layout.DEFAULT_SIGNATURE) -> Arrays:
        # TF Serving would drop these in silence.
        known = self.inputs.get(signature, request)
        require(
            not (unknown := sorted(request.keys() - known)),
            f"{self.server}{self._path} has no input {', '.join(unknown)} in '{signature}'.",
        )
        inputs = {name: to_lists(name, rows) for name, rows in request.items()}
        outputs = self._exchange(
            ":predict", {"signature_name": signature, "inputs": inputs}, "outputs"
        )
        return {name: np.array(rows) for name, rows in outputs.items()}

    def _exchange(self, action: str, content: Json | None, key: str) -> Any:
        url = self.server + self._path + action
        body = None if content is None else json.dumps(content).encode()
        try:
            request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
            with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
                return json.load(response)[key]
        except urllib.error.HTTPError as error:
            raise _refusal(url, error) from None
        except OSError as error:
            cause = getattr(error, "reason", error)
            raise UserError(
                f"{self.server} does not answer ({cause}). Is a server running on that port?"
            ) from None
        except (ValueError, KeyError, TypeError, http.client.HTTPException):
            raise UserError(
                f"{url} does not speak TF Serving's REST API. Check the port."
            ) from None


def _refusal(url: str, error: urllib.error.HTTPError) -> ZooError:
    try:
        message = " ".join(json.load(error)["error"].split())
    except (ValueError, KeyError, TypeError, AttributeError, OSError):
        message = error.reason
    if "Specific(" in message:
        return ZooError(f"{url}: a new version replaced this one midway. Repeat the command.")
    if "not found in signature def" in message:
        message += ". It is not an export of this zoo; export the model again"
    return (UserError if error.code < 500 else ZooError)(f"{url}: {error.code}, {message}.")
