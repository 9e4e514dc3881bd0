"""Random maps and scenarios. A map is a boolean array of free cells."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import ndimage

from zoo.core.splits import Streams
from zoo.errors import require
from zoo.problems.pathfinding.instances import Options, Scenario, Stream, Tasks
from zoo.problems.pathfinding.readers import cells as checks
from zoo.problems.pathfinding.readers.files import read_map

STREAMS = Streams(validation=7_040, test=7_041)


def scattered(height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    return rng.random((height, width)) >= max(rng.uniform(-0.05, 0.27), 0)


def rooms(height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """Generates a map of square rooms, with a door in most walls."""
    pitch, free = int(rng.choice([4, 4, 5, 6, 8])), np.ones((height + 8, width + 8), bool)
    free[::pitch] = free[:, ::pitch] = False
    doors = rng.uniform(0.7, 1)
    for view in (free, free.T):
        for wall in range(pitch, len(view), pitch):
            along = np.arange(1, len(view.T) - pitch + 1, pitch)
            along = along[rng.random(len(along)) < doors]
            view[wall, along + rng.integers(pitch - 1, size=len(along))] = True
    return free[1 : height + 1, 1 : width + 1]


def maze(height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """Generates a maze: a random spanning tree of corridors, plus extra ones that form loops."""
    from scipy.sparse import coo_array, csgraph

    pitch = int(rng.integers(2, 5))
    rows, columns = height // pitch + 1, width // pitch + 1
    junction = np.arange(rows * columns).reshape(rows, columns)
    first = np.concatenate([junction[:-1].ravel(), junction[:, :-1].ravel()])
    second = np.concatenate([junction[1:].ravel(), junction[:, 1:].ravel()])
    weights = coo_array((1 + rng.random(len(first)), (first, second)), (junction.size,) * 2)
    is_loop = rng.random(len(first)) < rng.uniform(0.2, 0.6)
    tree = csgraph.minimum_spanning_tree(weights).nonzero()
    free = np.zeros((height + 2 * pitch, width + 2 * pitch), bool)
    for pair in zip(np.r_[tree[0], first[is_loop]], np.r_[tree[1], second[is_loop]], strict=True):
        (top, bottom), (left, right) = np.divmod(sorted(pair), junction.shape[1])
        free[top * pitch : (bottom + 1) * pitch - 1, left * pitch : (right + 1) * pitch - 1] = True
    return free[:height, :width]


def aisles(height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """Generates a warehouse: rows of shelves, with open floor at both ends."""
    depth, length, aisle = rng.integers(1, 3), rng.integers(3, 13), rng.choice([1, 1, 1, 2])
    y, x = np.ogrid[:height, :width]
    margin = rng.integers(1, width // 5 + 2)
    is_shelf = (y % (depth + aisle) >= aisle) & ((x - margin) % (length + aisle) < length)
    return ~(is_shelf & (x >= margin) & (x < width - margin) & (y < height - 1))


def caves(height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    relief = ndimage.gaussian_filter(rng.random((height, width)), rng.uniform(1, 3))
    return relief >= np.quantile(relief, rng.uniform(0.2, 0.45))


def shelves(height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """Generates a block of shelves or chutes, with open floor all around it."""
    depth, length = rng.integers(1, 4), rng.choice([1, 1, 2, 3, 4, 6, 8])
    aisle = rng.choice([1, 1, 1, 2])
    top, left = (rng.integers(1, size // 5 + 2) for size in (height, width))
    y, x = np.ogrid[-top : height - top, -left : width - left]
    is_inside = (y >= 0) & (y < height - 2 * top) & (x >= 0) & (x < width - 2 * left)
    depth = min(depth, length)
    return ~(is_inside & (y % (depth + aisle) < depth) & (x % (length + aisle) < length))


def town(height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """Generates a map with irregular buildings of a few cells."""
    blur, share = rng.uniform(0.6, 1.5), rng.uniform(0.1, 0.32)
    relief = ndimage.gaussian_filter(rng.random((height, width)), blur)
    return relief >= np.quantile(relief, share)


# For streams, each kind of map is (generator, probability, a high density of robots for it).
_STREAM_KINDS: list[tuple[Callable[..., np.ndarray], float, float]] = [
    (shelves, 0.36, 0.55),
    (scattered, 0.26, 0.4),
    (town, 0.26, 0.36),
    (aisles, 0.06, 0.35),
    (rooms, 0.06, 0.25),
]
_TASKS_PER_ROBOT, _MOST_DENSITY = 50, 0.78

# Each kind of map is (generator, probability, typical share of free cells, factor applied to the
# robot density).
_KINDS: list[tuple[Callable[..., np.ndarray], float, float, float]] = [
    (scattered, 0.36, 0.87, 1.0),
    (rooms, 0.24, 0.7, 1.0),
    (aisles, 0.18, 0.6, 0.4),
    (caves, 0.12, 0.6, 0.7),
    (maze, 0.1, 0.7, 0.5),
]


def generate_scenario(robots: int, side: int, density: float, rng: np.random.Generator) -> Scenario:
    """Generates a scenario with up to `side` cells per side and about `density` robots per cell.

    Density counts only free cells, and maps with narrow passages get a lower one.
    """
    while True:
        draw_map, _, free_share, crowding = _KINDS[rng.choice(5, p=[kind[1] for kind in _KINDS])]
        area, aspect = robots / (density * crowding * free_share), 2 ** rng.uniform(-1, 1)
        height, width = np.sqrt([area / aspect, area * aspect]).round().clip(4, side).astype(int)
        free = largest_area(draw_map(height, width, rng))
        if robots <= max(1.2 * density, 0.35) * free.sum():
            return place_robots(free.T if rng.random() < 0.5 else free, robots, rng)


def generate_stream(robots: int, side: int, crowding: float, rng: np.random.Generator) -> Stream:
    """Generates a stream of goals on a map with up to `side` cells per side.

    `crowding` is the density of robots, as a multiple of what is high for the kind of map.
    """
    while True:
        draw_map, _, most = _STREAM_KINDS[rng.choice(5, p=[kind[1] for kind in _STREAM_KINDS])]
        # A first map with the same seed shows what share of the cells will be free.
        seed, aspect = rng.integers(2**31), 2 ** rng.uniform(-1, 1)
        share = largest_area(draw_map(32, 32, np.random.default_rng(seed))).mean()
        area = robots / (crowding * most * max(share, 0.3))
        height, width = np.sqrt([area / aspect, area * aspect]).round().clip(6, side).astype(int)
        free = largest_area(draw_map(height, width, np.random.default_rng(seed)))
        if robots <= min(max(crowding, 1) * most, _MOST_DENSITY) * free.sum():
            return deal_tasks(free.T if rng.random() < 0.5 else free, robots, rng)


def deal_tasks(free: np.ndarray, robots: int, rng: np.random.Generator) -> Stream:
    """Goals lie anywhere. In a third of the streams, up to half go to a few shared stations."""
    cells = np.flatnonzero(free)
    tasks = rng.choice(cells, _TASKS_PER_ROBOT * robots)
    if rng.random() < 1 / 3:
        stations = rng.choice(cells, 1 + int(robots * rng.uniform(0.05, 0.3)))
        to_station = rng.random(len(tasks)) < rng.uniform(0.2, 0.5)
        tasks = np.where(to_station, rng.choice(stations, len(tasks)), tasks)
    return Stream(
        np.ascontiguousarray(free), rng.choice(cells, robots, replace=False), Tasks.of_cells(tasks)
    )


def largest_area(free: np.ndarray) -> np.ndarray:
    """Returns the map with only its largest connected area left free."""
    areas, count = ndimage.label(free)
    return areas == 1 + np.bincount(areas.ravel(), minlength=count + 2)[1:].argmax()


def place_robots(free: np.ndarray, robots: int, rng: np.random.Generator) -> Scenario:
    starts, goals = (rng.choice(np.flatnonzero(free), robots, replace=False) for _ in range(2))
    return Scenario(np.ascontiguousarray(free), starts, goals)


def test_instance(options: Options, rng: np.random.Generator) -> Scenario | Stream:
    """Generates `--agents` robots, by default 48 or 100 for a stream, on `--map` if it is given."""
    robots = options.agents or (100 if options.lifelong else 48)
    side = 8 + 8 * int(robots**0.5)
    if options.lifelong:
        if options.map is None:
            stream = generate_stream(robots, side, rng.uniform(0.35, 1), rng)
        else:
            stream = deal_tasks(_roomy_area(options.map, robots), robots, rng)
        stream = dataclasses.replace(
            stream,
            tasks=Tasks.of_cells(stream.tasks.cells, options.dwell or 0),
            steps=checks.stream_steps(stream.free, robots, options),
            open_tasks=checks.count_open_tasks(robots, options),
        )
        return checks.with_motion(stream, options)
    checks.require_no_stream_flags(options)
    if options.map is None:
        scenario = generate_scenario(robots, side, rng.uniform(0.05, 0.25), rng)
    else:
        scenario = place_robots(_roomy_area(options.map, robots), robots, rng)
    return checks.with_motion(dataclasses.replace(scenario, max_steps=options.max_steps), options)


def _roomy_area(map_file: str, robots: int) -> np.ndarray:
    free = largest_area(read_map(Path(map_file)))
    require(robots <= free.sum(), f"{map_file} has no room for {robots} robots. Set --agents.")
    return free
