"""The one evaluator: every method on the same instances, compared in pairs."""

import dataclasses
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo import progress
from zoo.core.dispatch import prepared
from zoo.core.inputs import as_list, list_sources
from zoo.core.judge import GENERATED, Judge
from zoo.core.methods import Budget, Method
from zoo.core.types import Json, PathLike
from zoo.errors import require, require_whole
from zoo.evaluation.statistics import estimate, gaps_in_percent, unpaired_difference, verdict
from zoo.files import figures, outputs
from zoo.models import Model, load_stored

if TYPE_CHECKING:
    import keras

_log = logging.getLogger(__name__)

_UNTRAINED = {"policy": "untrained policy", "export": "untrained export"}
_STARTING = "starting policy"
# Scores this close, relatively, differ by rounding alone and must not count as a win.
_ROUNDING = 1e-12


@dataclasses.dataclass(frozen=True)
class _Result:
    """One method's results as `[runs, cases]`, with one run for each pooled seed."""

    losses: np.ndarray
    """Scores, negated where higher is better."""
    proved: np.ndarray
    seconds: float
    details: Json

    @property
    def pooled(self) -> np.ndarray:
        pooled: np.ndarray = self.losses.mean(axis=0)
        return pooled

    def first(self, cases: int) -> "_Result":
        return dataclasses.replace(self, losses=self.losses[:, :cases])


def evaluate(
    model: PathLike | Model | Sequence[PathLike | Model],
    *,
    input: Any = (),  # noqa: A002 - the arguments are named as the flags are
    instances: int | None = None,
    time_limit: float = 0.1,
    iterations: int | None = None,
    seed: int = 0,
    film: PathLike | None = None,
    plot: PathLike | None = None,
    **options: Any,
) -> Json:
    """Compares models with the classical solvers on the same instances.

    Args:
        model: One model or a list, each a `Model` or anything that `zoo.load` takes.
        input: The files or Python objects to judge on. Without any, instances are generated.
        instances: How many instances to generate.
        time_limit: The seconds that each search may take on one instance.
        iterations: A number of search rounds to use instead, which makes the report repeatable.
        seed: Decides the generated instances and everything else that is random.
        film: For control, the path of a GIF in which the first model plays the first episode.
        plot: For inference, the path of a picture of each method's latency against the load.
        **options: The problem's own flags. Those that are not given come from the first model.

    Returns:
        The report as a dict, which docs/evaluation.md explains.

    Example:
        >>> report = zoo.evaluate("balancing", instances=10)
        >>> report["rows"][0]["against_best_rule"]["verdict"]
        'better'
    """
    budget = Budget(time_limit, iterations, seed)
    models = [load_stored(each) for each in as_list(model)]
    judge = make_judge(models, input, instances, seed, options)
    if plot is not None:
        check_plot(judge, Path(plot))
    if film is not None:
        save_film(models[0], judge, Path(film))
    report = compare(models, judge, budget)
    if plot is not None:
        save_plot(judge, report, Path(plot))
    return report


def check_plot(judge: Judge, path: Path) -> None:
    require(
        type(judge).plot is not Judge.plot,
        "The report of this problem has no plot. Try solve with --plot.",
    )
    figures.check_path(path)


def save_plot(judge: Judge, report: Json, path: Path) -> None:
    with figures.drawing(path) as figure:
        judge.plot(report, figure)


def save_film(model: Model, judge: Judge, path: Path) -> None:
    require(path.suffix.lower() == ".gif", f"{path}: a film's name must end in .gif.")
    outputs.check_writable(path)
    judge.film(model.method("policy", judge.instances[0]), path)


def make_judge(
    models: Sequence[Model], inputs: Any, count: int | None, seed: int, options: Json
) -> Judge:
    """Reads the inputs, or else generates `count` instances, and returns the judge for them."""
    require(bool(models), "Name at least one model.")
    problem, settings = models[0].problem, models[0].options(options)
    for other in models:
        require(
            other.problem is problem,
            f"{other.name} is a model for {other.problem.name} and {models[0].name} for "
            f"{problem.name}. Evaluate them apart.",
        )
    if sources := list_sources(problem, inputs):
        given = [models[0].read(source, settings) for source in sources]
        return problem.judge(models, given, "given", settings)
    count = problem.generated_instances if count is None else count
    require_whole("instances", count)
    return problem.judge(models, problem.generate(count, seed, settings), GENERATED, settings)


