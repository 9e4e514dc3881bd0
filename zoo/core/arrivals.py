"""Arrival times from a table: numbers, timestamps, or a date and a time in two columns."""

import re
from collections.abc import Callable

import numpy as np

from zoo.core.options import Waivers
from zoo.errors import first_few, require
from zoo.files.tables import dates
from zoo.files.tables.cells import Cells, Parsed, column_key

_WANTED = "a number or a timestamp such as 2025-03-04 09:59:59"
# Matches timestamps such as 202503041000, which as a number is 41 after 202503040959.
_PACKED_TIME = re.compile(r"20\d\d[01]\d[0-3]\d([0-2]\d[0-5]\d([0-5]\d(\d{3}|\.\d+)?)?)?")
_PACKED_CLOCK = re.compile(r"([01]?\d|2[0-3])[0-5]\d([0-5]\d(\d{3}|[.,]\d+)?)?")
# A spreadsheet shows, and saves to CSV, a timestamp with fractions of a second as 59:58.4.
_MINUTES_AND_SECONDS = re.compile(r"[0-5]\d:[0-5]\d[.,]\d+")
_SPREADSHEET_NUMBER = re.compile(r"\d([.,]\d{1,7})?[eE]\+?\d+")
_DAY = "date|day|weekday|dt|datum|fecha|jour"
_TIME = "time|zeit|uhrzeit|hora|heure"
_PERIOD = f"({_DAY}|minute|hour|week|month|shift|run|episode|trace)(_?(id|no|number|index))?"
_FIRST_UNIX_TIME = 1e8
_MOST_TIES = 0.1
_FEWEST_STEPS, _FEWEST_CLOCK_ENDINGS = 10, 20
_HOUR = 3_600


def are_numbers(parsed: Parsed) -> bool:
    """Returns True if a column of times holds numbers, and False if it holds timestamps."""
    return bool(parsed.unreadable.mean() <= 0.5)


def read_arrivals(cells: Cells, column: str, waivers: Waivers) -> np.ndarray:
    """Returns each row's time, in seconds unless the cells are numbers."""
    sample = _sample(cells)
    if all(map(_MINUTES_AND_SECONDS.fullmatch, _texts(sample, column))):
        raise cells.fault(
            column,
            0,
            "has only minutes and seconds, as a spreadsheet shortens timestamps. Format the column "
            "as yyyy-mm-dd hh:mm:ss.000, and save it again",
        )
    parsed = cells.numbers(column)
    if are_numbers(parsed):
        numbers = cells.complete(column, parsed.values, _WANTED)
        _refuse_packed_times(cells, column, numbers, waivers)
        if numbers.min() < _FIRST_UNIX_TIME:
            _refuse_overlaid_periods(cells, column, numbers, waivers)
        return cells.offsets(column, numbers)
    if other := _other_half(cells, column, waivers):
        day, time = (other, column) if _holds_times(sample, column) else (column, other)
        return _joined_moments(cells, day, time)
    arrival = cells.complete(column, cells.moments(column).values, _WANTED)
    if _holds_times(sample, column):
        _refuse_overlaid_periods(cells, column, arrival, waivers)
        _refuse_restarts(cells, column, arrival, waivers)
    return arrival


def refuse_rounded(
    cells: Cells, column: str, arrival: np.ndarray, duration: float, waivers: Waivers
) -> None:
    """Refuses sorted times that look rounded, which bunches jobs and creates spurious queues.

    `duration` is that of a typical job. A clock that is finer than that does no harm.
    """
    gaps, sample = np.diff(arrival), _sample(cells)
    if np.count_nonzero(gaps == 0) <= _MOST_TIES * len(gaps):
        return
    texts = _texts(sample, column)
    # Small plain numbers, such as 0, 0, 60, 60, are how one writes batches on purpose.
    is_clock = not (np.abs(sample.numbers(column).values) < _FIRST_UNIX_TIME).all()
    if all(map(_SPREADSHEET_NUMBER.fullmatch, texts)):
        cause = f"A spreadsheet seems to have rounded them, as in {texts[0]}"
    elif is_clock and _resolution(gaps) > duration:
        cause = "They seem to be rounded to more than a job's duration"
    else:
        return
    waivers.require(
        "rounding",
        f"{np.mean(gaps == 0):.0%} of the times in '{column}' repeat an earlier one. {cause}, "
        "which would make completion times too long. Export them with all their digits.",
        "the jobs did arrive in batches",
    )


def _resolution(gaps: np.ndarray) -> float:
    """Returns the step that times seem to be rounded to."""
    steps = gaps[gaps > 0]
    if not steps.size:
        return np.inf
    # In a short log, the shortest gap is long by chance, unless all gaps are round.
    is_chance = len(steps) < _FEWEST_STEPS and (steps % 10).any()
    return float(min(steps.min(), 1) if is_chance else steps.min())


