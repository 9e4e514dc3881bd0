"""Throughput, starvation and speed on streams of tasks. The checker has passed every run.

    python -m benchmarks.pathfinding.lifelong [results] [turning] [errands] [starvation] [speed]

Nothing was trained or selected on the maps that are reported. The League's own starts and goals
for 2023 are not public data here, so `turning` draws them as the League does, uniformly.
"""

import dataclasses
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import zoo
from benchmarks.data import chosen, peak_gigabytes, public_data, record
from benchmarks.serving.clients import serving
from benchmarks.tables import write_row
from zoo.core.methods import Budget
from zoo.evaluation.report import interval
from zoo.evaluation.statistics import estimate
from zoo.problems.pathfinding import Controller, generator, signature
from zoo.problems.pathfinding.fleet import runs
from zoo.problems.pathfinding.fleet.guidance import Guidance
from zoo.problems.pathfinding.fleet.planner import Robots
from zoo.problems.pathfinding.instances import Delays, Options, Stream, Tasks
from zoo.problems.pathfinding.readers.files import read_map, read_scenario
from zoo.problems.pathfinding.solution import describe_run

# From Table IV in the appendix of Jiang et al. (ICRA 2025).
SILLM = {"warehouse": 14.28, "sortation": 16.52, "paris": 8.85, "random20": 10.76}
# For each number of robots, the steps and the best known score in MAPF-Competition's archive.
BEST_2023 = {100: (500, 1_741), 200: (500, 3_042), 400: (1_000, 7_432), 600: (1_000, 5_914)}
BEST_2024 = {100: (600, 696), 400: (800, 2_368)}
DRAWS, _TIMED_STEPS = range(3), 150
COLUMNS = {
    "pibt": "`pibt`",
    "guided": "`guided`, or untrained",
    "policy": "`policy`",
    "late": "With 1% of moves late",
}

Step = Callable[[list, list, list], tuple[list, list]]
"""Maps lists of positions, goals and headings to the next positions and headings."""


def read(folder: Path, name: str, seed: int) -> Stream:
    return read_scenario(folder / "lifelong" / f"{name}_{seed}.json", Options())


def drawn(free: np.ndarray, robots: int, steps: int, seed: int, turning: bool = True) -> Stream:
    rng, cells = np.random.default_rng([robots, seed]), np.flatnonzero(generator.largest_area(free))
    starts, tasks = (
        rng.choice(cells, robots, False),
        Tasks.of_cells(rng.choice(cells, 100 * robots)),
    )
    return Stream(free, starts, tasks, steps, headings=0 * starts if turning else None)


def league_map(folder: Path) -> np.ndarray:
    return read_map(folder / "2024" / "maps" / "random-32-32-20.map")


def gain(scores: pd.DataFrame, one: str, other: str) -> float:
    """Prints and returns the paired gain of one method over another, in percent."""
    percent = 100 * (scores[one] / scores[other] - 1)
    print(f"{one} over {other}: {interval(estimate(percent.to_numpy()), 1, '+')}%", flush=True)
    return percent.mean()


def results(model: zoo.Model, folder: Path) -> None:
    """SILLM's scenarios, whose 600 robots need not turn."""
    cases, methods = pd.MultiIndex.from_product([SILLM, range(4)]), ("pibt", "guided", "policy")
    streams = (read(folder, *case) for case in cases)
    rows = ({x: model.answer(s, x, Budget())["throughput"] for x in methods} for s in streams)
    scores = pd.DataFrame(rows, cases)
    print(scores.groupby(level=0, sort=False).mean().assign(SILLM=SILLM).round(2).to_string())
    gain(scores, "policy", "guided")


def write_table(scores: pd.DataFrame) -> None:
    """`scores` has a row for each number of robots and draw, with shares of the best score."""

    def shares(means: pd.Series) -> dict[str, str]:
        return {column: f"{100 * means[name]:.1f}" for name, column in COLUMNS.items()}

    for robots, means in scores.groupby(level=0).mean().iterrows():
        others = {"ms a step": f"{means['ms']:.1f}", "Longest wait": f"{means['wait']:.0f}"}
        write_row("lifelong", str(robots), shares(means) | others)
    write_row("lifelong", "Mean", shares(scores.mean()))


def turning(model: zoo.Model, folder: Path) -> None:
    """The League's cases of 2023. `late` is the policy when 1% of all moves are missed."""
    untrained = model.problem.load_task().methods(model.untrained_network(0))["policy"]()
    cases, rows = pd.MultiIndex.from_product([BEST_2023, DRAWS]), []
    for robots, seed in cases:
        stream = drawn(league_map(folder), robots, BEST_2023[robots][0], seed)
        lagging, policy = (
            dataclasses.replace(stream, delays=Delays(0.01)),
            model.method("policy", stream),
        )
        started = time.process_time()
        answers = {"policy": policy(stream, Budget())}
        milliseconds = 1000 * (time.process_time() - started) / stream.steps
        answers |= {name: model.answer(stream, name, Budget()) for name in ("pibt", "guided")}
        answers |= {"untrained": untrained(stream, Budget()), "late": policy(lagging, Budget())}
        shares = {name: x["tasks_finished"] / BEST_2023[robots][1] for name, x in answers.items()}
        rows.append(shares | {"ms": milliseconds, "wait": answers["policy"]["longest_wait"]})
    scores = pd.DataFrame(rows, cases)
    print(scores.groupby(level=0).mean().round(3).to_string(), scores.mean().round(3), sep="\n")
    gain(scores, "late", "policy")
    print("With 400 and 600 robots:")
    crowded = gain(scores.loc[[400, 600]], "policy", "guided")
    record("lifelong", share=100 * scores["policy"].mean(), gain=crowded)
    write_table(scores)


