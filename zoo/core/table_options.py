"""The flags that every problem which reads tables has."""

import dataclasses
from pathlib import Path
from typing import Any

from zoo.core.options import option
from zoo.files import tables
from zoo.files.cells import Locale


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableOptions:
    decimal: str | None = option(None, "'.' or ',', for a table whose numbers leave doubt.", str)
    sheet: str | None = option(None, "The worksheet of an Excel file; else the fullest.", str)

    def __post_init__(self) -> None:
        self.locale()

    def locale(self) -> Locale:
        return Locale(self.decimal)

    def open_table(self, path: Path, may_lack_header: bool = False) -> tables.Table:
        return tables.open_table(path, self.locale(), self.sheet, may_lack_header)

    def table_from(self, content: Any, name: str = "the table") -> tables.Table:
        return tables.from_python(content, self.locale(), name)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DatedTableOptions(TableOptions):
    date_order: str | None = option(None, "dmy, mdy or ymd, for dates that leave doubt.", str)

    def locale(self) -> Locale:
        return Locale(self.decimal, self.date_order)
