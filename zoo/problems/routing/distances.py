"""The metrics: each turns points `[P, 2]` into the distances between them, `[P, P]`."""

from collections.abc import Callable

import numpy as np

EUCLIDEAN, GREAT_CIRCLE, MATRIX = "euclidean", "great_circle_km", "matrix"
EARTH_RADIUS_KM = 6371.0088


def euclidean(points: np.ndarray) -> np.ndarray:
    return np.sqrt(_squares(points))


def great_circle(points: np.ndarray) -> np.ndarray:
    """Points are longitude and latitude, in degrees. Chords keep short distances exact."""
    longitude, latitude = np.radians(points).T
    ring = np.cos(latitude)
    on_sphere = np.stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)], 1)
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(euclidean(on_sphere) / 2, 1))


def _tsplib_geo(points: np.ndarray) -> np.ndarray:
    """Points are longitude and latitude as degrees.minutes, on TSPLIB's Earth with its pi."""
    degrees = np.trunc(points)
    longitude, latitude = (3.141592 * (degrees + 5 * (points - degrees) / 3) / 180).T
    apart = np.cos(longitude[:, None] - longitude)
    cosine = (1 + apart) * np.cos(latitude[:, None] - latitude)
    cosine -= (1 - apart) * np.cos(latitude[:, None] + latitude)
    return np.floor(6378.388 * np.arccos(np.clip(cosine / 2, -1, 1)) + 1)


def _squares(points: np.ndarray) -> np.ndarray:
    total = np.zeros((len(points), len(points)))
    for axis in points.T:
        total += np.square(axis[:, None] - axis)
    return total


METRICS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    EUCLIDEAN: euclidean,
    GREAT_CIRCLE: great_circle,
    # TSPLIB rounds halves up, where np.round would take them to the even number.
    "EUC_2D": lambda points: np.floor(euclidean(points) + 0.5),
    "CEIL_2D": lambda points: np.ceil(euclidean(points)),
    "ATT": lambda points: np.ceil(np.sqrt(_squares(points) / 10)),
    "GEO": _tsplib_geo,
}
