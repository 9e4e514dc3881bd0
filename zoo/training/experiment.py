"""A run from start to end: build from gin, train, report, export."""

import dataclasses
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gin
import keras
import numpy as np

from zoo.core import registry
from zoo.core.judge import GENERATED
from zoo.core.learning import Setup, TrainingData
from zoo.core.methods import Budget
from zoo.core.model import EVALUATION_FILE, MODEL_FOLDER, RECORD_FILE, WEIGHTS_FILE, Record
from zoo.core.network import get_values, named_variables, own_arguments, set_values
from zoo.core.options import stored_options
from zoo.core.problem import Problem
from zoo.core.types import Arrays
from zoo.errors import require
from zoo.evaluation.comparison import compare
from zoo.exporting import layout, publish
from zoo.files import atomic
from zoo.models import Model
from zoo.storage import records
from zoo.training import bindings
from zoo.training.checkpoints import Checkpoints
from zoo.training.cluster import Cluster
from zoo.training.config import Binding, Config
from zoo.training.identity import Identity
from zoo.training.monitor import Monitor
from zoo.training.resuming import INIT_FOLDER, StoredRun
from zoo.training.run_directory import RunDirectory
from zoo.training.stages import BuiltStage, Run, fit_to_budget
from zoo.training.trainer import Trainer
from zoo.training.workers import RERUN

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Parts:
    """A configuration, built."""

    run: Run
    data: TrainingData
    network: keras.Model
    stages: Sequence[BuiltStage]


def build(setup: Setup) -> Parts:
    """Builds the data, the network and the stages. Call it inside `bindings.bound`."""
    keras.utils.set_random_seed(setup.seed)
    run, start = gin.get_configurable(Run)(), setup.start
    data = run.data(setup)
    network = (start.untrained_network if start else run.model)(**data.model_arguments)
    data.initialize(network, start.network if start else None)
    # A part that the data settles by itself, as a complete table does, needs no stage.
    useful = [stage for stage in run.stages if stage.trained_weights(network)]
    require(bool(useful), "No stage of Run.stages has any weight to train.")
    stages = [BuiltStage(stage, network, data) for stage in useful]
    if data.budget:
        fit_to_budget(stages, data.budget)
    return Parts(run, data, network, stages)


def run_experiment(
    config: Config,
    problem: Problem,
    instances: Sequence[Any],
    start: Model | None,
    identity: Identity,
    directory: RunDirectory | None,
    devices: int | None = None,
    stored: StoredRun | None = None,
) -> Model | None:
    """Trains, reports and exports. Only the chief has a directory, and only it gets a model."""
    cluster = Cluster.join(devices)
    problem.load_task()
    registry.import_modules(identity.imports)
    with cluster.naming_lost_workers():
        cluster.require_same(vars(identity))
        seen_here = {"is_new": np.array(bool(directory and directory.is_new))}
        is_new = bool(cluster.from_chief(seen_here)["is_new"])
        if not is_new:
            _log.info("The run resumes with the settings that it started with.")
            config = _config_of_chief(stored, cluster)
        with bindings.bound(config), cluster.scope():
            parts = build(Setup(instances, identity.options, identity.seed, start, not is_new))
            for stage in parts.stages if is_new else []:
                stage.rehearse()
            bindings.require_overrides_used(config, has_budget=bool(parts.data.budget))
            operative_config = gin.operative_config_str()
        first = dataclasses.replace(stored.identity, options=identity.options) if stored else None
        record = _make_record(problem, parts, first or identity, start)
        model = None
        if directory is None:
            Trainer(parts.network, parts.stages, identity.seed, cluster=cluster).run()
        else:
            from_data = parts.data.model_arguments.keys() & record.arguments.keys()
            directory.require_same_reading({name: record.arguments[name] for name in from_data})
            with (
                atomic.naming_a_full_disk(directory.path, RERUN),
                directory.start(operative_config, start),
            ):
                model = _lead(parts, record, directory.path, cluster)
        cluster.part()
    return model


