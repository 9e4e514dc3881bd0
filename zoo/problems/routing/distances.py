"""Distance metrics. Each maps `P` points and `Q` targets to their distances, `[P, Q]`.

All of them are symmetric.
"""

from collections.abc import Callable, Iterator

import numpy as np

EUCLIDEAN, GREAT_CIRCLE, MATRIX = "euclidean", "great_circle_km", "matrix"
EUCLIDEAN_3D = "euclidean_3d"
ROUNDED = {EUCLIDEAN: "EUC_2D", EUCLIDEAN_3D: "EUC_3D"}
"""The TSPLIB metric that `--rounded` substitutes for each Euclidean metric."""
EARTH_RADIUS_KM = 6371.0088
_BLOCK_CELLS = 1 << 16


def row_blocks(size: int) -> Iterator[slice]:
    """Splits the rows of a square matrix into blocks that fit the processor's cache."""
    rows = max(1, _BLOCK_CELLS // max(size, 1))
    return (slice(first, first + rows) for first in range(0, size, rows))


def pairwise(metric: str, points: np.ndarray) -> np.ndarray:
    """Returns the matrix of distances between all pairs of points."""
    between, points = np.empty((len(points), len(points))), np.asfortranarray(points)
    if metric == GREAT_CIRCLE:
        points = _on_unit_sphere(points)
    for rows in row_blocks(len(points)):
        between[rows] = _METRICS[metric](points[rows], points)
    return between


def _euclidean(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.sqrt(_squares(points, targets))


def _on_unit_sphere(points: np.ndarray) -> np.ndarray:
    """Converts longitude and latitude, in degrees, to 3D points on the unit sphere."""
    longitude, latitude = np.radians(points).T
    ring = np.cos(latitude)
    return np.stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)]).T


def _great_circle(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Returns kilometres between points on the unit sphere. Chords keep short distances precise."""
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(_euclidean(points, targets) / 2, 1))


def _tsplib_geo(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Returns TSPLIB's GEO distances, using its Earth radius and its rounded value of pi.

    Points are longitude and latitude, written as degrees.minutes.
    """
    (longitude, latitude), (to_longitude, to_latitude) = (
        (3.141592 * (np.trunc(each) + 5 * (each - np.trunc(each)) / 3) / 180).T
        for each in (points, targets)
    )
    apart = np.cos(longitude[:, None] - to_longitude)
    cosine = (1 + apart) * np.cos(latitude[:, None] - to_latitude)
    cosine -= (1 - apart) * np.cos(latitude[:, None] + to_latitude)
    return np.floor(6378.388 * np.arccos(np.clip(cosine / 2, -1, 1)) + 1)


def _offsets(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Returns the coordinate differences along each axis; `[axes, P, Q]`."""
    return points.T[:, :, None] - targets.T[:, None]


def _squares(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    offsets = _offsets(points, targets)
    return np.square(offsets, out=offsets).sum(axis=0)


def _nearest_whole(values: np.ndarray) -> np.ndarray:
    """Rounds halves up, as TSPLIB does. np.round would round them to the even number."""
    return np.floor(values + 0.5)


_Metric = Callable[[np.ndarray, np.ndarray], np.ndarray]
_TSPLIB_FAMILIES: dict[str, _Metric] = {
    "EUC": lambda *both: _nearest_whole(_euclidean(*both)),
    "CEIL": lambda *both: np.ceil(_euclidean(*both)),
    "FLOOR": lambda *both: np.floor(_euclidean(*both)),
    "MAN": lambda *both: _nearest_whole(np.abs(_offsets(*both)).sum(axis=0)),
    "MAX": lambda *both: _nearest_whole(np.abs(_offsets(*both)).max(axis=0)),
}
_METRICS: dict[str, _Metric] = {
    EUCLIDEAN: _euclidean,
    EUCLIDEAN_3D: _euclidean,
    GREAT_CIRCLE: _great_circle,
    "ATT": lambda *both: np.ceil(np.sqrt(_squares(*both) / 10)),
    "GEO": _tsplib_geo,
    **{f"{name}_{axes}D": metric for name, metric in _TSPLIB_FAMILIES.items() for axes in (2, 3)},
}
