import csv
import hashlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

ROOT = Path(__file__).parents[1]
KNAPSACK_GIN = ROOT / "examples" / "knapsack.gin"
APP = ROOT / "testdata" / "offloading" / "app.gv"


def start_python(*arguments, **popen):
    """A fresh interpreter that can import zoo, the example and the toys."""
    path = os.pathsep.join(str(ROOT / folder) for folder in ("", "examples", "tests"))
    env = {k: v for k, v in os.environ.items() if not k.startswith("TF_")} | {"PYTHONPATH": path}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)], **{"env": env, **pipes, **popen}
    )


def run_python(*arguments, **popen):
    process = start_python(*arguments, **popen)
    out, err = process.communicate(timeout=600)
    assert process.returncode == 0, err
    return out, err


def snapshot(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def read_metrics(folder):
    """metrics.csv without its clock column."""
    with (Path(folder) / "metrics.csv").open() as file:
        return [{k: v for k, v in row.items() if k != "seconds"} for row in csv.DictReader(file)]


def flat_weights(network):
    return np.concatenate([weight.ravel() for weight in network.get_weights()])


@st.composite
def damaged(draw, path):
    """The file's bytes, with a few stretches cut, doubled or overwritten."""
    content = Path(path).read_bytes()
    junk = st.sampled_from(
        [b"", b"\n", b"-", b",", b'"', b" ", b"\xff", b"9e999", b"nan", b"[", b"0"]
    )
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        stop = draw(st.sampled_from([start, start + 1, start + 7, len(content)]))
        middle = draw(st.one_of(junk, st.just(2 * content[start:stop])))
        content = content[:start] + middle + content[stop:]
    return content
