"""What all benchmarks share.

docs/public-data.md gives the origin and licence of each file under `ZOO_DATA`. The published files
were renamed and converted as follows.

- `offloading/graphs.tar.gz` holds `SET/random.TASKS.NUMBER.gv`. From `linkpark/metarl-offloading`,
  the folders `offload_random20_NN` become the sets `topoNN` (two digits), and `offload_randomNN`
  become `nNN`. From `linkpark/RLTaskOffloading`, `offload_randomNN_test` become `drltoNN`.
- In `dataflow/apps.tar.gz`, `layers_*` are for one image. The device is taken to be 60 times slower
  than the profiled GPU, and an 8-bit input is pinned to it. `workflow_*` are scaled to 1 s and 3
  MB. In `random_*`, a task's seconds are its size divided by 2^30, its bytes are a hundredth of the
  original, and every seventh task is pinned to the device.
- `uplift/known_effects.tar.gz` has the folder `known_effects/`, with `acic_x.csv`,
  `acic_zymu_4.csv` to `acic_zymu_7.csv`, and `ihdp_npci_2.csv`.
- The files in `packing/` are gzipped, and their names have lost the prefix `openb_`.
- `placement/profile_7apps.csv` and `profile_9apps.csv` are `0905-2008results-median-normed.npz` and
  `0811-combine-2059-normed.npz`, written as profiles. A column `fold`, 0 to 4, keeps equal mixes
  together.
- In `balancing/azure_llm_conv.csv`, `arrival` is milliseconds since the first request, and `size`
  is the context tokens plus ten times the generated ones.
- `inference/agents.jsonl.gz` has Mooncake's format, with blocks of 64 tokens joined into blocks of
  512, and without prompts of over 200,000 tokens. Each conversation starts at a random time within
  half an hour.
- The names in `routing/set1/` have lost their `_3`. Each instance in `routing/constrained/` has its
  best known plan for total distance as a `.sol` file.

The reference tables are made as follows. The columns that the results need are in brackets.
Generated cases, uplift, control and trading need no such table.

- `offloading/reference.csv` (set, graph, n, mbps, best, strict_best) has every graph at 7 Mbps, and
  `n20` also at 5.5, 8.5 and 11.5. The values are the least latency in rank order under each set of
  rules, found by branch and bound as in `--method=exact`.
- `dataflow/reference.csv` (app, uplink_mbps, downlink_mbps, rtt_ms, best) has every graph at 5 / 20
  Mbps with 60 ms, at 20 / 80 with 30 ms and at 100 / 200 with 10 ms. The value is the least latency
  that simulated annealing over orders and sides found. The plans are in `dataflow/plans.jsonl`.
- `placement/throughput_table.csv` (as a profile) has the throughput of every mix of 0 to 8
  containers, as Metis's random forests predict it. There is one forest for each app, with 100 trees
  of depth 20 at most and `random_state=0`. Each is fitted to the 90% of the seven-app profile that
  scikit-learn's `train_test_split` keeps with `random_state=42`.
- `placement/batches.csv` (nodes, containers, n_APP, optimum, metis, round_robin, paragon, greedy)
  has rows 0 to 19 of Metis's `batch_set_SIZE.npz`, and uniform draws for the sizes with 27 nodes or
  3,000 containers. The values are the mean throughput under that table, for a proved optimum, for
  Metis's released weights and for the rules.
- `balancing/tuned_rule.csv` (setting, server, c_w, c_d, c_wd, c_dd, c_0) is a quadratic in each
  server's backlog and the job's duration, fitted to each setting by CMA-ES.
- `routing/mtsplib_best.csv` (instance, m, best_known) has the best times for mTSPLib, from long
  runs of ruin and recreate. None is above a published value.
- `routing/set1_best.csv` (the same columns) has the times of the routes in `Certification.zip` of
  `pengfeihe-angers/mils`.

The tests that compare our simulators with the published ones also need those programs' outputs:

- the other columns of `offloading/reference.csv`, from its authors' simulator;
- `reference.csv`, `replay_ten_uniform.csv`, `uniform_N.csv` and `pareto_N.csv` in `balancing/`,
  from the simulator of Mao et al.;
- `routing/tsplib_checks.csv`, with each file's tour lengths.
"""

import json
import os
import resource
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from zoo.cli.headlines import FIGURES_FILE

ONE_THREAD = dict.fromkeys(
    ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"), "1"
)


def offer_help() -> None:
    """Prints the running script's docstring and exits, if the command line asks for help."""
    if {"-h", "--help"} & set(sys.argv[1:]):
        print(sys.modules["__main__"].__doc__)
        raise SystemExit


def chosen(parts: Iterable[str], asked: list[str] | None = None) -> list[str]:
    """The parts of a benchmark that the command line names, or else all of them."""
    offer_help()
    parts, asked = list(parts), sys.argv[1:] if asked is None else asked
    if unknown := [name for name in asked if name not in parts]:
        raise SystemExit(f"There is no part '{unknown[0]}'. Choose from: {', '.join(parts)}.")
    return asked or parts


def public_data() -> Path:
    if "ZOO_DATA" not in os.environ:
        raise SystemExit("Set ZOO_DATA to the folder of public data; see docs/public-data.md.")
    return Path(os.environ["ZOO_DATA"])


def record(headline: str, **figures: float) -> None:
    """Stores figures for an entry of zoo/problems/headlines.toml. A test holds the docs to them."""
    with FileLock(Path(tempfile.gettempdir(), "zoo-figures.lock")):
        stored = json.loads(FIGURES_FILE.read_text())
        rounded = {name: float(f"{value:.5g}") for name, value in figures.items()}
        stored[headline] = stored.get(headline, {}) | rounded
        FIGURES_FILE.write_text(json.dumps(stored, indent=2, sort_keys=True) + "\n")


def peak_gigabytes() -> float:
    """The most memory that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
