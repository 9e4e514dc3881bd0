"""Parsing table cells as numbers in any locale, dates, text or missing values ("gaps")."""

import contextlib
import dataclasses
import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zoo.errors import UserError, first_few, require
from zoo.files.tables import dates

GAPS = ("", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat")
"""The words, in any letter case, that mean a missing value."""
# Numbers and dates have more such words. In a category column, "none" may be a real value.
_NUMBER_GAPS = (*GAPS, "none", "-", "--", "\u2013", "\u2014", ".", "?", "n.a.", "missing", "\\n")
_MAX_MAGNITUDE = 1e30
_EXACT, _LARGE_OFFSET = pa.decimal256(60, 20), 1e8
_POINTS = {b"zoo.decimal": b"."}
"""Arrow metadata for a text column made from typed numbers, whose decimal mark is a point."""


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands} ']\d{{2}})*([{thousands} ']\d{{3}})+)"
    return rf"^[-+]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?$"


_PATTERNS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_SHORT_DATE = re.compile(r"\d\d[-/]\d\d[-/]\d\d")
_ODD_SPACE = r"[\x{a0}\x{202f}\x{2009}]"
_TIDYING = (
    (_ODD_SPACE, " "),
    (r"\x{2019}", "'"),
    (r"^[\x{2212}\x{2013}]", "-"),
    (r"\d ?[$€£¥₹%] ?\d", "?"),  # Without its symbol, 12€50 would be read as 1250.
    (r"^'| ?[$€£¥₹%] ?|^(usd|eur|gbp|chf) ?| ?(usd|eur|gbp|chf)$", ""),
    (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),
)


@dataclasses.dataclass(frozen=True)
class Locale:
    """The decimal mark and the date order. They are used only for cells that are ambiguous."""

    decimal: str | None = None
    date_order: str | None = None

    def __post_init__(self) -> None:
        require(self.decimal in (None, ".", ","), "decimal must be '.' or ','.")
        require(self.date_order in (None, *dates.ORDERS), "date_order must be dmy, mdy or ymd.")


class Parsed(NamedTuple):
    values: np.ndarray
    """float64, with NaN for gaps and for unreadable cells."""
    unreadable: np.ndarray


class Categories(NamedTuple):
    texts: list[str]
    """The distinct cells, trimmed, with "" for an empty one."""
    codes: np.ndarray


