"""Doubts about a trace, which stop the command unless `--ignore` waives them by name."""

from collections.abc import Sequence

from zoo.errors import require
from zoo.files.tables.cells import column_key


class Waivers:
    def __init__(self, names: Sequence[str]):
        self._keys = set(map(column_key, names))
        self.used: list[str] = []
        """The names that settled a doubt, which the answer lists."""

    def require(self, name: str, doubt: str, condition: str) -> None:
        """Raises `UserError` with the doubt, unless the user has waived `name`."""
        require(column_key(name) in self._keys, f"{doubt} If {condition}, pass --ignore={name}.")
        if name not in self.used:
            self.used.append(name)
