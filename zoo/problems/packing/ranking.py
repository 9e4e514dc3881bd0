"""Ranking a live cluster's nodes for one pod, through the export's `score` signature."""

from collections.abc import Sequence

import numpy as np

from zoo.core.methods import Predict
from zoo.errors import require, warn_once
from zoo.exporting.requests import only_row
from zoo.kubernetes.constraints import Constraint, Traits
from zoo.kubernetes.objects import Node, Pod, Ranker, Snapshot
from zoo.problems.packing import signature, workload
from zoo.problems.packing.instances import MAX_AMOUNT, MAX_GPUS, Options
from zoo.problems.packing.readers import files, kubectl, listing

# The export gives -1e9 to a node that the pod does not fit.
_LOWEST_SCORE = -1e8


class PackingRanker(Ranker):
    """Without `--workload`, the typical pods are all that the cluster has, running or waiting."""

    def __init__(self, predict: Predict, options: Options):
        require(
            options.nodes is None and options.times is None,
            "The extender follows the cluster itself, so it takes neither --nodes nor --times.",
        )
        self._predict, self._workload = predict, files.read_workload(options)
        self._nodes: tuple[Sequence[Node], listing.NodeList] | None = None

    def __call__(self, pod: Pod, candidates: Sequence[str], cluster: Snapshot) -> dict[str, float]:
        if self._nodes is None or self._nodes[0] is not cluster.nodes:
            usable = [node for node in cluster.nodes if _is_within_limits(node)]
            self._nodes = cluster.nodes, kubectl.list_nodes(usable)
        nodes = self._nodes[1]
        known = {"", *nodes.names}
        pods = [
            each for each in (pod, *cluster.pods) if each.node in known and _is_within_limits(each)
        ]
        if pods[:1] != [pod]:
            return {}
        instance = listing.assemble(kubectl.list_pods(pods), nodes, self._workload)
        counts = workload.of_all_pods(instance)
        request = signature.make_request(instance, instance.free, counts, np.array(0))
        scores = only_row(self._predict(request, signature.SCORE))["score"].tolist()
        wanted = set(candidates)
        pairs = zip(nodes.names, scores, strict=True)
        return {name: score for name, score in pairs if name in wanted and score > _LOWEST_SCORE}

    def warm_up(self) -> None:
        pod = Pod("pod", "", "", 1, 1, 0, Constraint(), {}, False, ())
        self(pod, ["node"], Snapshot([Node("node", 1, 1, 0, 1, Traits({}))], []))


def _is_within_limits(each: Pod | Node) -> bool:
    """One odd pod or node must not stop the advice on all others."""
    if each.gpus <= MAX_GPUS and max(each.cpu, each.memory) <= MAX_AMOUNT:
        return True
    warn_once(f"'{each.name}' is left out: it has over {MAX_GPUS} GPUs, or an impossible amount.")
    return False
