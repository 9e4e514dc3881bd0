"""TSPLIB files, and the shorter text form of He and Hao's instances."""

import dataclasses
import re
from collections.abc import Iterator

import numpy as np

from zoo.errors import UserError, require, suggest
from zoo.files.text import numbered_lines
from zoo.problems.routing.distances import EUCLIDEAN, EUCLIDEAN_3D, MATRIX
from zoo.problems.routing.instances import MAX_VALUE, Places, check_size

_FAMILIES = ("EUC", "EXACT", "CEIL", "FLOOR", "MAN", "MAX")
_COORDINATE_TYPES = (*(f"{name}_{axes}D" for name in _FAMILIES for axes in (2, 3)), "ATT", "GEO")
_UNROUNDED = {
    **dict.fromkeys(("EUC_2D", "EXACT_2D"), EUCLIDEAN),
    **dict.fromkeys(("EUC_3D", "EXACT_3D"), EUCLIDEAN_3D),
}
# Whether the stream runs through the upper triangle row by row, and whether it has the diagonal.
_TRIANGLES = {
    "UPPER_ROW": (True, False),
    "LOWER_COL": (True, False),
    "UPPER_DIAG_ROW": (True, True),
    "LOWER_DIAG_COL": (True, True),
    "LOWER_ROW": (False, False),
    "UPPER_COL": (False, False),
    "LOWER_DIAG_ROW": (False, True),
    "UPPER_DIAG_COL": (False, True),
}
_UNDERSTOOD = {
    *("NAME", "COMMENT", "DIMENSION", "EOF", "TYPE TSP", "TYPE ATSP"),
    *("EDGE_WEIGHT_TYPE", "EDGE_WEIGHT_FORMAT", "NODE_COORD_TYPE", "DISPLAY_DATA_TYPE"),
    *("NODE_COORD_SECTION", "DISPLAY_DATA_SECTION", "DEPOT_SECTION"),
}
# `KEY : value` or `KEY = value`, where the key may have spaces in it; or else `KEY value`.
_ANY_KEYWORD = re.compile(
    r"^[ \t]*(?:(?!COMMENT\b|NAME\b)([^\W\d][\w -]{0,40})[ \t]*[:=]|([^\W\d]\w*))[ \t]*(\w*)",
    re.MULTILINE,
)
_SECTION = re.compile(r"^[ \t]*([A-Z_]+_SECTION|EOF)\b[ \t]*:?", re.MULTILINE | re.IGNORECASE)
_KEYWORD = re.compile(
    r"^[ \t]*(DIMENSION|EDGE_WEIGHT_TYPE|EDGE_WEIGHT_FORMAT)[ \t]*[:= \t][ \t]*(\S+)", re.MULTILINE
)
_SHORT_HEADER = re.compile(
    rf"\s*\S+[ \t]+({'|'.join(_COORDINATE_TYPES)})(?:[ \t]+(\d+))?[ \t]+\d+[ \t]*$",
    re.MULTILINE | re.IGNORECASE,
)


@dataclasses.dataclass(frozen=True)
class _Section:
    text: str
    first_line: int

    def lines(self) -> Iterator[tuple[int, str]]:
        """Returns the section's non-blank lines, with their line numbers."""
        return numbered_lines(self.text, self.first_line)


def is_tsplib(content: str) -> bool:
    start = content[:100_000]
    has_keyword = re.search(r"^\s*(DIMENSION\s*:|[A-Z_]+_SECTION\b)", start, re.M | re.I)
    return bool(has_keyword or _short_header(start))


def read_places(content: str) -> tuple[Places, int]:
    """Returns the places and the depot's index. As in min-max benchmarks, EUC_2D is not rounded."""
    header, sections = _split(content)
    kind = header.get("EDGE_WEIGHT_TYPE", "")
    known = (*_COORDINATE_TYPES, "EXPLICIT")
    require(
        kind in known,
        f"EDGE_WEIGHT_TYPE is {f'{kind}, which is not supported' if kind else 'missing'}. "
        f"Choose from: {', '.join(known)}.",
    )
    stated = header.get("DIMENSION")
    require(
        stated is None or (stated.isdecimal() and len(stated) < 10 and int(stated) > 0),
        f"DIMENSION must be a count of nodes, not {stated!r}.",
    )
    size = None if stated is None else int(stated)
    check_size((size or 1) - 1)
    if kind == "EXPLICIT":
        places = _explicit(header.get("EDGE_WEIGHT_FORMAT", ""), sections, size)
    else:
        require("NODE_COORD_SECTION" in sections, "there is no NODE_COORD_SECTION.")
        ids, points = _nodes(sections["NODE_COORD_SECTION"], size, 3 if "3D" in kind else 2)
        places = Places(
            ids, _UNROUNDED.get(kind, kind), points[:, ::-1] if kind == "GEO" else points
        )
    places = dataclasses.replace(places, ignored=_unused(content, sections, kind))
    return places, _depot(sections.get("DEPOT_SECTION"), list(places.ids))


