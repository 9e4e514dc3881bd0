"""The reports on generated apps, and on a link whose rate varies."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from zoo.core.judge import Judge
from zoo.core.methods import Budget, Method
from zoo.core.model import TrainedModel
from zoo.core.types import Json
from zoo.errors import require
from zoo.problems.offloading.instances import Instance, Sweep
from zoo.problems.offloading.options import RULE_SETS
from zoo.problems.offloading.solution import read_plan
from zoo.problems.offloading.solvers import rules

GENERATED_APPS = "generated, under the dataflow rules"
"""The description of the instances that a run on generated graphs is judged on."""
_LEARNED = "policy", "export", "best"
_LOCAL, _REMOTE = 0, 1
_RATES, _SAMPLED_ROWS, _STRETCHES = 8, 48, 20


class AppsJudge(Judge):
    skipped = ("heft",)  # Under the dataflow rules it is eft.

    def __init__(self, apps: Sequence[Instance], graphs: Sequence[Instance], model: TrainedModel):
        super().__init__("cost", apps, GENERATED_APPS)
        self._graphs, self._model = graphs, model

    def findings(self, report: Json) -> Json:
        from zoo.evaluation.statistics import estimate  # SciPy would slow down `zoo --help`.

        gains = []
        for name in RULE_SETS:
            cases = [each.on(rules=name) for each in self._graphs]
            policy, eft = (self._costs(method, cases) for method in ("policy", "eft"))
            ratio = estimate(100 * policy / eft)
            gains.append(f"{ratio['mean']:.1f}% ± {ratio['margin']:.1f} of eft under {name}")
        note = f"On {len(self._graphs)} of the papers' kind of graph, the policy costs "
        return {"further_notes": [note + f"{' and '.join(gains)}."]}

    def _costs(self, name: str, cases: Sequence[Instance]) -> np.ndarray:
        method = self._model.method(name, cases[0])
        return np.array([method(case, Budget())["cost"] for case in cases])


class TraceJudge(Judge):
    """Starts a frame at each row of a link's trace, and compares ways to choose its plan."""

    unit = "frames"
    skipped = (*_LEARNED, *(f"untrained {name}" for name in _LEARNED), "exact", *rules.RULES)
    columns = {"switches": "switches"}  # noqa: RUF012

    def __init__(self, instances: Sequence[Instance], model: TrainedModel):
        from zoo.problems.offloading.readers import link_trace  # Arrow would slow down `--help`.

        require(len(instances) == 1, "--link_trace needs one graph or model, given as --input.")
        platform = instances[0].platform
        self._trace = link_trace.read(Path(str(platform.link_trace)), platform)
        require(
            not (instances[0].round_trips and self._trace.rtt_ms.any()),
            "The trace's rtt_ms counts only under the dataflow rules. Remove that column.",
        )
        super().__init__("cost", [instances[0].on(link_trace=None)], f"of {platform.link_trace}")
        self._exact, self._costs = model.method("exact", None), np.zeros(0)
        # Neighbouring frames are alike, so the intervals are over stretches of the trace.
        frames = len(self._trace.outage)
        self.clusters = np.arange(frames) * min(frames, _STRETCHES) // frames
        choosers: dict[str, Callable[[np.ndarray], np.ndarray]] = {
            "switch on the last frame": functools.partial(_best_of_late, 1),
            "switch on the last 5": functools.partial(_best_of_late, 5),
            "stay local": lambda _: np.full(frames, _LOCAL),
            "stay remote": lambda _: np.full(frames, _REMOTE),
            "best fixed plan": lambda costs: np.full(frames, costs.sum(axis=1).argmin()),
            "perfect foresight": _first_cheapest,
        }
        self.solvers = {name: functools.partial(self._method, x) for name, x in choosers.items()}

    def assess(self, answers: Sequence[Json]) -> tuple[np.ndarray, Json]:
        chosen = answers[0]["chosen"]
        costs = self._costs[chosen, np.arange(len(chosen))]
        return costs, {"switches": int(np.count_nonzero(np.diff(chosen)))}

    def findings(self, report: Json) -> Json:
        note = (
            f"Costs are in seconds. Each frame gets one of the {len(self._costs)} plans that were "
            "found for this trace. The last two rows know the future, so no device can use them."
        )
        return {"notes": [note]}

    def _method(self, choose: Callable[[np.ndarray], np.ndarray]) -> Method:
        def method(instance: Instance, budget: Budget) -> Json:
            if not self._costs.size:
                self._costs = self._replay(instance, budget)
                local, remote = self._costs[[_LOCAL, _REMOTE]].sum(axis=1)
                self.reference = "stay local" if local <= remote else "stay remote"
            return {"chosen": choose(self._costs)}

        return method

    def _replay(self, instance: Instance, budget: Budget) -> np.ndarray:
        """Returns the cost of each plan that may be the best, for each frame."""
        from zoo.problems.offloading.solvers import search  # Numba is slow to import.

        uplink, downlink, rtt, outage = self._trace
        rates = np.unique(np.geomspace(uplink.min(), uplink.max(), _RATES)).tolist()
        for_each_rate = dataclasses.replace(budget, time_limit=budget.time_limit * _RATES)
        usual = instance.on(downlink_mbps=float(np.median(downlink)), rtt_ms=float(np.median(rtt)))
        sweep = Sweep([usual.on(uplink_mbps=rate) for rate in rates])
        searched = self._exact(sweep, for_each_rate)["ranges"]
        if np.ptp(downlink) or np.ptp(rtt):  # The sweep covers only the uplink, so add real rows.
            links = np.unique(np.transpose([uplink, downlink, rtt]), axis=0)
            for up, down, trip in links[:: 1 + len(links) // _SAMPLED_ROWS].tolist():
                link = instance.on(uplink_mbps=up, downlink_mbps=down, rtt_ms=trip)
                searched.append(self._exact(link, budget))
        distinct = {(tuple(x["order"]), tuple(x["offloaded"])): x for x in searched}
        plans = [rules.all_local(instance), rules.all_remote(instance)]
        plans += [read_plan(instance, answer) for answer in distinct.values()]
        waits = np.outer([any(plan.offload) for plan in plans], outage)
        costs = search.costs_on_links(instance, plans, uplink, downlink, rtt)
        return np.asarray(costs + (1 - instance.platform.energy_weight) * waits)


def _first_cheapest(costs: np.ndarray) -> np.ndarray:
    """Breaks ties by position, so that rounding causes no switches."""
    return np.asarray(np.argmax(costs <= costs.min(axis=0) * (1 + 1e-9), axis=0))


def _best_of_late(frames: int, costs: np.ndarray) -> np.ndarray:
    """Chooses the plan that would have cost least over the last frames. The first is local."""
    past = np.pad(costs, [(0, 0), (frames, 0)])[:, :-1]
    return _first_cheapest(np.lib.stride_tricks.sliding_window_view(past, frames, axis=1).sum(-1))
