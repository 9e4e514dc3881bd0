"""Which models and canaries to serve, with the policies and labels of `models.config`."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo.errors import UserError, require
from zoo.exporting import layout, migration, model_config

_log = logging.getLogger(__name__)


class Roster:
    """Lists the models as TF Serving's `ModelConfig` messages, with paths of this machine.

    Args:
        bases: Export directories by served name. Each follows the `models.config` beside it.
        collections: Configuration files and folders of export directories, all of whose models
            are served. In a folder that has a `models.config`, that file decides.
    """

    def __init__(self, bases: Mapping[str, Path], collections: list[Path]):
        self.bases, self._collections = dict(bases), collections
        self._last, self._complaint = self._read(), ""

    def canaries(self) -> dict[str, Any]:
        """Returns the canaries of the models that were read last."""
        models, labelled = self._last
        parents = (x for x in models.values() if layout.canary(Path(x.base_path)))
        found = [*labelled, *map(model_config.canary_entry, parents)]
        return {each.name: each for each in found if each.name not in models}

    def models(self) -> dict[str, Any]:
        """Reads the files again. While one of them is faulty, the models stay as they were."""
        try:
            self._last, self._complaint = self._read(), ""
        except (UserError, OSError) as error:
            if str(error) != self._complaint:
                _log.warning("The models stay as they were. %s", error)
            self._complaint = str(error)
        return self._last[0]

    def _read(self) -> tuple[dict[str, Any], list[Any]]:
        """Returns the models by name, and the canaries that are still marked by a label."""
        configs, bases = [], list(self.bases.items())
        for path in self._collections:
            config = path / model_config.MODELS_FILE if path.is_dir() else path
            if config.is_file() or config == path:
                configs.append(config)
            else:
                bases += [(name, path / name) for name in layout.models(path)]
        for path in filter(Path.is_file, {*configs, *(model_config.beside(x) for _, x in bases)}):
            model_config.check(path)
        listed = [model for path in configs for model in model_config.local_entries(path)]
        own = [model_config.local_entry(base, name) for name, base in bases]
        models: dict[str, Any] = {}
        for model in (*listed, *own):
            layout.check_name(model.name, "Write --model=NAME=MODEL, or rename it.")
            require(
                models.setdefault(model.name, model).base_path == model.base_path,
                f"Two models are named '{model.name}'. Write --model=NAME=MODEL.",
            )
        return models, [x for model in models.values() for x in migration.split_off_canary(model)]
