"""Episodes from Alibaba's GPU cluster trace, drawn as in Weng et al. (ATC 2023)."""

import numpy as np
import pandas as pd

from benchmarks.data import public_data

LISTS = ("default", "cpu250", "gpushare100", "gpuspec33", "multigpu50")
_COLUMNS = ["cpu_milli", "memory_mib", "num_gpu", "gpu_milli", "gpu_spec"]


def read_nodes() -> pd.DataFrame:
    return pd.read_csv(public_data() / "packing" / "node_list_gpu_node.csv.gz")


def read_pods(name: str) -> pd.DataFrame:
    pods = pd.read_csv(public_data() / "packing" / f"pod_list_{name}.csv.gz")
    return pods.filter(_COLUMNS)


def halves(pods: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    return pods[: len(pods) // 2], pods[len(pods) // 2 :]


def draw(pods: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the pods, shuffled and topped up to ask for all GPUs, and the shuffled nodes."""
    rng, nodes = np.random.default_rng(seed), read_nodes()
    drawn = pods.iloc[np.r_[rng.permutation(len(pods)), rng.integers(len(pods), size=30_000)]]
    demand = (drawn["num_gpu"] * drawn["gpu_milli"]).cumsum()
    return drawn[demand <= 1000 * nodes["gpu"].sum()], nodes.iloc[rng.permutation(len(nodes))]
