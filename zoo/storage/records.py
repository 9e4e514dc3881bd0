"""The JSON files that describe what users store: models, runs and exports."""

from pathlib import Path
from typing import Any

from zoo.errors import require
from zoo.files import atomic, text
from zoo.storage import networks

FORMAT_VERSION = 3
"""Raise it, and add a migration to this package, when what is stored changes."""


def write_record(path: Path, content: dict[str, Any]) -> None:
    atomic.write_json(path, {"format_version": FORMAT_VERSION, **content})


def read_record(path: Path, *keys: str) -> dict[str, Any]:
    with text.naming(path):
        return parse_record(text.read_text(path, max_bytes=256 << 20), *keys)


def parse_record(written: str, *keys: str) -> dict[str, Any]:
    """Returns the record's values for `keys`, in today's form. A later format is refused."""
    content = text.parse_json(written)
    version: Any = content.get("format_version") if isinstance(content, dict) else None
    require(isinstance(version, int), "this file was not written by zoo.")
    require(
        version <= FORMAT_VERSION,
        f"format version {version} is newer than this zoo reads ({FORMAT_VERSION}). Upgrade zoo.",
    )
    missing = [key for key in keys if key not in content]
    require(not missing, f"the file is damaged: it lacks {', '.join(missing)}.")
    if {"network", "arguments"} <= content.keys():
        content = networks.upgrade(content, version)
    return {key: content[key] for key in keys}
