"""Scores all placements under one throughput model, whichever model produced them."""

from collections.abc import Mapping, Sequence

import numpy as np

from zoo.core.judge import Judge
from zoo.core.model import TrainedModel
from zoo.core.types import Json
from zoo.errors import first_few, require
from zoo.problems.placement.instances import Cluster
from zoo.problems.placement.solution import counts_of, describe, mean_throughput

_ERROR = "cross_validated_error"


class PlacementJudge(Judge):
    """Scores with the first model's throughput predictions, unless another's are clearly better.

    A one-pass method that got stuck is scored only on the containers that it placed itself.
    """

    unit = "batches"
    columns: Mapping[str, str] = {"worst_throughput": "worst", "stuck_percent": "stuck %"}

    def __init__(
        self, models: Sequence[TrainedModel], clusters: Sequence[Cluster], description: str
    ):
        super().__init__("throughput", clusters, description)
        first = models[0]
        for other in models:
            own, theirs = first.record.arguments, other.record.arguments
            require(
                (own["apps"], own["slots"]) == (theirs["apps"], theirs["slots"]),
                f"{other.name} and {first.name} differ in their apps, the apps' order or the "
                "slots. Evaluate them apart.",
            )
        # Prefer an accurate referee, or a model fitted to a bad profile would win by its own
        # errors.
        self._models, surest = models, min(models, key=_error)
        self._referee = surest if _error(first) > 1.5 * _error(surest) + 0.01 else first
        self._rates = self._referee.network.throughput.on_host()
        self.skipped = () if self._rates.can_list else ("exact",)

    def assess(self, answers: Sequence[Json]) -> tuple[np.ndarray, Json]:
        pairs = zip(self.instances, answers, strict=True)
        judged = [describe(c, counts_of(c, answer), self._rates) for c, answer in pairs]
        scores = [(a["stuck"] or b)["throughput"] for a, b in zip(answers, judged, strict=True)]
        return np.array(scores), {
            "worst_throughput": float(np.mean([each["worst_throughput"] for each in judged])),
            "stuck_percent": 100 * float(np.mean([each["stuck"] is not None for each in answers])),
        }

    def proved(self, answers: Sequence[Json]) -> np.ndarray:
        """Marks the answers proved optimal. A proof under another throughput model is ignored."""

        def holds(cluster: Cluster, answer: Json) -> bool:
            if not answer["optimal"]:
                return False
            refereed = mean_throughput(cluster, counts_of(cluster, answer), self._rates)
            return answer["throughput"] == refereed

        return np.array(list(map(holds, self.instances, answers)))

    def findings(self, report: Json) -> Json:
        notes = [
            "Worst: the slowest container of a batch, on average.",
            f"Throughput is as {self._referee.name} predicts it.",
            *map(_accuracy, self._models),
        ]
        unprofiled = [cluster.unprofiled for cluster in self.instances if cluster.unprofiled]
        if ignored := sorted({app for each in unprofiled for app in each.apps}):
            notes.append(f"No figure accounts for the unprofiled apps {first_few(ignored, 10)}.")
        return {_ERROR: self._referee.record.facts.get(_ERROR), "further_notes": notes}


def _error(model: TrainedModel) -> float:
    return float(model.record.facts.get(_ERROR, 0.0))


def _accuracy(model: TrainedModel) -> str:
    facts = model.record.facts
    if _ERROR not in facts:
        return f"The profile of {model.name} lists every mix, and is used as it is."
    return (
        f"The throughput model of {model.name} was fitted to {facts['mixes']:,} mixes. Its "
        f"cross-validated mean absolute error is {facts[_ERROR]:.4f} per container."
    )
