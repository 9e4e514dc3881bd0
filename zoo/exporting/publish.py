"""Publishing SavedModels as numbered versions, the way TF Serving expects to find them."""

import dataclasses
import errno
import json
import logging
import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path

from zoo.core.model import CONFIG_FILE, EVALUATION_FILE, RECORD_FILE, WEIGHTS_FILE, TrainedModel
from zoo.core.problem import Endpoint
from zoo.errors import first_few, require
from zoo.exporting import deployment, labels, layout
from zoo.exporting.layout import versions
from zoo.exporting.requests import to_lists
from zoo.files import atomic, records

_log = logging.getLogger(__name__)


def export(model: TrainedModel, base: Path, force: bool = False) -> Path:
    """Verifies and publishes the next version under `base`, and returns the version's folder."""
    require(not base.is_file(), f"{base} is a file. Name a folder to export to.")
    require(
        not (base / layout.GRAPH_FILE).exists(),
        f"{base} is one version of an export. Name the folder above it.",
    )
    for folder in (base, base.parent):
        deployment.warn_of_padded_batching(folder)
    from zoo.exporting import signatures, verify

    _log.info("Exporting %s and verifying it in graph mode.", model.name)
    endpoints = signatures.signatures_of(model)
    # The server loads any folder with a numeric name, even a half-written one.
    scratch = base / f"{atomic.PARTIAL_PREFIX}{secrets.token_hex(4)}"
    scratch.mkdir(parents=True)
    try:
        with atomic.naming_a_full_disk(base):
            _write(model, endpoints, scratch)
        verify.verify(scratch, endpoints)
        if not force and (live := labels.current(base)):
            old, new = map(verify.describe_signatures, (live, scratch))
            _check_compatible(old, new, live)
            _check_positions(model, live)
        return _publish(scratch, base)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _write(model: TrainedModel, endpoints: Mapping[str, Endpoint], folder: Path) -> None:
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


def _check_compatible(old: Mapping[str, str], new: Mapping[str, str], published: Path) -> None:
    # A new output or signature harms no client. A new input does, because REST requires them all.
    served = {key.split("/")[0] for key in old}
    new_inputs = (key for key in new if key.split("/")[0] in served and "/input/" in key)
    changed = sorted(key for key in {*old, *new_inputs} if old.get(key) != new.get(key))
    require(
        not changed,
        f"The signature differs from that of {published} in {first_few(changed, 5)}, which would "
        "break its clients. Use another --export_dir, or --force.",
    )


def _check_positions(model: TrainedModel, published: Path) -> None:
    record = published / layout.EXTRA_FOLDER / RECORD_FILE
    old = records.read_record(record, "arguments")["arguments"] if record.exists() else {}
    for name in model.problem.positional:
        new = model.record.arguments[name]
        require(
            old.get(name, new) == new,
            f"{published} has the {name} {old.get(name)}, and this model has {new}. Its clients' "
            "requests would silently change their meaning. Use another --export_dir, or --force.",
        )


def _publish(scratch: Path, base: Path) -> Path:
    for file in scratch.rglob("*"):
        if file.is_file():
            with file.open("rb+") as written:
                os.fsync(written.fileno())
    while True:
        published = versions(base)
        target = base / str(int(published[-1].name) + 1 if published else 1)
        try:
            return scratch.rename(target)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # Else another export won it.
                raise
