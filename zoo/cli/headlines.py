"""Each model's result in a sentence or two, as `zoo list`, the README and the cards give it."""

import json
import tomllib
from pathlib import Path
from typing import NamedTuple

_FOLDER = Path(__file__).parents[1] / "problems"
FIGURES_FILE = _FOLDER / "figures.json"
"""The figures in those sentences. Only the benchmarks write it."""


class Headline(NamedTuple):
    """An entry of zoo/problems/headlines.toml, with its figures filled in."""

    model: str
    decides: str
    result: str
    credit: str
    """For shipped weights that were trained on other people's data."""


def read_headlines() -> dict[str, Headline]:
    """Reads two files and imports no problem, so that `zoo list` answers at once."""
    figures = json.loads(FIGURES_FILE.read_text(encoding="utf-8"))
    entries = tomllib.loads((_FOLDER / "headlines.toml").read_text(encoding="utf-8"))
    return {
        name: Headline(
            entry.get("model", name),
            entry["decides"],
            entry["result"].format(**figures[name]),
            entry.get("credit", ""),
        )
        for name, entry in entries.items()
    }
