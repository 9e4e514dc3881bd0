"""Atomic writes, so that neither a concurrent reader nor a crash sees a partly written file."""

import contextlib
import errno
import json
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from zoo.errors import ZooError, require

PARTIAL_PREFIX = ".partial-"
FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def naming_a_full_disk(target: object, advice: str = "") -> Iterator[None]:
    """Turns a full-disk error into a `ZooError` that names `target`.

    Python, Arrow, HDF5 and TensorFlow raise different types, so it is recognised by its message.
    """
    try:
        yield
    except Exception as error:
        for cause in map(os.strerror, FULL_DISK):
            if cause in str(error) or cause in str(error.__context__):
                message = f"{target} cannot be written: {cause}. Make room. {advice}"
                raise ZooError(message.strip()) from error
        # This is how `tempfile` reports a disk that was already full.
        if "No usable temporary directory" in str(error):
            raise ZooError(
                f"{target} cannot be written, since every temporary folder is full or read-only. "
                "Make room, or set TMPDIR to another folder."
            ) from error
        raise


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, which replaces `path` on success."""
    with naming_a_full_disk(path):
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            yield path
            return
        path = path.resolve()
        scratch = path.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(4)}-{path.name}")
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False, ensure_ascii=False) + "\n")


def check_writable(path: Path) -> None:
    """Raises `UserError` unless `path` can be written. Call it before any slow work."""
    require(not path.is_dir(), f"{path} is a folder. Name a file to write.")
    require(path.parent.is_dir(), f"{path}: the folder {path.parent} does not exist. Create it.")
    writable = os.access(path if path.exists() else path.parent, os.W_OK)
    require(writable, f"{path}: no permission to write there.")
