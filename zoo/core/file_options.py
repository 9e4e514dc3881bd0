"""The flags that say how to read a problem's files."""

import dataclasses
from pathlib import Path
from typing import Any

from zoo.core.options import option
from zoo.files import tables
from zoo.files.decoding import check_encoding
from zoo.files.tables.cells import Locale


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextOptions:
    # A model does not keep it, since it would garble a later file that is UTF-8.
    encoding: str | None = option(
        None, "The encoding of files that are not Unicode, such as cp1251.", str, stored=False
    )

    def __post_init__(self) -> None:
        check_encoding(self.encoding)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableOptions(TextOptions):
    decimal: str | None = option(
        None,
        "The decimal separator, '.' or ',', if the table's numbers can be read both ways.",
        str,
    )
    sheet: str | None = option(
        None, "The worksheet to read, if an Excel file holds several tables.", str
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.locale()

    def locale(self) -> Locale:
        return Locale(self.decimal)

    def open_table(self, path: Path, may_lack_header: bool = False) -> tables.Table:
        return tables.open_table(path, self.locale(), self.sheet, may_lack_header, self.encoding)

    def table_from(self, content: Any, name: str = "the table") -> tables.Table:
        return tables.from_python(content, self.locale(), name)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DatedTableOptions(TableOptions):
    date_order: str | None = option(
        None, "The order of day, month and year, if dates are ambiguous: dmy, mdy or ymd.", str
    )

    def locale(self) -> Locale:
        return Locale(self.decimal, self.date_order)
