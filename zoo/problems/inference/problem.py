"""The `Problem` for routing among replicas, which ties its readers, rules and plots together."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.core.formats import JsonLines
from zoo.core.judge import Judge
from zoo.core.methods import Method, Methods, Predict
from zoo.core.model import TrainedModel
from zoo.core.problem import Problem
from zoo.core.types import Json
from zoo.files import tables
from zoo.problems.inference import generator, judge, plot, solution
from zoo.problems.inference.instances import Options, Trace
from zoo.problems.inference.proxy.options import ProxyOptions
from zoo.problems.inference.readers import files
from zoo.problems.inference.solvers import policies

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_GENERATED_REPLICAS, _GENERATED_REQUESTS_EACH, _GENERATED_LOAD = 8, 300, 0.6


class Inference(Problem):
    name = "inference"
    summary = "which replica of a language model takes each request"
    options = Options
    format = JsonLines((".jsonl", *tables.SUFFIXES), is_table=lambda x: not isinstance(x, list))
    metric = "mean_latency"
    generated_instances = len(generator.KINDS)
    proxy_options = ProxyOptions

    def read(self, path: Path, options: Options) -> Trace:
        return files.read_file(path, options)

    def parse(self, content: Any, options: Options) -> Trace:
        return files.parse(content, options)

    def generate(self, count: int, seed: int, options: Options) -> Sequence[Trace]:
        """Draws each kind of traffic in turn, at a load that keeps the flags' fleet busy."""
        rng, kinds = generator.STREAMS.test_rng(seed), list(generator.KINDS)
        engines = options.engines(options.replicas or _GENERATED_REPLICAS)
        requests, load = _GENERATED_REQUESTS_EACH * len(engines), _GENERATED_LOAD * options.speedup
        return [
            generator.draw_trace(rng, kinds[n % len(kinds)], engines, requests, load, options)
            for n in range(count)
        ]

    def solvers(self, model: TrainedModel) -> Methods:
        rules = {x: functools.partial(solution.on_host, rule) for x, rule in policies.RULES.items()}
        return rules | {"tuned": lambda: solution.tuned}

    def on_host(self, model: TrainedModel, method: str, kind: type) -> Method | None:
        policy = solution.policy_of(model)
        return solution.on_host(policy) if policy else None

    def served(self, arguments: Json, predict: Predict) -> Method:
        return solution.through_export(predict)

    def run_proxy(self, model: TrainedModel, options: ProxyOptions) -> None:
        from zoo.problems.inference.proxy import server

        server.run(policies.RULES.get(options.method) or solution.stored_policy(model), options)

    def judge(
        self,
        models: Sequence[TrainedModel],
        instances: Sequence[Trace],
        description: str,
        options: Options,
    ) -> Judge:
        return judge.InferenceJudge(instances, description, options)

    def summarize(self, instance: Trace, answer: Json) -> str:
        return plot.summarize(instance, answer)

    def plot(self, instance: Trace, answer: Json, figure: "Figure") -> None:
        plot.draw_routing(instance, answer, figure)
