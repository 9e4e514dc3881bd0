"""The public batches, and a model whose throughput is the public table."""

import csv
from pathlib import Path
from typing import NamedTuple

import zoo
from benchmarks.data import public_data


class Case(NamedTuple):
    group: str
    batch: dict[str, object]
    reference: dict[str, str]


def read_cases() -> list[Case]:
    with (public_data() / "placement" / "batches.csv").open() as file:
        rows = list(csv.DictReader(file))
    return [
        Case(
            f"{row['nodes']} / {'80-110' if row['nodes'] == '27' else row['containers']}",
            {
                "nodes": int(row["nodes"]),
                "containers": {key[2:]: int(n) for key, n in row.items() if key.startswith("n_")},
            },
            row,
        )
        for row in rows
    ]


def trained(name: str, gin_file: str, profile: str, *bindings: str) -> zoo.Model:
    """Trains into runs/benchmarks/, or finds the finished run there."""
    return zoo.train(
        f"placement/{gin_file}",
        gin_param=bindings,
        input=public_data() / "placement" / profile,
        run_dir=Path("runs", "benchmarks", f"placement-{name}"),
    )
