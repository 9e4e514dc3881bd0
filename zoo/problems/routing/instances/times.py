"""Times of day and durations, as people type them in cells and flags."""

import re
from typing import Any, NamedTuple

import numpy as np

MINUTES = {"s": 1 / 60, "min": 1.0, "h": 60.0, "d": 1440.0}
UNIT = r"s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?"
_CLOCK = re.compile(
    r"(\d\d?)(?:[:h]([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?)? ?(?:([ap])\.? ?m\.?|uhr|h)?"
)
_PART = re.compile(rf"(\d+(?:\.\d+|,\d\d?)?) ?({UNIT})(?![a-z])\.? ?")
_WINDOW = re.compile(r"(?:from |between )?(.*?) ?(?:[-\u2013\u2014]|\.\.|to|until|and|bis) ?(.*)")


class Amounts(NamedTuple):
    """Numbers from one column or flag, with NaN where it has none."""

    values: Any
    source: str = "The file"
    in_minutes: Any = False
    """Which values were written as a time of day or with a unit. The others are plain numbers."""
    unit: float | None = None
    """The minutes that a plain 1 stands for, if the column's name says so."""


def minutes_in(unit: str) -> float:
    return MINUTES["min" if unit[0] == "m" else unit[0]]


def time_of_day(text: str) -> float:
    """Parses 9:00, 9h30 or 2 pm as minutes since midnight, or gives NaN. 26:00 is the next day."""
    if text.startswith("1 day, "):  # Excel's form of it
        return MINUTES["d"] + time_of_day(text.removeprefix("1 day, "))
    found = _CLOCK.fullmatch(text.strip().lower())
    if not found or found[0].isdecimal() or int(found[1]) > (12 if found[4] else 47):
        return np.nan
    hours = int(found[1]) % 12 + 12 * (found[4] == "p") if found[4] else int(found[1])
    return 60 * hours + int(found[2] or 0) + float(found[3] or 0) / 60


def duration(text: str) -> float:
    """Parses 5 min, 1.5h, 1h30 or 1:30 as minutes, or gives NaN."""
    text = text.strip().lower()
    if re.fullmatch(r"\d+[:h][\d:.]+", text):
        return time_of_day(text)
    if not text or _PART.sub("", text):
        return np.nan
    return sum(float(n.replace(",", ".")) * minutes_in(unit) for n, unit in _PART.findall(text))


def stay(text: str) -> float:
    """Parses a service time as a `duration`, but for 5:00, which may be hours or minutes."""
    return np.nan if re.fullmatch(r"0?[1-9]\d*:\d\d", text.strip()) else duration(text)


def window_ends(text: str) -> tuple[str, str] | None:
    """Splits 9:00-12:00, `before 12:00` or `after 14:00` into two texts, either of them empty."""
    text = re.sub(r"^(before|by|<=?) ?", "-", " ".join(text.lower().split()))
    text = re.sub(r"^(?:after|ab|from|>=?) ?([^-\u2013\u2014to]*)$", r"\1-", text)
    if text in ("", "any", "anytime", "any time", "all day", "none", "n/a"):
        return "", ""
    if not (found := _WINDOW.fullmatch(text)):
        return None
    first, last = found[1], found[2]
    if last.endswith("uhr"):  # As in 14-16.30 Uhr
        first, last = first and f"{first}h".replace(".", ":"), last.replace(".", ":")
    # In 1:00-5:00 pm, both are in the afternoon.
    if half := re.search(r"[ap]\.? ?m\.?$", last):
        spelled = (f"{first}{half[0]}", f"{first}am")
        first = next((x for x in spelled if time_of_day(x) <= time_of_day(last)), first)
    return first, last