def column_key(name: str) -> str:
    """Normalises a column name, so that letter case and spaces versus underscores do not matter."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFC", name.strip())).casefold()


@dataclasses.dataclass(frozen=True)
class Cells:
    """Rows of a table in memory, with methods that parse a column. Columns are typed or text."""

    rows: pa.Table
    source: str
    locale: Locale
    first_row: int = 1
    _numbers: dict[str, Parsed] = dataclasses.field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: np.ndarray) -> "Cells":
        chosen = np.zeros(len(self), bool)
        chosen[indices] = True
        return dataclasses.replace(self, rows=self.rows.filter(chosen))

    def find(self, name: str, flag: str | None = None) -> str:
        """Returns the table's spelling of a column name, or raises an error that names `flag`."""
        columns = self.rows.column_names
        if name in columns:
            return name
        for column in columns:
            if column_key(column) == column_key(name):
                return column
        listed = first_few(columns, 60)
        fix = f" Name one with --{flag}." if flag else ""
        if look_like_data(columns):
            fix = " These look like values, so the table has no header. Add a row of names on top."
        raise UserError(
            f"{self.source}: there is no column '{name}'. The columns are: {listed}.{fix}"
        )

    def strings(self, name: str) -> pa.ChunkedArray:
        """Returns a column as text, with "" for nulls."""
        column = self.rows[self.find(name)]
        try:
            return column.cast(pa.string()).fill_null("")
        except pa.ArrowException:
            cells = ["" if cell is None else str(cell) for cell in column.to_pylist()]
            return pa.chunked_array([cells], pa.string())

    def categories(self, name: str) -> Categories:
        encoded = pc.utf8_trim_whitespace(self.strings(name)).combine_chunks().dictionary_encode()
        # Some systems store an accent as a separate combining character.
        texts = [unicodedata.normalize("NFC", text) for text in encoded.dictionary.to_pylist()]
        return Categories(texts, encoded.indices.to_numpy())

    def numbers(self, name: str) -> Parsed:
        """Parses numbers with signs, thousands marks, currencies or %. Durations become seconds."""
        if name not in self._numbers:
            self._numbers[name] = self._parse_numbers(name)
        values, unreadable = self._numbers[name]
        return Parsed(values.copy(), unreadable.copy())

    def _parse_numbers(self, name: str) -> Parsed:
        column = self.rows[self.find(name)]
        if pa.types.is_duration(column.type):
            return _finite(column.to_numpy() / np.timedelta64(1, "s"))
        if _is_numeric(column.type):
            return _finite(_floats(column))
        cells = self.strings(name)
        stated = "." if self._has_points(name) else self.locale.decimal
        # Most columns need no tidying, which takes longer than parsing them.
        if stated == "." and (plain := _cast(pc.if_else(pc.equal(cells, ""), None, cells))):
            return plain
        cells = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
        cells = pc.if_else(pc.is_in(cells, pa.array(_NUMBER_GAPS)), None, cells)
        if stated == "." and (plain := _cast(cells)):
            return plain
        encoded = cells.combine_chunks().dictionary_encode()
        codes = encoded.indices.fill_null(len(encoded.dictionary)).to_numpy()
        readings = {mark: np.append(_read_numbers(encoded.dictionary, mark), 0) for mark in ".,"}
        doubt = "could hold decimals or thousands. Pass --decimal=. or --decimal=,"
        decimal = self._settle(name, readings, codes, stated, doubt)
        values = readings[decimal][codes]
        parsed = _finite(np.where(codes == len(encoded.dictionary), np.nan, values))
        return Parsed(parsed.values, parsed.unreadable | np.isnan(values))

    def offsets(self, name: str, values: np.ndarray) -> np.ndarray:
        """Returns the column's parsed `values` minus their minimum, without losing precision.

        It subtracts the cells as decimals: a float64 has 16 digits, and Unix nanoseconds need 19.
        """
        kind = self.rows[self.find(name)].type
        if np.abs(values).max() > _LARGE_OFFSET and not pa.types.is_floating(kind):
            cells = pc.utf8_lower(pc.utf8_trim_whitespace(self.strings(name)))
            for mark in ".,":
                with contextlib.suppress(pa.ArrowInvalid):
                    exact = _plain_numbers(cells, mark).cast(_EXACT)
                    if np.allclose(_floats(exact), values, 1e-12):
                        return _floats(pc.subtract(exact, pc.min(exact)))
        shifted: np.ndarray = values - values.min()
        return shifted

    def days(self, name: str, order: str | None = None) -> tuple[Parsed, str | None]:
        """Parses dates as days since 1970. Also returns the date order, if that mattered.

        `order` is the fallback when neither the cells nor the locale determine the date order.
        """
        distinct = self.strings(name).combine_chunks().dictionary_encode()
        cells = pc.replace_substring_regex(_date_texts(distinct.dictionary), dates.TIME_OF_DAY, "")
        encoded = cells.dictionary_encode()
        texts = encoded.dictionary.to_pylist()
        codes = encoded.indices.take(distinct.indices).to_numpy()
        stated = self.locale.date_order
        # Dates with dots are read day first, unless the user says otherwise.
        spelled = [text.replace(".", "/") for text in texts] if stated == "mdy" else texts
        readings = {
            each: np.array([dates.to_days(text, each) for text in spelled], float)
            for each in dates.ORDERS
        }
        order = stated or order
        # Most dates like 25/03/04 also parse year first, so one typo must not select that order.
        rivals = {each: readings[each] for each in (["ymd"] if order == "ymd" else ["dmy", "mdy"])}
        doubt = "could be day first or month first. Pass --date_order=dmy or mdy"
        order = self._settle(name, rivals, codes, order, doubt)
        if not stated and _lie_closer(texts, readings["ymd"], readings[order]):
            raise self.fault(
                name, 0, "could have its year first or last. Pass --date_order=ymd, dmy or mdy"
            )
        values = readings[order][codes]
        gaps = np.array([text in _NUMBER_GAPS for text in texts], bool)[codes]
        is_needed = _differ([readings[order], readings["dmy"], readings["mdy"]]).any()
        return Parsed(values, np.isnan(values) & ~gaps), order if is_needed else None

    def moments(self, name: str) -> Parsed:
        """Parses timestamps or times of day, as seconds since the start of the first day."""
        texts = _date_texts(self.strings(name)).to_pylist()
        seconds = np.array([dates.to_seconds_of_day(text) for text in texts])
        is_bare = np.array(list(map(dates.is_bare_time, texts)))
        if is_bare.mean() > 0.5:
            days = np.where(is_bare, _midnights(np.where(is_bare, seconds, np.nan)), np.nan)
        else:
            days = self.days(name)[0].values
        seconds += 86_400 * (days - np.nanmin(days, initial=np.inf))
        return Parsed(seconds, np.isnan(seconds))

    def strictly(
        self, name: str, parsed: Parsed, kind: str, known_gaps: Collection[str] = ()
    ) -> np.ndarray:
        """Returns the parsed values, or raises `UserError` for an unreadable cell. Gaps are NaN."""
        if parsed.unreadable.any():
            texts, codes = self.categories(name)
            known = np.array([text.lower() in known_gaps for text in texts])[codes]
            if (odd := np.flatnonzero(parsed.unreadable & ~known)).size:
                raise self.fault(name, odd[0], f"is not a {kind}. Correct it, or leave it empty")
        return parsed.values

    def complete(self, name: str, values: np.ndarray, kind: str) -> np.ndarray:
        """Returns `values`, or raises `UserError` for the first missing or unreadable cell."""
        if (odd := np.flatnonzero(np.isnan(values))).size:
            raise self.fault(name, odd[0], f"is not {kind}. Correct it, or remove the row")
        return values

    def fault(self, name: str, index: int, complaint: str) -> UserError:
        cell = self.strings(name)[int(index)].as_py()
        place = f"data row {self.first_row + index}, column '{self.find(name)}'"
        return UserError(f"{self.source}: {place}: {cell[:40]!r} {complaint}.")

    def _has_points(self, name: str) -> bool:
        return self.rows.field(self.find(name)).metadata == _POINTS

    def _settle(
        self,
        name: str,
        readings: dict[str, np.ndarray],
        codes: np.ndarray,
        stated: str | None,
        doubt: str,
    ) -> str:
        """Returns the convention that parses the most cells. A tie goes to `stated`."""
        failures = {each: np.isnan(values).sum() for each, values in readings.items()}
        fitting = [each for each, count in failures.items() if count == min(failures.values())]
        if stated in fitting:
            return stated
        if (disputed := _differ([readings[each] for each in fitting])).any():
            raise self.fault(name, int(np.argmax(disputed[codes])), doubt)
        return fitting[0]


