"""`zoo.train`: checks what the user gave, before TensorFlow is imported, then runs it."""

import functools
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from zoo.core import registry
from zoo.core.model import MODEL_FOLDER, Model, as_list, list_sources, load, read_instance
from zoo.core.options import make_options
from zoo.core.problem import Problem, check_seed
from zoo.core.types import PathLike
from zoo.errors import require, require_whole
from zoo.files import datasets, text
from zoo.training.config import read_config
from zoo.training.run_directory import Identity, RunDirectory
from zoo.training.signals import handling_stops, stop_now
from zoo.training.workers import MAX_WORKERS, place_in_cluster, run_on_workers


def train(
    gin_file: PathLike | Sequence[PathLike],
    *,
    gin_param: str | Sequence[str] = (),
    input: Any = (),  # noqa: A002 - the arguments are named as the flags are
    run_dir: PathLike | None = None,
    init: PathLike | Model | None = None,
    seed: int = 0,
    workers: int = 1,
    devices: int | None = None,
    **options: Any,
) -> Model:
    """Trains or resumes a run, evaluates and exports it, and returns its best model.

    The arguments are the flags of `zoo train`, the problem's own among them. `input` takes
    paths, and plain objects in the problem's JSON form. On a cluster, only the chief has the model;
    the other workers get None.
    """
    check_seed(seed)
    require_whole("workers", workers, high=MAX_WORKERS)
    if devices is not None:
        require_whole("devices", devices, high=MAX_WORKERS)
    gin_files = as_list(gin_file)
    config = read_config(gin_files, as_list(gin_param))
    problem = registry.find_problem(config.problem, config.imports)
    start = None if init is None else load(init)
    if start is not None:
        require(
            start.problem is problem,
            f"--init={start.name} is a model for {start.problem.name}, not for {problem.name}.",
        )
        options = start.record.options | options
    settings = make_options(problem.options, options)
    sources = list_sources(problem, input)
    instances = [read_instance(problem, source, settings) for source in sources]

    identity = Identity(
        bindings=config.values(),
        imports=list(dict.fromkeys([*config.imports, *(start.record.imports if start else [])])),
        options=json.loads(text.to_json(options)),
        data=_digest(problem, sources) if sources else None,
        init=start.weights_digest() if start else None,
        seed=int(seed),
    )
    default_dir = Path("runs", f"{problem.name}-{Path(gin_files[-1]).stem}")
    path = default_dir if run_dir is None else Path(run_dir)
    directory = RunDirectory(path, identity) if place_in_cluster()[1] == 0 else None
    if workers > 1:
        given: dict[str, Any] = {
            "gin_param": gin_param,
            "input": sources,
            "run_dir": path,
            "seed": seed,
        }
        origin = None if start is None else start.folder
        job = functools.partial(train, gin_files, init=origin, devices=devices, **given, **options)
        run_on_workers(workers, job)
        return Model(str(path), path / MODEL_FOLDER)

    with handling_stops(stop_now):
        from zoo.training.experiment import run_experiment

        model = run_experiment(config, problem, instances, start, identity, directory, devices)
    return cast(Model, model)


def _digest(problem: Problem, sources: Sequence[Any]) -> str:
    """Of contents rather than names, so that moving the files does not strand a run."""
    total = hashlib.sha256()
    for source in sources:
        if isinstance(source, Path):
            for part in datasets.parts_of(source):
                with part.open("rb") as file:
                    total.update(hashlib.file_digest(file, "sha256").digest())
                for name, value in datasets.partition_values(source, part).items():
                    total.update(f"{name}={value}".encode())
        else:
            total.update(problem.digest(source))
    return total.hexdigest()
