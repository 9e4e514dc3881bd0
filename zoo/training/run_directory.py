"""A run's folder: who may write to it, and whether it belongs to this configuration and data."""

import contextlib
import dataclasses
import hashlib
import json
import math
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from zoo.core import model
from zoo.core.types import Json
from zoo.errors import UserError, require
from zoo.files import atomic, records, text

_RECORD_FILE, _LOCK_FILE = "run.json", ".lock"


@dataclasses.dataclass(frozen=True)
class Identity:
    """All that decides a run's result. A run resumes only if none of it has changed."""

    bindings: dict[str, str]
    imports: list[str]
    options: Json
    data: str | None
    """A digest of the input files' contents."""
    init: str | None
    """A digest of the starting weights."""
    seed: int

    def recipe(self) -> str:
        """A digest of everything but the seed."""
        described = json.dumps({**vars(self), "seed": None}, sort_keys=True)
        return hashlib.sha256(described.encode()).hexdigest()[:16]

    def changes_from(self, old: "Identity") -> list[str]:
        changes = _changes(old.bindings, self.bindings)
        changes += _changes(old._flags(), self._flags())
        if old.data != self.data:
            changes.append("the --input data differ")
        if old.init != self.init:
            changes.append("the --init weights differ")
        return changes

    def _flags(self) -> Json:
        flags = {f"--{name}": value for name, value in self.options.items()}
        return {**flags, "--seed": self.seed, "the list of imports": self.imports}


class RunDirectory:
    """Refuses a folder that is in use, or that holds anything but this very run.

    Nothing is written until `start`, so a refused or faulty command leaves no trace.
    """

    def __init__(self, path: Path, identity: Identity):
        self.path, self._identity = path, identity
        self.is_new = not (path / _RECORD_FILE).is_file()
        self._check_identity()
        if (self.path / _LOCK_FILE).exists():
            with self._locked():
                pass

    @contextlib.contextmanager
    def start(self) -> Iterator[None]:
        """Holds the folder for this process alone. The lock ends with the process."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self._locked():
            self._check_identity()
            # Deepest first, since a half-written export may hold a half-written file.
            for leftover in sorted(self.path.rglob(f"{atomic.PARTIAL_PREFIX}*"), reverse=True):
                (shutil.rmtree if leftover.is_dir() else os.unlink)(leftover)
            records.write_record(self.path / _RECORD_FILE, dataclasses.asdict(self._identity))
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
        record = self.path / _RECORD_FILE
        if not record.is_file():
            require(not self.path.is_file(), f"{self.path} is a file. Choose another --run_dir.")
            require(
                not any(self.path.glob("[!.]*")),
                f"{self.path} holds files but is not a run directory. Choose a new --run_dir.",
            )
            return
        keys = (field.name for field in dataclasses.fields(Identity))
        changes = self._identity.changes_from(Identity(**records.read_record(record, *keys)))
        require(
            not changes,
            f"{self.path} was made with another configuration or other data: {'; '.join(changes)}. "
            f"Use a new --run_dir. To fine-tune from this run as well, add --init={self.path}.",
        )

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


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [
        f"{key} was {old.get(key, 'not set')} and is now {new.get(key, 'not set')}"
        for key in sorted({*old, *new})
        if old.get(key) != new.get(key)
    ]


def _agrees(old: Any, new: Any) -> bool:
    """Whether JSON is equal, but for what was not recorded and another machine's rounding."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(_agrees(value, new.get(key)) for key, value in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_agrees, old, new))
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=1e-4, abs_tol=1e-6)
    return old is None or bool(old == new)
