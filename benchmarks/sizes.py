"""What ten times the usual size means for each problem. Where episodes grow, batches shrink."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import zoo

TENFOLD = {
    "balancing": ["TraceMix.fleets=[(100, 100)]", "Rollouts.batch_size=4"],
    "control": ["play.batch_size=160"],
    "offloading": [
        "GraphMix.sizes=[(150, 200)]",
        "Demonstrations.batch_size=16",
        "imitate/MinibatchUpdate.minibatches=2",
        "Rollouts.batch_size=4",
    ],
    "pathfinding": [
        "imitate/curriculum.levels=[@medium/Level()]",
        "improve/curriculum.levels=[@medium/Level()]",
        "medium/Level.robots=640",
        "medium/Level.side=150",
        "DAgger.batch_size=1",
        "Rollouts.batch_size=1",
        "improve/MinibatchUpdate.minibatches=1",
    ],
    "placement": [
        "BatchMix.nodes=480",
        "BatchMix.containers=1120",
        "Demonstrations.batch_size=4",
        "Rollouts.batch_size=2",
    ],
    "routing": [
        "MissionMix.sizes=[(550, 6)]",
        "MissionMix.constrained_sizes=[]",
        "MissionMix.delivery_sizes=[]",
        "Rollouts.batch_size=2",
        "Rollouts.rollouts=4",
    ],
    "trading": ["TradingData.episode_days=320", "TradingData.least_days=1280"],
    "uplift": ["UpliftData.offers_rows=200_000"],
}
FEW_VALIDATION_CASES = {
    "balancing": ["BalancingData.validation_traces=2"],
    "inference": ["InferenceData.validation_episodes=2"],
    "offloading": ["OffloadingData.validation_graphs=2"],
    "packing": ["PackingData.validation_episodes=2"],
    "pathfinding": ["PathfindingData.validation_scenarios=1"],
    "placement": ["Batches.validation_batches=2"],
    "routing": ["RoutingData.validation_missions=2"],
}


def cases_of(model: zoo.Model, data: Any, size: int) -> Sequence[Any]:
    """Instances that training has not seen."""
    problem, rng, count = model.problem, np.random.default_rng(0), 30 if size == 1 else 5

    def generated(count: int, **flags: Any) -> Sequence[Any]:
        return problem.generate(count, 0, model.options(flags))

    def parsed(contents: Sequence[Any], **flags: Any) -> Sequence[Any]:
        return [model.read(content, model.options(flags)) for content in contents]

    if data.test and problem.name != "offloading":  # Its test apps are always small.
        return data.test
    if problem.name == "pathfinding":
        return generated(count // 2 + 1, agents=64 * size)
    if size == 1 or problem.name == "control":
        return generated(count)
    if problem.name == "balancing":
        return generated(count, rates=np.linspace(0.2, 1, 100).tolist())
    if problem.name == "routing":
        return parsed([rng.random((551, 2)) for _ in range(count)], vehicles=6)
    if problem.name == "offloading":
        from zoo.problems.offloading import generate_graph

        return parsed([generate_graph(200, seed=seed) for seed in range(count)])
    apps = model.network.apps
    batches = rng.multinomial(1120, [1 / len(apps)] * len(apps), count).tolist()
    return parsed([{"nodes": 270, "containers": dict(zip(apps, n, strict=True))} for n in batches])
