"""Parsing dates and times. A general-purpose parser would silently guess at ambiguous ones."""

import datetime
import functools
import math
import re

ORDERS = ("dmy", "mdy", "ymd")

_TIME = r"(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?(?:([ap])\.? ?m\.?)?"
# A zone name such as CST is ambiguous, so it is accepted only after an offset, and is ignored.
_ZONE = r"(?:z|utc|gmt)?(?:([-+])(\d\d?)(?::?(\d\d))?(?: [a-z]+| \(.*\))?)?"
_CLOCK = re.compile(f"{_TIME} ?{_ZONE}$")
TIME_OF_DAY = f",?[ t]+{_CLOCK.pattern}"
# Month names in English, German, French, Spanish, Italian and Dutch. A unique prefix also matches.
_MONTHS = (
    "january januar jänner janvier enero gennaio januari",
    "february februar février febrero febbraio februari",
    "march märz mrz mars marzo maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio mei",
    "june juni juin junio giugno",
    "july juli juillet julio luglio",
    "august août agosto augustus",
    "september septembre septiembre settembre",
    "october oktober octobre octubre ottobre",
    "november novembre noviembre",
    "december dezember décembre diciembre dicembre",
)
WEB_LOG = r"^\[?(\d+/[a-z]{3}/\d{4}):([^\]]*)\]?$"
"""Matches a web log's [10/oct/2024:13:55:36 -0700]. The groups are the date and the time."""
CTIME = (
    r"^\[?((?:[a-z]{3} )?[a-z]{3} +\d\d?) (\d\d?:[\d:.]+(?: [ap]m)?)( \S+)? (\d{4})( [-+]\d+)?\]?$"
)
"""Matches C's mon mar 3 08:15:00 2025. The groups are day, time, zone, year and Git's zone."""
# Matches 20240131 (pandas adds .0 in a column with gaps), and Stata's and SAS's 31jan2024.
_COMPACT = re.compile(r"((?:19|20)\d\d)([01]\d)([0-3]\d)(?:\.0)?|(\d\d?)([a-z]{3})(\d{4})")
_EPOCH = datetime.date(1970, 1, 1)
_PART = r"([0-9]{1,4})(?:st|nd|rd|th)?|([a-zäéû]{3,10})"
_WEEKDAY = r"[a-z]+, |(?:mon|tue|wed|thu|fri|sat|sun)[a-z]* "
_DATE = re.compile(f"(?:{_WEEKDAY})?" + r"[-/., ]+".join([f"(?:{_PART})"] * 3))


@functools.lru_cache(maxsize=1 << 16)  # Each chunk of a long table repeats the same dates.
def to_days(text: str, order: str) -> float:
    """Parses a lower-case date as days since 1970, or NaN. `order` disambiguates 01/02/2024."""
    match = _COMPACT.fullmatch(text) or _DATE.fullmatch(text)
    if not match:
        return math.nan
    first, second, third = filter(None, match.groups())
    if first.isdigit() and (len(first) == 4 or order == "ymd"):
        year, month, day = first, second, third
    # Dates with dots, such as 1.2.2024, have the day first.
    elif first.isalpha() or (order == "mdy" and second.isdigit() and "." not in text):
        month, day, year = first, second, third
    else:
        day, month, year = first, second, third
    named = [n for n, names in enumerate(_MONTHS, start=1) if f" {month}" in f" {names}"]
    try:
        # Two-digit years run from 1930 to 2029, as in Excel.
        full_year = {2: 1930 + (int(year) - 30) % 100, 4: int(year)}[len(year)]
        date = datetime.date(full_year, named[0] if len(named) == 1 else int(month), int(day))
    except (ValueError, KeyError):
        return math.nan
    return (date - _EPOCH).days


def to_seconds_of_day(text: str) -> float:
    """Parses the time at the end of lower-case text as seconds since midnight, or 0 if absent.

    A time with a zone is converted to UTC, and an impossible time gives NaN.
    """
    match = _CLOCK.search(text)
    if not match:
        return 0.0
    hours, minutes, seconds = (
        float((part or "0").replace(",", ".")) for part in match.groups()[:3]
    )
    half, sign, zone_hours, zone_minutes = match.groups()[3:]
    if hours > (12 if half else 24) or minutes >= 60 or seconds >= 61:
        return math.nan
    if half:
        hours = hours % 12 + 12 * (half == "p")
    zone = int(f"{sign}1") * (60 * int(zone_hours) + int(zone_minutes or 0)) if sign else 0
    return 60 * (60 * hours + minutes - zone) + seconds


def is_bare_time(text: str) -> bool:
    return bool(_CLOCK.fullmatch(text))
