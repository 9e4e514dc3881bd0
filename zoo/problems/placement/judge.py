"""Scoring placements under one throughput model, whichever model made them."""

from collections.abc import Sequence

import numpy as np

from zoo.core.judge import Judge
from zoo.core.model import Model
from zoo.core.types import Json
from zoo.errors import require
from zoo.problems.placement.answers import describe
from zoo.problems.placement.instances import Cluster


class PlacementJudge(Judge):
    """The first model's throughput is the truth. A stuck pass scores only what it placed itself."""

    unit = "batches"
    columns = {"worst_throughput": "worst", "stuck_percent": "stuck %"}  # noqa: RUF012

    def __init__(self, models: Sequence[Model], clusters: Sequence[Cluster], description: str):
        super().__init__("throughput", clusters, description)
        self._model = first = models[0]
        for other in models:
            require(
                all(
                    other.record.arguments[k] == first.record.arguments[k]
                    for k in ("apps", "slots")
                ),
                f"{other.name} and {first.name} differ in their apps, the apps' order or the "
                "slots. Evaluate them apart.",
            )
        self._rates = first.network.throughput.on_host()

    def assess(self, answers: Sequence[Json]) -> tuple[np.ndarray, Json]:
        scores, worst = [], []
        for cluster, answer in zip(self.instances, answers, strict=True):
            counts = [[node.get(app, 0) for app in cluster.apps] for node in answer["nodes"]]
            judged = describe(cluster, np.array(counts), self._rates)
            scores.append((answer["stuck"] or judged)["throughput"])
            worst.append(judged["worst_throughput"])
        stuck = 100 * float(np.mean([answer["stuck"] is not None for answer in answers]))
        return np.array(scores), {"worst_throughput": float(np.mean(worst)), "stuck_percent": stuck}

    def findings(self, report: Json) -> Json:
        facts = self._model.record.facts
        error = facts.get("cross_validated_error")
        truth = "the profile's own figures, since it lists every mix."
        if error is not None:
            truth = (
                f"a model fitted to {facts['mixes']:,} mixes. On mixes that it did not see, its "
                f"cross-validated mean absolute error is {error:.4f} per container."
            )
        notes = [f"Throughput: by {truth}", "Worst: the slowest container of a batch, on average."]
        return {"cross_validated_error": error, "further_notes": notes}