def joined(parts: Sequence[Cells], names: Sequence[str]) -> pa.Table:
    """Concatenates the named columns of all parts. A column with mixed types becomes text."""
    columns, spelled = {}, []
    for name in names:
        pieces = [part.rows[part.find(name)] for part in parts]
        kinds = {piece.type for piece in pieces}
        if len(kinds) > 1:
            pieces = [part.strings(name) for part in parts]
        has_fractions = any(_is_numeric(kind) and not pa.types.is_integer(kind) for kind in kinds)
        if (len(kinds) > 1 and has_fractions) or any(part._has_points(name) for part in parts):
            spelled.append(name)
        chunks = [chunk for piece in pieces for chunk in piece.chunks]
        columns[name] = pa.chunked_array(chunks, pieces[0].type)
    return with_decimal_points(pa.table(columns), spelled)


def with_decimal_points(rows: pa.Table, names: Collection[str]) -> pa.Table:
    """Marks text columns that were made from typed numbers, so that 1.234 is not read as 1234."""
    fields = [x.with_metadata(_POINTS) if x.name in names else x for x in rows.schema]
    return pa.table(rows.columns, schema=pa.schema(fields)) if names else rows


def look_like_data(names: Sequence[str]) -> bool:
    """Returns True if at least half of a header's names are numbers, dates or times."""
    return 2 * sum(bool(re.fullmatch(r"[-+$]?\d[-+\d.,:/ TZeE]*", x)) for x in names) >= len(names)


