"""The export's signatures, and a client that plans instances through them."""

from collections.abc import Sequence

import numpy as np

from zoo.core.methods import Budget, Method, Predict
from zoo.core.types import Json
from zoo.exporting.layout import DEFAULT_SIGNATURE
from zoo.exporting.requests import only_row
from zoo.exporting.schema import TEXT, Input, Output, Signature
from zoo.problems.offloading import instances
from zoo.problems.offloading.instances import FREE, RATES, SIDES, DataflowInstance, Instance
from zoo.problems.offloading.solution import Plan, describe

DATAFLOW_SIGNATURE = "dataflow"
TASK_NUMBERS = ("seconds", "server_seconds", "input_bytes", "output_bytes")
PINS = ("", *SIDES)

_BYTES = Input(np.float64, ("task_count",), within=(0, instances.MAX_BYTES))
_SECONDS = Input(np.float64, ("task_count",), within=(0, instances.MAX_SECONDS))
_RATE = Input(np.float64, within=instances.RATE_RANGE)
_SHARE = Input(np.float64, within=(0, 1))
_COUNTS = {
    "task_count": Input(np.int32, within=(1, instances.MAX_TASKS)),
    "edge_count": Input(np.int32, within=(0, instances.MAX_EDGES)),
}
_EDGES = dict.fromkeys(("edge_from", "edge_to"), Input(np.int32, ("edge_count",)))


def _plan(per_task: str) -> dict[str, Output]:
    return {
        "order": Output(np.int32, (per_task,), blank=-1),
        "offloaded": Output(np.bool_, (per_task,)),
        "latency": Output(np.float64),
        "energy": Output(np.float64),
    }


PAPERS = Signature(
    inputs={
        **_COUNTS,
        "size": _BYTES,
        "result_size": _BYTES,
        **_EDGES,
        "rules": Input(TEXT),
        "energy_weight": _SHARE,
        **dict.fromkeys(RATES, _RATE),
    },
    outputs=_plan("size"),
)
DATAFLOW = Signature(
    inputs={
        **_COUNTS,
        **dict.fromkeys(("input_bytes", "output_bytes"), _BYTES),
        **dict.fromkeys(("seconds", "server_seconds"), _SECONDS),
        "pinned": Input(TEXT, ("task_count",)),
        **_EDGES,
        "edge_bytes": Input(np.float64, ("edge_count",)),
        "energy_weight": _SHARE,
        **dict.fromkeys(("uplink_mbps", "downlink_mbps"), _RATE),
        "rtt_ms": Input(np.float64, within=(0, instances.MAX_RTT_MS)),
    },
    outputs=_plan("seconds"),
)


def make_request(batch: Sequence[Instance], tasks: int = 0) -> dict[str, np.ndarray]:
    """Builds the export's inputs for instances of one kind, padded to at least `tasks` tasks."""
    signature = DATAFLOW if isinstance(batch[0], DataflowInstance) else PAPERS
    return signature.request([_row(instance) for instance in batch], task_count=tasks)


def _row(instance: Instance) -> Json:
    graph = instance.graph
    row = vars(instance.platform) | {"edge_from": graph.edges[:, 0], "edge_to": graph.edges[:, 1]}
    if not isinstance(instance, DataflowInstance):
        return row | {"size": graph.size, "result_size": graph.result_size, "rules": instance.rules}
    return row | {
        "seconds": graph.seconds,
        "server_seconds": instance.seconds[:, 2],
        "input_bytes": graph.input_bytes,
        "output_bytes": graph.output_bytes,
        "pinned": np.array(PINS, TEXT)[graph.pinned - FREE],
        "edge_bytes": graph.edge_bytes,
    }


def by_export(predict: Predict) -> Method:
    def export(instance: Instance, _: Budget) -> Json:
        name = DATAFLOW_SIGNATURE if isinstance(instance, DataflowInstance) else DEFAULT_SIGNATURE
        reply = only_row(predict(make_request([instance]), name))
        order = reply["order"][: len(instance.graph)].tolist()
        return describe(instance, Plan(order, reply["offloaded"][order].tolist()))

    return export
