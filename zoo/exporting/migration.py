"""Export directories whose canaries were released through labels in `models.config`.

There, every version stayed in the export directory, and a `specific` version policy named those to
serve. Their clients ask for the label `stable`, so it goes on following the stable version.
"""

import hashlib
import logging
from pathlib import Path
from typing import Any

from zoo.errors import require
from zoo.exporting import deployment, layout, model_config
from zoo.exporting.layout import CANARY
from zoo.exporting.model_config import STABLE

_log = logging.getLogger(__name__)

_PREVIOUS = "previous"
_UNEDITED_COMPOSE_SHA256 = "40618e15d75ea8a1c8a89e88104dcf48f45431d7c4c8e1a4bfed726dac6cdfdc"


def split_off_canary(model: Any) -> list[Any]:
    """Takes a labelled canary out of an entry, in memory, and returns its own entry in a list."""
    labels, base = model.version_labels, Path(model.base_path)
    _check_policy(model, base)
    if not {STABLE, CANARY} <= set(labels) or labels[CANARY] == labels[STABLE]:
        return []
    canary = model_config.entry(layout.canary_name(model.name), base)
    canary.model_version_policy.specific.versions.append(labels.pop(CANARY))
    model.model_version_policy.specific.versions[:] = sorted(set(labels.values()))
    return [canary]


def upgrade(base: Path) -> None:
    """Makes the stable version the highest in its folder. If it is killed, it can be repeated."""
    with model_config.editing(base) as models:
        labelled = [model for model in models if STABLE in model.version_labels]
        for model in labelled:
            _upgrade_entry(model, base)
    compose = model_config.beside(base).with_name(deployment.COMPOSE_FILE)
    if is_outdated := compose.is_file() and _sha256(compose) == _UNEDITED_COMPOSE_SHA256:
        compose.unlink()
        _log.info("%s has new flags. To apply them, run `docker compose up -d` there.", compose)
    if is_outdated or (labelled and layout.canary(base)):
        deployment.write_deployment(compose.parent)


def move_stable_label(base: Path, version: Path) -> bool:
    """Points the label `stable` at a version. Returns False if the model has no such label."""
    with model_config.editing(base) as models:
        labelled = [model for model in models if STABLE in model.version_labels]
        for model in labelled:
            model.version_labels[STABLE] = int(version.name)
    return bool(labelled)


def _upgrade_entry(model: Any, base: Path) -> None:
    _check_policy(model, base)
    labels, policy = model.version_labels, model.model_version_policy
    if policy.HasField("specific") or CANARY in labels:
        _sort_versions(base, dict(labels))
        labels.pop(CANARY, None)
        labels.pop(_PREVIOUS, None)
    elif policy.ByteSize():
        return
    if len(labels) > 1:  # The user's own labels need their versions loaded.
        policy.all.SetInParent()
    else:  # TF Serving moves a label only to a loaded version, so the old one must stay until then.
        policy.latest.num_versions = 2


def _check_policy(model: Any, base: Path) -> None:
    """Without its policy, an entry would serve a version that may have been withdrawn."""
    stable, published = model.version_labels.get(STABLE), layout.versions(base)
    if stable is not None and published and not model.model_version_policy.ByteSize():
        require(
            int(published[-1].name) == stable,
            f"models.config labels version {stable} of '{model.name}' as stable, but would serve "
            f"{published[-1]}. Remove the label, or move the higher versions out of that folder.",
        )


def _sort_versions(base: Path, labels: dict[str, int]) -> None:
    published = {int(folder.name): folder for folder in layout.versions(base)}
    stable, config = labels[STABLE], model_config.beside(base)
    require(
        stable in published, f"{config} labels version {stable} as stable, but {base} lacks it."
    )
    canary = labels.pop(CANARY, None)
    for label, number in labels.items():
        require(
            number <= stable,
            f"In {config}, the label '{label}' is on a version above the stable one, which "
            "requests without a label would reach. Remove that label.",
        )
    # Nothing tells which of the unlabelled versions were withdrawn, but the first never was.
    for number in sorted(published.keys() - {*labels.values(), min(published)}):
        folder = CANARY if number == canary else layout.WITHDRAWN
        _log.info(
            "Moved %s to %s.", published[number], layout.move(published[number], base / folder)
        )
    if labels.get(_PREVIOUS, stable) < stable:
        layout.note_promotion(base, stable)


def _sha256(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