def are_numbers(texts: Sequence[str]) -> bool:
    """Returns True if at least one text is a number, and all others are numbers or missing."""
    cells = pa.array([text.strip().lower() for text in texts], pa.string())
    cells = cells.filter(pc.invert(pc.is_in(cells, pa.array(GAPS))))
    unread = np.isnan(_read_numbers(cells, ".")) & np.isnan(_read_numbers(cells, ","))
    return len(cells) > 0 and not unread.any()


def guess_decimal(rows: pa.Table) -> str | None:
    """Infers the decimal mark from the first rows. Returns None if they show neither or both."""
    shown = set()
    for column in rows.slice(0, 2_000).columns:
        if pa.types.is_string(column.type):
            distinct = pc.utf8_trim_whitespace(pc.unique(column).drop_null())
            read = {mark: ~np.isnan(_read_numbers(distinct, mark)) for mark in ".,"}
            if 2 * (read["."] | read[","]).sum() > len(distinct):
                shown |= {mark for mark, other in (".,", ",.") if (read[mark] & ~read[other]).any()}
    return shown.pop() if len(shown) == 1 else None


def _is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _floats(numbers: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_decimal(numbers.type):  # Arrow's direct cast can be off in the last digit.
        numbers = numbers.cast(pa.string())
    return numbers.cast(pa.float64(), safe=False).to_numpy()


def _cast(cells: pa.ChunkedArray) -> Parsed | None:
    """Parses cells in Python's number syntax, or returns None if any is not."""
    try:
        return _finite(cells.cast(pa.float64()).to_numpy())
    except pa.ArrowInvalid:
        return None


def _read_numbers(cells: pa.Array, decimal: str) -> np.ndarray:
    percent = pc.match_substring(cells, "%").to_numpy(zero_copy_only=False)
    values = _plain_numbers(cells, decimal).cast(pa.float64())
    return values.to_numpy(zero_copy_only=False) / np.where(percent, 100, 1)


def _plain_numbers(cells: pa.Array, decimal: str) -> pa.Array:
    """Rewrites the cells in Python's number syntax, with null for those that are not numbers."""
    if not pc.all(pc.match_substring_regex(cells, r"^[-\d.,e]*\d$"), min_count=0).as_py():
        for pattern, replacement in _TIDYING:
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    cells = pc.if_else(pc.match_substring_regex(cells, _PATTERNS[decimal]), cells, None)
    for mark in (*" '+", ".,".replace(decimal, "")):
        cells = pc.replace_substring(cells, mark, "")
    return pc.replace_substring(cells, decimal, ".")


def _date_texts(cells: pa.Array) -> pa.Array:
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    cells = pc.replace_substring_regex(cells, _ODD_SPACE, " ")
    cells = pc.replace_substring_regex(cells, dates.CTIME, r"\1 \4 \2\3\5")
    return pc.replace_substring_regex(cells, dates.WEB_LOG, r"\1 \2")


def _differ(readings: list[np.ndarray]) -> np.ndarray:
    """Returns a mask of the cells on which the readings disagree."""
    values = np.nan_to_num(readings, nan=np.inf, posinf=np.inf)
    return (values != values[0]).any(axis=0)


def _lie_closer(texts: list[str], days: np.ndarray, other_days: np.ndarray) -> bool:
    """Returns True if dates like 25/03/04 span far less time in `days` than in `other_days`."""
    short = [n for n, text in enumerate(texts) if _SHORT_DATE.fullmatch(text)]
    return len(short) > 1 and bool(3 * np.ptp(days[short]) < np.ptp(other_days[short]))


def _midnights(seconds: np.ndarray) -> np.ndarray:
    """Returns each row's day relative to the first row, by counting midnights in a log of times."""
    steps = np.diff(seconds, prepend=seconds[0]) / 3_600
    if not (steps < 0).any() or ((steps < -1) & (steps >= -12)).any():
        return np.zeros(len(steps))
    # Time also steps back over midnight, for a row logged late or in a log sorted newest first.
    return np.cumsum(steps < -12) - np.cumsum(steps > 23)


def _finite(values: np.ndarray) -> Parsed:
    too_large = np.abs(values) > _MAX_MAGNITUDE
    return Parsed(np.where(too_large, np.nan, values), too_large)
