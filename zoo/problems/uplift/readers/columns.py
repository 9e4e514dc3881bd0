"""Inferring each feature column's kind, and encoding later tables in the same way."""

import dataclasses
import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from zoo.core.types import Json
from zoo.errors import UserError, first_few
from zoo.files.tables import dates
from zoo.files.tables.cells import GAPS, Categories, Cells, Parsed

NUMBER, DATE, CATEGORY = "number", "date", "category"
MAX_CATEGORIES = 10_000
ONE_HOT_CATEGORIES = 50
"""The commonest categories of a column get a feature each. The others have embeddings only."""
CLIP = 6.0
"""The most standard deviations by which a scaled feature can differ from its mean."""
TICKET = "ticket"
"""The name of the export's lottery input, which no column's input may have."""
WHOLE_NUMBER = r"^0*([0-9]+)(?:[.,]0{1,2})?$"
"""Matches an integer code, ignoring the .0 that pandas adds and the zeros that Excel drops."""
ODD_SPACE = "[\x1c-\x1f\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]"
"""White space that is not ASCII's, such as the no-break space."""

LARGEST = float(np.finfo(np.float32).max)

RAREST_CATEGORY = 10
# A number is refused if it lies this many times as far out as any in training, and further if the
# column's tail would reach that far with this chance.
_FAR, _TAIL_CHANCE = 10.0, 1e-6
_UNMEASURED_DEVIATIONS, _UNMEASURED_SPREADS = 8.0, 1000.0
# A column is numbers or dates if no more than this share of its cells are something else.
_STRAY_SHARE = 0.1
_SAMPLE_ROWS = 5_000
# A table may hold this share of unseen categories beyond the usual one, and a few rows more.
_UNSEEN_SHARE, _FEW_UNSEEN = 0.25, 2
_DATE_LIKE = re.compile(r"(?i)\d[-/., ]+\w+[-/., ]+\d|\d, \d|\d[a-z]{3}\d{4}")
_VERSION = re.compile(r"[1-9]?\d\.[1-9]?\d\.(\d|[1-9]\d\d?)(?![\d ])")
_MOST_MAJOR_VERSIONS = 12
_REGIONS = {"eu", "emea", "apac", "latam"}
_FIRST_PART = {"dmy": "day", "mdy": "month", "ymd": "year"}


@dataclasses.dataclass(frozen=True)
class Column:
    """The kind and the encoding of one feature, stored with the model as JSON."""

    name: str
    kind: str
    key: str = ""
    """The name of the export's input."""
    gap_share: float = 0.0
    # Numbers and dates are encoded as (asinh((x - centre) / spread) - mean) / deviation.
    centre: float = 0.0
    spread: float = 1.0
    mean: float = 0.0
    deviation: float = 1.0
    graded: bool = False
    """Whether there are more than two values."""
    stray_words: Sequence[str] = ()
    """Words in a number or date column that training read as missing values."""
    date_order: str | None = None
    vocabulary: Sequence[str] = ()
    """The categories, in lower case. "" stands for a missing value."""
    shares: Sequence[float] = ()
    accepted: Sequence[float] = ()
    """The lowest and the highest number that is not far outside those of training."""

    @property
    def limits(self) -> np.ndarray:
        """The `accepted` range. If that was not measured, the scale gives a much wider one."""
        if self.accepted:
            return np.array(self.accepted, np.float32)
        reach = max(_UNMEASURED_DEVIATIONS * self.deviation, np.arcsinh(_UNMEASURED_SPREADS))
        return self.unsquashed(self.mean + np.array([-reach, reach])).astype(np.float32)

    @property
    def gaps(self) -> list[str]:
        """The words that mean a missing value, except any that training read as a category."""
        return [word for word in GAPS if not word or word not in self.vocabulary]

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """Returns numbers or days as the network sees them, but with NaN for gaps."""
        return np.clip((self.squashed(values) - self.mean) / self.deviation, -CLIP, CLIP)

    def squashed(self, values: np.ndarray) -> np.ndarray:
        """Maps numbers to a scale that is linear near the centre, and logarithmic far from it."""
        return np.asarray(np.arcsinh((values - self.centre) / self.spread))

    def unsquashed(self, squashed: np.ndarray) -> np.ndarray:
        return np.clip(self.centre + self.spread * np.sinh(squashed), -LARGEST, LARGEST)

    @functools.cached_property
    def spellings(self) -> dict[str, int]:
        """The vocabulary index of each category, keyed by both its NFC and NFD spellings.

        Apply `with_plain_spaces` to a text before looking it up.
        """
        # If two categories differ only in their kind of space, the more common one wins.
        return {
            with_plain_spaces(unicodedata.normalize(form, text)): place
            for place, text in reversed(list(enumerate(self.vocabulary)))
            for form in ("NFD", "NFC")
        }


