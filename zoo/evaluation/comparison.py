"""The one evaluator: every method on the same instances, compared in pairs."""

import dataclasses
import logging
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo.core.model import Model, as_list, list_sources, load, read_instance
from zoo.core.problem import LEARNED_METHODS, Budget, Method, Problem
from zoo.core.types import Json, PathLike
from zoo.errors import require
from zoo.evaluation.statistics import estimate, gaps_in_percent, verdict

_log = logging.getLogger(__name__)

_UNTRAINED = {"policy": "untrained policy", "export": "untrained export"}
# Scores this close, relatively, differ by rounding alone and must not count as a win.
_ROUNDING = 1e-12


@dataclasses.dataclass(frozen=True)
class _Result:
    """One method's per-instance results; `[runs, instances]`, one run per pooled seed."""

    losses: np.ndarray
    """Scores, negated where higher is better."""
    proved: np.ndarray
    seconds: float

    @property
    def pooled(self) -> np.ndarray:
        pooled: np.ndarray = self.losses.mean(axis=0)
        return pooled


def evaluate(
    model: PathLike | Model | Sequence[PathLike | Model],
    *,
    input: Any = (),  # noqa: A002 - the arguments are named as the flags are
    instances: int = 100,
    time_limit: float = 0.1,
    iterations: int | None = None,
    seed: int = 0,
    **options: Any,
) -> Json:
    """Compares models with the baselines, and returns the report that docs/evaluation.md explains.

    The arguments are the flags of `zoo evaluate`, the problem's own among them. Options that are
    not given come from the first model.
    """
    budget = Budget(time_limit, iterations, seed)
    models = [load(each) for each in as_list(model)]
    require(bool(models), "Name at least one model.")
    problem, settings = models[0].problem, models[0].options(options)
    for other in models:
        require(
            other.problem is problem,
            f"{other.name} is a model for {other.problem.name} and {models[0].name} for "
            f"{problem.name}. Evaluate them apart.",
        )
    if sources := list_sources(problem, input):
        given = [read_instance(problem, source, settings) for source in sources]
        return compare(models, given, "given", budget)
    require(instances >= 1, f"instances must be at least 1, not {instances}.")
    return compare(models, problem.generate(instances, seed, settings), "generated", budget)


def compare(
    models: Sequence[Model], instances: Sequence[Any], description: str, budget: Budget
) -> Json:
    problem = models[0].problem
    _log.info("Evaluating on %d instances (%s).", len(instances), description)

    def measure(method: Method) -> _Result:
        return _measure(problem, method, instances, budget)

    learned = [{name: measure(model.method(name)) for name in LEARNED_METHODS} for model in models]
    results: dict[tuple[str | None, str], _Result] = {}
    for group in _differing_only_in_seed(models):
        label = " + ".join(models[index].name for index in group)
        for name in LEARNED_METHODS:
            results[label, name] = _pool([learned[index][name] for index in group])
    untrained = problem.learned(models[0].untrained_network(budget.seed))
    results |= {(None, label): measure(untrained[name]()) for name, label in _UNTRAINED.items()}
    for name in (*problem.rules, *problem.searches):
        results[None, name] = measure(problem.baseline(name))

    best_rule = min(problem.rules, key=lambda rule: results[None, rule].pooled.mean())
    best_known = np.concatenate([result.losses for result in results.values()]).min(axis=0)
    proved = np.concatenate([result.proved for result in results.values()]).any(axis=0)
    report = {
        "problem": problem.name,
        "metric": problem.metric,
        "higher_is_better": problem.higher_is_better,
        "instances": len(instances),
        "description": description,
        "budget": dataclasses.asdict(budget),
        "best_rule": best_rule,
        "proved_optimal": int(proved.sum()),
        "rows": [
            {"model": label, "method": name}
            | _summarize(problem, result, results[None, best_rule], best_known)
            for (label, name), result in results.items()
        ],
    }
    if len(models) > 1:
        report["first_against_second"] = {
            "models": [model.name for model in models[:2]],
            **{name: _paired(problem, learned[0][name], learned[1][name]) for name in _UNTRAINED},
        }
    return report


def _measure(problem: Problem, method: Method, instances: Sequence[Any], budget: Budget) -> _Result:
    started = time.perf_counter()
    answers = (method(instance, budget) for instance in instances)
    scores, proved = zip(*((a[problem.metric], a.get("optimal")) for a in answers), strict=True)
    seconds = (time.perf_counter() - started) / len(instances)
    return _Result(_sign(problem) * np.array([scores], float), np.array([proved], bool), seconds)


def _differing_only_in_seed(models: Sequence[Model]) -> list[list[int]]:
    groups: list[list[int]] = []
    for index, model in enumerate(models):
        for group in groups:
            records = [models[member].record for member in group]
            if all(
                r.recipe == model.record.recipe and r.seed != model.record.seed for r in records
            ):
                group.append(index)
                break
        else:
            groups.append([index])
    return groups


def _pool(results: Sequence[_Result]) -> _Result:
    return _Result(
        np.concatenate([result.losses for result in results]),
        np.concatenate([result.proved for result in results]),
        float(np.mean([result.seconds for result in results])),
    )


def _summarize(problem: Problem, result: _Result, rule: _Result, best_known: np.ndarray) -> Json:
    run_means = result.losses.mean(axis=1)
    return {
        "score": estimate(_sign(problem) * result.pooled),
        "gap_percent": estimate(gaps_in_percent(result.pooled, best_known)),
        "against_best_rule": _paired(problem, result, rule),
        "runs": len(run_means),
        "deviation_between_runs": float(run_means.std(ddof=1)) if len(run_means) > 1 else None,
        "seconds_per_instance": result.seconds,
    }


def _paired(problem: Problem, result: _Result, other: _Result) -> Json:
    loss = result.pooled - other.pooled
    loss[np.abs(loss) <= _ROUNDING * np.abs(other.pooled)] = 0
    return estimate(_sign(problem) * loss + 0.0) | {"verdict": verdict(estimate(loss))}


def _sign(problem: Problem) -> int:
    return -1 if problem.higher_is_better else 1
