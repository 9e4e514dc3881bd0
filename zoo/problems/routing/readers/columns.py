"""Finds a table's columns by the words in their names, and reads those that state constraints."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from zoo.core.options import Waivers, split_names
from zoo.errors import either, require
from zoo.files.tables.cells import Cells, are_numbers
from zoo.problems.routing.instances import times
from zoo.problems.routing.instances.options import Options, split_skills
from zoo.problems.routing.instances.places import Places
from zoo.problems.routing.instances.times import Amounts
from zoo.problems.routing.readers import unsupported
from zoo.problems.routing.readers.stated import Stated

_NAMES = {
    "demand": "demand",
    "service": "service ?time|service duration|stop time|service|duration",
    "window": "(time ?|delivery )?(window|slot)|tw|opening hours",
    "opens": "ready ?time|ready|(earliest|opening)( time)?|(window|tw) (start|open)|opens?",
    "closes": "due ?date|(due|latest|closing)( time)?|(window|tw) (end|close)|closes?|deadline",
    "skills": "skills?",
}
_RIVALS = {"window": {"opens", "closes"}, "opens": {"window"}, "closes": {"window"}}
_AMBIGUOUS = ("service", "ready", "earliest", "due", "latest", "open", "close")
_LOADS = (
    r"demand|parcels|packages|pallets|boxes|crates|cases|items|weight|kg|load|volume|q(uanti)?ty"
)
_LIMITS = (
    r"windows?|slot|tw|opens?|opening|clos(e|es|ed|ing)|due|deadline|ready|earliest|latest|before"
    r"|after|until|time|hours|minutes|duration|capacity|max|maximum|limit|shift|priority|sequence"
    r"|release|prize|skills?|requires|vehicle|van|truck|driver|assigned|route|depot"
)
_NUMERIC_LIMITS = r"^(from|to|start|end)$|service|pick ?ups?|returns?"
_HARMLESS = r"notes?|comments?|amount|credit|zone|invoices?|phone|ordered|order date|created"
_TIME_IN_TEXT = re.compile(r"(?i)\d:\d\d|\d ?(uhr\b|[ap]\.?m\b(?! (?!to|until|and|or|only)))")
_HEADER_UNIT = re.compile(rf"(?:[(\[](?:in )?|[ _])({times.UNIT})\.?(?:[)\]]|$)")
INFINITE = ("inf", "+inf", "infinity", "∞")


def words(column: str) -> list[str]:
    """Splits a name such as `pickupLng` or `X (km)` into lower-case words, without its unit."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"[(\[].*", "", column))
    return re.findall(r"[^\W_]+", spaced.lower())


def named(columns: Sequence[str], names: Sequence[str]) -> str | None:
    """Returns the column whose words are the first of `names` that any column has."""
    by_words = {" ".join(words(column)): column for column in reversed(columns)}
    return next((by_words[name] for name in names if name in by_words), None)


def texts(cells: Cells, column: str) -> list[str]:
    distinct, codes = cells.categories(column)
    return [distinct[code] for code in codes]


def read_constraints(
    cells: Cells, columns: Sequence[str], places: Places, options: Options
) -> Stated:
    """Reads those of the columns that state constraints, and doubts any others that look so."""
    waived = [name for name in columns if name.replace(",", "") in Waivers(options.ignore)]
    spelled = {name: " ".join(words(name)) for name in columns if name not in waived}
    _refuse_unsupported(spelled)
    found = _flagged(cells, options)
    require(not {*waived} & {*found.values()}, "a column cannot be both named and ignored.")
    found |= _recognised(
        cells, {x: y for x, y in spelled.items() if x not in found.values()}, found
    )
    loads = [x for x, y in spelled.items() if _says(_LOADS, y) and not _says("no|id|number", y)]
    if "demand" not in found and options.capacity is not None and loads:
        rivals = either([repr(name) for name in loads])
        require(len(loads) == 1, f"{rivals} could fill --capacity. Name one with --demand.")
        found["demand"] = loads[0]
    unread = [x for x in spelled if x not in found.values() and _looks_limiting(cells, x)]
    doubts = {
        name: f"the column '{name[:60]}' looks like a constraint, but is not read. If it holds the "
        "one window, service time or demand, name it with --window, --service or --demand."
        for name in (*waived, *unread)
    }
    # A DataFrame's lists arrive as text, such as ['crane', 'cold'].
    needs = texts(cells, found.pop("skills")) if "skills" in found else []
    skills = [split_skills(re.sub(r"[][\'\"]", "", cell)) for cell in needs]
    by_row = _windows(cells, found.pop("window"), options) if "window" in found else {}
    by_row |= {key: _amounts(cells, name, key) for key, name in found.items()}
    return Stated(places, by_row, skills, doubts=doubts)


def _recognised(cells: Cells, spelled: dict[str, str], taken: dict[str, str]) -> dict[str, str]:
    """Returns the first column with a known name for each constraint that is not yet `taken`."""
    found: dict[str, str] = {}
    # `ready: 0` is a time if it stands beside `due: 50`.
    has_windows = any(_holds_times(cells, x) for x, y in spelled.items() if y in _AMBIGUOUS[1:])
    for name, key in itertools.product(spelled, _NAMES):
        is_named = re.fullmatch(rf"({_NAMES[key]})( ({times.UNIT}))?", spelled[name])
        if not is_named or {key, *_RIVALS.get(key, ())} & {*taken, *found}:
            continue
        is_time = _holds_times(cells, name) or (has_windows and are_numbers(texts(cells, name)))
        if is_time or spelled[name] not in _AMBIGUOUS:
            found[key] = name
    return found


def _flagged(cells: Cells, options: Options) -> dict[str, str]:
    """Returns the columns that the flags name, by what they hold."""
    found = {x: cells.find(getattr(options, x), x) for x in options.given(("service", "demand"))}
    names = (
        [options.window]
        if options.window in cells.rows.column_names
        else split_names(options.window)
    )
    require(len(names) <= 2, "--window takes one column, or two as FROM,UNTIL.")
    keys = ("opens", "closes") if len(names) == 2 else ("window",)
    return found | {key: cells.find(str(x), "window") for key, x in zip(keys, names, strict=False)}


def _refuse_unsupported(spelled: dict[str, str]) -> None:
    """A column such as `delivery_id` is harmless by itself, but not beside one about a pickup."""
    pickups, deliveries, breaks = (
        [name for name in spelled if re.match(pattern, spelled[name])]
        for pattern in (
            r"pick ?ups?\b",
            r"deliver(y|ies)\b",
            r"breaks?( (start|end|time|duration).*)?$",
        )
    )
    unsupported.refuse([*(pickups if deliveries else []), *breaks])


def _holds_times(cells: Cells, column: str) -> bool:
    """Tells times from a category such as `service: express`, or a flag such as `ready: 1`."""
    distinct = cells.categories(column).texts
    return any(re.match(r"(?![01]([.,]0*)?$)\d", text) for text in distinct)


def _looks_limiting(cells: Cells, column: str) -> bool:
    """Goes by the column's name, and by times of day, windows or durations in its cells."""
    name, distinct = " ".join(words(column)), list(filter(None, cells.categories(column).texts))
    undated = [text for text in distinct if not re.search(r"\d{4}[-/.]\d|\d[-/.]\d{4}", text)]
    if any(map(_TIME_IN_TEXT.search, undated)):
        return True
    if _says(_HARMLESS, name):
        return False
    return bool(
        _says(_LIMITS, name)
        or (_says(_NUMERIC_LIMITS, name) and are_numbers(distinct))
        or (_says(r"date|\w*datum|(week)?day", name) and len(distinct) > 1)
        or re.search(r"(?i)[(\[](mins?|minutes|h|hrs?|hours|secs?)", column)
        or all(re.fullmatch(r"[0-2]?\d(\.\d\d|h)? ?- ?[0-2]?\d(\.\d\d|h)?", x) for x in distinct)
        or all(times.duration(text) >= 0 for text in distinct)
    )


def _says(pattern: str, name: str) -> bool:
    return bool(re.search(rf"\b({pattern})\b", name))


def _amounts(cells: Cells, column: str, key: str) -> Amounts:
    values, is_text = cells.numbers(column)
    if pa.types.is_duration(cells.rows[column].type):
        return Amounts(values / 60, f"'{column}'", in_minutes=True)
    typed, values, wanted = texts(cells, column), values.copy(), "a number"
    for row in np.flatnonzero(is_text).tolist():
        if key == "service":
            values[row], wanted = times.stay(typed[row]), "a number, or a duration such as 5 min"
        elif key != "demand":
            is_endless, wanted = typed[row].lower() in INFINITE, "a number, or a time such as 9:00"
            values[row] = np.inf if is_endless else times.time_of_day(typed[row])
        if np.isnan(values[row]):
            raise cells.fault(column, row, f"is not {wanted}. Correct it, or --ignore the column")
    return Amounts(values, f"'{column}'", is_text & np.isfinite(values), _unit(column))


def _windows(cells: Cells, column: str, options: Options) -> dict[str, Amounts]:
    ends, in_minutes = np.full((2, len(cells)), np.nan), np.zeros((2, len(cells)), bool)
    unit = None if "opening" in column.lower() else _unit(column)
    for row, text in enumerate(texts(cells, column)):
        both = times.window_ends(text)
        for side, end in enumerate(both or ()):
            # 9.45 and 0945 are not taken for plain numbers, since they may be times of day.
            in_minutes[side, row] = not re.fullmatch(r"(0|[1-9]\d*)?(\.\d)?", end)
            ends[side, row] = times.time_of_day(end) if in_minutes[side, row] else end or np.nan
        if both is None or np.isnan(ends[in_minutes[:, row], row]).any():
            raise cells.fault(column, row, "is not one window, such as 9:00-12:00")
    is_plain = (ends > 0) & ~in_minutes
    if is_plain.any() and ends[is_plain].max() <= 24 and not (unit or options.time_unit):
        row = int(is_plain.any(axis=0).argmax())
        raise cells.fault(column, row, "may be hours. Write 9:00-12:00")
    sides = zip(("opens", "closes"), ends, in_minutes, strict=True)
    return {key: Amounts(values, f"'{column}'", known, unit) for key, values, known in sides}


def _unit(column: str) -> float | None:
    found = _HEADER_UNIT.search(column.lower())
    return times.minutes_in(found[1]) if found else None
