"""The syntax of TSPLIB and VRPLIB files: keywords, then sections of numbers."""

import dataclasses
import re
from collections.abc import Collection, Iterator

import numpy as np

from zoo.errors import require
from zoo.files.text import numbered_lines
from zoo.problems.routing.instances.missions import MAX_VALUE

_FAMILIES = ("EUC", "EXACT", "CEIL", "FLOOR", "MAN", "MAX")
COORDINATE_TYPES = (*(f"{name}_{axes}D" for name in _FAMILIES for axes in (2, 3)), "ATT", "GEO")
# `KEY : value` or `KEY = value`, where the key may have spaces in it; or else `KEY value`.
_ANY_KEYWORD = re.compile(
    r"^[ \t]*(?:(?!COMMENT\b|NAME\b)([^\W\d][\w -]{0,40})[ \t]*[:=]|([^\W\d]\w*))[ \t]*(\w*)",
    re.MULTILINE,
)
_SECTION = re.compile(r"^[ \t]*([A-Z_]+_SECTION|EOF)\b[ \t]*:?", re.MULTILINE | re.IGNORECASE)
_KEYWORD = re.compile(
    r"^[ \t]*(DIMENSION|EDGE_WEIGHT_(?:TYPE|FORMAT)|VEHICLES|CAPACITY|DISTANCE|SERVICE[_ ]TIME"
    r"|SCALE)(?:[ \t]*[:=]|[ \t](?![\w -]*[:=]))[ \t]*(\S.*)",
    re.MULTILINE,
)
_SHORT_HEADER = re.compile(
    rf"\s*\S+[ \t]+({'|'.join(COORDINATE_TYPES)})(?:[ \t]+(\d+))?[ \t]+\d+[ \t]*$",
    re.MULTILINE | re.IGNORECASE,
)


@dataclasses.dataclass(frozen=True)
class Section:
    text: str
    first_line: int

    def lines(self) -> Iterator[tuple[int, str]]:
        """Returns the section's non-blank lines, with their line numbers."""
        return numbered_lines(self.text, self.first_line)


def is_tsplib(content: str) -> bool:
    start = content[:100_000]
    has_keyword = re.search(r"^\s*(DIMENSION\s*:|[A-Z_]+_SECTION\b)", start, re.M | re.I)
    return bool(has_keyword or _short_header(start))


def uncommented(content: str) -> str:
    return re.sub(r"(?m)^[ \t]*#.*", "", content) if "#" in content else content


def _short_header(content: str) -> re.Match[str] | None:
    found = _SHORT_HEADER.match(content)
    return None if found and ":" in found[0] else found


def split(content: str) -> tuple[dict[str, str], dict[str, Section]]:
    """Returns the values of the keywords that may be used, and all sections by name."""
    if short := _short_header(content):
        header = {"EDGE_WEIGHT_TYPE": short[1].upper()}
        if short[2]:
            header["DIMENSION"] = short[2]
        head, parts = short[0], ["NODE_COORD_SECTION", *_SECTION.split(content[short.end() :])]
    else:
        head, *parts = _SECTION.split(content)
        header = _header(head)
    sections, line = {}, head.count("\n") + 1
    for name, text in zip(map(str.upper, parts[::2]), parts[1::2], strict=True):
        require(
            name not in sections, f"line {line}: {name} stands twice. Give one instance a file."
        )
        sections[name], line = Section(text, line), line + text.count("\n")
    return header, sections


def _header(head: str) -> dict[str, str]:
    header: dict[str, str] = {}
    for spelled, rest in _KEYWORD.findall(head.upper().replace("\xa0", " ")):
        key = spelled.replace(" ", "_")
        # A remark may follow a word, but a second number would change a limit's meaning.
        value = rest.split()[0] if key.startswith(("DIMENSION", "EDGE")) else rest.strip()
        require(
            header.setdefault(key, value) == value,
            f"{key} stands twice, as {header[key]} and as {value}. Keep one.",
        )
    return header


def unused(content: str, sections: dict[str, Section], used: Collection[str]) -> list[str]:
    """Returns every keyword and section of the file that is not among the `used`."""
    first = _SECTION.search(content)
    texts = ["" if _short_header(content) or not first else content[: first.start()]]
    # A matrix that was read needs no slow search, since a keyword there is not a number.
    skipped = {"EDGE_WEIGHT_SECTION"}.intersection(used)
    texts += [name + "\n" + part.text for name, part in sections.items() if name not in skipped]
    found = _ANY_KEYWORD.findall("\n".join(texts).upper().replace("\xa0", " "))
    keys = [((spaced or plain).strip(), value) for spaced, plain, value in found]
    names = [f"TYPE {value}" if key == "TYPE" else key for key, value in keys]
    return [name for name in dict.fromkeys(names) if not {name, name.replace(" ", "_")} & {*used}]


def read_numbers(line: str, number: int, most: float = MAX_VALUE) -> np.ndarray:
    # Spaces separate here, so a comma can only be a decimal one, unless it marks thousands.
    is_doubtful = "," in line and re.search(r"(?<![\d.])[1-9]\d{0,2},\d{3}(?!\d)", line)
    try:
        values = np.array((line if is_doubtful else line.replace(",", ".")).split(), float)
    except ValueError:
        values = np.array([np.nan])
    require(
        bool((np.abs(values) <= most).all()),
        f"line {number}: {line[:40]!r} must hold plain numbers such as 1250.5, of at most "
        f"{MAX_VALUE:g}, with spaces between them.",
    )
    return values
