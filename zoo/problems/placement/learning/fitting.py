"""Fitting the throughput model to a profile, and measuring its error."""

import dataclasses
import logging

import gin
import numpy as np
import tensorflow as tf

from zoo.core import replicas
from zoo.core.learning import Draw, Objective, Setup, TrainingData, Validation
from zoo.core.options import make_options
from zoo.core.types import Metrics, Nest, Tensor
from zoo.errors import require
from zoo.files import tables
from zoo.problems.placement.generator import generate_profile
from zoo.problems.placement.instances import Options
from zoo.problems.placement.learning.network import PlacementPolicy
from zoo.problems.placement.readers.profile import read_profile

_log = logging.getLogger(__name__)


@gin.register(module="zoo.placement")
class ProfileData(TrainingData):
    """Training data for the throughput model: the user's profile, or a generated one.

    Args:
        setup: The run's inputs, which must be profile tables. If it has none, one is generated.
        apps: The number of apps in a generated profile.
        slots: The number of slots per node in a generated profile.
        rows: The number of rows in a generated profile.
    """

    def __init__(self, setup: Setup, apps: int = 7, slots: int = 8, rows: int = 2_000):
        for given in setup.instances:
            require(
                isinstance(given, tables.Table),
                f"{getattr(given, 'source', None) or 'The input'} is a batch. Training takes a "
                "profile: a table with the columns n_APP and t_APP for each app.",
            )
        self.profile = profile = read_profile(
            setup.instances or [tables.from_python(generate_profile(apps, slots, rows))],
            make_options(Options, setup.options).ignore,
        )
        self.rows = len(profile.mixes)
        folds = 0 if profile.is_complete else int(profile.folds.max()) + 1
        self.model_arguments = {"apps": profile.apps, "slots": profile.slots, "folds": folds}
        self.facts = {"mixes": self.rows}
        _log.info(
            "The profile has %d apps, up to %d containers on a node and %s distinct mixes.",
            len(profile.apps),
            profile.slots,
            f"{self.rows:,}",
        )
        if profile.is_complete:
            _log.info(
                "The profile lists every possible mix, so it is used as it is, with no fitting."
            )

    def initialize(self, model: PlacementPolicy, start: PlacementPolicy | None) -> None:
        """Copies the scheduler from `start`, and fills the table if the profile is complete.

        The old throughput networks are not copied, since they may have seen the new folds' mixes.
        """
        if start is not None:
            require(
                (start.apps, start.slots) == (model.apps, model.slots),
                f"--init knows the apps {', '.join(start.apps)} on {start.slots} slots, and the "
                f"profile has {', '.join(model.apps)} on {model.slots}. Train without --init.",
            )
            model.scheduler.set_weights(start.scheduler.get_weights())
        if self.profile.is_complete:
            model.throughput.fill(self.profile)

    def sample(self, draw: Draw) -> Nest:
        rows = draw.row_keys() % np.uint64(self.rows)
        profile = self.profile
        return (
            profile.mixes[rows].astype("f4"),
            profile.rates[rows].astype("f4"),
            profile.folds[rows],
        )

    def validation(self, model: PlacementPolicy) -> Validation:
        """Validates on the training rows, since selecting on the folds would bias their error."""
        return Validation("error on the profile", lambda: self._errors(model, held_out=False))

    def calibrate(self, model: PlacementPolicy) -> None:
        if not self.profile.is_complete:
            error = float(self._errors(model, held_out=True).mean())
            self.facts = {**self.facts, "cross_validated_error": error}

    def _errors(self, model: PlacementPolicy, held_out: bool) -> np.ndarray:
        profile = self.profile
        predicted = model.throughput.rates_by_network(tf.constant(profile.mixes, tf.float32))
        predicted = predicted.numpy()[(profile.folds + 1) * held_out, np.arange(self.rows)]
        errors: np.ndarray = np.abs(predicted - profile.rates)[~np.isnan(profile.rates)]
        return errors


@gin.register(module="zoo.placement")
@dataclasses.dataclass
class ThroughputError(Objective):
    """The mean absolute error of each throughput network, on all rows but any fold it holds out."""

    model: PlacementPolicy

    def prepare(self, batch: Nest) -> tuple[Nest, Metrics]:
        counts, rates, folds = batch
        measured = ~tf.math.is_nan(rates)
        barred = tf.range(-1, self.model.throughput.folds, dtype=folds.dtype)
        weights = replicas.mean_weights((folds[:, None] != barred)[..., None] & measured[:, None])
        return (counts, tf.where(measured, rates, 0.0), weights), {}

    def loss(self, prepared: Nest, progress: Tensor) -> tuple[Tensor, Metrics]:
        counts, rates, weights = prepared
        errors = tf.abs(self.model.throughput.rates_by_network(counts) - rates)
        return replicas.weighted_sum(tf.transpose(errors, [1, 0, 2]), weights), {}