def _other_half(cells: Cells, column: str, waivers: Waivers) -> str | None:
    """Finds the date column that goes with a column of times of day, or the reverse."""
    sample = _sample(cells)
    if _holds_times(sample, column):
        fits, words, usual = _holds_dates, _DAY, "date"
    elif _holds_dates(sample, column):
        fits, words, usual = _holds_times, _TIME, "time"
    else:
        return None
    found = [name for name in sample.rows.column_names if fits(sample, name)]
    # request_time goes with date or request_date, but perhaps not with due_date.
    stem = re.escape(re.sub(f"_?({_DAY}|{_TIME})$", "", column_key(column)))
    named = [name for name in found if re.fullmatch(f"({stem}_?)?({words})", column_key(name))]
    require(
        len(named) < 2,
        f"'{column}' holds only half of a timestamp, and the other half could be in any of "
        f"{first_few(named, 5)}. Remove the others, or join the two in one column.",
    )
    if named:
        return named[0]
    for name in found:
        if len(_texts(cells, name)) > 1:
            doubt = (
                f"'{column}' holds only half of a timestamp. If the other half is in '{name}', "
                f"rename that column to '{usual}'."
            )
            waivers.require(name, doubt, "it is not")
    return None


def _joined_moments(cells: Cells, day: str, time: str) -> np.ndarray:
    days = cells.complete(day, cells.days(day)[0].values, "a date such as 2025-03-04")
    clock = cells.categories(time)
    texts = [text.lower() for text in clock.texts]
    seconds = [dates.to_seconds_of_day(x) if dates.is_bare_time(x) else np.nan for x in texts]
    of_day = cells.complete(time, np.array(seconds)[clock.codes], "a time such as 09:59:59")
    moments: np.ndarray = 86_400 * (days - days.min()) + of_day
    return moments


def _refuse_packed_times(cells: Cells, column: str, numbers: np.ndarray, waivers: Waivers) -> None:
    """Refuses times without colons, since 100000 is one second after 095959, and not 4,041."""
    texts = _texts(_sample(cells), column)
    if all(map(_is_packed_time, texts)):
        complaint = "looks like a timestamp. Write it as 2025-03-04 09:59:59"
    elif _is_packed_clock(texts) or _skips_like_a_clock(numbers):
        complaint = "looks like a time of day. Write it with colons, as in 09:59:59"
    else:
        return
    waivers.require("clock", str(cells.fault(column, 0, complaint)), "it is a plain number")


def _is_packed_clock(texts: list[str]) -> bool:
    if not all(map(_PACKED_CLOCK.fullmatch, texts)):
        return False
    wholes = [re.split("[.,]", text)[0] for text in texts]
    if len({whole[:-2] for whole in wholes}) < 2:
        return False  # Both readings give the same gaps.
    # A spreadsheet drops leading zeros. Then only many endings that stop short of 60 are evidence.
    endings = {int(whole[-2:]) for whole in wholes}
    stops_at_60 = len(endings) >= _FEWEST_CLOCK_ENDINGS and 55 <= max(endings) < 60
    return stops_at_60 or any(whole.startswith("0") for whole in wholes)


def _skips_like_a_clock(numbers: np.ndarray) -> bool:
    """Returns True if the numbers are valid as hhmmss, and a long gap is then a very short one."""
    hours, minutes, seconds = numbers // 10_000, numbers // 100 % 100, numbers % 100
    is_valid = (hours >= 0) & (hours < 24) & (minutes < 60) & (seconds < 60)
    if not is_valid.all() or numbers.max() < 1_000:
        return False
    steps = np.abs(np.diff(_HOUR * hours + 60 * minutes + seconds))
    as_times = np.minimum(steps, 24 * _HOUR - steps)  # The log may cross midnight.
    return bool((np.abs(np.diff(numbers)) > 10 * as_times).any())


def _refuse_overlaid_periods(
    cells: Cells, column: str, arrival: np.ndarray, waivers: Waivers
) -> None:
    """Refuses arrivals that restart with each day or run, since sorting would interleave those."""
    for name in cells.rows.column_names:
        match = re.fullmatch(f"(?P<prefix>.*_)?{_PERIOD}", column_key(name))
        if name == column or not match:
            continue
        periods, codes = cells.categories(name)
        changes_in_table = np.count_nonzero(np.diff(codes))
        changes_in_time = np.count_nonzero(np.diff(codes[np.lexsort((codes, arrival))]))
        # A row that was logged late adds two changes. A name with a prefix, such as due_date, may
        # be about something else, so it counts only if the table is grouped by it.
        changes_often = not match["prefix"] and changes_in_time > len(cells) / 4
        is_mixed = changes_in_time > changes_in_table or changes_often
        if is_mixed and changes_in_time > 2 * (len(periods) - 1):
            doubt = (
                f"'{column}' seems to start anew with each '{name}', which would lay them over "
                "each other. Give arrivals as whole timestamps, or count them from one start."
            )
            waivers.require(name, doubt, "they are counted from one start already")


def _refuse_restarts(cells: Cells, column: str, arrival: np.ndarray, waivers: Waivers) -> None:
    """Refuses a log of times of day that jumps back by hours, as it does on the next morning."""
    steps = np.diff(arrival)
    if np.sign(steps).sum() < 0:  # The log is newest first.
        steps = -steps
    jumps = np.flatnonzero(steps < -_HOUR)
    if jumps.size and np.count_nonzero(steps < 0) <= len(steps) / 4:
        complaint = "may be on another day than the row before. Add a column 'date'"
        doubt = cells.fault(column, jumps[0] + 1, complaint)
        waivers.require("restarts", str(doubt), "all rows are of one day")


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
