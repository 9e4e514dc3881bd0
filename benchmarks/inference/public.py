"""The public traces, at the loads and on the fleets that the card reports."""

import dataclasses
import functools
import gzip
import json
from pathlib import Path

import zoo
from benchmarks.data import public_data
from zoo.problems.inference import PROBLEM
from zoo.problems.inference.instances import Options, Trace

LOADS = {
    "chat": {"light": 0.3, "busy": 0.75, "near saturation": 0.9, "overload": 1.1},
    # These are lower, because `Trace.capacity` counts on a cache that never misses.
    "agents": {"light": 0.15, "busy": 0.45, "near saturation": 0.6, "overload": 0.8},
}
FLEETS = 4, 8, 32


@functools.cache
def halves(name: str) -> tuple[list[dict], list[dict]]:
    """Returns the requests to adapt on, and those to report on."""
    with gzip.open(public_data() / "inference" / f"{name}.jsonl.gz") as file:
        requests = [json.loads(line) for line in file]
    return requests[: len(requests) // 2], requests[len(requests) // 2 :]


def case(name: str, replicas: int, load: str, **engines: object) -> Trace:
    """Returns the second half of a trace, which finds the replicas empty."""
    trace = PROBLEM.parse(halves(name)[1], Options(replicas=replicas, **engines))
    return dataclasses.replace(trace, arrival=trace.arrival - trace.arrival[0]).at_load(
        LOADS[name][load]
    )


def adapted(name: str, replicas: int, load: str) -> zoo.Model:
    """Returns the shipped model, fine-tuned on the first half of a trace at this load."""
    run = Path("runs", "benchmarks", f"inference-{name}-{replicas}-{load}")
    if not (run / "evaluation.json").exists():
        trace = PROBLEM.parse(requests := halves(name)[0], Options(replicas=replicas))
        speedup = round(LOADS[name][load] * trace.capacity / trace.rate, 2)
        run.parent.mkdir(parents=True, exist_ok=True)
        file = run.with_suffix(".jsonl")
        file.write_text("".join(json.dumps(request) + "\n" for request in requests))
        flags = {"input": file, "replicas": replicas, "speedup": speedup}
        zoo.train("inference/adapt", init="inference", run_dir=run, **flags)
    return zoo.load(run)
