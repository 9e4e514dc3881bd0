"""Atomic writes, so that neither a concurrent reader nor a crash sees a partly written file."""

import contextlib
import errno
import fcntl
import json
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from zoo.errors import ZooError

PARTIAL_PREFIX = ".partial-"
_LEFTOVERS = f"{PARTIAL_PREFIX}{8 * '[0-9a-f]'}*"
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
    """Yields a temporary path with the same name, which replaces `path` on success.

    The new file keeps the old one's permissions and owner.
    """
    with naming_a_full_disk(path):
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            yield path
            return
        target = Path(os.path.realpath(path))
        with scratch_folder(target.parent, mode=0o700) as folder:
            yield (scratch := folder / path.name)
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                _copy_permissions(target, scratch)
            scratch.replace(target)


@contextlib.contextmanager
def scratch_folder(parent: Path, mode: int = 0o777) -> Iterator[Path]:
    """Yields a new hidden folder in `parent`, and removes it afterwards unless it has been moved.

    It also removes those that killed processes left there.
    """
    folder = parent / f"{PARTIAL_PREFIX}{secrets.token_hex(4)}"
    with contextlib.ExitStack() as stack:
        # Some file systems have no locks. Their leftovers must stay, since they may be in use.
        with contextlib.suppress(OSError):
            descriptor = os.open(parent, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            _join_writers(parent, descriptor)
        folder.mkdir(mode)
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


def _join_writers(folder: Path, descriptor: int) -> None:
    """Takes the shared lock that every writer holds. One who finds no other clears up first."""
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for leftover in folder.glob(_LEFTOVERS):
            remove = shutil.rmtree if leftover.is_dir() else os.unlink
            remove(leftover)
    # The wait is bounded, because a user's own script may hold the folder's lock throughout.
    for _ in range(100):
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        time.sleep(0.01)
    return None


def _copy_permissions(source: Path, target: Path) -> None:
    old = source.stat()
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with contextlib.suppress(OSError):  # Only root may give a file away.
            os.chown(target, owner, group)
    with contextlib.suppress(PermissionError):  # Some file systems have no modes.
        shutil.copymode(source, target)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False, ensure_ascii=False) + "\n")
