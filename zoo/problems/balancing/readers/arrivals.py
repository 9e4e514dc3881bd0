"""Arrival times from a table: numbers, timestamps, or a date and a time in two columns."""

import re
from collections.abc import Callable

import numpy as np

from zoo.errors import first_few, require, warn_once
from zoo.files.tables import dates
from zoo.files.tables.cells import Cells, column_key
from zoo.problems.balancing.instances import Trace

_WANTED = "a number or a timestamp such as 2025-03-04 09:59:59"
# Matches timestamps such as 202503041000, which as a number is 41 after 202503040959.
_PACKED_TIME = re.compile(r"20\d\d[01]\d[0-3]\d([0-2]\d[0-5]\d([0-5]\d(\d{3}|\.\d+)?)?)?")
_PACKED_CLOCK = re.compile(r"([01]?\d|2[0-3])[0-5]\d([0-5]\d)?")
# A spreadsheet shows, and saves to CSV, a timestamp with fractions of a second as 59:58.4.
_MINUTES_AND_SECONDS = re.compile(r"[0-5]\d:[0-5]\d[.,]\d+")
_SPREADSHEET_NUMBER = re.compile(r"\d([.,]\d{1,7})?[eE]\+?\d+")
_DAY_NAME = re.compile(r"(.*_)?(date|day|weekday|dt|datum|fecha|jour)")
_TIME_NAME = re.compile(r"(.*_)?(time|zeit|uhrzeit|hora|heure)")
_FIRST_UNIX_TIME = 1e8
_MOST_TIES = 0.1
_FEWEST_CLOCK_ENDINGS = 20


def read_arrivals(cells: Cells, column: str) -> np.ndarray:
    """Returns each row's time since the first arrival, in seconds unless the cells are numbers."""
    sample = _sample(cells)
    if all(map(_is_packed_time, _texts(sample, column))):
        raise cells.fault(column, 0, "looks like a timestamp. Write it as 2025-03-04 09:59:59")
    if all(map(_MINUTES_AND_SECONDS.fullmatch, _texts(sample, column))):
        raise cells.fault(
            column,
            0,
            "has only minutes and seconds, as a spreadsheet shortens timestamps. Format the column "
            "as yyyy-mm-dd hh:mm:ss.000, and save it again",
        )
    parsed = cells.numbers(column)
    if parsed.unreadable.mean() <= 0.5:
        arrival = cells.offsets(column, cells.complete(column, parsed.values, _WANTED))
        _warn_if_packed_clock(cells, column)
    elif other := _other_half(sample, column):
        day, time = (other, column) if _holds_times(sample, column) else (column, other)
        arrival = _joined_moments(cells, day, time)
    else:
        arrival = cells.complete(column, cells.moments(column).values, _WANTED)
    _warn_if_days_overlap(cells, column, arrival)
    since_first: np.ndarray = arrival - arrival.min()
    return since_first


def warn_if_rounded(cells: Cells, column: str, trace: Trace) -> None:
    """Warns if arrival times look rounded, which bunches jobs and creates spurious queues."""
    gaps, sample = trace.gaps[1:], _sample(cells)
    if np.count_nonzero(gaps == 0) <= _MOST_TIES * len(gaps):
        return
    texts = _texts(sample, column)
    # Small plain numbers, such as 0, 0, 60, 60, are how one writes batches on purpose.
    is_clock = not (np.abs(sample.numbers(column).values) < _FIRST_UNIX_TIME).all()
    step = gaps[gaps > 0].min(initial=np.inf)
    if all(map(_SPREADSHEET_NUMBER.fullmatch, texts)):
        cause = f"A spreadsheet seems to have rounded them, as in {texts[0]}"
    elif is_clock and step > trace.typical_duration:
        cause = "They seem to be rounded to more than a job's duration"
    else:
        return
    warn_once(
        f"{cells.source}: {np.mean(gaps == 0):.0%} of the times in '{column}' repeat an earlier "
        f"one. {cause}, which makes completion times too long. Export them with all their digits."
    )


