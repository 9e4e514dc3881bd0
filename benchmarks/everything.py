"""Regenerates what the docs show: the pictures, and every benchmark's figures.

python -m benchmarks.everything [pictures]

Each script's output goes to runs/benchmarks/NAME.txt. The peers need `pip install causalml econml
ortools stable-baselines3`.
"""

import subprocess
import sys
from pathlib import Path

import zoo

ROOT = Path(__file__).parents[1]
PICTURES = {
    "offloading-plan": ("app.gv", {"uplink_mbps": 20}),
    "placement-cluster": ("batch.json", {}),
    "routing-routes": ("field.tsp", {"vehicles": 3}),
    "pathfinding-paths": ("store.scen", {"agents": 30}),
}


def draw_pictures() -> None:
    for name, (file, flags) in PICTURES.items():
        problem = name.partition("-")[0]
        source, plot = ROOT / "testdata" / problem / file, ROOT / "docs" / f"{name}.png"
        zoo.load(problem).solve(source, plot=plot, iterations=100, **flags)


def run_scripts() -> list[str]:
    """Returns those that failed."""
    folder, failed = ROOT / "runs" / "benchmarks", []
    folder.mkdir(parents=True, exist_ok=True)
    for script in sorted((ROOT / "benchmarks").rglob("*.py")):
        if script != Path(__file__) and '__name__ == "__main__"' in script.read_text():
            module = ".".join(script.relative_to(ROOT).with_suffix("").parts)
            print(module, flush=True)
            with (folder / f"{module}.txt").open("w") as output:
                done = subprocess.run([sys.executable, "-m", module], stdout=output, check=False)
            failed += [module] * bool(done.returncode)
    return failed


if __name__ == "__main__":
    draw_pictures()
    if sys.argv[1:] != ["pictures"] and (failures := run_scripts()):
        sys.exit(f"These failed: {', '.join(failures)}")