class Encoded(NamedTuple):
    numbers: np.ndarray
    """The number and date columns, with NaN for gaps; float32 `[N, C]`."""
    codes: np.ndarray
    """The category columns, with -1 for what is not in the vocabulary; int32 `[N, C]`."""

    def take(self, rows: np.ndarray | slice) -> "Encoded":
        return Encoded(self.numbers[rows], self.codes[rows])


class Reading(NamedTuple):
    """One column's cells, parsed as the kind that fits them."""

    column: Column
    values: np.ndarray
    """Numbers or days, or for text the index of each cell in `texts`."""
    texts: Sequence[str] = ()


def with_plain_spaces(text: str) -> str:
    return re.sub(ODD_SPACE, " ", text)


def read_column(cells: Cells, name: str, as_category: bool) -> Reading:
    if not as_category:
        # Checking a sample first avoids slow attempts to parse a long text column.
        sample = cells.take(np.arange(0, len(cells), 1 + len(cells) // _SAMPLE_ROWS))
        texts = sample.categories(name).texts
        with_digits = [text for text in texts if re.search("[0-9]", text)]
        if len(with_digits) >= (len(texts) - len(GAPS)) / 2:
            if _mostly_read(parsed := cells.numbers(name)):
                return _numeric_reading(cells, Column(name, NUMBER), parsed)
            if _may_be_dates(texts):
                parsed, order = cells.days(name)
                if _mostly_read(parsed):
                    return _numeric_reading(cells, Column(name, DATE, date_order=order), parsed)
    categories = cells.categories(name)
    texts, codes = _tidy(categories, _gap_words(categories.texts))
    gap_share = float(np.mean(codes == texts.index(""))) if "" in texts else 0.0
    return Reading(Column(name, CATEGORY, gap_share=gap_share), codes, texts)


def fit_column(reading: Reading, rows: np.ndarray, most: int = MAX_CATEGORIES) -> Column:
    """Fits the column's scale or vocabulary on the given rows only."""
    values = reading.values[rows]
    if reading.column.kind == CATEGORY:
        counts = np.bincount(values, minlength=len(reading.texts))
        common = np.flatnonzero(counts >= RAREST_CATEGORY).tolist()
        kept = sorted(common, key=lambda n: (-counts[n], reading.texts[n]))[:most]
        return dataclasses.replace(
            reading.column,
            vocabulary=[reading.texts[n] for n in kept],
            shares=(counts[kept] / len(values)).tolist(),
        )
    values = values[~np.isnan(values)].astype(float)
    if not values.size:
        return reading.column
    low, centre, high = np.percentile(values, [25, 50, 75]).tolist()
    spread = high - low or float(values.std()) or 1.0
    squashed = np.arcsinh((values - centre) / spread)
    return dataclasses.replace(
        reading.column,
        centre=centre,
        spread=spread,
        mean=float(squashed.mean()),
        deviation=float(squashed.std()) or 1.0,
        graded=bool(((values > values.min()) & (values < values.max())).any()),
    )


def with_ranges(columns: Sequence[Column], encoded: Encoded) -> list[Column]:
    """Returns the columns, with each number's accepted range widened to suit these rows."""
    numeric, widened = split_by_kind(columns)[0], {}
    for column, values in zip(numeric, encoded.numbers.T, strict=True):
        squashed = column.squashed(np.unique(values[~np.isnan(values)]).astype(float))
        if column.kind == NUMBER and squashed.size:
            ends = column.unsquashed(np.array([-_reach(-squashed[::-1]), _reach(squashed)]))
            both = [*column.accepted, *ends.tolist()]
            widened[column.name] = dataclasses.replace(column, accepted=[min(both), max(both)])
    return [widened.get(column.name, column) for column in columns]


def out_of_range(cells: Cells, columns: Sequence[Column]) -> np.ndarray:
    """Returns the index of each row's first column that is far outside its range, or -1."""
    found = np.full(len(cells), -1, np.int16)
    for index, column in reversed(list(enumerate(columns))):
        if column.kind == NUMBER:
            values, (low, high) = read_values(cells, column), column.limits
            found[(values < low) | (values > high)] = index
    return found


def range_status(name: str) -> str:
    return f"{name} is far outside the training range"


def as_written(column: Column, cells: Cells) -> Column:
    """Returns the column for display, with its categories in the table's own letter case."""
    if column.kind != CATEGORY:
        return column
    texts, codes = cells.categories(column.name)
    commonest_last = np.argsort(np.bincount(codes), kind="stable")
    spelling = {texts[code].lower(): texts[code] for code in commonest_last}
    return dataclasses.replace(column, vocabulary=[spelling.get(x, x) for x in column.vocabulary])


def read_values(cells: Cells, column: Column) -> np.ndarray:
    """Reads a number or date column as float32, or a category column as vocabulary indices."""
    if column.kind == CATEGORY:
        places, _, codes = _places(cells, column)
        return places[codes]
    is_date = column.kind == DATE
    parsed = (
        cells.days(column.name, column.date_order)[0] if is_date else cells.numbers(column.name)
    )
    return cells.strictly(column.name, parsed, column.kind, column.stray_words).astype(np.float32)


def require_familiar(cells: Cells, columns: Sequence[Column], counts: Counter[str]) -> None:
    """Refuses rows whose categories training often did not see, as happens if they are renamed.

    `counts` holds each column's number of such rows in the table's earlier chunks, and is updated.
    """
    rows_so_far = cells.first_row - 1 + len(cells)
    for column in split_by_kind(columns)[1]:
        places, texts, codes = _places(cells, column)
        is_unseen = (places < 0) & np.array([bool(text) for text in texts], bool)
        unseen = codes[is_unseen[codes]]
        counts[column.name] += len(unseen)
        usual_share = 1 - sum(column.shares)
        if counts[column.name] > _FEW_UNSEEN + (usual_share + _UNSEEN_SHARE) * rows_so_far:
            raise UserError(
                f"{cells.source}: '{column.name}' often holds values that training did not see, "
                f"such as {texts[np.bincount(unseen).argmax()][:40]!r}. It was {describe(column)}. "
                "Spell them as in training, or pass --extrapolate to count them as the average."
            )


def encode(cells: Cells, columns: Sequence[Column]) -> Encoded:
    def block(chosen: Sequence[Column], dtype: type) -> np.ndarray:
        table: np.ndarray = np.empty((len(cells), len(chosen)), dtype)
        for index, column in enumerate(chosen):
            table[:, index] = read_values(cells, column)
        return table

    numeric, categorical = split_by_kind(columns)
    return Encoded(block(numeric, np.float32), block(categorical, np.int32))


def columns_of(arguments: Json) -> list[Column]:
    """Returns the columns in a stored network's arguments."""
    return [Column(**fields) for fields in arguments["columns"]]


def split_by_kind(columns: Sequence[Column]) -> tuple[list[Column], list[Column]]:
    """Returns the columns of `Encoded.numbers`, and those of `Encoded.codes`."""
    return [c for c in columns if c.kind != CATEGORY], [c for c in columns if c.kind == CATEGORY]


def tensor_names(names: Iterable[str], prefix: str = "") -> list[str]:
    """Converts names to distinct ones of ASCII letters, digits and underscores, for a signature."""
    keys: list[str] = []
    taken = Counter([TICKET, "self"])  # TensorFlow passes inputs as Python arguments.
    for name in names:
        plain = unicodedata.normalize("NFKD", prefix + name).encode("ascii", "ignore").decode()
        word = re.sub(r"\W+", "_", plain).strip("_")
        key = base = word if word[:1].isalpha() else f"x{word}"
        while taken[key.lower()]:
            taken[base.lower()] += 1
            key = f"{base}_{taken[base.lower()]}"
        taken[key.lower()] += 1
        keys.append(key)
    return keys


def describe(column: Column) -> str:
    """Describes in a few words how the column was read."""
    kind = column.kind
    if kind == CATEGORY:
        named = [text for text in column.vocabulary if text]
        kind = f"{len(named)} categories ({first_few(named, 4)})"
        if (rest := 1 - sum(column.shares)) > 0.001:
            kind += f", {rest:.1%} in rarer ones"
    elif column.date_order:
        kind += f", {_FIRST_PART[column.date_order]} first"
    return f"{kind}, {column.gap_share:.1%} missing" if column.gap_share else kind


def _reach(ascending: np.ndarray) -> float:
    """Returns a bound above these squashed values, from Hill's estimate of their tail's weight."""
    tail = ascending[-1 - int(np.sqrt(len(ascending))) :]
    margin = (tail - tail[0]).mean() * -np.log(_TAIL_CHANCE * len(ascending))
    return float(ascending[-1] + max(margin, np.log(_FAR)))


def _places(cells: Cells, column: Column) -> tuple[np.ndarray, list[str], np.ndarray]:
    """Returns each distinct text's place in the vocabulary or -1, those texts, and each cell's."""
    texts, codes = _tidy(cells.categories(column.name), column.gaps)
    places = [column.spellings.get(with_plain_spaces(text), -1) for text in texts]
    return np.array(places, np.int32), texts, codes


def _gap_words(labels: Collection[str]) -> list[str]:
    """Returns the words for a missing value, without "na" if it means North America or Namibia."""
    words = {label.lower() for label in labels}
    others, gaps = words - set(GAPS), words & set(GAPS)
    are_codes = others and all(re.fullmatch("[a-z]{2}", label) for label in others)
    is_name = others & _REGIONS or (are_codes and gaps > {"na"})
    return [word for word in GAPS if word != "na" or not is_name]


def _may_be_dates(texts: Sequence[str]) -> bool:
    """Returns True if the texts may be dates, rather than version numbers such as 1.2.10."""
    versions = set(filter(_VERSION.match, texts))
    if versions and not np.isnan([dates.to_days(text, "dmy") for text in versions]).any():
        return True
    majors = {text.partition(".")[0] for text in versions}
    return len(majors) > _MOST_MAJOR_VERSIONS or any(map(_DATE_LIKE.search, set(texts) - versions))


def _mostly_read(parsed: Parsed) -> bool:
    read = np.count_nonzero(~np.isnan(parsed.values))
    return bool(read and parsed.unreadable.sum() <= _STRAY_SHARE * (read + parsed.unreadable.sum()))


def _numeric_reading(cells: Cells, column: Column, parsed: Parsed) -> Reading:
    words: set[str] = set()
    if (strays := np.flatnonzero(parsed.unreadable)).size:
        words = {text.lower() for text in cells.take(strays).categories(column.name).texts}
    gap_share = float(np.isnan(parsed.values).mean())
    column = dataclasses.replace(column, gap_share=gap_share, stray_words=sorted(words))
    return Reading(column, parsed.values)


def _tidy(categories: Categories, gaps: Collection[str]) -> Categories:
    """Merges categories that differ only in case or integer format, and all missing-value words."""
    place: dict[str, int] = {}
    lowered = (re.sub(WHOLE_NUMBER, r"\1", text.lower()) for text in categories.texts)
    joined = [place.setdefault("" if text in gaps else text, len(place)) for text in lowered]
    return Categories(list(place), np.array(joined, np.int32)[categories.codes])
