"""Throughput and a soak test of `zoo serve`, over REST on loopback.

python -m benchmarks.serving.load
"""

import json
import shutil
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import zoo
from benchmarks.data import offer_help
from benchmarks.serving.clients import Server, as_body, connect, serving
from zoo.problems.offloading import generate_graph
from zoo.problems.offloading import signature as offloading
from zoo.problems.offloading.instances import Instance
from zoo.problems.offloading.options import Platform
from zoo.problems.placement import signature as placement
from zoo.problems.placement.instances import empty_cluster

CLIENTS, SOAK_SECONDS = 16, 60


def make_bodies(count: int, customer: dict[str, object]) -> dict[str, list[bytes]]:
    """Distinct requests of one row. A graph has 20 tasks, and a batch 100 containers."""
    rng, apps = np.random.default_rng(0), zoo.load("placement").record.arguments["apps"]
    requests = {
        "uplift": [
            {key: np.array([value]) for key, value in (customer | {"age": age}).items()}
            for age in rng.uniform(18, 80, count)
        ],
        "balancing": [
            {"server_count": np.array([10]), "size": size[None], "state": np.zeros((1, 6))}
            | {"rates": rng.uniform(1, 2, (1, 10)), "backlog": rng.uniform(0, 9, (1, 10))}
            for size in rng.uniform(1, 9, count)
        ],
        "control_pendulum": [
            {"observation": x} for x in rng.normal([1, 0, 0], 0.03, (count, 1, 3))
        ],
        "trading": [
            {"close_count": np.array([201]), "closes": closes, "held": np.array([0])}
            for closes in rng.uniform(99, 101, (count, 1, 201)).round(2)
        ],
        "offloading": [
            offloading.make_request(
                [Instance(generate_graph(20, seed=seed), Platform())], offloading.PAPERS
            )
            for seed in range(count)
        ],
        "placement": [
            placement.make_request([empty_cluster(apps, 8, 27, containers)])
            for containers in rng.multinomial(100, [1 / 7] * 7, count)
        ],
    }
    return {name: list(map(as_body, each)) for name, each in requests.items()}


def count_replies(port: int, name: str, bodies: list[bytes], seconds: float) -> int:
    post, count, end = connect(port), 0, time.perf_counter() + seconds
    while time.perf_counter() < end:
        assert post(name, bodies[count % len(bodies)])[0] == 200
        count += 1
    return count


def soak(server: Server, folder: Path, bodies: dict[str, list[bytes]]) -> None:
    """Each reply must equal the one that its request got from the idle server."""
    port = server.port
    post, stop = connect(port), threading.Event()
    cases = [(name, body, post(name, body)) for name, each in bodies.items() for body in each]
    # A trader has only two answers; the others would show a mix-up at once.
    assert len({reply for *_, reply in cases}) > 0.6 * len(cases)

    def client(seed: int) -> np.ndarray:
        post, rng, counts = connect(port), np.random.default_rng(seed), np.zeros(3, int)
        while not stop.is_set():
            name, body, expected = cases[rng.integers(len(cases))]
            reply = post(name, body)
            counts += [1, reply[0] != 200, reply[0] == 200 and reply != expected]
        return counts

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients, memory = [pool.submit(client, seed) for seed in range(CLIENTS)], []
        for second in range(0, SOAK_SECONDS, 5):
            if second == 10:
                for base in folder.iterdir():
                    shutil.copytree(base / "1", base / ".partial").rename(base / "2")
                    shutil.copytree(
                        base / "1", base / "3", ignore=shutil.ignore_patterns("variables")
                    )
            time.sleep(5)
            memory.append(server.resident_megabytes())
        stop.set()
        asked, failed, mixed_up = sum(each.result() for each in clients)
    print(
        f"{CLIENTS} clients, {SOAK_SECONDS} s: {asked} requests, {failed} failed, {mixed_up} wrong"
    )
    print("resident MB, every 5 s:", *memory)
    post = connect(port)
    print(
        "version 2 is live:",
        {n: post(f"{n}/versions/2", b[0])[0] == 200 for n, b in bodies.items()},
    )


def main() -> None:
    (customer,) = json.loads(Path("testdata/uplift/request.json").read_text())["instances"]
    bodies = make_bodies(40, customer)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "exports")
        flags = {"treatment": "offer", "control": "none", "outcome": "bought"}
        table, run_dir = "testdata/uplift/experiment.csv", Path(scratch, "run")
        uplift = zoo.train("uplift/default", input=table, run_dir=run_dir, **flags)
        own = {"uplift": uplift, "trading": "testdata/runs/trading"}
        for name in bodies:
            zoo.export(own.get(name, name.replace("_", "/")), folder / name)
        with serving(folder) as server, ThreadPoolExecutor(CLIENTS) as pool:
            print(f"model | requests a second from {CLIENTS} clients")
            for name, each in bodies.items():
                crowd = [
                    pool.submit(count_replies, server.port, name, each, 5) for _ in range(CLIENTS)
                ]
                print(f"{name} | {sum(x.result() for x in crowd) / 5:.0f}", flush=True)
            soak(server, folder, bodies)


if __name__ == "__main__":
    offer_help()
    main()
