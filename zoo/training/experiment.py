"""A run from start to end: build from gin, train, report, export."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gin
import keras

from zoo.core import model as stored
from zoo.core import registry
from zoo.core.learning import Setup, TrainingData
from zoo.core.model import Model
from zoo.core.problem import Budget, Problem
from zoo.errors import require
from zoo.evaluation.comparison import compare
from zoo.files import atomic
from zoo.serving import export, layout
from zoo.training import bindings
from zoo.training.checkpoints import Checkpoints
from zoo.training.config import Config
from zoo.training.monitor import Monitor
from zoo.training.run_directory import Identity, RunDirectory
from zoo.training.stages import BuiltStage, Run
from zoo.training.trainer import Trainer

_log = logging.getLogger(__name__)


def run_experiment(
    config: Config,
    problem: Problem,
    instances: Sequence[Any],
    start: Model | None,
    identity: Identity,
    directory: RunDirectory,
) -> Model:
    problem.register_parts()
    registry.import_modules(identity.imports)
    keras.utils.set_random_seed(identity.seed)
    with bindings.bound(config):
        run = gin.get_configurable(Run)()
        data = run.data(Setup(instances, identity.options, identity.seed, start))
        network = (start.untrained_network if start else run.model)(**data.model_arguments)
        data.initialize(network, start.network if start else None)
        # A part that the data settles by itself, as a complete table does, needs no stage.
        useful = [stage for stage in run.stages if stage.trained_weights(network)]
        require(bool(useful), "No stage of Run.stages has any weight to train.")
        stages = [BuiltStage(stage, network, data) for stage in useful]
        for stage in stages if directory.is_new else []:
            stage.rehearse()
        operative_config = bindings.operative_config(config)
    record = _make_record(problem, network, data, identity)

    path = directory.path
    model_folder = path / stored.MODEL_FOLDER

    def save_model() -> None:
        data.calibrate(network)
        stored.save(network, dataclasses.replace(record, facts=dict(data.facts)), model_folder)

    with directory.start():
        _log.info("Training %s weights in %s.", f"{network.count_params():,}", path)
        atomic.write_text(path / stored.CONFIG_FILE, operative_config)
        Trainer(
            network,
            stages,
            identity.seed,
            Checkpoints(path / "checkpoints"),
            Monitor(path, stages),
            save_model,
        ).run()
        # Read back from disk, so that what is reported and exported is what was stored.
        model = Model(str(path), model_folder)
        _report_and_export(model, run, data, path)
    return model


def _make_record(
    problem: Problem, network: keras.Model, data: TrainingData, identity: Identity
) -> stored.Record:
    name = keras.saving.get_registered_name(type(network))
    require(
        keras.saving.get_registered_object(name) is not None,
        f"{name} could not be loaded again. Decorate it with "
        "@keras.saving.register_keras_serializable().",
    )
    return stored.Record(
        problem=problem.name,
        network=name,
        arguments=network.get_config(),
        imports=identity.imports,
        options=identity.options,
        recipe=identity.recipe(),
        seed=identity.seed,
        facts=dict(data.facts),
    )


def _report_and_export(model: Model, run: Run, data: TrainingData, path: Path) -> None:
    """Does whichever of the two an earlier start of this run has not."""
    if not (path / stored.EVALUATION_FILE).exists():
        problem, options = model.problem, model.options({})
        instances = data.test or problem.generate(run.report_instances, 0, options)
        judge = problem.judge([model], instances, data.test_description or "generated", options)
        report = compare([model], judge, Budget(iterations=run.report_iterations))
        if page := problem.page(report):
            atomic.write_text(path / "report.html", page)
            _log.info("The report is %s.", path / "report.html")
        atomic.write_json(path / stored.EVALUATION_FILE, report)
    if not layout.versions(path / "export"):
        export.export(model, path / "export")
    _log.info("The verified SavedModel is %s.", layout.versions(path / "export")[-1])
