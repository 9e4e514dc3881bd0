"""Dates as people write them. A general parser would guess where these must not."""

import datetime
import math
import re

TIME_OF_DAY = r",?[ t]+\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(z|utc|gmt|[-+]\d\d(:?\d\d)?)?$"

_CLOCK = re.compile(
    r"(\d+):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([ap]m)? ?(?:z|utc|gmt|([-+])(\d\d)(?::?(\d\d))?)?"
)
# English, then German, French, Spanish, Italian and Dutch where they differ. Any start will do.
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
"""A web server's [10/oct/2024:13:55:36 -0700], as its date and its time."""
_COMPACT = re.compile(r"^((?:19|20)\d\d)([01]\d)([0-3]\d)$")
_EPOCH = datetime.date(1970, 1, 1)
_PART = r"([0-9]{1,4})(?:st|nd|rd|th)?|([a-zäéû]{3,10})"
_DATE = re.compile(r"(?:[a-z]+, )?" + r"[-/., ]+".join([f"(?:{_PART})"] * 3))


def to_days(text: str, order: str) -> float:
    """Days since 1970 of a lower-case date, or NaN. `order` settles dates like 01/02/2024."""
    match = _DATE.fullmatch(_COMPACT.sub(r"\1-\2-\3", text))
    if not match:
        return math.nan
    first, second, third = (part for part in match.groups() if part)
    if first.isdigit() and (len(first) == 4 or order == "ymd"):
        year, month, day = first, second, third
    # Those who write 1.2.2024 put the day first.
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
    """Of a lower-case time that ends a text, in UTC if it has a zone; 0 if there is none."""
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
        hours = hours % 12 + 12 * (half == "pm")
    zone = int(f"{sign}1") * (60 * int(zone_hours) + int(zone_minutes or 0)) if sign else 0
    return 60 * (60 * hours + minutes - zone) + seconds


def is_bare_time(text: str) -> bool:
    return bool(_CLOCK.fullmatch(text))
