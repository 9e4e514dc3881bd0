"""TSPLIB and VRPLIB files, and the shorter text form of He and Hao's instances."""

import numpy as np

from zoo.errors import UserError, require, suggest
from zoo.problems.routing.distances import EUCLIDEAN, EUCLIDEAN_3D, MATRIX
from zoo.problems.routing.instances.missions import check_size
from zoo.problems.routing.instances.places import Places
from zoo.problems.routing.readers import unsupported, vrplib
from zoo.problems.routing.readers.sections import (
    COORDINATE_TYPES,
    Section,
    read_numbers,
    split,
    uncommented,
    unused,
)
from zoo.problems.routing.readers.stated import Stated, unhonoured

_UNROUNDED = {
    **dict.fromkeys(("EUC_2D", "EXACT_2D"), EUCLIDEAN),
    **dict.fromkeys(("EUC_3D", "EXACT_3D"), EUCLIDEAN_3D),
}
_TRIANGLES = (
    *("UPPER_ROW", "LOWER_COL", "UPPER_DIAG_ROW", "LOWER_DIAG_COL"),
    *("LOWER_ROW", "UPPER_COL", "LOWER_DIAG_ROW", "UPPER_DIAG_COL"),
)
_UNDERSTOOD = {
    *("NAME", "COMMENT", "DIMENSION", "EOF", "TYPE TSP", "TYPE ATSP"),
    *("EDGE_WEIGHT_TYPE", "EDGE_WEIGHT_FORMAT", "NODE_COORD_TYPE", "DISPLAY_DATA_TYPE"),
    *("NODE_COORD_SECTION", "DISPLAY_DATA_SECTION"),
}


def read(content: str, open_routes: bool) -> Stated:
    """As in min-max benchmarks, EUC_2D is not rounded."""
    header, sections = split(content := uncommented(content))
    kind = header.get("EDGE_WEIGHT_TYPE", "")
    known = (*COORDINATE_TYPES, "EXPLICIT")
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
    used = {*_UNDERSTOOD, *vrplib.UNDERSTOOD, *header}
    used |= {"EDGE_WEIGHT_SECTION"} if kind == "EXPLICIT" else set()
    others = unused(content, sections, used | ({"TYPE OVRP"} if open_routes else set()))
    unsupported.refuse(others)
    return vrplib.read_constraints(header, sections, places).doubting(unhonoured(others))


def _nodes(section: Section, size: int | None, axes: int = 2) -> tuple[list[int], np.ndarray]:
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


def _explicit(form: str, sections: dict[str, Section], size: int | None) -> Places:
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
        # One triangle column by column is the other triangle row by row.
        is_upper = form.startswith("UPPER") == form.endswith("ROW")
        given = np.tri(size, k=0 if "DIAG" in form else -1, dtype=bool)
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
