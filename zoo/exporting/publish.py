"""Publishing SavedModels as numbered versions, the way TF Serving expects to find them."""

import dataclasses
import errno
import json
import logging
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from zoo.core import registry
from zoo.core.methods import Endpoint
from zoo.core.model import CONFIG_FILE, EVALUATION_FILE, RECORD_FILE, WEIGHTS_FILE
from zoo.core.problem import ExportableModel
from zoo.errors import require, warn_once
from zoo.exporting import deployment, layout, migration, model_config
from zoo.exporting.requests import to_lists
from zoo.files import atomic
from zoo.storage import records

_log = logging.getLogger(__name__)


def export(model: ExportableModel, base: Path, force: bool = False, canary: bool = False) -> Path:
    """Verifies and publishes the next version under `base`, and returns the version's folder."""
    _check_place(base)
    prepare(base)
    if canary:
        _check_canary(base)
    # The very first version has nothing to be compared with, so it is stable at once.
    is_canary = canary and bool(layout.versions(base))
    if not is_canary:
        check_policy(base, layout.next_number(base))
    from zoo.exporting import signatures, verify

    _log.info("Exporting %s and verifying it in graph mode.", model.name)
    endpoints = signatures.signatures_of(model)
    base.mkdir(parents=True, exist_ok=True)
    # The server loads any folder with a numeric name, even a half-written one.
    with atomic.scratch_folder(base) as scratch:
        with atomic.naming_a_full_disk(base):
            _write(model, endpoints, scratch)
        verify.verify(scratch, endpoints)
        if not force and (live := model_config.current(base)):
            check_successor(live, scratch)
        version = _publish(scratch, base, is_canary)
    config = model_config.beside(base)
    if config.is_file():
        model_config.add(base)
    if canary:
        deployment.write_deployment(config.parent)
    if is_canary:
        _announce_canary(base)
    else:
        migration.move_stable_label(base, version)
    return version


def prepare(base: Path) -> None:
    """Refuses a folder from which a new version would not be served, or would be served wrongly."""
    for folder in (base, base.parent):
        deployment.check_batching(folder)
    if (config := model_config.beside(base)).is_file():
        model_config.check(config)
        name, listed = layout.name_of(base), model_config.local_entries(config)
        if not any(Path(model.base_path) == base.resolve() for model in listed):
            layout.check_name(name, "Rename its folder.")
            # A path that does not exist here may be this very folder, as the server mounts it.
            require(
                not any(x.name == name and Path(x.base_path).exists() for x in listed),
                f"{config} serves '{name}' from another folder. Correct its base_path, or choose "
                "another --export_dir.",
            )
        migration.upgrade(base)


def check_policy(base: Path, number: int) -> None:
    """Refuses a version that the user's own version policy would keep from loading."""
    policy = model_config.local_entry(base).model_version_policy
    require(
        not policy.HasField("specific") or number in policy.specific.versions,
        f"{model_config.beside(base)} names the versions of {base} to serve, so version {number} "
        f"would never be served. Add 'versions: {number}' to its model_version_policy.",
    )


def _check_place(base: Path) -> None:
    require(not base.is_file(), f"{base} is a file. Name a folder to export to.")
    require(
        not (base / layout.GRAPH_FILE).exists(),
        f"{base} is one version of an export. Name the folder above it.",
    )
    name, parent = layout.name_of(base), base.resolve().parent
    require(
        not (name in (layout.CANARY, layout.WITHDRAWN) and layout.versions(parent)),
        f"{base} is part of an export. Name the folder above it, with --canary for a canary.",
    )
    owner = parent / name.removesuffix(layout.canary_name(""))
    require(
        owner.name == name or not layout.canary(owner),
        f"The canary of {owner} is served as '{name}'. Choose another --export_dir.",
    )


def _check_canary(base: Path) -> None:
    name, config = layout.name_of(base), model_config.beside(base)
    layout.check_name(name, "Rename its folder.")
    require(
        not (canary := layout.canary(base)),
        f"{canary} is the canary already. First --promote or --roll_back.",
    )
    listed = model_config.local_entries(config) if config.is_file() else []
    taken = {model.name for model in listed if Path(model.base_path) != base.resolve()}
    require(
        name not in taken, f"{config} gives '{name}' a base_path other than {base}. Correct it."
    )
    require(
        layout.canary_name(name) not in {*taken, *layout.models(config.parent)},
        f"The canary would be served as '{layout.canary_name(name)}', which is the name of another "
        f"model in {config.parent}. Rename that model.",
    )


def _announce_canary(base: Path) -> None:
    _log.info(
        "The canary is served as %s. The stable version is still %s.",
        layout.canary_name(layout.name_of(base)),
        model_config.current(base),
    )
    compose = model_config.beside(base).with_name(deployment.COMPOSE_FILE)
    if not deployment.sets(compose, deployment.CANARIES_FILE):
        warn_once(
            f"{compose} starts no server for canaries. For a fresh file, remove yours before the "
            "next --canary."
        )


def _write(model: ExportableModel, endpoints: Mapping[str, Endpoint], folder: Path) -> None:
    import keras

    from zoo.exporting import servable

    archive = keras.export.ExportArchive()
    archive.track(model.network)
    for name, endpoint in endpoints.items():
        endpoint.function.get_concrete_function(dict(endpoint.inputs))  # type: ignore[attr-defined]
        archive.add_endpoint(name, endpoint.function)
    archive.write_out(str(folder), verbose=False)

    extra = folder / layout.EXTRA_FOLDER
    extra.mkdir()
    records.write_record(extra / RECORD_FILE, dataclasses.asdict(model.record))
    # From memory, since a run that is still training may have replaced its file.
    model.network.save_weights(extra / WEIGHTS_FILE)
    for name in (CONFIG_FILE, EVALUATION_FILE):
        if source := model.companion(name):
            shutil.copyfile(source, extra / name)
    servable.write_warmup(endpoints, extra / layout.WARMUP_FILE)
    example = endpoints[layout.DEFAULT_SIGNATURE].example
    row = {name: to_lists(name, rows)[0] for name, rows in example.items()}
    (extra / layout.REQUEST_FILE).write_text(json.dumps({"instances": [row]}) + "\n")


def check_successor(published: Path, successor: Path) -> None:
    """Refuses a version that would break or mislead the clients of the published one."""
    from zoo.exporting import verify

    verify.check_compatible(published, successor)
    old, new = (folder / layout.EXTRA_FOLDER / RECORD_FILE for folder in (published, successor))
    if not (old.exists() and new.exists()):
        return
    before = records.read_record(old, "arguments")["arguments"]
    problem, imports, after = records.read_record(new, "problem", "imports", "arguments").values()
    for name in registry.find_problem(problem, imports).positional:
        require(
            before.get(name, after[name]) == after[name],
            f"{published} has the {name} {before.get(name)}, and this model has {after[name]}. Its "
            "clients' requests would silently change their meaning. Use another --export_dir, or "
            "--force.",
        )


def _publish(scratch: Path, base: Path, is_canary: bool) -> Path:
    for file in scratch.rglob("*"):
        if file.is_file():
            with file.open("rb+") as written:
                os.fsync(written.fileno())
    folder = base / layout.CANARY if is_canary else base
    folder.mkdir(exist_ok=True)
    # Otherwise --roll_back, given twice, would withdraw this canary and then the stable version.
    layout.note_promotion(base, None)
    while True:
        try:
            return scratch.rename(folder / str(layout.next_number(base)))
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # Else another export won it.
                raise