def _other_half(sample: Cells, column: str) -> str | None:
    """Finds the date column that goes with a column of times of day, or the reverse."""
    if _holds_times(sample, column):
        fits, usual_name = _holds_dates, _DAY_NAME
    elif _holds_dates(sample, column):
        fits, usual_name = _holds_times, _TIME_NAME
    else:
        return None
    found = [name for name in sample.rows.column_names if fits(sample, name)]
    named = [name for name in found if usual_name.fullmatch(column_key(name))]
    found = named or found
    require(
        len(found) < 2,
        f"'{column}' holds only half of a timestamp, and the other half could be in any of "
        f"{first_few(found, 5)}. Remove the others, or join the two in one column.",
    )
    if found and column_key(found[0]) not in ("date", "day", "time"):
        warn_once(f"{sample.source}: '{column}' and '{found[0]}' are read as one timestamp.")
    return found[0] if found else None


def _joined_moments(cells: Cells, day: str, time: str) -> np.ndarray:
    days = cells.complete(day, cells.days(day)[0].values, "a date such as 2025-03-04")
    clock = cells.categories(time)
    texts = [text.lower() for text in clock.texts]
    seconds = [dates.to_seconds_of_day(x) if dates.is_bare_time(x) else np.nan for x in texts]
    of_day = cells.complete(time, np.array(seconds)[clock.codes], "a time such as 09:59:59")
    moments: np.ndarray = 86_400 * (days - days.min()) + of_day
    return moments


def _warn_if_packed_clock(cells: Cells, column: str) -> None:
    """Warns of times of day without colons, since 100000 is one second after 095959, not 4,041."""
    texts = _texts(_sample(cells), column)
    if not all(map(_PACKED_CLOCK.fullmatch, texts)) or len({text[:-2] for text in texts}) < 2:
        return
    # A spreadsheet drops leading zeros. Then only many values without a 60 to 99 are evidence.
    is_padded = any(text.startswith("0") for text in texts)
    if is_padded or len({text[-2:] for text in texts}) >= _FEWEST_CLOCK_ENDINGS:
        warn_once(
            f"{cells.source}: '{column}' seems to hold times of day, such as {texts[0]}, but they "
            "are read as plain numbers. If they are times, write them with colons, as in 09:59:59."
        )


def _warn_if_days_overlap(cells: Cells, column: str, arrival: np.ndarray) -> None:
    """Warns if arrival times restart each day, since sorting would then interleave the days."""
    for name in cells.rows.column_names:
        if name != column and _DAY_NAME.fullmatch(column_key(name)):
            days, codes = cells.categories(name)
            changes = np.count_nonzero(np.diff(codes[np.lexsort((codes, arrival))]))
            if changes > max(2 * (len(days) - 1), int(np.count_nonzero(np.diff(codes)))):
                warn_once(
                    f"{cells.source}: '{column}' seems to start anew with each '{name}', so the "
                    "days are laid over each other. Give arrivals as whole timestamps."
                )


def _sample(cells: Cells) -> Cells:
    return cells.take(np.linspace(0, len(cells) - 1, 100).astype(int))


def _texts(cells: Cells, column: str) -> list[str]:
    return cells.categories(column).texts


def _mostly(sample: Cells, column: str, fits: Callable[[str], bool]) -> bool:
    texts, codes = sample.categories(column)
    return bool(np.array([fits(text.lower()) for text in texts])[codes].mean() > 0.5)


def _holds_times(sample: Cells, column: str) -> bool:
    return _mostly(sample, column, dates.is_bare_time)


def _holds_dates(sample: Cells, column: str) -> bool:
    """Returns True if most cells are dates, alone or at midnight as pandas stores them."""

    def is_date(text: str) -> bool:
        day = re.sub(r"[ t]0?0:00(:00(\.0+)?)?$", "", text)
        return not np.isnan([dates.to_days(day, order) for order in dates.ORDERS]).all()

    return _mostly(sample, column, is_date)


def _is_packed_time(text: str) -> bool:
    return bool(_PACKED_TIME.fullmatch(text)) and not np.isnan(dates.to_days(text[:8], "ymd"))
