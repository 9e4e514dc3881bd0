"""Checkpoints: single files, written atomically, whose checksums reveal damage."""

import dataclasses
import json
import logging
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from zoo.core.types import Json
from zoo.errors import require
from zoo.files import atomic

_log = logging.getLogger(__name__)
_KEPT = 2

Groups = dict[str, dict[str, np.ndarray]]
"""Named groups of named arrays."""


@dataclasses.dataclass
class Position:
    """How far a run has come."""

    stage: int = 0
    step: int = 0
    seconds: float = 0.0
    """Spent in this stage, over all starts."""
    best_score: float | None = None
    validations_since_best: int = 0
    unlogged: list[dict[str, float]] = dataclasses.field(default_factory=list)
    """The metrics of each step since the last validation."""
    history: list[Json] = dataclasses.field(default_factory=list)
    """One row per validation, over all stages. The metrics files are written from it."""

    @property
    def has_begun_stage(self) -> bool:
        return bool(self.history) and self.history[-1]["stage"] == self.stage


class Checkpoints:
    """The newest few checkpoints in a folder."""

    def __init__(self, folder: Path):
        self._folder = folder

    def save(self, position: Position, arrays: Mapping[str, Mapping[str, np.ndarray]]) -> None:
        self._folder.mkdir(exist_ok=True)
        path = self._folder / f"{position.stage:02d}-{position.step:09d}.npz"
        with atomic.replacing(path) as scratch:
            np.savez(scratch, allow_pickle=False, **flatten(position, arrays))
        # Anything later than this one was damaged, or the run would have resumed from it.
        kept = [file for file in self._newest_first() if file <= path][:_KEPT]
        for file in set(self._newest_first()) - set(kept):
            file.unlink()

    def load(self) -> tuple[Position, Groups] | None:
        """The newest checkpoint that is whole, or None if there never was one."""
        files = self._newest_first()
        for path in files:
            try:
                return _read(path)
            except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
                _log.warning("%s is damaged (%s); trying the checkpoint before it.", path, error)
        require(
            not files,
            f"Every checkpoint in {self._folder} is damaged. To go on from the best weights, "
            f"use a new --run_dir with --init={self._folder.parent}.",
        )
        return None

    def _newest_first(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]*.npz"), reverse=True)


def _read(path: Path) -> tuple[Position, Groups]:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        return unflatten(dict(archive))


def flatten(
    position: Position, arrays: Mapping[str, Mapping[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    flat = {f"{group}/{name}": v for group in arrays for name, v in arrays[group].items()}
    return {"position": np.frombuffer(json.dumps(vars(position)).encode(), np.uint8), **flat}


def unflatten(flat: dict[str, np.ndarray]) -> tuple[Position, Groups]:
    position = Position(**json.loads(flat.pop("position").tobytes()))
    arrays: Groups = {}
    for key, value in flat.items():
        group, name = key.split("/", 1)
        arrays.setdefault(group, {})[name] = value
    return position, arrays
