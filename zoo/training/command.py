"""`zoo.train`: checks what the user gave, before TensorFlow is imported, then runs it."""

import functools
import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from zoo.core import registry
from zoo.core.inputs import as_list, is_path, list_sources, read_instance
from zoo.core.methods import check_seed
from zoo.core.model import MODEL_FOLDER
from zoo.core.options import adjustable_options, make_options
from zoo.core.problem import Problem
from zoo.core.types import PathLike
from zoo.errors import UserError, require, require_whole
from zoo.files import datasets, text
from zoo.models import Model, load_stored
from zoo.training.config import Config, add_bindings, add_params, read_config
from zoo.training.identity import Identity, Origin
from zoo.training.resuming import StoredRun
from zoo.training.run_directory import RunDirectory
from zoo.training.signals import handling_stops, stop_now
from zoo.training.workers import MAX_WORKERS, place_in_cluster, run_on_workers


def train(
    gin_file: PathLike | Sequence[PathLike] = (),
    *,
    gin_param: str | Sequence[str] = (),
    input: Any = (),  # noqa: A002 - the arguments are named as the flags are
    run_dir: PathLike | None = None,
    init: PathLike | Model | None = None,
    seed: int | None = None,
    workers: int = 1,
    devices: int | None = None,
    **options: Any,
) -> Model:
    """Trains a model, compares it with the classical solvers and exports it.

    If `run_dir` holds a run already, that run resumes with the settings that it started with. No
    other argument is then needed, except for inputs that were Python objects or have moved.

    Args:
        gin_file: A path or a packaged name such as "routing/quick", or a list of them.
        gin_param: Bindings that override the files, such as "Stage.steps=500".
        input: The paths or Python objects to learn from. Without any, instances are generated.
        run_dir: Where the run is kept. The default is `runs/PROBLEM-GIN_FILE`.
        init: A model to fine-tune.
        seed: Decides the first weights and every batch. The default is 0.
        workers: The number of processes that train together on this machine's CPU.
        devices: The number of GPUs to use, or without any, of parts to split the CPU into.
        **options: The problem's own flags, which become the model's defaults.

    Returns:
        The model with the best weights. On a cluster, every worker but the chief gets None.

    Example:
        >>> model = zoo.train("control/quick", env="CartPole-v1", run_dir="runs/pole")
        >>> model = zoo.train(run_dir="runs/pole")  # Resumes it, or finds it finished.
    """
    require_whole("workers", workers, high=MAX_WORKERS)
    if devices is not None:
        require_whole("devices", devices, high=MAX_WORKERS)
    gin_files = as_list(gin_file)
    config = command_config(gin_files, as_list(gin_param), run_dir)
    problem = registry.find_problem(config.problem, config.imports)
    path = Path(run_dir or Path("runs", f"{problem.name}-{Path(gin_files[-1]).stem}"))
    stored, sources = StoredRun.find(path), list_sources(problem, input)
    start = None if init is None else load_stored(init)
    given = {"gin_param": gin_param, "input": sources, "seed": seed, **options}

    if stored and not gin_files:
        options, sources = stored.identity.options | options, sources or stored.inputs()
        seed = stored.identity.seed if seed is None else seed
    # Shipped weights may improve from release to release, so a run goes on with its own copy.
    keeps_start = stored and (stored.started_from_shipped(start.name) if start else not gin_files)
    if stored and keeps_start:
        start, init_digest = stored.start(), stored.identity.init
    else:
        init_digest = start.weights_digest() if start else None
    if start is not None:
        require(
            start.problem is problem,
            f"--init={start.name} is a model for {start.problem.name}, not for {problem.name}.",
        )
        options = start.record.options | options
    check_seed(seed := 0 if seed is None else seed)
    settings = make_options(problem.options, options)
    instances = [read_instance(problem, source, settings) for source in sources]

    identity = Identity(
        bindings=config.values(),
        imports=config.imports,
        options={name: _storable(name, value) for name, value in options.items()},
        data=_digest(problem, sources) if sources else None,
        init=init_digest,
        seed=int(seed),
    )
    origin = _origin(config, sources, start, path)
    if stored:
        stored.require_same(identity, origin, adjustable_options(problem.options))
    directory = None
    if place_in_cluster()[1] == 0:
        directory = RunDirectory(path, stored.identity if stored else identity, origin)
    if workers > 1:
        given["init"] = init.name if isinstance(init, Model) else init
        run_on_workers(
            workers, functools.partial(train, gin_files, run_dir=path, devices=devices, **given)
        )
        return Model(str(path), path / MODEL_FOLDER)

    with handling_stops(stop_now):
        from zoo.training.experiment import run_experiment

        model = run_experiment(
            config, problem, instances, start, identity, directory, devices, stored
        )
    return cast(Model, model)


def command_config(
    gin_files: Sequence[PathLike], params: Sequence[str], run_dir: PathLike | None
) -> Config:
    """Returns the configuration that a command states. Without gin files, it is the run's own."""
    if gin_files or not run_dir:
        return read_config(gin_files, params)
    if (stored := StoredRun.find(Path(run_dir))) is None:
        raise UserError(f"{run_dir} holds no run to resume. To start one, add --gin_file.")
    config = Config(imports=list(stored.identity.imports))
    add_bindings(config, stored.identity.bindings, (), str(run_dir))
    add_params(config, params)
    return config


def _origin(config: Config, sources: Sequence[Any], start: Model | None, path: Path) -> Origin:
    paths = sources if all(map(is_path, sources)) else []
    return Origin(
        packaged_files=config.packaged_files,
        own_bindings=[key for key, binding in config.bindings.items() if binding.is_own],
        inputs=[os.path.relpath(source.resolve(), path.resolve()) for source in paths],
        init=start.name if start else None,
    )


def _digest(problem: Problem, sources: Sequence[Any]) -> str:
    """Hashes contents rather than names, so that a run still resumes after its files move."""
    total = hashlib.sha256()
    for source in sources:
        if isinstance(source, Path):
            for part in datasets.parts_of(source):
                with part.open("rb") as file:
                    total.update(hashlib.file_digest(file, "sha256").digest())
                for name, value in datasets.partition_values(source, part).items():
                    total.update(f"{name}={value}".encode())
        else:
            total.update(problem.format.digest(source))
    return total.hexdigest()


def _storable(name: str, value: Any) -> Any:
    """Returns a flag's value as plain JSON, since the run records it."""
    try:
        return str(value) if is_path(value) else json.loads(text.to_json(value))
    except (TypeError, ValueError):
        raise UserError(f"A run cannot record {name} as it is. Pass a file's path.") from None