def _unused(content: str, sections: dict[str, _Section], kind: str) -> list[str]:
    """Returns every keyword and section of the file that this reader does not use."""
    used = _UNDERSTOOD | ({"EDGE_WEIGHT_SECTION"} if kind == "EXPLICIT" else set())
    first = _SECTION.search(content)
    texts = ["" if _short_header(content) or not first else content[: first.start()]]
    # Sections that were read need no search, because a keyword there fails to parse as a number.
    texts += [name + "\n" + part.text for name, part in sections.items() if name not in used]
    found = _ANY_KEYWORD.findall("\n".join(texts).upper().replace("\xa0", " "))
    keys = [((spaced or plain).strip(), value) for spaced, plain, value in found]
    names = [f"TYPE {value}" if key == "TYPE" else key for key, value in keys]
    return [name for name in dict.fromkeys(names) if name not in used]


def _short_header(content: str) -> re.Match[str] | None:
    found = _SHORT_HEADER.match(content)
    return None if found and ":" in found[0] else found


def _split(content: str) -> tuple[dict[str, str], dict[str, _Section]]:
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
        sections[name], line = _Section(text, line), line + text.count("\n")
    return header, sections


def _header(head: str) -> dict[str, str]:
    header: dict[str, str] = {}
    for key, value in _KEYWORD.findall(head.upper().replace("\xa0", " ")):
        require(
            header.setdefault(key, value) == value,
            f"{key} stands twice, as {header[key]} and as {value}. Keep one.",
        )
    return header


def _nodes(section: _Section, size: int | None, axes: int = 2) -> tuple[list[int], np.ndarray]:
    points: dict[int, np.ndarray] = {}
    for number, line in section.lines():
        words = line.split()
        node = words[0].removesuffix(".0")
        require(
            len(words) == 1 + axes and node.isdecimal() and len(node) < 19,
            f"line {number}: expected a node's number, {'x and y' if axes == 2 else 'x, y and z'}, "
            f"with spaces between them; not {line[:40]!r}.",
        )
        require(int(node) not in points, f"line {number}: node {node} stands twice.")
        points[int(node)] = read_numbers(" ".join(words[1:]), number)
        check_size(len(points) - 1)
    require(bool(points), "the file lists no node.")
    require(
        size in (None, len(points)),
        f"the header announces {size} nodes, but {len(points)} are listed. Is the file cut short?",
    )
    return list(points), np.array(list(points.values()))


def _explicit(form: str, sections: dict[str, _Section], size: int | None) -> Places:
    forms = ("FULL_MATRIX", *_TRIANGLES)
    require(form in forms, f"EDGE_WEIGHT_FORMAT is {form or 'missing'}. {suggest(form, forms)}")
    if size is None or "EDGE_WEIGHT_SECTION" not in sections:
        raise UserError("EXPLICIT needs a DIMENSION and an EDGE_WEIGHT_SECTION.")
    # The diagonal may be huge. The mission checks the legs that it can use.
    rows = [
        read_numbers(line, n, most=np.inf) for n, line in sections["EDGE_WEIGHT_SECTION"].lines()
    ]
    lengths = [len(row) for row in rows]
    if form == "FULL_MATRIX":
        given = np.ones((size, size), bool)
    else:
        is_upper, has_diagonal = _TRIANGLES[form]
        given = np.tri(size, k=0 if has_diagonal else -1, dtype=bool)
        given = given.T if is_upper else given
        # Line ends mean nothing in TSPLIB, but these show that the other triangle is meant.
        require(
            len(rows) < 3 or lengths != [n for n in given.sum(axis=1)[::-1] if n],
            f"the lines of EDGE_WEIGHT_SECTION get {'longer' if is_upper else 'shorter'}, unlike "
            f"those of {form}. Swap UPPER and LOWER in EDGE_WEIGHT_FORMAT.",
        )
    require(
        sum(lengths) == given.sum(),
        f"{form} of {size} nodes takes {given.sum():,} numbers, but there are {sum(lengths):,}.",
    )
    matrix = np.zeros((size, size))
    matrix[given] = np.concatenate([[], *rows])
    ids, points = list(range(1, size + 1)), None
    if shown := sections.get("DISPLAY_DATA_SECTION") or sections.get("NODE_COORD_SECTION"):
        numbers, unsorted = _nodes(shown, size)
        points = unsorted[np.argsort(numbers)]
    return Places(ids, MATRIX, points, np.where(given, matrix, matrix.T))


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


def _depot(section: _Section | None, ids: list[int | str]) -> int:
    named = [x for n, line in section.lines() for x in read_numbers(line, n)] if section else []
    depots = [number for number in named if number != -1] or ids[:1]
    require(
        len(depots) == 1 and depots[0] in ids,
        "DEPOT_SECTION must name one of the nodes. For several depots, use the JSON form.",
    )
    return ids.index(depots[0])
