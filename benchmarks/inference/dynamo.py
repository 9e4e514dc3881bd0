"""Each method's mean latency in our simulator, and with NVIDIA Dynamo's replay as the judge.

DYNAMO_PYTHON=PATH python -m benchmarks.inference.dynamo [chat] [agents] [adapted]

Our router decides, and Dynamo replays each replica's requests. PATH is a Python into which
`ai-dynamo==1.6.1 ai-dynamo-runtime==1.6.1 aisimulate` were installed with `--no-deps --pre`, and
then `pydantic uvloop pyyaml numpy typing_extensions packaging`.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

import zoo
from benchmarks.data import chosen, record
from benchmarks.inference.public import FLEETS, LOADS, adapted, case
from benchmarks.tables import write_row
from zoo.problems.inference import solution
from zoo.problems.inference.instances import Trace, block_counts
from zoo.problems.inference.solvers import policies, simulation, tuning
from zoo.problems.inference.solvers.simulation import Outcome

# The cases that the manual shows, as the trace, the replicas and the load.
ROWS = (("chat", 8, "light"), ("chat", 8, "busy"), ("chat", 32, "busy"), ("agents", 8, "busy"))

_REPLAY = """
import sys
from dynamo.replay.api import run_trace_replay
for file in sys.argv[1:]:
    report = run_trace_replay(file, num_workers=1, router_mode="round_robin", trace_block_size=512)
    print("latency", report.summary["mean_e2e_latency_ms"])
"""


def replayed(trace: Trace, outcome: Outcome) -> float:
    """Returns the mean latency in seconds that Dynamo gives these decisions."""
    ids = np.unique(trace.blocks, return_inverse=True)[1]
    ends = trace.first_block + block_counts(trace.prompt, trace.block_size)
    replicas, counts = np.unique(outcome.replica, return_counts=True)
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{replica}.jsonl") for replica in replicas]
        for replica, path in zip(replicas, files, strict=True):
            requests = (
                {
                    "timestamp": 1000 * outcome.sent[n],
                    "input_length": int(trace.prompt[n]),
                    "output_length": int(trace.reply[n]),
                    "hash_ids": ids[trace.first_block[n] : ends[n]].tolist(),
                }
                for n in np.flatnonzero(outcome.replica == replica)
            )
            path.write_text("".join(json.dumps(request) + "\n" for request in requests))
        command = [os.environ["DYNAMO_PYTHON"], "-c", _REPLAY, *files]
        lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    means = [float(x.split()[1]) for x in lines.splitlines() if x.startswith("latency ")]
    return float(np.average(means, weights=counts) / 1000)


def compare(name: str, replicas: int, load: str, model: zoo.Model) -> float:
    """Prints both judges' figures. Returns the model's lead in percent, as Dynamo judges it."""
    trace = case(name, replicas, load)
    methods = {rule: tuning.best_variant(trace, [rule])[1] for rule in policies.RULES}
    methods["policy"] = solution.stored_policy(model)
    outcomes = {method: simulation.play(policy, trace) for method, policy in methods.items()}
    ours = np.array([outcome.latency.mean() for outcome in outcomes.values()])
    theirs = np.array([replayed(trace, outcome) for outcome in outcomes.values()])
    print(f"{name}, {replicas} replicas, {load}: our simulator / Dynamo")
    for method, own, other in zip(methods, ours, theirs, strict=True):
        print(f"  {method:15} {own:6.2f} / {other:6.2f}  {own / other - 1:+.0%}")
    lead = 100 * (1 - theirs[-1] / theirs[:-1].min())
    print(f"  Spearman {stats.spearmanr(ours, theirs)[0]:.2f}, the lead {lead:.1f}%", flush=True)
    return float(lead)


def write_table(name: str, replicas: int, load: str, lead: float) -> None:
    if (name, replicas, load) in ROWS:
        write_row("inference", f"`{name}`, {replicas}, {load}", {"Gain by Dynamo": f"{lead:.1f}%"})


def main(names: list[str]) -> None:
    if "DYNAMO_PYTHON" not in os.environ:
        raise SystemExit(__doc__)
    shipped = zoo.load("inference")
    for name in names:
        if name == "adapted":
            for size in (4, 8):
                compare("chat", size, "busy", adapted("chat", size, "busy"))
            continue
        write_table(name, 8, "light", compare(name, 8, "light", shipped))
        sizes = FLEETS if name == "chat" else [8]
        leads = {size: compare(name, size, "busy", shipped) for size in sizes}
        for size, lead in leads.items():
            write_table(name, size, "busy", lead)
        if name == "chat":
            record("inference", chat_by_dynamo=leads[8])


if __name__ == "__main__":
    main(chosen([*LOADS, "adapted"]))
