"""Folders that hold one table in several parts, as Spark, Dask, DuckDB and pyarrow write them."""

import re
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zoo.errors import require

SUFFIXES = (".csv", ".tsv", ".gz", ".parquet", ".xlsx")

_MARKERS = ("_SUCCESS", "_metadata", "_common_metadata")
# The transaction logs of formats whose data files still hold deleted and replaced rows.
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_PART_NAME = re.compile(r"part[-._]\d.*|(data_\d+|0\d{4,}|[-0-9a-f]{32,}\b.*)\.parquet")
_PARTITION = re.compile(r"(\w[^=]*)=(.*)")
_NULL_PARTITIONS = ("__HIVE_DEFAULT_PARTITION__", "NULL")


def natural_key(name: object) -> tuple[list[Any], str]:
    """Returns a sort key that compares digits as numbers, so that `t2` comes before `t10`."""
    parts: list[Any] = re.split(r"([0-9]{1,18})", str(name))
    parts[1::2] = map(int, parts[1::2])
    return parts, str(name)


def files_in(folder: Path, suffixes: Sequence[str], hidden: str = ".") -> list[Path]:
    """Lists files with these suffixes recursively, except names that start with a `hidden` mark."""
    found = (
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in suffixes
        and file.is_file()
        and not any(part[0] in hidden for part in file.relative_to(folder).parts)
    )
    return sorted(found, key=natural_key)


def parts_of(source: Path) -> list[Path]:
    """Returns the part files of a dataset folder in order, or `[source]` for a single file."""
    return files_in(source, SUFFIXES, hidden="._") if source.is_dir() else [source]


def is_dataset(folder: Path) -> bool:
    """Returns True if the folder's name, marker files or file names show that it is one table."""
    if not (parts := [part.relative_to(folder) for part in parts_of(folder)]):
        return False
    return (
        folder.suffix.lower() == ".parquet"
        or any(any(folder.glob(marker)) for marker in (*_MARKERS, *_LOGS))
        or all(_PARTITION.fullmatch(part.parts[0]) and part.parent.name for part in parts)
        or all(_PART_NAME.fullmatch(str(part)) for part in parts)
    )


def refuse_logged_formats(folder: Path) -> None:
    for log, name in _LOGS.items():
        require(
            not any(folder.glob(log)),
            f"this {name} table may hold deleted rows in its files. Export it as plain Parquet.",
        )


def partition_values(folder: Path, part: Path) -> dict[str, str]:
    """Returns the partition columns that a part's folder names encode, such as `region=north`."""
    matches = map(_PARTITION.fullmatch, part.relative_to(folder).parts[:-1])
    pairs = (map(urllib.parse.unquote, found.groups()) for found in matches if found)
    return {name: "" if value in _NULL_PARTITIONS else value for name, value in pairs}
