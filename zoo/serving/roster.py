"""Which models to serve, with the version policies and labels that `models.config` has now."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo.errors import UserError, require
from zoo.exporting import deployment, layout

_log = logging.getLogger(__name__)


class Roster:
    """Lists the models as TF Serving's `ModelConfig` messages, with paths of this machine.

    Args:
        bases: Export directories by served name. Each follows the `models.config` beside it.
        configs: Configuration files, all of whose models are served.
    """

    def __init__(self, bases: Mapping[str, Path], configs: list[Path]):
        self.bases, self._configs = dict(bases), configs
        self._last, self._complaint = self._read(), ""

    def models(self) -> dict[str, Any]:
        """Reads the files again. While one of them is faulty, the models stay as they were."""
        try:
            self._last, self._complaint = self._read(), ""
        except (UserError, OSError) as error:
            if str(error) != self._complaint:
                _log.warning("The models stay as they were. %s", error)
            self._complaint = str(error)
        return self._last

    def _read(self) -> dict[str, Any]:
        listed = [model for path in self._configs for model in deployment.local_models(path)]
        own = [deployment.local_model(name, base) for name, base in self.bases.items()]
        # An entry may be left from another machine, with the name of a folder that is here.
        listed = [
            x for x in listed if x.name not in self.bases or layout.versions(Path(x.base_path))
        ]
        models: dict[str, Any] = {}
        for model in (*listed, *own):
            layout.check_name(model.name, "Write --model=NAME=MODEL, or rename it.")
            require(
                models.setdefault(model.name, model).base_path == model.base_path,
                f"Two models are named '{model.name}'. Write --model=NAME=MODEL.",
            )
        return models
