"""What decides a run's result, and whether a command asks for the same run again."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from zoo.core.types import Json
from zoo.storage.settings import comparable, with_todays_names
from zoo.training.config import packaged_names, read_config

_READING_FLAGS = "encoding", "sheet"


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where a run's settings came from. With this, `train --run_dir` alone can resume it."""

    packaged_files: list[str]
    """The packaged gin files that the user named or included."""
    own_bindings: list[str]
    """The keys of the bindings that the user wrote, in a file or as a flag."""
    inputs: list[str]
    """The input paths, relative to the run directory. Empty if any input was a Python object."""
    init: str | None
    """The name of the model that is being fine-tuned."""


@dataclasses.dataclass(frozen=True)
class Identity:
    """Everything that decides a run's result."""

    bindings: dict[str, str]
    imports: list[str]
    options: Json
    data: str | None
    """A digest of the inputs' contents."""
    init: str | None
    """A digest of the starting weights."""
    seed: int

    def recipe(self) -> str:
        """Returns a digest of everything but the seed."""
        described = json.dumps({**vars(self), "seed": None}, sort_keys=True)
        return hashlib.sha256(described.encode()).hexdigest()[:16]

    def changed_bindings(self, old: "Identity") -> dict[str, str]:
        """Describes each binding that differs from the older run's, by today's name for it."""
        return _changes(comparable(old.bindings), comparable(self.bindings))

    def other_changes(self, old: "Identity", adjustable: Sequence[str] = ()) -> list[str]:
        # A file that an earlier release guessed at may now need a flag to say how it is read.
        settled = {f"--{name}" for name in _READING_FLAGS if name not in old.options}
        settled |= {f"--{name}" for name in adjustable}
        flags = _changes(old._flags(), self._flags())
        changes = [change for flag, change in flags.items() if flag not in settled]
        if added := [name for name in self.imports if name not in old.imports]:
            changes.append(f"the list of imports has gained {', '.join(added)}")
        if old.data != self.data:
            changes.append("the --input data differ")
        if old.init != self.init:
            changes.append("the --init weights differ")
        return changes

    def _flags(self) -> Json:
        flags = {f"--{name}": value for name, value in self.options.items()}
        return {**flags, "--seed": self.seed}


def only_packaged_files_changed(
    new: Identity, new_origin: Origin, old: Identity, old_origin: Origin | None
) -> bool:
    """Returns True if the user asks for what they asked before, though the bindings differ."""
    own = [*new_origin.own_bindings, *(old_origin.own_bindings if old_origin else ())]
    if new.changed_bindings(old).keys() & set(map(with_todays_names, own)):
        return False
    if old_origin or not new_origin.packaged_files:
        return bool(old_origin and old_origin.packaged_files == new_origin.packaged_files)
    # Format 1 did not record the files. They were these, unless another fits the run better.
    overrides = {key: new.bindings[key] for key in new_origin.own_bindings}
    recipes = (read_config([name]).values() | overrides for name in packaged_names())
    fewest = min(len(_changes(comparable(old.bindings), comparable(each))) for each in recipes)
    return len(new.changed_bindings(old)) <= fewest


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    return {
        key: f"{key} was {old.get(key, 'not set')} and is now {new.get(key, 'not set')}"
        for key in sorted({*old, *new})
        if old.get(key) != new.get(key)
    }
