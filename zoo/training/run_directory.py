"""Writing to a run's folder, which only one process may do, and only for the run that owns it."""

import contextlib
import dataclasses
import json
import math
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from zoo.core import model
from zoo.core.types import Json
from zoo.errors import UserError, require
from zoo.files import atomic, text
from zoo.models import Model
from zoo.storage import records
from zoo.training.identity import Identity, Origin
from zoo.training.resuming import INIT_FOLDER, RUN_FILE, StoredRun

_LOCK_FILE = ".lock"


class RunDirectory:
    """Refuses a folder that is in use, or that holds anything but this very run.

    Nothing is written until `start`, so a refused or faulty command leaves no trace.
    """

    def __init__(self, path: Path, identity: Identity, origin: Origin):
        self.path, self._identity, self._origin = path, identity, origin
        self.is_new = not (path / RUN_FILE).is_file()
        self._check_identity()
        if (self.path / _LOCK_FILE).exists():
            with self._locked():
                pass

    @contextlib.contextmanager
    def start(self, operative_config: str, init: Model | None) -> Iterator[None]:
        """Holds the folder for this process alone, and stores what a new run starts from."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self._locked():
            self._check_identity()
            # Deepest first, since a half-written export may hold a half-written file.
            for leftover in sorted(self.path.rglob(f"{atomic.PARTIAL_PREFIX}*"), reverse=True):
                (shutil.rmtree if leftover.is_dir() else os.unlink)(leftover)
            if not (self.path / RUN_FILE).is_file():
                origin = {"origin": dataclasses.asdict(self._origin)}
                records.write_record(self.path / RUN_FILE, vars(self._identity) | origin)
            if not (self.path / model.CONFIG_FILE).is_file():
                if init is not None:
                    self._keep_copy(init)
                atomic.write_text(self.path / model.CONFIG_FILE, operative_config)
            yield

    def require_same_reading(self, arguments: Json) -> None:
        """Checks the network's arguments that came from the data against the stored model's.

        A later release may read the same file better, and the old weights would then not fit.
        """
        record = self.path / model.MODEL_FOLDER / model.RECORD_FILE
        if not record.is_file():
            return
        old = records.read_record(record, "arguments")["arguments"]
        new = json.loads(text.to_json(arguments))
        changed = sorted(name for name in new if not _agrees(old.get(name), new[name]))
        require(
            not changed,
            f"{self.path} cannot be resumed, since its data are now read differently "
            f"({', '.join(changed)}). Its model still loads. To train, use a new --run_dir.",
        )

    def _check_identity(self) -> None:
        record = self.path / RUN_FILE
        if not record.is_file():
            require(not self.path.is_file(), f"{self.path} is a file. Choose another --run_dir.")
            require(
                not any(self.path.glob("[!.]*")),
                f"{self.path} holds files but is not a run directory. Choose a new --run_dir.",
            )
            return
        stored = StoredRun.find(self.path)
        require(
            stored and stored.identity == self._identity,
            f"Another run has just begun in {self.path}. Use another --run_dir.",
        )

    def _keep_copy(self, init: Model) -> None:
        (self.path / INIT_FOLDER).mkdir(exist_ok=True)
        for name in (model.WEIGHTS_FILE, model.RECORD_FILE):
            with atomic.replacing(self.path / INIT_FOLDER / name) as scratch:
                shutil.copyfile(init.folder / name, scratch)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        lock = filelock.FileLock(self.path / _LOCK_FILE)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(
                f"{self.path} is in use by another run. Wait for it, or use another --run_dir."
            ) from None
        try:
            yield
        finally:
            lock.release()


def _agrees(old: Any, new: Any) -> bool:
    """Compares JSON, allowing for what was not recorded and for another machine's rounding."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(_agrees(value, new.get(key)) for key, value in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_agrees, old, new))
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=1e-4, abs_tol=1e-6)
    return old is None or bool(old == new)
