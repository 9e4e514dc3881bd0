"""Finding a batch's apps that the model's profile does not have, and refusing doubtful ones."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence

from zoo.errors import UserError, first_few, require
from zoo.files.tables.cells import column_key
from zoo.problems.placement.instances import MAX_APPS, Batch

_MOST_UNPROFILED = 15 * MAX_APPS
# This is low enough to catch one wrong letter in a name of three.
_LEAST_LIKENESS = 0.66


def find_unprofiled(batch: Batch, apps: Sequence[str]) -> list[str]:
    """Returns the apps that only take slots, or raises `UserError` if that might mislead."""
    counts = Counter(batch.containers)
    for node in batch.nodes:
        counts.update(node.running)
    profiled = set(map(column_key, apps))
    others = {column_key(app): app for app in counts if column_key(app) not in profiled}
    require(
        len(others) <= _MOST_UNPROFILED,
        f"the batch is over the limit of {_MOST_UNPROFILED} apps that were not profiled.",
    )
    present = [app for app, count in counts.items() if count and column_key(app) not in profiled]
    doubtful = [app for app in present if app not in batch.waivers]
    for app in doubtful:
        if meant := near_miss(app, apps):
            raise UserError(
                f"the model's profile has no app '{app}'. Did you mean '{meant}'? If it is another "
                f"app, pass --ignore={app}, and it will only take its slots."
            )
    require(
        not (doubtful and batch.min_throughput),
        f"min_throughput cannot be promised, since the model's profile lacks "
        f"{first_few(doubtful, 5)}. Train on a profile that has every app. Or pass "
        f"--ignore={','.join(doubtful[:20])} to assume that they disturb nobody and need no floor.",
    )
    return list(others.values())


def near_miss(name: str, apps: Sequence[str]) -> str | None:
    """Returns the app that `name` misspells, or has as one of its words, as redis-cache has."""
    spellings = {"".join(_words(app)): app for app in apps}
    words = _words(name)
    close = difflib.get_close_matches("".join(words), spellings, 1, _LEAST_LIKENESS)
    inside = [app for app in apps if set(_words(app)) <= set(words)]
    return spellings[close[0]] if close else next(iter(inside), None)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", name.casefold()) or [name]