def errands(model: zoo.Model, folder: Path) -> None:
    """The sizes of 2024, with the League's example tasks of two errands and, for 100, its starts.

    The best known scores are for the competition's own tasks, so they are not comparable.
    """
    own = read_scenario(folder / "2024" / "random_32_32_20_100.json", Options())
    for robots, (steps, best) in BEST_2024.items():
        stream = own if robots == len(own.starts) else drawn(own.free, robots, steps, 0)
        stream = dataclasses.replace(
            stream, tasks=own.tasks, steps=steps, open_tasks=3 * robots // 2
        )
        for name in ("guided", "policy"):
            done = model.answer(stream, name, Budget())["tasks_finished"]
            print(f"{robots} robots, {name}: {done} tasks, best known {best}", flush=True)


def starvation(model: zoo.Model, folder: Path) -> None:
    streams = {name: read(folder, name, 0) for name in SILLM}
    for name, stream in (streams | {"turning": drawn(league_map(folder), 600, 1, 0)}).items():
        answer = model.answer(dataclasses.replace(stream, steps=3_000), "policy", Budget())
        fewest, mean = min(answer["goals_by_robot"]), np.mean(answer["goals_by_robot"])
        print(
            f"{name}, 3,000 steps: throughput {answer['throughput']:.2f}, longest wait "
            f"{answer['longest_wait']}, goals a robot {mean:.0f}, at least {fewest}",
            flush=True,
        )


def time_steps(label: str, stream: Stream, step: Step) -> None:
    times = []

    def steer(robots: Robots, goals: np.ndarray, is_open: np.ndarray) -> Robots:
        given = stream.points(robots.cells).tolist(), stream.points(goals).tolist()
        started = time.perf_counter()
        points, headings = step(*given, robots.headings.tolist())
        times.append(1000 * (time.perf_counter() - started))
        cells = np.array(points) @ [1, stream.free.shape[1]]
        return robots._replace(cells=cells, headings=np.array(headings or robots.headings))

    answer = describe_run(stream, *runs.run_stream(stream, steer, Guidance.none(stream), 0))
    median, slow = np.percentile(times[1:], [50, 99])
    print(
        f"{label}, {len(stream.starts):,} robots, turning {stream.turning}: first step "
        f"{times[0]:.0f} ms, then a median of {median:.1f} and a 99th percentile of {slow:.1f}; "
        f"throughput {answer['throughput']:.2f}, {peak_gigabytes():.1f} GB so far",
        flush=True,
    )


def time_controller(label: str, model: zoo.Model | zoo.ServedModel, stream: Stream) -> None:
    flags = {"robots": len(stream.starts), "turning": stream.turning}
    controller = Controller(model, ~stream.free, tasks=stream.points(stream.tasks.cells), **flags)

    def step(positions: list, goals: list, headings: list) -> tuple[list, list]:
        moved = controller.step(positions, goals, headings if stream.turning else None)
        return moved.positions, moved.headings

    time_steps(label, stream, step)


def time_server(model: zoo.Model, stream: Stream, export: Path) -> None:
    given = {"starts": stream.points(stream.starts), "tasks": stream.points(stream.tasks.cells)}
    zoo.export(model, export, input=[given | {"grid": ~stream.free}], turning=stream.turning)
    state = np.zeros((len(stream.starts), signature.STATE_SIZE), int)

    def map_step(positions: list, goals: list, headings: list) -> tuple[list, list]:
        row = {"positions": positions, "goals": goals, "headings": headings, "state": state}
        row |= {"seed": 0, "blocked": np.zeros((0, 2))}
        request = signature.map_step(turning=stream.turning).request([row])
        reply = {name: x[0] for name, x in served.predict(request, signature.ON_FIXED_MAP).items()}
        state[:] = reply["next_state"]
        return reply["next_positions"], list(reply.get("next_headings", ()))

    with serving(export) as server:
        served = zoo.load(export.name, server=f"127.0.0.1:{server.port}")
        time_controller("controller over REST", served, stream)
        time_steps("map_step over REST", stream, map_step)


def speed(model: zoo.Model, folder: Path) -> None:
    warehouse = dataclasses.replace(read(folder, "warehouse", 0), steps=_TIMED_STEPS)
    for stream in (warehouse, drawn(league_map(folder), 400, _TIMED_STEPS, 0)):
        time_controller("controller", zoo.load(model.name), stream)
        time_server(model, stream, folder / f"fixed_{len(stream.starts)}")
    free = read_map(folder / "lifelong" / "maps" / "warehouse_large.map")
    for robots in (1_000, 10_000):
        stream = drawn(free, robots, _TIMED_STEPS, 0, turning=False)
        time_controller("large warehouse", zoo.load(model.name), stream)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (results, turning, errands, starvation, speed)}
    names = chosen(parts)
    with tempfile.TemporaryDirectory() as unpacked:
        for file in ("scenarios.tar.gz", "league_examples.tar.gz"):
            with tarfile.open(public_data() / "lifelong" / file) as archive:
                archive.extractall(unpacked, filter="data")
        for part in names:
            parts[part](zoo.load("pathfinding"), Path(unpacked))
