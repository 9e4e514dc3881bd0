"""Regenerates what the docs show: the pictures, and every benchmark's figures.

python -m benchmarks.everything [pictures] [NAME ...]

A NAME is a folder or a top-level script here. Each script's output goes to
runs/benchmarks/SCRIPT.txt. `bin/zoo --with=peers` installs the peers.
"""

import subprocess
import sys
from pathlib import Path

from PIL import Image, ImageSequence

import zoo
from benchmarks.data import chosen

ROOT = Path(__file__).parents[1]
_PACKING = ROOT / "testdata" / "packing"
PICTURES = {
    "offloading-plan": ("translator.gv", {"uplink_mbps": 20, "downlink_mbps": 80, "rtt_ms": 30}),
    "offloading-sweep": (
        "translator.gv",
        {"uplink_mbps": [1, 3, 10, 30, 100, 300], "downlink_mbps": 80, "rtt_ms": 30},
    ),
    "packing-cluster": (
        "pods.csv",
        {"nodes": _PACKING / "nodes.csv", "workload": _PACKING / "pods.csv"},
    ),
    "placement-cluster": ("batch.json", {}),
    "routing-routes": ("field.tsp", {"vehicles": 3}),
    "routing-timeline": ("inspections.json", {}),
    "pathfinding-paths": ("store.scen", {"agents": 30}),
    "pathfinding-traffic": ("shift.json", {}),
}


def draw_pictures() -> None:
    for name, (file, flags) in PICTURES.items():
        problem = name.partition("-")[0]
        source, plot = ROOT / "testdata" / problem / file, ROOT / "docs" / f"{name}.png"
        zoo.load(problem).solve(source, plot=plot, iterations=100, **flags)
    trace = ROOT / "testdata" / "inference" / "trace.jsonl"
    zoo.evaluate("inference", input=trace, replicas=4, plot=ROOT / "docs" / "inference-load.png")
    film_walker()


def film_walker() -> None:
    """Keeps every second frame at half the size, so that the page loads quickly."""
    film = ROOT / "docs" / "control-walker.gif"
    zoo.evaluate("control/bipedalwalker", instances=1, max_steps=240, film=film)
    with Image.open(film) as whole:
        frames = [frame.convert("RGB").reduce(2) for frame in ImageSequence.Iterator(whole)][::2]
    first, *others = (frame.quantize(32) for frame in frames)
    first.save(film, save_all=True, append_images=others, duration=40, loop=0)


def scripts() -> list[str]:
    """As `speed` and `routing.results`. Without arguments, each gives all of its figures."""
    folder = Path(__file__).parent
    files = (file for file in sorted(folder.rglob("*.py")) if file.stem != "everything")
    runnable = (file for file in files if '__name__ == "__main__"' in file.read_text())
    return [".".join(file.relative_to(folder).with_suffix("").parts) for file in runnable]


def run(script: str) -> bool:
    """Whether it succeeded."""
    output = ROOT / "runs" / "benchmarks" / f"{script}.txt"
    output.parent.mkdir(parents=True, exist_ok=True)
    print(f"benchmarks.{script} > {output}", flush=True)
    with output.open("w") as file:
        command = [sys.executable, "-m", f"benchmarks.{script}"]
        return subprocess.run(command, cwd=ROOT, stdout=file, check=False).returncode == 0


def main() -> None:
    every = scripts()
    names = chosen(dict.fromkeys(["pictures", *(name.partition(".")[0] for name in every)]))
    if "pictures" in names:
        draw_pictures()
    wanted = [script for script in every if script.partition(".")[0] in names]
    if failed := [script for script in wanted if not run(script)]:
        sys.exit(f"These failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