def compare(
    models: Sequence[Model], judge: Judge, budget: Budget, start: "keras.Model | None" = None
) -> Json:
    """Runs every method of every model and the first model's solvers, and returns the report.

    `start` is the network that the first model was fine-tuned from, which then gets a row.
    """
    first, problem = models[0], models[0].problem
    higher = problem.higher_is_better if judge.higher_is_better is None else judge.higher_is_better
    scale = _Scale(judge, -1 if higher else 1)
    _log.info("Comparing the policy with the classical solvers.")

    names = [name for name in problem.learned_methods if name not in judge.skipped]
    learned = [
        {n: scale.measure(n, m.method(n, judge.instances[0]), budget) for n in names}
        for m in models
    ]
    results: dict[tuple[str | None, str], _Result] = {}
    for group in _differing_only_in_seed(models):
        label = " + ".join(models[index].name for index in group)
        results |= {(label, name): _pool([learned[n][name] for n in group]) for name in names}
    task = problem.load_task()
    untrained = task.methods(task.untrained(first, budget.seed))
    solvers = {**judge.solvers, **problem.solvers(first)}
    others = {_STARTING: task.methods(start)["policy"]} if start is not None else {}
    others |= {label: untrained[name] for name, label in _UNTRAINED.items()} | solvers
    for name, make_method in others.items():
        if name not in judge.skipped:
            results[None, name] = scale.measure(name, make_method(), budget)
    # If the judge rations its cases, methods are compared on those that all of them finished.
    finished = min(result.losses.shape[1] for result in results.values())
    results = {key: result.first(finished) for key, result in results.items()}
    learned = [{name: result.first(finished) for name, result in x.items()} for x in learned]

    measured = [name for name in solvers if name not in judge.skipped]
    rules = [name for name in measured if name not in problem.searches] or measured
    if not (rules or (None, _UNTRAINED["policy"]) in results):
        results[None, _UNTRAINED["policy"]] = scale.measure("policy", untrained["policy"](), budget)
    best_rule = judge.reference or min(
        rules, key=lambda rule: results[None, rule].pooled.mean(), default=_UNTRAINED["policy"]
    )
    best_known = np.concatenate([result.losses for result in results.values()]).min(axis=0)
    proved = np.concatenate([result.proved for result in results.values()]).any(axis=0)
    report = {
        "problem": problem.name,
        "metric": judge.metric,
        "higher_is_better": higher,
        "instances": len(best_known),
        "unit": judge.unit,
        "description": judge.description,
        "budget": dataclasses.asdict(budget),
        "best_rule": best_rule,
        "proved_optimal": int(proved.sum()),
        "columns": dict(judge.columns),
        "rows": [
            {"model": label, "method": name}
            | scale.summarize(result, results[None, best_rule], best_known)
            for (label, name), result in results.items()
        ],
    }
    if start is not None:
        report["against_start"] = scale.paired(learned[0]["policy"], results[None, _STARTING])
    if len(models) > 1:
        report["first_against_second"] = {
            "models": [model.name for model in models[:2]],
            **{n: scale.paired(learned[0][n], learned[1][n]) for n in _UNTRAINED if n in names},
        }
    pooled = [(label, result) for (label, name), result in results.items() if name == "policy"][:2]
    if len(pooled) == 2 and all(len(result.losses) > 1 for _, result in pooled):
        labels, pair = zip(*pooled, strict=True)
        report["over_seeds"] = {"models": list(labels), "policy": scale.over_seeds(*pair)}
    return report | judge.findings(report)


@dataclasses.dataclass(frozen=True)
class _Scale:
    """Works in losses, so that lower is always better, and reports in the metric's own sign."""

    judge: Judge
    sign: int

    def measure(self, name: str, method: Method, budget: Budget) -> _Result:
        answers, seconds = [], 0.0
        for instance in progress.track(self.judge.instances, name):
            prepared(method, instance)
            started = time.perf_counter()
            answers.append(method(instance, budget))
            seconds += time.perf_counter() - started
        # A table's answer is worked out only as it is read, so that is timed too.
        started = time.perf_counter()
        scores, details = self.judge.assess(answers)
        seconds = (seconds + time.perf_counter() - started) / len(scores)
        return _Result(self.sign * scores[None], self.judge.proved(answers)[None], seconds, details)

    def summarize(self, result: _Result, rule: _Result, best_known: np.ndarray) -> Json:
        run_means = result.losses.mean(axis=1)
        gaps = gaps_in_percent(result.pooled, best_known)
        return {
            "score": estimate(self.sign * result.pooled, self.judge.clusters),
            "gap_percent": estimate(gaps) if self.judge.exact_scores else None,
            "against_best_rule": self.paired(result, rule),
            "runs": len(run_means),
            "deviation_between_runs": float(run_means.std(ddof=1)) if len(run_means) > 1 else None,
            "seconds_per_instance": result.seconds,
            "details": result.details,
        }

    def paired(self, result: _Result, other: _Result) -> Json:
        loss = result.pooled - other.pooled
        loss[np.abs(loss) <= _ROUNDING * np.abs(other.pooled)] = 0
        return self._judged(estimate(loss, self.judge.clusters))

    def over_seeds(self, result: _Result, other: _Result) -> Json:
        """Each run counts once, so the interval covers the luck of training."""
        means = (each.losses.mean(axis=1) for each in (result, other))
        return self._judged(unpaired_difference(*means))

    def _judged(self, loss: Json) -> Json:
        return loss | {"mean": self.sign * loss["mean"] or 0.0, "verdict": verdict(loss)}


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
        results[0].details if len(results) == 1 else {},
    )
