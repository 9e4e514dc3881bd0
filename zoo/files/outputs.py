"""Checks on the files that a command will write, made before any slow work."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from zoo.errors import require

_FORMATS = {
    "JSON": r"\.(json|jsonl|ndjson)",
    "a table": r"\.([ct]sv(\.gz)?|parquet|xlsx)",
    "a page": r"\.html?",
    "another format": r"\.(xls[mb]?|ods|docx|xml|feather|arrow|avro|orc|db|sqlite|np[yz]|pkl|h5"
    r"|gz|bz2|xz|zst|zip|png|jpe?g|svg|pdf|gif)",
}
_claimed: dict[Path, str] = {}


def check_writable(path: Path) -> None:
    """Raises `UserError` unless `path` can be written."""
    require(not path.is_dir(), f"{path} is a folder. Name a file to write.")
    require(not path.exists() or os.access(path, os.W_OK), f"{path}: no permission to write it.")
    if path.is_file() or not path.exists():  # Its replacement is made beside it, unlike a device's.
        folder = Path(os.path.realpath(path)).parent
        require(folder.is_dir(), f"{path}: the folder {folder} does not exist. Create it.")
        require(os.access(folder, os.W_OK), f"{path}: no permission to write in {folder}.")


def format_named_by(path: Path) -> str | None:
    """Returns "JSON", "a table", "a page" or "another format", or None for a name such as a.txt."""
    named = (name for name, ending in _FORMATS.items() if re.search(f"(?i){ending}$", path.name))
    return next(named, None)


@contextlib.contextmanager
def claiming(outputs: Iterable[tuple[str, Path | None]]) -> Iterator[None]:
    """Reserves files for writing, so that any attempt to read one inside the block is refused.

    Inputs may name further files, so only the readers know all that a command reads.

    Args:
        outputs: Each flag, such as "--output", with its file or None.
    """
    try:
        for flag, path in outputs:
            if path is not None:
                check_writable(path)
                other = _claimant(path)
                require(not other, f"{other} and {flag} would both write {path}. Rename one.")
                _claimed[path] = flag
        yield
    finally:
        _claimed.clear()


def protect(*inputs: Path) -> None:
    """Raises `UserError` if the command is about to write over one of these files."""
    for path in inputs:
        flag = _claimant(path)
        require(
            not flag,
            f"{flag} names {path}, which is also an input and would be overwritten. "
            "Choose another name.",
        )


def _claimant(path: Path) -> str | None:
    def is_same(output: Path) -> bool:
        if output.exists() and path.exists():
            return output.is_file() and output.samefile(path)  # A device may be used twice.
        return os.path.realpath(output) == os.path.realpath(path)

    return next((flag for output, flag in _claimed.items() if is_same(output)), None)