def save_model(network: keras.Model, record: Record, folder: Path) -> None:
    """Stores a network. The record is written last, because it marks the folder as a model."""
    folder.mkdir(exist_ok=True)
    with atomic.replacing(folder / WEIGHTS_FILE) as scratch:
        network.save_weights(scratch)
    records.write_record(folder / RECORD_FILE, dataclasses.asdict(record))


def _config_of_chief(stored: StoredRun | None, cluster: Cluster) -> Config:
    """Returns the stored run's settings, which a worker on another machine cannot read itself."""
    own = stored.config() if stored else Config()
    bindings = {key: vars(binding) for key, binding in own.bindings.items()}
    sent = cluster.from_chief({"json": np.array(json.dumps([bindings, own.imports]))})
    bindings, imports = json.loads(sent["json"].item())
    return Config({key: Binding(**fields) for key, fields in bindings.items()}, imports)


def _lead(parts: Parts, record: Record, path: Path, cluster: Cluster) -> Model:
    network, data, folder = parts.network, parts.data, path / MODEL_FOLDER

    def save_best() -> None:
        data.calibrate(network)
        save_model(network, dataclasses.replace(record, facts=dict(data.facts)), folder)

    replicas = cluster.strategy.num_replicas_in_sync
    shared = f", on {replicas} replicas" if replicas > 1 else ""
    _log.info("Training %s weights in %s%s.", f"{network.count_params():,}", path, shared)
    first_values = get_values(named_variables(network))
    checkpoints, monitor = (
        Checkpoints(path / "checkpoints"),
        Monitor(path, parts.stages, data.budget),
    )
    Trainer(network, parts.stages, record.seed, checkpoints, monitor, save_best, cluster).run()
    # Read back from disk, so that what is reported and exported is what was stored.
    model = Model(str(path), folder)
    _report_and_export(model, parts, first_values, path)
    return model


def _make_record(problem: Problem, parts: Parts, identity: Identity, start: Model | None) -> Record:
    network = parts.network
    name = keras.saving.get_registered_name(type(network))
    require(
        keras.saving.get_registered_object(name) is not None,
        f"{name} could not be loaded again. Decorate it with "
        "@keras.saving.register_keras_serializable().",
    )
    is_own = not type(network).__module__.startswith("zoo.")
    inherited = start.record.imports if start and is_own else []
    return Record(
        problem=problem.name,
        network=name,
        arguments=own_arguments(network),
        imports=list(dict.fromkeys([*identity.imports, *inherited])),
        options=stored_options(problem.options, identity.options),
        recipe=identity.recipe(),
        seed=identity.seed,
        facts=dict(parts.data.facts),
    )


def _report_and_export(model: Model, parts: Parts, first_values: Arrays, path: Path) -> None:
    """Does whichever of the two an earlier start of this run has not."""
    run, data = parts.run, parts.data
    if not (path / EVALUATION_FILE).exists():
        problem, options = model.problem, model.options({})
        instances = data.test or problem.generate(run.report_instances, 0, options)
        judge = problem.judge([model], instances, data.test_description or GENERATED, options)
        start = None
        if (path / INIT_FOLDER).is_dir():
            # The trained weights are on disk, so the live network can return to its first ones.
            start = parts.network
            set_values(named_variables(start), first_values)
            data.calibrate(start)
        report = compare([model], judge, Budget(iterations=run.report_iterations), start)
        if judge.page and (page := judge.page(report)):
            atomic.write_text(path / "report.html", page)
            _log.info("The report is %s.", path / "report.html")
        atomic.write_json(path / EVALUATION_FILE, report)
    if not layout.versions(path / "export"):
        publish.export(model, path / "export")
    _log.info("The verified SavedModel is %s.", layout.versions(path / "export")[-1])
