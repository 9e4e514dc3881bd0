"""The export's signatures, and a client that plans instances through them."""

from collections.abc import Sequence

import numpy as np

from zoo.core.methods import Budget, Method, Predict
from zoo.core.types import Json
from zoo.exporting.layout import DEFAULT_SIGNATURE
from zoo.exporting.requests import only_row
from zoo.exporting.schema import TEXT, Input, Output, Signature
from zoo.problems.offloading import graphs, options
from zoo.problems.offloading.graphs import FREE, SIDES
from zoo.problems.offloading.instances import Instance
from zoo.problems.offloading.solution import Plan, describe

GENERAL = "constrained"
TOO_SLOW = "no plan was found that sustains frame_rate"
TASK_NUMBERS = ("seconds", "server_seconds", "input_bytes", "output_bytes")
PINS = ("", *SIDES)

_BYTES = Input(np.float64, ("task_count",), within=(0, graphs.MAX_BYTES))
_SECONDS = Input(np.float64, ("task_count",), within=(0, graphs.MAX_SECONDS))
_RATE = Input(np.float64, within=options.RATE_RANGE)
_SHARE = Input(np.float64, within=(0, 1))
_COUNTS = {
    "task_count": Input(np.int32, within=(1, graphs.MAX_TASKS)),
    "edge_count": Input(np.int32, within=(0, graphs.MAX_EDGES)),
}
_EDGES = dict.fromkeys(("edge_from", "edge_to"), Input(np.int32, ("edge_count",)))


def _plan(per_task: str) -> dict[str, Output]:
    return {
        "order": Output(np.int32, (per_task,), blank=-1),
        "offloaded": Output(np.bool_, (per_task,)),
        **dict.fromkeys(("latency", "energy", "frame_rate"), Output(np.float64)),
    }


PAPERS = Signature(
    inputs={
        **_COUNTS,
        "size": _BYTES,
        "result_size": _BYTES,
        **_EDGES,
        "rules": Input(TEXT),
        "energy_weight": _SHARE,
        **dict.fromkeys(options.RATES, _RATE),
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
        "rtt_ms": Input(np.float64, within=(0, options.MAX_RTT_MS)),
    },
    outputs=_plan("seconds"),
)
CONSTRAINED = Signature(
    inputs={
        **DATAFLOW.inputs,
        "rules": Input(TEXT),
        "frame_rate": Input(np.float64, within=(0, options.RATE_RANGE[1])),
        "single_cut": Input(np.bool_),
    },
    outputs=_plan("seconds"),
)
"""The general form, which any instance fits. The other two are short for it."""
SIGNATURES = {DEFAULT_SIGNATURE: PAPERS, "dataflow": DATAFLOW, GENERAL: CONSTRAINED}


def make_request(
    batch: Sequence[Instance], signature: Signature = CONSTRAINED, **at_least: int
) -> dict[str, np.ndarray]:
    """Builds the export's inputs, padded to `at_least` some `task_count` or `edge_count`."""
    return signature.request([_row(instance) for instance in batch], **at_least)


def by_export(predict: Predict, signature: str | None = None) -> Method:
    def export(instance: Instance, _: Budget) -> Json:
        name = signature or _shortest_signature(instance)
        # A plan that misses the frame rate is in the reply too, for the caller to explain.
        reply = only_row(predict(make_request([instance], SIGNATURES[name]), name), TOO_SLOW)
        order = reply["order"][: len(instance.graph)].tolist()
        return describe(instance, Plan(order, reply["offloaded"][order].tolist()))

    return export


def _shortest_signature(instance: Instance) -> str:
    """A server may hold an export that has no other."""
    graph = instance.graph
    if instance.platform.frame_rate or graph.single_cut:
        return GENERAL
    if graph.is_sized:
        return DEFAULT_SIGNATURE if instance.allowed.all() else GENERAL
    return "dataflow"


def _row(instance: Instance) -> Json:
    graph = instance.graph
    return vars(instance.platform) | {
        "size": graph.input_bytes,
        "result_size": graph.output_bytes,
        "seconds": instance.seconds[:, 0],
        "server_seconds": instance.seconds[:, 2],
        "input_bytes": graph.input_bytes,
        "output_bytes": graph.output_bytes,
        "pinned": np.array(PINS, TEXT)[graph.pinned - FREE],
        "edge_from": graph.edges[:, 0],
        "edge_to": graph.edges[:, 1],
        "edge_bytes": graph.edge_bytes,
        "rules": instance.rules,
        "frame_rate": instance.platform.frame_rate or 0,
        "single_cut": graph.single_cut,
    }
