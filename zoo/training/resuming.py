"""A run that has begun, as its directory describes it."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

from zoo.core import registry
from zoo.core.model import CONFIG_FILE, MODEL_FOLDER, RECORD_FILE
from zoo.errors import first_few, require
from zoo.models import Model, load
from zoo.storage import networks, records, settings
from zoo.training.config import Config, add_bindings, read_config
from zoo.training.identity import Identity, Origin, only_packaged_files_changed

_log = logging.getLogger(__name__)

RUN_FILE, INIT_FOLDER = "run.json", "init"


@dataclasses.dataclass(frozen=True)
class StoredRun:
    path: Path
    version: int
    identity: Identity
    origin: Origin | None
    """None for a run of format 1, which did not record it."""

    @classmethod
    def find(cls, path: Path) -> "StoredRun | None":
        if not (file := path / RUN_FILE).is_file():
            return None
        keys = [field.name for field in dataclasses.fields(Identity)]
        version = records.read_record(file, "format_version")["format_version"]
        origin = Origin(**records.read_record(file, "origin")["origin"]) if version > 1 else None
        return cls(path, version, Identity(**records.read_record(file, *keys)), origin)

    def config(self) -> Config:
        """Returns the settings that the run started with, the defaults of that time included."""
        used = self.path / CONFIG_FILE
        config = read_config([used]) if used.is_file() else Config()
        config.imports = list(dict.fromkeys([*self.identity.imports, *config.imports]))
        bindings, place = self.identity.bindings, str(self.path / RUN_FILE)
        add_bindings(config, bindings, self.origin.own_bindings if self.origin else bindings, place)
        add_bindings(config, settings.former_defaults(self.version, config.problem), (), place)
        if retired := self._retired():
            config.imports.append(retired.module)
            config.bindings = {
                settings.renamed(key, retired.parts): dataclasses.replace(
                    binding, value=settings.renamed(binding.value, retired.parts)
                )
                for key, binding in config.bindings.items()
            }
        return config

    def _retired(self) -> networks.Retired | None:
        """Returns the run's network if it is retired. A run without a model starts afresh."""
        if not (file := self.path / MODEL_FOLDER / RECORD_FILE).is_file():
            return None
        return networks.RETIRED.get(records.read_record(file, "network")["network"])

    def inputs(self) -> list[Path]:
        """Returns the files that the run reads, if they are still where they were."""
        paths = [self.path.resolve() / name for name in (self.origin.inputs if self.origin else ())]
        require(
            self.identity.data is None or (paths and all(path.exists() for path in paths)),
            f"{self.path} needs its data to resume, and cannot find them. Give --input again.",
        )
        return paths

    @property
    def init_name(self) -> str | None:
        if self.origin or self.identity.init is None:
            return self.origin.init if self.origin else None
        return settings.SHIPPED_IN_FORMAT_1.get(self.identity.init[:16])

    def start(self) -> Model | None:
        """Returns the model that the run is fine-tuning, even if the original has changed since."""
        if self.identity.init is None:
            return None
        require(self.init_name, f"{self.path} fine-tunes another model. Give --init again.")
        # A run of format 1 kept no copy. Its own model has the same architecture, and its
        # checkpoint replaces the weights.
        for folder in (self.path / INIT_FOLDER, self.path / MODEL_FOLDER):
            if (folder / RECORD_FILE).is_file():
                return Model(str(self.init_name), folder)
        return load(str(self.init_name))

    def started_from_shipped(self, name: str) -> bool:
        return name == self.init_name and name in registry.shipped_models()

    def require_same(
        self, identity: Identity, origin: Origin, adjustable: Sequence[str] = ()
    ) -> None:
        """Refuses a command that asks for another run, and warns if packaged files have changed."""
        bindings = list(identity.changed_bindings(self.identity).values())
        is_excused = not bindings or only_packaged_files_changed(
            identity, origin, self.identity, self.origin
        )
        others = identity.other_changes(self.identity, adjustable)
        changes = others if is_excused else bindings + others
        require(
            not changes,
            f"{self.path} was made with another configuration or other data: {'; '.join(changes)}. "
            f"To resume it as it began, pass only --run_dir={self.path}. To train afresh, use a "
            f"new --run_dir, and to fine-tune from this run, also add --init={self.path}.",
        )
        if bindings:
            _log.warning(
                "The packaged gin files differ from those that %s began with (%s). The run resumes "
                "with its own settings. To use the new ones, choose another --run_dir.",
                self.path,
                first_few(bindings, 5),
            )
