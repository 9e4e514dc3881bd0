"""The public test episodes, traces and reference figures."""

import csv
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import zoo
from benchmarks.data import public_data
from zoo.problems.balancing import PROBLEM, solution
from zoo.problems.balancing.generator import PUBLISHED_JOBS
from zoo.problems.balancing.instances import SETTINGS, Options, Setting, Trace
from zoo.problems.balancing.solvers import rules

AZURE = {"rates": [4 * rate for rate in SETTINGS["ten_uniform"].rates], "rules": "published"}
_PUBLISHED_SEED = 100_000_000


def published_episode(setting: Setting, episode: int) -> Trace:
    """One of the public test episodes, which are numbered from 0 to 99."""
    rng, draws = np.random.RandomState(_PUBLISHED_SEED + episode), []
    for _ in range(PUBLISHED_JOBS):
        size = 100 * (1 + rng.pareto(1.5)) if setting.is_pareto else rng.uniform(100, 1000)
        draws.append((size, rng.exponential(setting.mean_gap)))
    size, gaps = np.floor(draws).T.copy()
    rates = np.array(setting.rates, float)
    return Trace(gaps.cumsum(), size, size, rates, floors=True, setting=setting)


def read_rows(name: str) -> list[dict[str, str]]:
    with (public_data() / "balancing" / name).open() as file:
        return list(csv.DictReader(file))


@functools.cache
def traces_of(setting: str, name: str = "test100") -> list[Trace]:
    if name == "test100":
        return [published_episode(SETTINGS[setting], episode) for episode in range(100)]
    options = (
        Options(**AZURE) if setting == "ten_x4" else Options(setting=setting, rules="published")
    )
    return [PROBLEM.read(public_data() / "balancing" / name, options)]


def by_tuned_rule(setting: str, traces: Sequence[Trace]) -> np.ndarray:
    """A quadratic score per server, whose coefficients were fitted to the one setting."""
    rows = [row for row in read_rows("tuned_rule.csv") if row["setting"] == setting]
    w, d, wd, dd, c = (
        np.array([float(r[f"c_{k}"]) for r in rows]) for k in ("w", "d", "wd", "dd", "0")
    )
    gaps, sizes = (
        np.array([getattr(trace, key) for trace in traces]).T for key in ("gaps", "size")
    )
    backlog, chosen, every = np.zeros((len(traces), len(rows))), [], np.arange(len(traces))
    for gap, size in zip(gaps, sizes, strict=True):
        backlog, durations = (
            (backlog - gap[:, None]).clip(0),
            np.floor(size[:, None] / traces[0].rates),
        )
        x, y = backlog / 1000, durations / 1000
        chosen.append((w * x + d * y + wd * x * y + dd * y**2 + c).argmin(axis=1))
        backlog[every, chosen[-1]] += durations[every, chosen[-1]]
    return np.array(chosen).T


def times_under(
    method: str | zoo.Model,
    setting: str,
    traces: Sequence[Trace],
    rules: Mapping[str, rules.Rule] = rules.RULES,
) -> np.ndarray:
    """Completion times under a rule or a model, `[traces, jobs]`."""
    if isinstance(method, zoo.Model):
        from zoo.problems.balancing.learning.decoding import Replayer

        choices = Replayer(method.network)(traces)
    elif method == "tuned":
        choices = list(by_tuned_rule(setting, traces))
    else:
        choices = list(map(rules[method], traces))
    return np.array(list(map(solution.completion_times, traces, choices)))


def trained(name: str, gin_file: str, *bindings: str, **flags: object) -> zoo.Model:
    """Trains into runs/benchmarks/, or finds the finished run there."""
    run_dir = Path("runs", "benchmarks", f"balancing-{name}")
    return zoo.train(f"balancing/{gin_file}", gin_param=bindings, run_dir=run_dir, **flags)
