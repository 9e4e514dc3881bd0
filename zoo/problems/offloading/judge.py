"""The report on generated apps, which adds how the network does under the papers' rules."""

from collections.abc import Sequence

import numpy as np

from zoo.core.judge import Judge
from zoo.core.methods import Budget
from zoo.core.model import TrainedModel
from zoo.core.types import Json
from zoo.problems.offloading.instances import Instance
from zoo.problems.offloading.options import RULE_SETS

GENERATED_APPS = "generated, under the dataflow rules"
"""The description of the instances that a run on generated graphs is judged on."""


class AppsJudge(Judge):
    skipped = ("heft",)  # Under the dataflow rules it is eft.

    def __init__(self, apps: Sequence[Instance], graphs: Sequence[Instance], model: TrainedModel):
        super().__init__("cost", apps, GENERATED_APPS)
        self._graphs, self._model = graphs, model

    def findings(self, report: Json) -> Json:
        from zoo.evaluation.statistics import estimate  # SciPy would slow down `zoo --help`.

        gains = []
        for rules in RULE_SETS:
            cases = [each.on(rules=rules) for each in self._graphs]
            policy, eft = (self._costs(name, cases) for name in ("policy", "eft"))
            ratio = estimate(100 * policy / eft)
            gains.append(f"{ratio['mean']:.1f}% ± {ratio['margin']:.1f} of eft under {rules}")
        note = f"On {len(self._graphs)} of the papers' kind of graph, the policy costs "
        return {"further_notes": [note + f"{' and '.join(gains)}."]}

    def _costs(self, name: str, cases: Sequence[Instance]) -> np.ndarray:
        method = self._model.method(name, cases[0])
        return np.array([method(case, Budget())["cost"] for case in cases])
