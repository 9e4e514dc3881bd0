"""What a file states, before the flags complete it to a mission."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zoo.core.options import Waivers
from zoo.errors import UserError
from zoo.problems.routing.instances.places import Places
from zoo.problems.routing.instances.times import Amounts


@dataclasses.dataclass(frozen=True)
class Stated:
    places: Places
    by_row: Mapping[str, Amounts] = dataclasses.field(default_factory=dict)
    """Under the names in `TASK_DEFAULTS`, a value for each place, or in JSON for each task."""
    skills: Sequence[Sequence[int | str]] = ()
    """The skills that each row needs."""
    fleet: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """One value or one for each vehicle, under the names in `VEHICLE_DEFAULTS`. It may also have
    `speeds`, `skills`, `service_time`, and VRPLIB's `depot`, `allowed` and `distance`."""
    vehicles: int | None = None
    depots: Sequence[int] = ()
    labels: Sequence[str] = ()
    """Place names that cannot serve as ids because some repeat. `--depot` may still use one."""
    doubts: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """What the routes would not honour, as a sentence for each name that `--ignore` takes."""

    def doubting(self, doubts: Mapping[str, str]) -> "Stated":
        return dataclasses.replace(self, doubts={**self.doubts, **doubts})

    def at(self, name: str, rows: Any) -> np.ndarray:
        """Returns a constraint's values in these rows, with NaN where there is none."""
        if name not in self.by_row:
            return np.full(np.shape(rows), np.nan)
        return np.asarray(self.by_row[name].values, float)[rows]


def unhonoured(names: Sequence[str]) -> dict[str, str]:
    """Returns doubts about a file's keywords, sections or columns."""
    return {name[:60]: f"the routes cannot honour '{name[:60]}'." for name in names}


def settle(doubts: Mapping[str, str], ignore: str | None) -> list[str]:
    """Returns the names of the doubts, or raises `UserError` unless `--ignore` has them all."""
    waivers, by_name = Waivers(ignore), {name.replace(",", ""): x for name, x in doubts.items()}
    if names := [name for name in by_name if not waivers.waives(name)]:
        first, *others = (by_name[name] for name in names[:4])
        told = " ".join([first, *(f"Also, {each}" for each in others)])
        flag = shlex.quote(",".join([*waivers.used, *names]))
        raise UserError(f"{told} To plan regardless, pass --ignore={flag}.")
    return list(by_name)
