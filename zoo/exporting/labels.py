"""Canary releases, through the version policy and the labels in TF Serving's `models.config`.

TF Serving rejects a whole configuration that moves an existing label to a version that it has not
loaded yet. So every step here either adds a label, or moves one between the two live versions.
"""

import functools
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from zoo.errors import UserError, require, warn_once
from zoo.exporting import deployment, layout

_log = logging.getLogger(__name__)

STABLE, CANARY, PREVIOUS = "stable", "canary", "previous"


def release_canary(base: Path, publish: Callable[[], Path]) -> Path:
    """Publishes a version beside the stable one. The very first version becomes stable itself."""
    layout.check_name(Path(os.path.abspath(base)).name, "Rename its folder.")
    labels = read(base)
    require(
        CANARY not in labels,
        f"Version {labels.get(CANARY)} is the canary of {base}. First --promote or --roll_back.",
    )
    stable = labels.get(STABLE, _newest_live(base))
    before = deployment.local_model("", base)
    if stable is not None:
        # Otherwise a server would replace its version as soon as the new one appears.
        _write(base, labels | {STABLE: stable})
    try:
        folder = publish()
    except BaseException:
        if stable is not None:
            deployment.change_model(base, functools.partial(_restore, before))
        raise
    if stable is None:
        _write(base, {STABLE: int(folder.name)})
    else:
        _write(base, {STABLE: stable, CANARY: int(folder.name)})
        warn_once(
            "A request that names no label or version goes to the highest live version, which is "
            f"now the canary. Send other traffic to /v1/models/NAME/labels/{STABLE}:predict."
        )
    _report(base)
    return folder


def promote(base: Path) -> None:
    """Makes the canary stable. The version that it replaces stays live, for a quick roll-back."""
    labels = read(base)
    require({STABLE, CANARY} <= labels.keys(), f"{base} has no canary. Export one with --canary.")
    _write(base, {STABLE: labels[CANARY], PREVIOUS: labels[STABLE]})
    _report(base)


def roll_back(base: Path) -> None:
    """Withdraws the canary, or if there is none, undoes the last promotion."""
    labels = read(base)
    if {STABLE, CANARY} <= labels.keys():
        _write(base, {STABLE: labels[STABLE]})
    elif PREVIOUS in labels:
        _write(base, {STABLE: labels[PREVIOUS]})
    else:
        raise UserError(
            f"{base} has no canary and no promotion to undo. To return to an older version, "
            f"export that again, as in --model={base / '1'} --canary, and then --promote."
        )
    _report(base)


def read(base: Path) -> dict[str, int]:
    """Returns the labels that the `models.config` beside an export directory gives it."""
    return dict(deployment.local_model("", base).version_labels)


def current(base: Path) -> Path | None:
    """Returns the version in production: the stable one, or without labels the highest."""
    if not (published := layout.versions(base)):
        return None
    stable = read(base).get(STABLE) if deployment.config_beside(base).exists() else None
    return next((folder for folder in published if int(folder.name) == stable), published[-1])


def warn_if_not_live(folder: Path) -> None:
    """Warns if the version policy keeps servers from loading a newly published version."""
    policy = deployment.local_model("", folder.parent).model_version_policy
    if policy.HasField("specific") and int(folder.name) not in policy.specific.versions:
        warn_once(
            f"{deployment.MODELS_FILE} names the versions to serve. {folder} is not among them. "
            "To release it, export with --canary and then --promote."
        )


def _newest_live(base: Path) -> int | None:
    policy = deployment.local_model("", base).model_version_policy
    published = [int(folder.name) for folder in layout.versions(base)]
    return max(policy.specific.versions or published, default=None)


def _write(base: Path, labels: dict[str, int]) -> None:
    """Sets our labels, keeps the user's own, and makes only the labelled versions live."""

    def change(model: Any) -> None:
        for label in (STABLE, CANARY, PREVIOUS):
            model.version_labels.pop(label, None)
        model.version_labels.update(labels)
        model.model_version_policy.specific.versions[:] = sorted(set(model.version_labels.values()))

    deployment.change_model(base, change)


def _restore(before: Any, model: Any) -> None:
    model.ClearField("version_labels")
    model.ClearField("model_version_policy")
    model.version_labels.update(before.version_labels)
    if before.HasField("model_version_policy"):
        model.model_version_policy.CopyFrom(before.model_version_policy)


def _report(base: Path) -> None:
    labels = ", ".join(f"{label} is version {n}" for label, n in sorted(read(base).items()))
    _log.info("In %s, %s.", base, labels)
