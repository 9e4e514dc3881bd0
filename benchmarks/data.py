"""What all benchmarks share."""

import json
import os
import resource
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from zoo.cli.headlines import FIGURES_FILE

ONE_THREAD = dict.fromkeys(
    ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"), "1"
)


def offer_help() -> None:
    """Prints the running script's docstring and exits, if the command line asks for help."""
    if {"-h", "--help"} & set(sys.argv[1:]):
        print(sys.modules["__main__"].__doc__)
        raise SystemExit


def chosen(parts: Iterable[str], asked: list[str] | None = None) -> list[str]:
    """The parts of a benchmark that the command line names, or else all of them."""
    offer_help()
    parts, asked = list(parts), sys.argv[1:] if asked is None else asked
    if unknown := [name for name in asked if name not in parts]:
        raise SystemExit(f"There is no part '{unknown[0]}'. Choose from: {', '.join(parts)}.")
    return asked or parts


def public_data() -> Path:
    if "ZOO_DATA" not in os.environ:
        raise SystemExit("Set ZOO_DATA to the folder of public data; see docs/public-data.md.")
    return Path(os.environ["ZOO_DATA"])


def record(headline: str, **figures: float) -> None:
    """Stores figures for an entry of zoo/problems/headlines.toml. A test holds the docs to them."""
    with FileLock(Path(tempfile.gettempdir(), "zoo-figures.lock")):
        stored = json.loads(FIGURES_FILE.read_text())
        rounded = {name: float(f"{value:.5g}") for name, value in figures.items()}
        stored[headline] = stored.get(headline, {}) | rounded
        FIGURES_FILE.write_text(json.dumps(stored, indent=2, sort_keys=True) + "\n")


def peak_gigabytes() -> float:
    """The most memory that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
